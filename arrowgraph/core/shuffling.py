"""Batches of a static graph's edges in a random order."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from arrowgraph.core.batch import DGBatch
from arrowgraph.core.context import chosen_step, share_of
from arrowgraph.core.engine import Engine
from arrowgraph.core.fields import BatchReader
from arrowgraph.core.graph import DGraph
from arrowgraph.core.sql_engine import SqlEngine
from arrowgraph.core.windows import WindowReader, Windows
from arrowgraph.index.arrays import Cache
from arrowgraph.index.columns import EDGES, Column
from arrowgraph.index.rows import Reader
from arrowgraph.sampling.draws import permuted
from arrowgraph.sampling.sorted_rows import as_rows, floor_rows, row_order
from arrowgraph.storage.sql import among


class ShuffledReader(WindowReader):
    """Takes the windows from the order of the edges that `key` stands for. It is never stored."""

    def __init__(
        self,
        view: DGraph,
        windows: Windows,
        epoch: int,
        share: Callable[[int, int], tuple[int, int]] | None,
        key: int,
    ) -> None:
        super().__init__(view, windows, epoch, share)
        self._key = key

    def view(self, number: int) -> DGraph:
        view, first = self._view, self._view._start[0]
        start, stop = (cut[0] for cut in self._windows.bounds(number))
        key, edges = np.array([self._key]), np.array([view.num_edge_events])
        rows = first + np.sort(permuted(key, edges, start - first, stop - first)[0])
        step = chosen_step(view, self._epoch, start, _ChosenEdges(view._engine, rows))
        return step if self._share is None else share_of(step, self._share)

    def batch(self, dg: DGraph) -> DGBatch:
        read = BatchReader(dg._engine, dg._fields, dg._device)
        return read(dg._start, dg._stop, (dg._context._start, dg._context._stop))


class _ChosenEdges(SqlEngine):
    """Some ascending `rows` of another engine. That one answers what every batch asks."""

    def __init__(self, source: Engine, rows: np.ndarray) -> None:
        self.store, self.own, self.cache = source.store, source.own, Cache()
        self.plans = source.plans
        self._source, self._rows = source, rows

    @cached_property
    def predicate(self) -> str:  # type: ignore[override]
        return among("eid", self._eids.tolist())

    @cached_property
    def _eids(self) -> np.ndarray:
        return self.read(self.own.eid[EDGES], 0, len(self._rows))

    def count(self, table: str) -> int:
        return len(self._rows) if table == EDGES else 0

    def key(self, table: str, row: int) -> tuple[int, int]:
        return 0, int(self._eids[row])

    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        return self._source.take(column, self._rows[start:stop]) if start < stop else column.empty()

    def reader(self, column: Column) -> Reader:
        return partial(self.read, column)

    def count_edges(
        self, src: np.ndarray, dst: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        asked = [src] if dst is None else [src, dst]
        ends = (self.own.src, self.own.dst)[: len(asked)]
        edges = as_rows(*(self.read(end, start, stop) for end in ends))
        edges, below = edges[row_order(edges)], as_rows(*asked[:-1], asked[-1] - 1)
        return floor_rows(edges, as_rows(*asked)) - floor_rows(edges, below)

    def node_ids(self, of_type: int | None) -> np.ndarray:
        return self._source.node_ids(of_type)

    def node_values(self, column: Column, ids: np.ndarray, width: int | None = None) -> np.ndarray:
        return self._source.node_values(column, ids, width)

    def node_table(self, column: Column) -> np.ndarray:
        return self._source.node_table(column)
