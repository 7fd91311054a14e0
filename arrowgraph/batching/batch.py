"""A batch of items, held field by field, and a view of one of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from arrowgraph.batching import containers
from arrowgraph.batching.base import BatchBase, Item_co, class_attribute, replaceable_methods
from arrowgraph.batching.batchable import BATCH_TYPES, Batchable, DFRow, check_batchable, field_hook
from arrowgraph.batching.collation import collate_fields
from arrowgraph.batching.containers import CollateError, Selection, block
from arrowgraph.batching.from_arrow import Converter
from arrowgraph.batching.to_arrow import batch_to_arrow
from arrowgraph.batching.transfer import Change, TensorTree, for_pickle
from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    MissingAttributeError,
    UnknownKeyError,
    UnsupportedError,
)

Item = TypeVar("Item", bound=Batchable)

_set = object.__setattr__
_ABSENT = object()


@replaceable_methods
class Batch(BatchBase[Item_co]):
    """Items of one `Batchable` class, with each field collated.

    `Batch(items)` collates. `Batch(cls, **fields)` wraps fields that are batched already, without
    copying; they must agree in length. A field without rows (None, a number, text) is shared by
    all items. `batch.field` and `batch["field"]` read a field, and assigning adds or replaces one.
    `batch[i]` is a `BatchView`; a slice, an index array or a mask gives a `Batch` that is a copy.
    """

    __slots__ = ("_length",)
    _length: int

    def __init__(self, items: Iterable[Item_co] | type[Item_co], /, **fields: Any) -> None:
        if isinstance(items, type):
            self._wrap(items, fields)
            return
        if fields:
            raise ArgumentTypeError("Batch takes either items, or a class and its batched fields.")
        items = items if type(items) is list else list(items)
        try:
            item_type = items[0]._item_class() if items else Batchable
            dicts = [item.asdict() for item in items]
        except AttributeError:
            check_batchable(items)
            raise
        self._fill(item_type, len(items), collate_fields(item_type, dicts) if items else {})

    @classmethod
    def _of(cls, item_type: type, length: int, fields: dict[str, Any]) -> Self:
        """A batch of fields that are known to have `length` rows."""
        batch = object.__new__(cls)
        batch._fill(item_type, length, fields)
        return batch

    def _fill(self, item_type: type, length: int, fields: dict[str, Any]) -> None:
        _set(self, "_item_type", item_type)
        _set(self, "_length", length)
        self.__dict__.update(fields)

    def _wrap(self, item_type: type, fields: dict[str, Any]) -> None:
        # A field with its own collation may have any number of rows, so the others go first.
        names = sorted(fields, key=lambda name: _is_custom(item_type, name))
        length = next(
            (count for name in names for count in containers.row_counts(fields[name])), None
        )
        if length is None:
            raise ArgumentError(
                f"Batch({item_type.__name__}, ...) needs a field with a row for each item."
            )
        self._fill(item_type, length, {})
        for name, value in fields.items():
            setattr(self, name, value)

    @staticmethod
    def from_arrow(
        item_type: type[Item],
        data: pa.RecordBatch | pa.Table | Any,
        *,
        fill_null: Any = None,
        copy: bool | None = None,
    ) -> Batch[Item]:
        """A batch of the columns that `item_type` annotates (all, if it annotates none).

        `data` is a record batch, a table or anything with an Arrow interface. Numbers and
        fixed-size lists share its memory, so a write to a tensor shows in the Arrow array. Structs
        become nested batches, dictionaries `CategoricalTensor`s, text a list, and variable lists
        `Ragged`, or one tensor if the field is annotated as one and the lists are equally long.

        A null is an error unless `fill_null` has a value for it: one for all columns, or a dict by
        column name, with `"outer.inner"` for a struct's field.

        Memory that cannot be written, such as a read-only map, is copied. With `copy=False` it is
        shared too, and a write to it kills the process. `copy=True` shares nothing.
        """
        return Converter(item_type, fill_null, copy).convert(data)

    def to_arrow(self) -> pa.RecordBatch:
        """The way back from `from_arrow`. Contiguous CPU tensors of numbers share their memory."""
        return batch_to_arrow(self)

    def attribute_names(self) -> list[str]:
        """The names of the fields, in order."""
        return list(self.__dict__)

    def asdict(self) -> dict[str, Any]:
        """The batched fields, by name."""
        return dict(self.__dict__)

    def __len__(self) -> int:
        return self._length

    if not TYPE_CHECKING:  # BatchBase has the overloads

        def __getitem__(self, index: Any) -> Any:
            if type(index) is int and 0 <= index < self._length:
                return self._row(index)
            if not isinstance(index, str):
                return super().__getitem__(index)
            if index not in self.__dict__:
                raise UnknownKeyError(
                    f"The batch has no field {index!r}. It has: {', '.join(self.__dict__)}."
                )
            return self.__dict__[index]

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise ArgumentTypeError("Only a field of a batch can be assigned, by its name.")
        setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        # Unpickling and a subclass's constructor may set attributes before there is a length.
        if not name.startswith("_") and hasattr(self, "_length"):
            self._check_field(name, value)
        _set(self, name, value)

    def _check_field(self, name: str, value: Any) -> None:
        for count in () if _is_custom(self._item_type, name) else containers.row_counts(value):
            if count != self._length:
                raise ArgumentError(
                    f"Field {name!r} has {count} rows, but the batch has {self._length} items."
                )

    def __dir__(self) -> list[str]:
        added = [name[6:] for name in dir(self._item_type) if name.startswith("batch_")]
        return [*super().__dir__(), *added]

    def __repr__(self) -> str:
        return block(f"Batch[{self._item_type.__name__}]", self.__dict__)

    def _row(self, position: int) -> Any:
        return BatchView(self, position)

    def _value_at(self, name: str, position: int) -> Any:
        """One item's value of one field."""
        value = self.__dict__[name]
        if lookup := field_hook(self._item_type, "index", name):
            return lookup(value, position)
        self._check_indexable(name)
        return containers.row_at(value, position)

    def _check_indexable(self, name: str) -> None:
        if field_hook(self._item_type, "collate", name) and any(
            count != self._length for count in containers.row_counts(self.__dict__[name])
        ):
            raise UnsupportedError(
                f"collate_{name} does not give a row for each item, so {self._item_type.__name__} "
                f"needs a static index_{name}(batched, index) to find an item's value again."
            )

    def _arrow_fields(self) -> dict[str, Any]:
        """Batched values with a row for each item, one for each column of `to_arrow`."""
        return {name: self._with_item_rows(name) for name in self.__dict__}

    def _with_item_rows(self, name: str) -> Any:
        if not field_hook(self._item_type, "index", name):
            self._check_indexable(name)
            return self.__dict__[name]
        values = [self._value_at(name, position) for position in range(self._length)]
        return [each.item() if getattr(each, "ndim", 1) == 0 else each for each in values]

    def _take(self, selection: Selection) -> Self:
        positions = range(self._length)[selection] if isinstance(selection, slice) else selection
        fields = {name: self._take_field(name, selection, positions) for name in self.__dict__}
        return self._of(self._item_type, len(positions), fields)

    def _take_field(self, name: str, selection: Selection, positions: range | np.ndarray) -> Any:
        join = field_hook(self._item_type, "collate", name)
        if len(positions) and join and field_hook(self._item_type, "index", name):
            return join([self._value_at(name, int(position)) for position in positions])
        if len(positions):
            self._check_indexable(name)
        return containers.take(self.__dict__[name], selection)

    @classmethod
    def _concat(cls, parts: Sequence[Batch[Any]]) -> Self:
        # A batch made from no items knows neither its class nor its fields.
        parts = [part for part in parts if part._length or part.__dict__] or parts
        item_type = parts[0]._item_type
        fields = containers.by_key([part.__dict__ for part in parts])
        for name, values in fields.items():
            join = field_hook(item_type, "collate", name)
            try:
                if join and field_hook(item_type, "index", name):
                    values = [part._value_at(name, i) for part in parts for i in range(len(part))]
                    fields[name] = join(values)
                else:
                    fields[name] = containers.concat(values)
            except CollateError as error:
                raise CollateError(f"In {name!r}: {error}") from error.__cause__
        return cls._of(item_type, sum(part._length for part in parts), fields)


