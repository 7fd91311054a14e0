"""`Edges` and `Nodes`: what a table's columns mean, in Python or in a TOML file.

schemas/graph_toml.schema.json describes the same arguments.
"""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    ArrowGraphError,
    InputError,
    NotFoundError,
)
from arrowgraph.reading.source import ReadOptions
from arrowgraph.storage.location import Location, Remote, locate
from arrowgraph.timedelta import TimeDeltaDG

Column = str | int
# None: find it by its usual names. False: there is none.
OptionalColumn = Column | Literal[False] | None

# Beside several tables, these may be given once for all of them.
SHARED_ARGUMENTS = (
    "time_unit",
    "time_format",
    "time_zone",
    "encoding",
    "delimiter",
    "decimal",
    "escape",
    "comments",
    "ragged",
    "null_values",
)


class _NotGiven(tuple[Column, ...]):
    """No columns because none were named. An append then takes the dataset's, unlike for `[]`."""


NOT_GIVEN = _NotGiven()


@dataclass(frozen=True, eq=False)
class TableSpec:
    """What `Edges` and `Nodes` share. docs/reference/conversion.md describes each argument."""

    source: Any = field(repr=False)
    _: KW_ONLY
    time: OptionalColumn = None
    weight: OptionalColumn = None
    features: Sequence[Column] = NOT_GIVEN
    categorical: Sequence[Column] = NOT_GIVEN
    time_unit: TimeDeltaDG | str | None = None
    time_format: str | None = None
    time_zone: str | None = None
    names: Sequence[str] | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    escape: str | None = None
    comments: bool | None = None
    ragged: bool | None = None
    null_values: Sequence[str] | None = None
    sheet: str | None = None
    sequence: OptionalColumn = None
    deleted: str | Literal[False] | None = None

    def __post_init__(self) -> None:
        for item in fields(self)[1:]:
            value = getattr(self, item.name)
            if item.name in ("features", "categorical", "label"):
                value = _column_list(item.name, value)
            elif value is None:
                continue
            elif item.name in ("names", "null_values"):
                value = tuple(map(str, _column_list(item.name, value)))
            elif item.name == "links":
                value = _links(value)
            elif item.type == "bool | None" and value not in (True, False):
                raise ArgumentError(f"{item.name} must be True or False, not {value!r}.")
            elif item.name == "deleted":
                if value is not False and not (isinstance(value, str) and value.strip()):
                    raise ArgumentTypeError(
                        f"deleted must be an SQL condition like \"op = 'd'\", not {value!r}."
                    )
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
        shared |= {"as_nodes": isinstance(self, Nodes), "usual_decimal": usual_decimal}
        return ReadOptions(chunk_bytes=chunk_bytes, **shared)

    def _given(self) -> dict[str, Any]:
        """The arguments that are set, without the source."""
        values = {item.name: getattr(self, item.name) for item in fields(self)[1:]}
        return {name: value for name, value in values.items() if value not in (None, ())}

    def _emptied(self) -> set[str]:
        """The lists of columns that were given, and given empty."""
        lists = {
            name: getattr(self, name, NOT_GIVEN) for name in ("features", "categorical", "label")
        }
        return {name for name, each in lists.items() if not (each or isinstance(each, _NotGiven))}


