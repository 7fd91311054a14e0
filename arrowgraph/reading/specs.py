"""`Edges` and `Nodes`: what a table's columns mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.reading.base import ReadOptions
from arrowgraph.timedelta import TimeDeltaDG

Column = str | int
# None: find it by its usual names. False: there is none.
OptionalColumn = Column | Literal[False] | None

# Beside several tables, these may be given once for all of them.
SHARED_ARGUMENTS = ("time_unit", "time_format", "time_zone", "encoding", "delimiter", "decimal")


@dataclass(frozen=True, eq=False)
class TableSpec:
    """What `Edges` and `Nodes` share. docs/convert.md describes each argument."""

    source: Any = field(repr=False)
    _: KW_ONLY
    time: OptionalColumn = None
    weight: OptionalColumn = None
    features: Sequence[Column] = ()
    categorical: Sequence[Column] = ()
    time_unit: TimeDeltaDG | str | None = None
    time_format: str | None = None
    time_zone: str | None = None
    names: Sequence[str] | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for item in fields(self)[1:]:
            value = getattr(self, item.name)
            if item.name in ("features", "categorical", "label"):
                value = _column_list(item.name, value)
            elif value is None:
                continue
            elif item.name == "names":
                value = tuple(map(str, _column_list(item.name, value)))
            elif item.name == "time_unit":
                value = value if isinstance(value, TimeDeltaDG) else TimeDeltaDG(str(value))
            elif item.type == "str | None" and not (isinstance(value, str) and value):
                raise ArgumentTypeError(f"{item.name} must be text and not empty, not {value!r}.")
            elif item.name.endswith("_type") and value.encode(errors="replace").decode() != value:
                raise ArgumentError(f"{item.name} must be valid Unicode, not {value!r}.")
            object.__setattr__(self, item.name, value)

    def _read_options(self, chunk_bytes: int, usual_decimal: str | None = None) -> ReadOptions:
        names = [item.name for item in fields(ReadOptions) if hasattr(self, item.name)]
        shared = {name: getattr(self, name) for name in names}
        return ReadOptions(chunk_bytes=chunk_bytes, usual_decimal=usual_decimal, **shared)

    def _given(self) -> dict[str, Any]:
        """The arguments that are set, without the source."""
        values = {item.name: getattr(self, item.name) for item in fields(self)[1:]}
        return {name: value for name, value in values.items() if value not in (None, ())}


@dataclass(frozen=True, eq=False, kw_only=True)
class Edges(TableSpec):
    """A table with one edge a row.

    A column is a name, a dotted path into a nested column, or a 0-based position. `src`, `dst`,
    `time`, `type`, `weight` and `removed_at` are found by their usual names if left out; False says
    that there is no such column. `src_type`, `dst_type` and `edge_type` are constant type names,
    and each node type has its own key space.
    """

    src: Column | None = None
    dst: Column | None = None
    type: OptionalColumn = None
    removed_at: OptionalColumn = None
    src_type: str | None = None
    dst_type: str | None = None
    edge_type: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes(TableSpec):
    """A table with one node a row or, with `time`, one node event or label a row.

    Only the columns that are named get a role. With `time`, the `features` go to `node_events` and
    the `label` (a column or several) to `node_labels`.
    """

    key: Column
    node_type: str | None = None
    label: Column | Sequence[Column] | None = None


def _column_list(argument: str, value: Any) -> tuple[Column, ...]:
    if value is None:
        return ()
    if isinstance(value, str | int):
        return (value,)
    if isinstance(value, set | frozenset) or not hasattr(value, "__iter__"):
        raise ArgumentTypeError(f"{argument} must be a list of columns in order, not {value!r}.")
    return tuple(value)