BATCH_TYPES["eager"] = Batch


class BatchView(Batchable, TensorTree, Generic[Item_co]):
    """Stands for one item: it has the item's fields, and its class's methods and properties.

    A field is looked up on first use and kept. Tensors share the batch's memory, but assigning to
    a view leaves the batch as it is. A pickle or a deep copy holds this item alone.
    """

    __slots__ = ("_batch", "_position", "_type")

    def __init__(self, batch: Batch[Item_co], position: int) -> None:
        self._batch: Batch[Item_co] | None = batch
        self._position = position
        self._type: type[Item_co] = batch._item_type

    def get_type(self) -> type[Item_co]:
        """The class of the item that this view stands for."""
        return self._type

    def _item_class(self) -> type[Batchable]:
        return self._type

    def asdict(self) -> dict[str, Any]:
        batch, known = self._batch, self.__dict__
        if batch is None:
            return dict(known)
        for name in batch.__dict__.keys() - known.keys():
            known[name] = batch._value_at(name, self._position)
        return {name: known[name] for name in batch.__dict__} | known

    def __getattr__(self, name: str) -> Any:
        if name in BatchView.__slots__ or name.startswith("__"):
            raise MissingAttributeError(name)
        batch = self._batch
        if batch is not None and name in batch.__dict__:
            value = self.__dict__[name] = batch._value_at(name, self._position)
            return value
        value = self._from_class(name)
        if value is _ABSENT:
            raise MissingAttributeError(f"{self._type.__name__} has no attribute {name!r}.")
        return value

    def _from_class(self, name: str) -> Any:
        value = class_attribute(self._type, name, _ABSENT)
        return value.__get__(self, self._type) if hasattr(value, "__get__") else value

    def _special(self, name: str) -> Any:
        method = self._from_class(name)
        if method is _ABSENT:
            raise ArgumentTypeError(f"{self._type.__name__} has no {name}.")
        return method

    def __getitem__(self, key: Any) -> Any:
        return self._special("__getitem__")(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._special("__setitem__")(key, value)

    def __contains__(self, key: Any) -> bool:
        return self._special("__contains__")(key)

    def __repr__(self) -> str:
        return block(f"BatchView[{self._type.__name__}]", self.asdict())

    def _map_values(self, change: Change) -> Self:
        detached = object.__new__(type(self))
        detached._batch, detached._position, detached._type = None, self._position, self._type
        detached.__dict__.update({name: change(value) for name, value in self.asdict().items()})
        return detached

    def __getstate__(self) -> Any:
        return object.__getstate__(for_pickle(self))

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...


def merge(parts: Sequence[Any]) -> Any:
    """The fields of several items as one `DFRow`, or of several batches as one `Batch[DFRow]`.

    Where names clash, the later part wins.
    """
    are_batches = bool(parts) and all(isinstance(part, BatchBase) for part in parts)
    if not are_batches:
        check_batchable(parts)
    elif len(lengths := set(map(len, parts))) > 1:
        raise ArgumentError(f"Batches of different lengths cannot be merged: {sorted(lengths)}.")
    fields = {name: value for part in parts for name, value in part.asdict().items()}
    return Batch(DFRow, **fields) if are_batches else DFRow(**fields)


def _is_custom(item_type: type, name: str) -> bool:
    return any(field_hook(item_type, kind, name) for kind in ("collate", "index"))
