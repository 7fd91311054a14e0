"""Items whose fields are chosen as they are made."""

from __future__ import annotations

from collections.abc import ItemsView, KeysView, Sequence, ValuesView
from typing import TYPE_CHECKING, Any

from arrowgraph.batching.base import BatchBase
from arrowgraph.batching.batch import Batch, check_batchable
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.text import describe
from arrowgraph.exceptions import ArgumentError, UnknownKeyError


class DFRow(Batchable):
    """A `Batchable` with free-form fields, read as `row.name` or `row["name"]`."""

    def __init__(self, /, **fields: Any) -> None:
        self.__dict__.update(fields)

    def keys(self) -> KeysView[str]:
        """The names of the fields."""
        return self.asdict().keys()

    def values(self) -> ValuesView[Any]:
        """The values of the fields."""
        return self.asdict().values()

    def items(self) -> ItemsView[str, Any]:
        """The `(name, value)` pairs."""
        return self.asdict().items()

    def __getitem__(self, name: str) -> Any:
        fields = self.asdict()
        if name not in fields:
            raise UnknownKeyError(f"The row has no field {name!r}. It has: {', '.join(fields)}.")
        return fields[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __contains__(self, name: str) -> bool:
        return name in self.asdict()

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={describe(value)}" for name, value in self.asdict().items())
        return f"{type(self).__name__}({shown})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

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
