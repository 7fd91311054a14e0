"""The engine that reads mapped arrays with compiled kernels."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.core.engine import Engine, Hop, Reader, Sampling
from arrowgraph.index import buffers
from arrowgraph.index.adjacency import Adjacency, Variant, build_adjacency
from arrowgraph.index.arrays import MappedArray, SliceReader
from arrowgraph.index.columns import EARLIEST, EDGES, LATEST, Column
from arrowgraph.index.nodes import NodeIndex
from arrowgraph.index.rows import take_rows
from arrowgraph.index.shelf import RESULT_ROWS, Draft, Recipe
from arrowgraph.index.store import Store
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling import choose, gather, search

_INT64 = np.dtype(np.int64)
_MAPPED_FROM_BYTES = 1 << 16  # below this, a copy is cheaper than a map of its own


class IndexEngine(Engine):
    """With a predicate, it keeps the stored rows that pass, and an adjacency of just those."""

    def __init__(
        self, store: Store, predicate: str | None = None, like: IndexEngine | None = None
    ) -> None:
        super().__init__(store, predicate)
        self._timeline: Timeline = like._timeline if like else Timeline(store, self.own)
        self._nodes: NodeIndex = like._nodes if like else NodeIndex(self._timeline)

    def filtered(self, predicate: str) -> IndexEngine:
        return IndexEngine(self.store, predicate, like=self)

    def count(self, table: str) -> int:
        if (passing := self._passing(table)) is not None:
            return passing.rows
        if table not in self.cache:
            stored = self.store.meta.tables.get(table)
            self.cache[table] = stored.rows if stored else 0
        return self.cache[table]

    def key(self, table: str, row: int) -> tuple[int, int]:
        if (passing := self._passing(table)) is not None:
            row = passing.values[row]
        time, eid = self._keys(table)
        return int(time[row]), int(eid[row])

    def rank(self, table: str, time: int, eid: int = EARLIEST) -> int:
        if time < EARLIEST or not self.count(table):
            return 0
        if time > LATEST:
            return self.count(table)
        times, eids = self._keys(table)
        row = times.searchsorted(time)
        if eid != EARLIEST:
            row += eids[row : times.searchsorted(time, "right")].searchsorted(eid)
        passing = self._passing(table)
        return int(row if passing is None else passing.values.searchsorted(row))

    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        if start >= stop:
            return column.empty()
        array = self._timeline[column]
        if (passing := self._passing(column.table)) is not None:
            return array.values.take(passing.values[start:stop], axis=0)
        if (stop - start) * array.row_bytes < _MAPPED_FROM_BYTES:
            return array.values[start:stop].copy()
        return array.private(start, stop)

    def reader(self, column: Column) -> Reader:
        array = self._timeline[column]
        if self._passing(column.table) is None:
            return SliceReader(array)
        return partial(self.read, column)

    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        passing = self._passing(EDGES)
        return self._timeline[column].values[rows if passing is None else passing.values[rows]]

    def values_sql(self, column: Column, start: int, stop: int) -> tuple[str, dict[str, Any]]:
        # Not from the Parquet: evaluated again, a predicate might pass other rows.
        schema = pa.schema({"value": pa.from_numpy_dtype(column.dtype)})
        self._timeline[column]  # built now, and not from within the query
        batches = (pa.record_batch([chunk], schema) for chunk in self.chunks(column, start, stop))
        name = f"{column.table}_values"
        return f"FROM {name}", {name: pa.RecordBatchReader.from_batches(schema, batches)}

    def sample(
        self,
        sampling: Sampling,
        nodes: np.ndarray,
        times: np.ndarray,
        *,
        k: int,
        end_edge: int,
        features: Column | None,
        key: int = 0,
        first_hop: bool = True,
    ) -> Hop:
        strategy = sampling.strategy
        adjacency = self._adjacency(sampling.directed, sampling.types, strategy == "weighted")
        lookback = -1 if sampling.lookback is None else sampling.lookback
        end_edge = self._stored_row(end_edge)
        # Later hops ask about earlier times, which must not pull the cursors back.
        firsts, spans = search.find_candidates(
            *adjacency.arrays, adjacency.cursors, nodes, times, end_edge, lookback, first_hop
        )
        if self.own.removed_at is not None:
            removed_at = self._timeline[self.own.removed_at].values
            enough = k if strategy == "recent" else LATEST
            firsts, spans = search.without_removed(
                firsts, spans, adjacency.entries, removed_at, times, enough
            )
        if strategy == "recent":
            chosen = choose.choose_recent(firsts, spans, k)
        elif strategy == "uniform":
            chosen = choose.choose_uniform(firsts, spans, k, nodes, key)
        else:
            chosen = choose.choose_weighted(firsts, spans, k, nodes, key, adjacency.intervals)
        return self._gather(chosen, adjacency, features)

    def count_edges(
        self, src: np.ndarray, dst: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        spans = self._find_edges(src, dst, start, stop)
        return (spans[:, :, 1] - spans[:, :, 0]).sum(axis=1)

    def nth_destination(self, src: np.ndarray, n: np.ndarray, start: int, stop: int) -> np.ndarray:
        destinations = np.full(len(src), -1, self.own.id_dtype)
        entries = self._adjacency(directed=True).entries
        for first, end in self._find_edges(src, None, start, stop).transpose(1, 2, 0):
            here = (n >= 0) & (n < end - first)
            destinations[here] = entries[(first + n)[here], search.NEIGHBOR]
            n = n - (end - first)
        return destinations

    def node_ids(self, of_type: int | None) -> np.ndarray:
        return self._nodes.ids(of_type)

    def node_values(self, column: Column, ids: np.ndarray, width: int | None = None) -> np.ndarray:
        return self._nodes.values(column, ids, width)

    def node_table(self, column: Column) -> np.ndarray:
        mapped = self._nodes.whole(column)
        return super().node_table(column) if mapped is None else mapped

    def _gather(self, chosen: np.ndarray, adjacency: Adjacency, features: Column | None) -> Hop:
        nodes = buffers.empty(chosen.shape, self.own.id_dtype)
        times, eids = buffers.empty(chosen.shape, _INT64), buffers.empty(chosen.shape, _INT64)
        gather.gather_entries(chosen, adjacency.entries, nodes, times, eids)
        if features is None:
            return Hop(nodes, times, eids, np.empty((*chosen.shape, 0), np.float32))
        return Hop(nodes, times, eids, take_rows(self._timeline[features].values, chosen))

    def _find_edges(
        self, src: np.ndarray, dst: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        adjacency = self._adjacency(directed=True, by_neighbor=dst is not None)
        rows = self._stored_row(start), self._stored_row(stop)
        return search.find_edges(*adjacency.arrays, src, src[:0] if dst is None else dst, *rows)

    def _adjacency(
        self,
        directed: bool,
        types: tuple[int, ...] | None = None,
        weighted: bool = False,
        by_neighbor: bool = False,
    ) -> Adjacency:
        fields = directed, types, weighted, by_neighbor
        if (adjacency := self.cache.get(fields)) is None:
            adjacency = build_adjacency(self._timeline, Variant(*fields), self._passing(EDGES))
            self.cache[fields] = adjacency
        return adjacency

    def _keys(self, table: str) -> tuple[np.ndarray, np.ndarray]:
        timeline = self._timeline
        return timeline[self.own.time[table]].values, timeline[self.own.eid[table]].values

    def _stored_row(self, row: int) -> int:
        """A bound on this engine's edge rows, as a bound on the store's."""
        if (passing := self._passing(EDGES)) is None:
            return row
        return int(passing.values[row]) if row < passing.rows else LATEST

    def _passing(self, table: str) -> MappedArray | None:
        """The stored rows that pass the predicate; None if there is none to pass."""
        if self.predicate is None or table != EDGES:
            return None
        if "passing" not in self.cache:
            # Never kept on the shelf: a predicate may read the clock, or another file.
            build = partial(self._find_passing, *self._keys(EDGES))
            recipe = Recipe("passing", (), {"rows": (_INT64, ())}, build)
            self.cache["passing"] = self.store.shelf.build_unnamed(recipe).arrays["rows"]
        return self.cache["passing"]

    def _find_passing(self, time: np.ndarray, eid: np.ndarray, draft: Draft) -> None:
        query = f"SELECT {self.time_sql(EDGES)}, eid FROM ({self.rows_sql(EDGES)}) ORDER BY ALL"
        with self.store.session() as cursor:
            for keys in cursor.sql(query).to_arrow_reader(RESULT_ROWS):
                rows = search.find_events(time, eid, keys[0].to_numpy(), keys[1].to_numpy())
                draft.writers["rows"].append(rows)
