"""Questions that hooks and loaders ask about a view's edges and nodes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np

from arrowgraph.core import cuts
from arrowgraph.core.arguments import as_int64
from arrowgraph.core.index_engine import IndexEngine
from arrowgraph.core.view import EventView
from arrowgraph.index.columns import EDGES, NODE_EVENTS
from arrowgraph.index.node_events import EventIndex
from arrowgraph.index.nodes import NodeIndex
from arrowgraph.index.reads import Reads
from arrowgraph.storage.graph_schema import RELATIONS_SQL, Relation, with_found
from arrowgraph.storage.meta import Meta

if TYPE_CHECKING:
    from arrowgraph.core.graph import DGraph


def destinations(view: DGraph) -> np.ndarray:
    """The distinct destinations, ascending and read-only. The first call scans the view.

    Timeless edges are in no batch, so theirs do not count, here or in `first_as_destination`.
    """
    remembered = view._remembered()
    if "destinations" not in remembered:
        ids = view._engine.distinct(view._engine.own.dst, *_timed(view)._rows(EDGES))
        ids.flags.writeable = False
        remembered["destinations"] = ids
    return remembered["destinations"]


def first_as_destination(view: DGraph, history: DGraph | None) -> tuple[np.ndarray, np.ndarray]:
    """The destinations in the order of their first times as one, and those times.

    The edges of a `history` count too, if they have a type that occurs in the view.
    """
    time, view = view._engine.time_sql(EDGES), _timed(view)
    edges = f"SELECT dst AS id, {time} AS since FROM ({edges_sql(view)})"
    if history is not None:
        edges += (
            f" UNION ALL SELECT dst, {time} FROM ({edges_sql(_timed(history))}) "
            f"WHERE type IN (SELECT type FROM ({edges_sql(view)}))"
        )
    if view._engine.store.meta.has_created_at:
        edges = f"""
            SELECT id, greatest(since, coalesce(created_at, since)) AS since
            FROM ({edges}) JOIN (SELECT id, created_at FROM nodes) USING (id)"""
    return _first_times(view, edges)


def first_events(view: DGraph) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in the order in which they came to exist, and those times.

    That is a node's `created_at` or, without one, its first edge or node event in the dataset.
    """
    meta, time = view._engine.store.meta, view._engine.time_sql(EDGES)
    events = f"SELECT unnest([src, dst]) AS id, {time} AS since FROM edges"
    if NODE_EVENTS in meta.tables:
        events += f' UNION ALL SELECT id, "time" FROM {NODE_EVENTS}'
    if meta.has_created_at:
        created = "(SELECT id, created_at FROM nodes WHERE created_at IS NOT NULL)"
        events = f"FROM ({events}) ANTI JOIN {created} USING (id) UNION ALL FROM {created}"
    return _first_times(view, events)


def relations(dg: EventView) -> tuple[Relation, ...]:
    """The dataset's, by type. Where they are not on record, the first call scans the edges."""
    engine, meta = dg._unfiltered, dg._unfiltered.store.meta
    if meta.knows_relations:
        return meta.relations
    if "relations" not in engine.plans:
        found = engine.store.query(RELATIONS_SQL)
        engine.plans["relations"] = with_found(
            meta.relations, zip(*found.to_pydict().values(), strict=True)
        )
    return engine.plans["relations"]


def _timed(view: DGraph) -> DGraph:
    return view._narrowed(cuts.start_of(view._engine), view._stop)


def _first_times(view: DGraph, events: str) -> tuple[np.ndarray, np.ndarray]:
    query = f"SELECT id, min(since) AS earliest FROM ({events}) GROUP BY id ORDER BY earliest, id"
    found = view._engine.store.query(query)
    return np.array(found[0], id_dtype(view)), np.array(found[1], np.int64)


def count_edges(view: DGraph, src: Any, dst: Any = None) -> np.ndarray:
    """How many edges go from `src[i]` to `dst[i]`, or to anywhere. Each takes a binary search."""
    sources = as_int64(src, "src")
    targets = None if dst is None else _alongside(sources, dst, "dst")
    counts = view._engine.count_edges(sources.reshape(-1), targets, *view._rows(EDGES))
    return counts.reshape(sources.shape)


def nth_destination(view: DGraph, src: Any, n: Any) -> np.ndarray:
    """Where the `n[i]`-th edge from `src[i]` leads, in event order; -1 if it has fewer."""
    sources = as_int64(src, "src")
    ranks = _alongside(sources, n, "n")
    found = view._engine.nth_destination(sources.reshape(-1), ranks, *view._rows(EDGES))
    return found.reshape(sources.shape)


def edges_at(view: DGraph, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sources and destinations of the view's `rows[i]`-th edges."""
    engine, wanted = view._engine, as_int64(rows, "rows") + view._start[0]
    src, dst = (engine.take(end, wanted.reshape(-1)) for end in (engine.own.src, engine.own.dst))
    return src.reshape(wanted.shape), dst.reshape(wanted.shape)


def node_types(dg: DGraph, ids: Any) -> np.ndarray:
    """int32; -1 for the id -1."""
    return dg._node_types(as_int64(ids, "ids"))


def creation_times(dg: DGraph, ids: Any) -> np.ndarray:
    """Each node's `created_at`, in a graph that has them; the lowest int64 for always."""
    assert dg._engine.own.created_at is not None
    return dg._engine.node_values(dg._engine.own.created_at, as_int64(ids, "ids"))


def dataset_meta(dg: EventView) -> Meta:
    return dg._engine.store.meta


def id_dtype(dg: DGraph) -> np.dtype:
    return dg._engine.own.id_dtype


def is_temporal(dg: DGraph) -> bool:
    return dg._engine.store.meta.temporal


def graph_identity(dg: DGraph) -> Hashable:
    """Equal for all views and versions of one dataset, or of one `DGData`."""
    return dg._engine.store.meta.dataset_id


def index_reads(dg: EventView) -> tuple[Reads, NodeIndex, EventIndex] | None:
    """What a loader needs to plan its reads; None if the graph has no index."""
    engine = dg._engine
    if not isinstance(engine, IndexEngine):
        return None
    return engine.store.reads, engine.nodes, engine.events


def batch_fields(dg: DGraph) -> tuple[str, ...]:
    """The attributes that `ds.graph(columns=...)` adds to every batch."""
    return dg._fields.extra


def max_node_id(dg: DGraph) -> int:
    return dg._engine.store.meta.max_node_id


def check_current(dg: DGraph) -> None:
    """Raise if the dataset was replaced after it was opened."""
    dg._engine.store.check_current()


def cursor(dg: DGraph) -> duckdb.DuckDBPyConnection:
    """A new connection with the dataset's views, unfiltered. It must not be kept across a fork."""
    check_current(dg)
    return dg._engine.store.cursor()


def edges_sql(view: DGraph) -> str:
    """A SELECT, valid on `cursor(view)`, of the view's rows of `edges`, in no order."""
    return view._engine.rows_sql(EDGES, *view._rows(EDGES))


def _alongside(sources: np.ndarray, values: Any, name: str) -> np.ndarray:
    return np.broadcast_to(as_int64(values, name), sources.shape).flatten()
