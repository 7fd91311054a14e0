"""The engine that reads mapped arrays with compiled kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.core.engine import Engine
from arrowgraph.index.adjacency import Adjacency, Hop, Sampling, Seeds
from arrowgraph.index.arrays import Array, rows_per_chunk
from arrowgraph.index.by_nodes import ByNode, RelationSource, Triple, of_version, order_by
from arrowgraph.index.columns import EARLIEST, EDGES, LATEST, NODES, Column
from arrowgraph.index.expansion import Drawn, Expansion, expand
from arrowgraph.index.node_events import EventIndex, Latest
from arrowgraph.index.nodes import NodeIndex
from arrowgraph.index.packing import Order
from arrowgraph.index.parts import Draft, Recipe
from arrowgraph.index.reads import current_span
from arrowgraph.index.rows import Reader
from arrowgraph.index.store import DiskStore, Store
from arrowgraph.index.timeline import Timeline, Timelines

# Each of a node's outgoing types is a run to merge. Beyond this many, one more adjacency pays.
_MOST_MERGED = 8


class IndexEngine(Engine):
    """With a predicate, it keeps the rows that pass, and an adjacency of just those."""

    def __init__(
        self, store: Store, predicate: str | None = None, like: IndexEngine | None = None
    ) -> None:
        super().__init__(store, predicate)
        self.orders_by_creation = isinstance(store, DiskStore)  # a live one would sort for each add
        self._timelines: Timelines = like._timelines if like else Timelines(store, self.own)
        self.nodes: NodeIndex = like.nodes if like else NodeIndex(self._timelines[NODES])
        self.events: EventIndex = like.events if like else EventIndex(self._timelines)
        self._outgoing = "kind" if len(store.meta.edge_types) <= _MOST_MERGED else "direction"

    def filtered(self, predicate: str) -> IndexEngine:
        return IndexEngine(self.store, predicate, like=self)

    def count(self, table: str) -> int:
        if (passing := self._passing(table)) is not None:
            return passing.rows
        return self._timelines[table].rows if table in self.store.meta.tables else 0

    def key(self, table: str, row: int) -> tuple[int, int]:
        passing = self._passing(table)
        return self._timelines[table].key(int(row if passing is None else passing.values[row]))

    def rank(self, table: str, time: int, eid: int = EARLIEST) -> int:
        if time < EARLIEST or not self.count(table):
            return 0
        if time > LATEST:
            return self.count(table)
        row, passing = self._timelines[table].rank(time, eid), self._passing(table)
        return row if passing is None else int(passing.values.searchsorted(row))

    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        if start >= stop:
            return column.empty()
        timeline = self._timelines[column.table]
        if (passing := self._passing(column.table)) is None:
            return timeline.read(column, start, stop)
        return timeline.take(column, passing.values[start:stop])

    def reader(self, column: Column) -> Reader:
        timeline = self._timelines[column.table]
        timeline.cuts(0)  # built now, and not once in each worker
        reader = timeline.reader(column)
        return reader if self._passing(column.table) is None else partial(self.read, column)

    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        passing = self._passing(EDGES)
        return self._timelines[EDGES].take(
            column, rows if passing is None else passing.values[rows]
        )

    def values_sql(self, column: Column, start: int, stop: int) -> tuple[str, dict[str, Any]]:
        # Not from the Parquet: evaluated again, a predicate might pass other rows.
        schema = pa.schema({"value": pa.from_numpy_dtype(column.dtype)})
        self.read(column, start, min(start + 1, stop))  # built now, and not from within the query
        batches = (pa.record_batch([chunk], schema) for chunk in self.chunks(column, start, stop))
        name = f"{column.table}_values"
        return f"FROM {name}", {name: pa.RecordBatchReader.from_batches(schema, batches)}

    def sample(self, sampling: Sampling, seeds: Seeds, k: int) -> Hop:
        by = "kind" if sampling.types is not None else self._outgoing if sampling.directed else None
        if self.predicate is not None:
            seeds = seeds._replace(end_edges=self._unfiltered_rows(seeds.end_edges))
        return self._adjacency(by, sampling.strategy == "weighted").sample(sampling, seeds, k)

    def expand(self, expansion: Expansion, seeds: Seeds) -> Drawn:
        by = "direction" if expansion.pooled and len(self.store.meta.edge_types) > 1 else "kind"
        listed = None if expansion.ignores_kinds else by
        if expansion.timeless:
            adjacency = self._by_creation(listed, expansion.relations, expansion.timeless)
        elif expansion.relations is not None:
            adjacency = self._by_relation(expansion.relations)
        else:
            adjacency = self._adjacency(listed)
        if self.predicate is not None:
            seeds = seeds._replace(end_edges=self._unfiltered_rows(seeds.end_edges))
        return expand(adjacency, expansion, seeds)

    def edge_features(self, column: Column, rows: np.ndarray) -> Reader:
        return self._timelines[EDGES][column].reader(rows)

    def count_edges(
        self, src: np.ndarray, dst: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        adjacency = self._adjacency(self._outgoing if dst is None else "neighbor")
        return adjacency.count_edges(src, dst, self._unfiltered_rows(np.array([start, stop])))

    def nth_destination(self, src: np.ndarray, n: np.ndarray, start: int, stop: int) -> np.ndarray:
        bounds = self._unfiltered_rows(np.array([start, stop]))
        return self._adjacency(self._outgoing).nth_destination(src, n, bounds)

    def last_created(self, least: int) -> int:
        timeline, column = self._timelines[NODES], self.own.created_at
        assert column is not None
        if "last stored" not in self.cache:
            build = partial(_note_highest, timeline[column].arrays)
            parts = timeline.parts("last-created", "the nodes' times", build)
            self.cache["last stored"] = max(part.notes["highest"] for part in parts)
        if self.cache["last stored"] <= least or not timeline.deletes.rows:
            return max(least, self.cache["last stored"])
        if "last created" not in self.cache:  # the latest stored row may be dead
            times = self.node_values(column, self.node_ids(None).astype(np.int64))
            self.cache["last created"] = int(times.max(initial=EARLIEST))
        return max(least, self.cache["last created"])

    def node_ids(self, of_type: int | None) -> np.ndarray:
        return self.nodes.ids(of_type)

    def node_values(self, column: Column, ids: np.ndarray, width: int | None = None) -> np.ndarray:
        return self.nodes.values(column, ids, width)

    def node_reader(self, column: Column, ids: np.ndarray, width: int | None) -> Reader:
        if current_span.get() is None:
            return super().node_reader(column, ids, width)
        return self.nodes.reader(column, ids, width)

    def latest_events(self, column: Column, ids: np.ndarray, times: np.ndarray, end: int) -> Latest:
        return self.events.latest(column, ids, times, end)

    def node_table(self, column: Column) -> np.ndarray:
        mapped = self.nodes.whole(column)
        return super().node_table(column) if mapped is None else mapped

    def _adjacency(self, by: str | None, weighted: bool = False) -> Adjacency:
        if (adjacency := self.cache.get(("adjacency", by, weighted))) is None:
            order = Order(by, weighted)
            adjacency = Adjacency.of(self._timelines[EDGES], order, self._passing(EDGES))
            self.cache["adjacency", by, weighted] = adjacency
        return adjacency

    def _by_relation(self, relations: tuple[Triple, ...]) -> Adjacency:
        if (adjacency := self.cache.get(("adjacency", relations))) is None:
            timeline, order, rows = (
                self._timelines[EDGES],
                order_by(relations),
                self._passing(EDGES),
            )
            edges = RelationSource(
                timeline, order, rows, relations, self._by_node(self.own.type[NODES])
            )
            # Versions can share it if every stored edge has nodes, whose types cannot change.
            if self.store.meta.typed_keys and not timeline.deletes.rows:
                adjacency = Adjacency.of(timeline, order, rows, edges)
            else:
                adjacency = of_version(timeline, order, edges, keep=rows is None)
            self.cache["adjacency", relations] = adjacency
        return adjacency

    def _by_creation(
        self, by: str | None, relations: tuple[Triple, ...] | None, timeless: tuple[int, ...]
    ) -> Adjacency:
        if (adjacency := self.cache.get(key := ("by creation", by, relations, timeless))) is None:
            assert self.own.created_at is not None
            timeline, rows = self._timelines[EDGES], self._passing(EDGES)
            order = order_by(relations, by, timeless)
            types, created = map(self._by_node, (self.own.type[NODES], self.own.created_at))
            edges = RelationSource(timeline, order, rows, relations, types, created, timeless)
            adjacency = self.cache[key] = of_version(timeline, order, edges, keep=rows is None)
        return adjacency

    def _by_node(self, column: Column) -> ByNode:
        return partial(self.nodes.values, column, width=None)

    def _unfiltered_rows(self, bounds: np.ndarray) -> np.ndarray:
        """Bounds on this engine's edge rows, as bounds on the timeline's."""
        if (passing := self._passing(EDGES)) is None:
            return bounds
        rows, inside = np.full(len(bounds), self._timelines[EDGES].rows), bounds < passing.rows
        rows[inside] = passing.values[bounds[inside]]
        return rows

    def _passing(self, table: str) -> Array | None:
        """The timeline's rows that pass the predicate; None if there is none to pass."""
        if self.predicate is None or table != EDGES:
            return None
        if "passing" not in self.cache:
            # Never kept in the index: a predicate may read the clock, or another file.
            timeline = self._timelines[EDGES]
            timeline.rank(0, 0)  # builds the keys, which a recipe must not
            build = partial(self._find_passing, timeline)
            recipe = Recipe("passing", build, "the edges that pass `where`", timeline.rows)
            self.cache["passing"] = self.store.parts.temporary(recipe).arrays["rows"]
        return self.cache["passing"]

    def _find_passing(self, timeline: Timeline, draft: Draft) -> None:
        query = f"SELECT {self.time_sql(EDGES)}, eid FROM ({self.rows_sql(EDGES)}) ORDER BY ALL"
        output = draft.writer("rows", np.int64)
        with self.store.session() as cursor:
            for keys in cursor.sql(query).to_arrow_reader(rows_per_chunk(64)):
                output.append(timeline.ranks(keys[0].to_numpy(), keys[1].to_numpy()))


def _note_highest(arrays: Sequence[Array], segment: int, draft: Draft) -> None:
    draft.notes["highest"] = int(arrays[segment].values.max(initial=EARLIEST))
