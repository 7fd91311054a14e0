"""What every kind of batch has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import numpy as np
from torch import Tensor

from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.collation import collate
from arrowgraph.batching.containers import Rows, Selection
from arrowgraph.exceptions import MissingAttributeError

Item_co = TypeVar("Item_co", bound=Batchable, covariant=True)


class BatchBase(Rows, Generic[Item_co]):
    """The base of all batches. One of your own needs `__len__` and `__getitem__` for an int."""

    # Not in `__dict__`, which is for the fields.
    __slots__ = ("__dict__", "__weakref__", "_item_type")
    _item_type: Any
    __orig_class__ = Batchable.__orig_class__

    def item_type(self) -> type[Item_co]:
        """The class of the items."""
        return self._item_type

    def __getattr__(self, name: str) -> Any:
        method = batch_method(self, name)
        if method is None:
            raise MissingAttributeError(
                f"The batch has no field or method {name!r}. Its fields are: "
                f"{', '.join(vars(self)) or 'none'}."
            )
        return method

    def _take(self, selection: Selection) -> Self:
        return collate([self[each] for each in np.arange(len(self))[selection].tolist()])

    @classmethod
    def _concat(cls, parts: Sequence[Any]) -> Self:
        return collate([item for part in parts for item in part])

    if TYPE_CHECKING:
        # An item is really a `BatchView`, which acts as the item does.
        @overload
        def __getitem__(self, index: str) -> Any: ...
        @overload
        def __getitem__(self, index: int | np.integer) -> Item_co: ...
        @overload
        def __getitem__(self, index: slice | Sequence[int] | np.ndarray | Tensor) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...

        def __iter__(self) -> Iterator[Item_co]: ...


def batch_method(batch: BatchBase[Any], name: str) -> Any:
    """The item class's `batch_<name>`, bound to `batch`; None if it has none."""
    try:
        item_type = object.__getattribute__(batch, "_item_type")
    except AttributeError:  # being unpickled, or a user's own batch type
        return None
    method = class_attribute(item_type, f"batch_{name}", None)
    return method.__get__(batch, item_type) if hasattr(method, "__get__") else None


def class_attribute(cls: type, name: str, default: Any) -> Any:
    """An attribute as the class body has it, before any binding."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), default)


class _Replaceable:
    """A method of batches that gives way to the item class's `batch_<name>`, and to a field."""

    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self._name, self._method = name, method

    def __get__(self, batch: BatchBase[Any] | None, owner: type) -> Any:
        replacement = None if batch is None else batch_method(batch, self._name)
        return replacement or self._method.__get__(batch, owner)


BatchClass = TypeVar("BatchClass", bound=type)


def replaceable_methods(cls: BatchClass) -> BatchClass:
    """Let an item class's `batch_<name>` win over each public method of this batch class."""
    for name in dir(cls):
        method = class_attribute(cls, name, None)
        if not name.startswith("_") and callable(method) and not isinstance(method, staticmethod):
            setattr(cls, name, _Replaceable(name, method))
    return cls
