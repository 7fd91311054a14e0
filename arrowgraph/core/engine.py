"""The interface behind a graph, which the index and plain SQL both implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np

from arrowgraph.index.adjacency import Hop, Sampling, Seeds
from arrowgraph.index.arrays import Cache, chunk_ranges
from arrowgraph.index.columns import EARLIEST, EDGES, Column, OwnColumns
from arrowgraph.index.expansion import Drawn, Expansion
from arrowgraph.index.node_events import Latest
from arrowgraph.index.rows import Reader
from arrowgraph.index.store import Store

SORTED_IN_MEMORY = 1 << 18  # rows; up to here, NumPy is done before DuckDB has started


class Engine(ABC):
    """A store's events, without the edges that fail `predicate`.

    A row is an event's number in its table, in (time, eid) order, counting only those that pass.
    Arrays that an engine returns are writable and the caller's own, unless it says otherwise.
    Node ids and times that it is given are C-contiguous int64.
    """

    orders_by_creation = False  # see `Expansion`

    def __init__(self, store: Store, predicate: str | None = None) -> None:
        self.store = store
        self.predicate = predicate
        self.own = OwnColumns(store.meta)
        self.cache: Cache[Any, Any] = Cache()
        # What depends only on the types and relations, and so outlasts most of a live graph's adds.
        self.plans: Cache[Any, Any] = Cache()

    @abstractmethod
    def filtered(self, predicate: str) -> Self:
        """An engine of the same kind for the same store, with this predicate alone."""

    @abstractmethod
    def count(self, table: str) -> int:
        """The rows of an event table; 0 if the store has no such table."""

    @abstractmethod
    def key(self, table: str, row: int) -> tuple[int, int]:
        """The `(time, eid)` of a row."""

    @abstractmethod
    def rank(self, table: str, time: int, eid: int = EARLIEST) -> int:
        """How many rows come before this key. `time` need not fit in 64 bits."""

    @abstractmethod
    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        """A range of rows."""

    @abstractmethod
    def reader(self, column: Column) -> Reader:
        """As `read`, and faster for one pass over ascending ranges."""

    @abstractmethod
    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        """Any rows of an edge column."""

    @abstractmethod
    def values_sql(self, column: Column, start: int, stop: int) -> tuple[str, dict[str, Any]]:
        """A SELECT of these rows of an id or time column as `value`, good for one scan; and the
        tables that `store.query` needs for it.
        """

    @abstractmethod
    def sample(self, sampling: Sampling, seeds: Seeds, k: int) -> Hop:
        """Up to `k` of each seed's edges that lie before its time and its batch's end."""

    @abstractmethod
    def expand(self, expansion: Expansion, seeds: Seeds) -> Drawn:
        """Each seed's choice in each channel, of the edges that `sample` would let it see."""

    @abstractmethod
    def edge_features(self, column: Column, rows: np.ndarray) -> Reader:
        """`[seeds, k, D]` for ranges of a hop's `rows`, with zeros for padding."""

    @abstractmethod
    def count_edges(
        self, src: np.ndarray, dst: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        """For each source, its edges among these rows: to `dst[i]`, or to anywhere."""

    @abstractmethod
    def nth_destination(self, src: np.ndarray, n: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Where each source's `n[i]`-th edge among these rows leads, or -1."""

    @abstractmethod
    def node_ids(self, of_type: int | None) -> np.ndarray:
        """Ascending."""

    @abstractmethod
    def node_values(self, column: Column, ids: np.ndarray, width: int | None = None) -> np.ndarray:
        """A node column by id, a matrix cut to `width`. The id -1 gets `column.missing`."""

    def node_reader(self, column: Column, ids: np.ndarray, width: int | None) -> Reader:
        """`node_values` for ranges of `ids`."""
        return lambda start, stop: self.node_values(column, ids[start:stop], width)

    @abstractmethod
    def latest_events(self, column: Column, ids: np.ndarray, times: np.ndarray, end: int) -> Latest:
        """A column of each node's last event that is before its time, and before the row `end`."""

    def node_table(self, column: Column) -> np.ndarray:
        """A node column in which row i is node i."""
        ids = self.node_ids(None)
        size = self.store.meta.max_node_id + 1
        values = np.full((size, *column.row_shape), column.missing, column.dtype)
        for start, stop in chunk_ranges(0, len(ids), values[:1].nbytes):
            values[ids[start:stop]] = self.node_values(column, ids[start:stop].astype(np.int64))
        return values

    def chunks(self, column: Column, start: int, stop: int) -> Iterator[np.ndarray]:
        return (self.read(column, *each) for each in chunk_ranges(start, stop, 8))

    def distinct(self, column: Column, start: int, stop: int) -> np.ndarray:
        """The distinct values of an integer column in these rows, ascending."""
        if stop - start <= SORTED_IN_MEMORY:
            return np.unique(self.read(column, start, stop))
        values, tables = self.values_sql(column, start, stop)
        found = self.store.query(f"SELECT DISTINCT value FROM ({values}) ORDER BY ALL", **tables)
        return np.array(found[0], column.dtype)

    @abstractmethod
    def last_created(self, least: int) -> int:
        """The latest `created_at` in a graph that has them, or `least` if that is later."""

    def timeless(self) -> int:
        """How many of the first edges have no time in a temporal graph."""
        count = self.store.meta.timeless_edges
        if not count or self.predicate is None:
            return count
        if "timeless" not in self.cache:
            self.cache["timeless"] = self.rank(EDGES, EARLIEST + 1)
        return self.cache["timeless"]

    def time_sql(self, table: str) -> str:
        if table == EDGES and self.store.meta.timeless_edges:
            return f'coalesce("time", {EARLIEST})::BIGINT'
        return '"time"' if self.store.meta.temporal or table != EDGES else "0::BIGINT"

    def rows_sql(self, table: str, start: int = 0, stop: int | None = None) -> str:
        """A SELECT of these rows, in no order. Edges have the columns of the `edges` view."""
        conditions = ["true"]
        if table == EDGES and self.predicate is not None:
            conditions.append(self.predicate)
        if stop is not None and start >= stop:
            conditions.append("false")
        else:
            if start > 0:
                conditions.append(self.key_sql(table, ">", *self.key(table, start - 1)))
            if stop is not None and stop < self.count(table):
                conditions.append(self.key_sql(table, "<", *self.key(table, stop)))
        source = table if table == EDGES else self.store.table_sql(table)
        return f"SELECT * FROM {source} WHERE {' AND '.join(conditions)}"

    def key_sql(self, table: str, side: Literal["<", ">"], time: int, eid: int) -> str:
        """A condition for the rows on one side of a key, in a form that skips row groups."""
        column = self.time_sql(table)
        return f"{column} {side}= {time} AND ({column} {side} {time} OR eid {side} {eid})"
