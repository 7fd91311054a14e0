"""One item of a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Self

from arrowgraph.batching.base import Item_co, class_attribute
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.text import block
from arrowgraph.batching.transfer import Change, TensorTree, for_pickle
from arrowgraph.exceptions import ArgumentTypeError, MissingAttributeError

if TYPE_CHECKING:
    from arrowgraph.batching.batch import Batch

_ABSENT = object()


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