@dataclass(frozen=True, eq=False, kw_only=True)
class Edges(TableSpec):
    """A table with one edge a row.

    A column is a name, a dotted path into a nested column, or a 0-based position. `src`, `dst`,
    `time`, `type`, `weight` and `removed_at` are found by their usual names if left out; False says
    that there is no such column. Beside tables with times, `time=False` gives edges that are always
    there: in every history, and in no time window or split. `src_type`, `dst_type` and `edge_type`
    are constant type names, and each node type has its own key space. `node_rows=False` keeps a row
    whose `dst` is -1 as an edge; beside a type and a weight it is otherwise a node's record, as in
    DeepGNN.

    `row_key` is the column that identifies a row. In a change feed, the highest `sequence` of a key
    wins, and a row that passes the SQL condition `deleted` is a delete.
    """

    src: Column | None = None
    dst: Column | None = None
    type: OptionalColumn = None
    removed_at: OptionalColumn = None
    src_type: str | None = None
    dst_type: str | None = None
    edge_type: str | None = None
    node_rows: bool | None = None
    row_key: Column | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes(TableSpec):
    """A table with one node a row or, with `time`, one node event or label a row.

    Only the columns that are named get a role. With `time`, the `features` go to `node_events` and
    the `label` (a column or several) to `node_labels`. Without `time`, `sequence` and `deleted`
    are as for `Edges`.

    A node exists from its `created_at` on. `links` maps each column of foreign keys to the node
    type that it points to, which gives the relations `f2p_<column>` and `rev_f2p_<column>`.
    """

    key: Column
    node_type: str | None = None
    label: Column | Sequence[Column] | None = None
    created_at: OptionalColumn = None
    links: Mapping[Column, str] | None = None


_TABLES: dict[str, type[Edges] | type[Nodes]] = {"edges": Edges, "nodes": Nodes}


def _column_list(argument: str, value: Any) -> tuple[Column, ...]:
    if value is None or isinstance(value, _NotGiven):
        return NOT_GIVEN
    if isinstance(value, str | int):
        return (value,)
    if isinstance(value, set | frozenset) or not hasattr(value, "__iter__"):
        raise ArgumentTypeError(f"{argument} must be a list, in order, not {value!r}.")
    return tuple(value)


def _links(value: Any) -> dict[Column, str] | None:
    if not (
        isinstance(value, Mapping) and all(isinstance(to, str) and to for to in value.values())
    ):
        raise ArgumentTypeError(
            'links must map each column to a node type, like {"buyer": "customer"}, not '
            f"{value!r}."
        )
    return dict(value) or None


def read_spec_file(path: Location) -> list[Edges | Nodes]:
    """The file's tables, in its order. Their sources are relative to the file."""
    try:
        document = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {str(path)!r}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 TOML: {error}.") from None
    _check_keys(document, [*_TABLES, *SHARED_ARGUMENTS], str(path))
    shared = {name: value for name, value in document.items() if name not in _TABLES}
    specs = []
    for kind in (name for name in document if name in _TABLES):
        entries = document[kind] if isinstance(document[kind], list) else [document[kind]]
        for number, entry in enumerate(entries, 1):
            place = f"{path}, [[{kind}]] number {number}"
            if not isinstance(entry, dict):
                raise InputError(f"{place} must be a table with a source, not {entry!r}.")
            specs.append(_spec(_TABLES[kind], shared | entry, path.parent, place))
    if not specs:
        raise InputError(f"{path} has no [[edges]] or [[nodes]] table.")
    return specs


def _spec(
    cls: type[Edges] | type[Nodes], entry: dict[str, Any], folder: Location, place: str
) -> Edges | Nodes:
    _check_keys(entry, [item.name for item in fields(cls)], place)
    for name in ("source", *(["key"] if cls is Nodes else [])):
        if name not in entry:
            raise InputError(f'{place} needs a {name}: add the line {name} = "...".')
    sources = entry["source"] if isinstance(entry["source"], list) else [entry["source"]]
    if not all(isinstance(each, str) for each in sources):
        raise InputError(f"{place}: source must be a path or a list of paths, in quotes.")
    entry["source"] = [_beside(folder, each) for each in sources]
    try:
        return cls(**entry)
    except ArrowGraphError as error:
        raise InputError(f"{place}: {error}") from None


def _beside(folder: Location, source: str) -> str | Path:
    place = locate(source)
    if isinstance(place, Path) and not place.is_absolute():
        place = folder / place
    return place.uri if isinstance(place, Remote) else place


def _check_keys(table: Mapping[str, Any], allowed: Collection[str], place: str) -> None:
    for name in (name for name in table if name not in allowed):
        close = difflib.get_close_matches(name.lower(), allowed, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(allowed)}."
        raise InputError(f"{place}: unknown key {name!r}. {hint}")
