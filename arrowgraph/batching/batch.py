"""A batch of items, held field by field."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from arrowgraph.batching import rows
from arrowgraph.batching.base import BatchBase, Item_co, replaceable_methods
from arrowgraph.batching.batchable import Batchable, field_hook
from arrowgraph.batching.collation import collate_fields
from arrowgraph.batching.errors import CollateError
from arrowgraph.batching.rows import Selection
from arrowgraph.batching.text import block
from arrowgraph.batching.view import BatchView
from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    UnknownKeyError,
    UnsupportedError,
)

if TYPE_CHECKING:
    import pyarrow as pa

Item = TypeVar("Item", bound=Batchable)

_set = object.__setattr__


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
        length = next((count for name in names for count in rows.row_counts(fields[name])), None)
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
        from arrowgraph.batching.from_arrow import batch_from_arrow

        return batch_from_arrow(item_type, data, fill_null, copy)

    def to_arrow(self) -> pa.RecordBatch:
        """The way back from `from_arrow`. Contiguous CPU tensors of numbers share their memory."""
        from arrowgraph.batching.to_arrow import batch_to_arrow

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
        for count in () if _is_custom(self._item_type, name) else rows.row_counts(value):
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
        return rows.row_at(value, position)

    def _check_indexable(self, name: str) -> None:
        if field_hook(self._item_type, "collate", name) and any(
            count != self._length for count in rows.row_counts(self.__dict__[name])
        ):
            raise UnsupportedError(
                f"collate_{name} does not give a row for each item, so {self._item_type.__name__} "
                f"needs a static index_{name}(batched, index) to find an item's value again."
            )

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
        return rows.take(self.__dict__[name], selection)

    @classmethod
    def _concat(cls, parts: Sequence[Batch[Any]]) -> Self:
        # A batch made from no items knows neither its class nor its fields.
        parts = [part for part in parts if part._length or part.__dict__] or parts
        item_type = parts[0]._item_type
        fields = rows.by_key([part.__dict__ for part in parts])
        for name, values in fields.items():
            join = field_hook(item_type, "collate", name)
            try:
                if join and field_hook(item_type, "index", name):
                    values = [part._value_at(name, i) for part in parts for i in range(len(part))]
                    fields[name] = join(values)
                else:
                    fields[name] = rows.concat(values)
            except CollateError as error:
                raise CollateError(f"In {name!r}: {error}") from error.__cause__
        return cls._of(item_type, sum(part._length for part in parts), fields)


def check_batchable(items: Sequence[Any], kind: type = Batchable) -> None:
    if all(issubclass(each, kind) for each in set(map(type, items))):
        return
    for place, item in enumerate(items):
        if not (isinstance(item, Batchable) and issubclass(item._item_class(), kind)):
            raise ArgumentTypeError(
                f"Item {place} is a {type(item).__name__}, which is not a {kind.__name__}."
            )


def _is_custom(item_type: type, name: str) -> bool:
    return any(field_hook(item_type, kind, name) for kind in ("collate", "index"))
