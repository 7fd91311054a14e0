"""Numbers that count within a node type or a relation, as libraries for typed graphs want them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from arrowgraph.core.engine import Engine
from arrowgraph.core.view import EventView
from arrowgraph.index.arrays import Array, rows_per_chunk
from arrowgraph.index.columns import EDGES, NODES
from arrowgraph.index.nodes import locate
from arrowgraph.index.parts import Draft, Recipe
from arrowgraph.storage.graph_schema import Relation


@dataclass(frozen=True)
class Numbering:
    """`count` ascending ids. They follow one another from `first` on, or are `listed` in a file."""

    count: int
    first: int = 0
    listed: Array | None = None

    def at(self, positions: np.ndarray) -> np.ndarray:
        return positions + self.first if self.listed is None else self.listed.values[positions]

    def positions(self, ids: np.ndarray) -> np.ndarray:
        return ids - self.first if self.listed is None else locate(self.listed.values, ids)[0]


def node_numbering(view: EventView, type: int) -> Numbering:
    """The ids of one type. If there is no other, nodes that nothing declared count too."""
    engine, meta = view._unfiltered, view._unfiltered.store.meta
    if len(meta.node_types) > 1:
        return _numbering(engine, NODES, "id", type, "true")
    if meta.tables[NODES].rows == meta.max_node_id + 1:
        return Numbering(meta.max_node_id + 1)
    return _numbering(engine, NODES, "id", None, "true")


def edge_numbering(view: EventView, relation: Relation | None) -> Numbering:
    """The `eid`s of the whole dataset's edges of a relation, or of all."""
    engine, table = view._unfiltered, view._unfiltered.store.meta.tables[EDGES]
    if relation is None and table.eids_used == table.rows:
        return Numbering(table.rows)
    type = None if relation is None else relation.type
    return _numbering(engine, EDGES, "eid", type, _between_types(engine, relation))


def ends_by_eid(view: EventView, relation: Relation | None) -> list[np.ndarray]:
    """The sources and destinations of the view's edges of the relation, and its timeless ones."""
    engine = view._engine
    ranges = (0, engine.timeless()), (max(view._start[0], engine.timeless()), view._stop[0])
    rows = " UNION ALL ".join(f"({engine.rows_sql(EDGES, *each)})" for each in ranges)
    own = _condition(None if relation is None else relation.type, _between_types(engine, relation))
    found = engine.store.query(f"SELECT src, dst FROM ({rows}) WHERE {own} ORDER BY eid")
    return [np.array(column, engine.own.id_dtype) for column in found.columns]


def first_created(view: EventView, type: int) -> int:
    """The id of the type's oldest node."""
    engine = view._unfiltered
    if ("oldest", type) not in engine.cache:
        query = f"SELECT id FROM nodes WHERE type = {type} ORDER BY created_at NULLS FIRST, id"
        engine.cache["oldest", type] = engine.store.query(f"{query} LIMIT 1")[0][0].as_py()
    return engine.cache["oldest", type]


def _between_types(engine: Engine, relation: Relation | None) -> str:
    """What sets its edges apart from others of their type, as an SQL condition."""
    meta = engine.store.meta
    if relation is None or len(meta.node_types) <= 1:
        return "true"
    if [(r.src, r.dst) for r in meta.relations if r.type == relation.type] == [
        (relation.src, relation.dst)
    ]:
        return "true"
    ends = ("src", relation.src), ("dst", relation.dst)
    return " AND ".join(
        f"{end} IN (SELECT id FROM nodes WHERE type = {type})" for end, type in ends
    )


def _condition(type: int | None, more: str) -> str:
    return more if type is None else f"type = {type} AND {more}"


def _numbering(engine: Engine, table: str, column: str, type: int | None, more: str) -> Numbering:
    key, store = ("numbering", table, type, more), engine.store
    if key in engine.cache:
        return engine.cache[key]
    # One scan gives the extents of all types.
    if (scan := ("extents", table, type is None, more)) not in engine.cache:
        found = store.query(
            f"SELECT {'NULL::INT' if type is None else 'type'} AS own, count(*), min({column}), "
            f"max({column}) FROM {table} WHERE {more} GROUP BY own"
        )
        rows = zip(*(each.to_pylist() for each in found.columns), strict=True)
        engine.cache[scan] = {own: extent for own, *extent in rows}
    count, low, high = engine.cache[scan].get(type, (0, 0, -1))
    listed = None
    if high - low + 1 != count:
        query = f"SELECT {column} FROM {table} WHERE {_condition(type, more)} ORDER BY 1"
        recipe = Recipe("numbers", partial(_write, engine, query), f"the {table} of a type", count)
        listed = store.parts.temporary(recipe).arrays["values"]
    return engine.cache.setdefault(key, Numbering(count, low, listed))


def _write(engine: Engine, query: str, draft: Draft) -> None:
    output = draft.writer("values", np.int64)
    with engine.store.session() as cursor:
        for chunk in cursor.sql(query).to_arrow_reader(rows_per_chunk(64)):
            output.append(chunk[0].to_numpy())
