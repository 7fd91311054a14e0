"""Numbers that count within a node type or a relation, as libraries for typed graphs want them."""

from __future__ import annotations

from functools import partial

import numpy as np

from arrowgraph.core.engine import Engine
from arrowgraph.core.view import EventView
from arrowgraph.index.arrays import Array, rows_per_chunk
from arrowgraph.index.columns import EDGES
from arrowgraph.index.nodes import locate
from arrowgraph.index.parts import Draft, Recipe
from arrowgraph.storage.graph_schema import Relation


def ids_of_type(view: EventView, type: int | None) -> np.ndarray:
    """Ascending, and not to be changed. None stands for all types."""
    cache = view._unfiltered.cache
    if ("ids", type) not in cache:
        cache["ids", type] = view._engine.node_ids(type)
    return cache["ids", type]


def eids_of_relation(view: EventView, relation: Relation | None) -> int | Array:
    """Of the whole dataset: the first if they follow one another, else all, ascending in a file."""
    engine = view._unfiltered
    if ("eids", relation) not in engine.cache:
        engine.cache["eids", relation] = _eids(engine, relation)
    return engine.cache["eids", relation]


def positions_in(listed: np.ndarray | Array | int, values: np.ndarray) -> np.ndarray:
    """The places of int64 values in a result of `ids_of_type` or `eids_of_relation`."""
    if isinstance(listed, int):
        return values - listed
    listed = listed.values if isinstance(listed, Array) else listed
    if len(listed) and int(listed[-1]) - int(listed[0]) == len(listed) - 1:
        return values - int(listed[0])
    return locate(listed, values)[0]


def ends_by_eid(view: EventView, relation: Relation | None) -> list[np.ndarray]:
    """The sources and destinations of the view's edges of the relation, and its timeless ones."""
    engine = view._engine
    ranges = (0, engine.timeless()), (max(view._start[0], engine.timeless()), view._stop[0])
    rows = " UNION ALL ".join(f"({engine.rows_sql(EDGES, *each)})" for each in ranges)
    found = engine.store.query(
        f"SELECT src, dst FROM ({rows}) WHERE {_of_relation(engine, relation)} ORDER BY eid"
    )
    return [np.array(column, engine.own.id_dtype) for column in found.columns]


def first_created(view: EventView, type: int) -> int:
    """The id of the type's oldest node."""
    engine = view._unfiltered
    if ("oldest", type) not in engine.cache:
        query = f"SELECT id FROM nodes WHERE type = {type} ORDER BY created_at NULLS FIRST, id"
        engine.cache["oldest", type] = engine.store.query(f"{query} LIMIT 1")[0][0].as_py()
    return engine.cache["oldest", type]


def _of_relation(engine: Engine, relation: Relation | None) -> str:
    """An SQL condition on `edges`."""
    if relation is None:
        return "true"
    meta, conditions = engine.store.meta, [f"type = {relation.type}"]
    if len(meta.node_types) > 1 and sum(r.type == relation.type for r in meta.relations) != 1:
        ends = ("src", relation.src), ("dst", relation.dst)
        conditions += [f"{end} IN (SELECT id FROM nodes WHERE type = {type})" for end, type in ends]
    return " AND ".join(conditions)


def _eids(engine: Engine, relation: Relation | None) -> int | Array:
    store, table = engine.store, engine.store.meta.tables[EDGES]
    if relation is None and table.eids_used == table.rows:
        return 0
    rows = f"FROM edges WHERE {_of_relation(engine, relation)}"
    found = store.query(f"SELECT min(eid) AS low, max(eid) AS high, count(*) AS count {rows}")
    low, high, count = found.to_pylist()[0].values()
    if not count or high - low + 1 == count:
        return low or 0
    build = partial(_write_eids, engine, f"SELECT eid {rows} ORDER BY eid")
    recipe = Recipe("eids", build, "the edges of a relation", count)
    return store.parts.temporary(recipe).arrays["eids"]


def _write_eids(engine: Engine, query: str, draft: Draft) -> None:
    output = draft.writer("eids", np.int64)
    with engine.store.session() as cursor:
        for eids in cursor.sql(query).to_arrow_reader(rows_per_chunk(64)):
            output.append(eids[0].to_numpy())
