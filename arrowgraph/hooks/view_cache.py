"""What a hook works out once for each loader's view."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from arrowgraph.core import DGraph

Value = TypeVar("Value")


class ViewCache(Generic[Value]):
    """A value for each view, for as long as the view lives. It pickles as empty."""

    def __init__(self) -> None:
        self._values: WeakKeyDictionary[DGraph, Value] = WeakKeyDictionary()

    def get(self, view: DGraph, make: Callable[[DGraph], Value]) -> Value:
        value = self._values.get(view)
        if value is None:
            value = self._values[view] = make(view)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return ViewCache, ()
