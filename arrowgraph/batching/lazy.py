"""A batch that keeps its items and collates only what is asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from arrowgraph.batching import transfer
from arrowgraph.batching.base import BatchBase, Item_co, batch_method, replaceable_methods
from arrowgraph.batching.batchable import BATCH_TYPES, Batchable, check_batchable
from arrowgraph.batching.collation import collate_fields
from arrowgraph.batching.containers import Selection, resolve_index
from arrowgraph.exceptions import MissingAttributeError, UnknownKeyError


@replaceable_methods
class LazyBatch(BatchBase[Item_co]):
    """Collates an attribute of its items, or a property, each time that it is read.

    An int gives the item itself, and a slice or an index array a list of items. `to` and
    `pin_memory` apply to whatever is read afterwards.
    """

    __slots__ = ("_items", "_steps")

    def __init__(self, items: Iterable[Item_co]) -> None:
        self._items = list(items)
        check_batchable(self._items)
        self._item_type = self._items[0]._item_class() if self._items else Batchable
        self._steps: tuple[Callable[[Any], Any], ...] = ()

    def attribute_names(self) -> list[str]:
        """The names of the items' fields, and of any set on this batch."""
        return list((self._items[0].asdict() if self._items else {}) | self.__dict__)

    def asdict(self) -> dict[str, Any]:
        """Every field, collated now."""
        return {name: getattr(self, name) for name in LazyBatch.attribute_names(self)}

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return self._then(partial(_move, args, kwargs))

    def pin_memory(self) -> Self:
        return self._then(transfer.pin_memory)

    def _then(self, step: Callable[[Any], Any]) -> Self:
        later = copy.copy(self)
        later.__dict__.update(step(self.__dict__))
        later._steps = (*self._steps, step)
        return later

    def _finished(self, value: Any) -> Any:
        for step in self._steps:
            (value,) = step((value,))  # inside a tuple, a nested lazy batch moves itself
        return value

    def __getattr__(self, name: str) -> Any:
        if name in (*LazyBatch.__slots__, "_item_type") or name.startswith("__"):
            raise MissingAttributeError(name)
        fields = self._items[0].asdict() if self._items else {}
        if name in fields:
            dicts = (item.asdict() for item in self._items)
            values = [{name: each[name]} if name in each else {} for each in dicts]
        elif method := batch_method(self, name):
            return method
        elif self._items and (hasattr(self._item_type, name) or hasattr(self._items[0], name)):
            values = [{name: getattr(item, name)} for item in self._items]
        else:
            raise MissingAttributeError(f"{self._item_type.__name__} has no attribute {name!r}.")
        return self._finished(collate_fields(self._item_type, values, lazy=True)[name])

    def __len__(self) -> int:
        return len(self._items)

    if not TYPE_CHECKING:  # BatchBase has the overloads

        def __getitem__(self, index: Any) -> Any:
            if isinstance(index, str):
                try:
                    return getattr(self, index)
                except MissingAttributeError as error:
                    raise UnknownKeyError(str(error)) from None
            chosen = resolve_index(index, len(self))
            if isinstance(chosen, int):
                return self._finished(self._items[chosen])
            return self._finished([self._items[position] for position in chosen])

    def _take(self, selection: Selection) -> Self:
        return type(self)(self[np.arange(len(self))[selection]])

    def __repr__(self) -> str:
        return "LazyBatch"


BATCH_TYPES["lazy"] = LazyBatch


def _move(args: tuple[Any, ...], kwargs: dict[str, Any], value: Any) -> Any:
    return transfer.to(value, *args, **kwargs)
