"""The tables' arguments in meta.json, so that an append need not repeat them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.timedelta import TimeDeltaDG

Stored = Mapping[str, Any]

_TYPE_NAMES = ("edge_type", "src_type", "dst_type", "node_type")
_KEY_COLUMNS = ("src", "dst", "key")
_DETECTED_DECIMAL = "detected_decimal"


def to_stored(spec: Edges | Nodes) -> dict[str, Any]:
    stored = {"kind": _kind(spec), **spec._given()}
    if isinstance(spec.time_unit, TimeDeltaDG):
        stored["time_unit"] = asdict(spec.time_unit)
    return stored


def remember(tables: list[Stored], spec: Edges | Nodes, decimal: str) -> None:
    """Add `spec` to `tables` unless it continues one. `decimal` is the mark that its files had."""
    stored = to_stored(spec)
    if identity(stored) not in map(identity, tables):
        tables.append(stored | ({_DETECTED_DECIMAL: decimal} if decimal == "," else {}))


def usual_decimal(tables: Sequence[Stored], spec: Edges | Nodes) -> str | None:
    """After a file with `1.234,5`, the `1.234` of the next is no fraction."""
    same = (each for each in tables if identity(each) == identity(to_stored(spec)))
    return next((each.get(_DETECTED_DECIMAL) for each in same), None)


def identity(stored: Stored) -> list[Any]:
    """What makes two tables the same table of the graph."""
    if stored["kind"] == "nodes" and stored.get("time"):
        kind = (
            "node_labels" if stored.get("label") and not stored.get("features") else "node_events"
        )
    else:
        kind = stored["kind"]
    return [kind, *(stored.get(name) for name in _TYPE_NAMES)]


def use_of(stored: Stored) -> list[Any]:
    """What a file was read as. One file may give, say, edges in both directions."""
    return [*identity(stored), *(stored[name] for name in _KEY_COLUMNS if name in stored)]


def with_stored(spec: Edges | Nodes, tables: Sequence[Stored], *, plain: bool) -> Edges | Nodes:
    """`spec` with what it leaves out taken from the stored table that it continues, if any.

    A `plain` source, one not given as `Edges`, always continues an edge table.
    """
    given = to_stored(spec)
    same_kind = [each for each in tables if each["kind"] == given["kind"]]
    if isinstance(spec, Nodes):
        same_kind = [each for each in same_kind if identity(each)[0] == identity(given)[0]]
    matching = [each for each in same_kind if _agree(each, given, _TYPE_NAMES)]
    if len(matching) > 1:
        matching = [each for each in matching if _agree(each, given, _KEY_COLUMNS)] or matching
    if plain and len(matching := matching or same_kind) > 1:
        names = ", ".join(repr(each.get("edge_type")) for each in matching)
        raise ArgumentError(
            f"The dataset was made from several edge tables ({names}). Say which one these rows "
            "continue with --edge-type (edge_type=), or pass Edges(...) or a TOML file."
        )
    if len(matching) != 1:
        return spec
    inherited = {name: value for name, value in matching[0].items() if name not in given}
    inherited.pop(_DETECTED_DECIMAL, None)
    if "edge_type" in given:
        inherited.pop("type", None)
    elif given.get("type", False) is not False:
        inherited.pop("edge_type", None)
    elif not _agree(matching[0], given, ("src_type", "dst_type")):
        inherited.pop("edge_type", None)  # edges between other node types are of another type
    if "time_unit" in inherited:
        inherited["time_unit"] = TimeDeltaDG(**inherited["time_unit"])
    return replace(spec, **inherited)


def _kind(spec: Edges | Nodes) -> str:
    return "edges" if isinstance(spec, Edges) else "nodes"


def _agree(stored: Stored, given: Stored, names: Sequence[str]) -> bool:
    return all(stored.get(name) == given[name] for name in names if name in given)
