"""The node types and relations of a dataset, each with the columns that its tables brought."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

CREATED_AT = "created_at"
FORWARD, REVERSE = "f2p_", "rev_f2p_"  # how a link's two relations begin

# Each relation's `src`, `type` and `dst`, by the views. A node without a type is in none.
RELATIONS_SQL = """
    SELECT DISTINCT s.type AS src, e.type, d.type AS dst
    FROM edges e JOIN nodes s ON s.id = e.src JOIN nodes d ON d.id = e.dst
    WHERE s.type >= 0 AND d.type >= 0"""


@dataclass(frozen=True)
class Named:
    """The user's column `name`, which the table's view has as `stored`.

    `type` is its Arrow type, which the stored one may be wider than; None if the rows differ in it.
    A time that was given as a number has `ticks_type`.
    """

    name: str
    stored: str
    type: str | None = None


@dataclass(frozen=True)
class NodeSchema:
    """`timed`: its nodes have a `created_at`. `columns` is None where they are not on record."""

    type: int
    integer_keys: bool = False
    timed: bool = False
    columns: tuple[Named, ...] | None = None


@dataclass(frozen=True)
class Relation:
    """The edges of one `type` from nodes of the type `src` to nodes of the type `dst`.

    `link` is the column of `nodes` whose foreign keys give them: the source's or, with `reverse`,
    the destination's. No other relation then has this `type`. `timeless`: their tables said so.
    """

    src: int
    type: int
    dst: int
    link: str | None = None
    reverse: bool = False
    timeless: bool = False
    columns: tuple[Named, ...] = ()


def ticks_type(nanoseconds: int) -> str:
    return f"ticks[{nanoseconds}ns]"


def nodes_to_json(schemas: Iterable[NodeSchema]) -> list[dict[str, Any]]:
    return [{**vars(each), "columns": _columns_to_json(each.columns)} for each in schemas]


def nodes_from_json(stored: Iterable[Mapping[str, Any]]) -> tuple[NodeSchema, ...]:
    return tuple(
        NodeSchema(
            each["type"],
            each["integer_keys"],
            each["timed"],
            None if each["columns"] is None else _columns(each["columns"]),
        )
        for each in stored
    )


def relations_to_json(relations: Iterable[Relation]) -> list[dict[str, Any]]:
    """One entry for all that differ only in their type: one table may give thousands."""
    alike = defaultdict(list)
    for relation in relations:
        alike[replace(relation, type=0)].append(relation.type)
    return [
        {name: value for name, value in vars(each).items() if name != "type"}
        | {"types": types, "columns": _columns_to_json(each.columns)}
        for each, types in alike.items()
    ]


def relations_from_json(stored: Iterable[Mapping[str, Any]]) -> tuple[Relation, ...]:
    relations = []
    for each in stored:
        rest = each["link"], each["reverse"], each["timeless"], _columns(each["columns"])
        relations += [Relation(each["src"], type, each["dst"], *rest) for type in each["types"]]
    return in_order(relations)


def in_order(relations: Iterable[Relation]) -> tuple[Relation, ...]:
    return tuple(sorted(relations, key=lambda each: (each.type, each.src, each.dst)))


def with_found(known: Iterable[Relation], found: Iterable[tuple[int, ...]]) -> tuple[Relation, ...]:
    """`known`, and the other relations among the rows of `RELATIONS_SQL`."""
    relations = {(src, type, dst): Relation(src, type, dst) for src, type, dst in found}
    return in_order((relations | {(r.src, r.type, r.dst): r for r in known}).values())


def _columns_to_json(columns: Iterable[Named] | None) -> list[dict[str, Any]] | None:
    return None if columns is None else [dict(vars(each)) for each in columns]


def _columns(stored: Iterable[Mapping[str, Any]]) -> tuple[Named, ...]:
    return tuple(Named(each["name"], each["stored"], each["type"]) for each in stored)
