"""A store's columns as mapped arrays: events in event order, nodes in file order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from arrowgraph.index.arrays import Cache, MappedArray, chunk_ranges
from arrowgraph.index.columns import NODES, Column, OwnColumns
from arrowgraph.index.shelf import Draft, Recipe
from arrowgraph.index.store import Store
from arrowgraph.storage.meta import DataFile


class Timeline:
    """Builds each column on first use. An append extends it, unless it brought late events."""

    def __init__(self, store: Store, own: OwnColumns) -> None:
        self.store = store
        self.own = own
        self._columns: Cache[str, MappedArray] = Cache()
        self._orders: Cache[tuple[str, int], MappedArray] = Cache()

    def __getitem__(self, column: Column) -> MappedArray:
        if (array := self._columns.get(column.name)) is None:
            recipe = Recipe(
                column.name,
                self.files(column.table),
                {"values": (column.dtype, column.row_shape)},
                partial(self._build, column),
                partial(self.continues, column.table),
            )
            array = self._columns[column.name] = self.store.shelf.get(recipe).arrays["values"]
        return array

    def files(self, table: str) -> Sequence[DataFile]:
        return self.store.meta.tables[table].files

    def rows_in(self, table: str, files: int) -> int:
        """How many rows the table's first `files` files hold."""
        return sum(file.rows or 0 for file in self.files(table)[:files])

    def continues(self, table: str, done: int) -> bool:
        """Whether the rows of the first `done` files come before all others."""
        old, new = _time_spans(self.files(table)[:done]), _time_spans(self.files(table)[done:])
        return not old or not new or max(last for _, last in old) <= min(new)[0]

    def _build(self, column: Column, draft: Draft) -> None:
        output = draft.writers["values"]
        spans = _time_spans(self.files(column.table)[draft.done :])
        if column.table == NODES or all(left[1] <= right[0] for left, right in pairwise(spans)):
            for chunk in self._in_file_order(column, draft.done):
                output.append(chunk)
            return
        # Only keys are sorted: DuckDB runs out of memory on wide rows.
        order = self._event_order(column.table, draft.done).values
        scratch = self.store.shelf.scratch(column.dtype, column.row_shape)
        for chunk in self._in_file_order(column, draft.done):
            scratch.append(chunk)
        unsorted = scratch.finish()
        for start, stop in chunk_ranges(0, len(order), unsorted.row_bytes):
            output.append(unsorted.values.take(order[start:stop], axis=0))

    def _in_file_order(self, column: Column, done: int) -> Iterator[np.ndarray]:
        files = self.files(column.table)[done:]
        for rows in self.store.scan(column.table, column.sources, files):
            for start, stop in chunk_ranges(0, rows.num_rows, 4 * sum(column.row_shape)):
                yield column.extract(rows.slice(start, stop - start))

    def _event_order(self, table: str, done: int) -> MappedArray:
        """For each event after the first `done` files, its place among them in file order."""
        if (table, done) not in self._orders:
            times = self.store.shelf.scratch(np.dtype(np.int64))
            for chunk in self._in_file_order(self.own.time[table], done):
                times.append(chunk)
            time = times.finish().values
            # At equal times, file order is eid order: a later commit has higher eids.
            keys = (
                {"time": time[start:stop], "place": np.arange(start, stop)}
                for start, stop in chunk_ranges(0, len(time), 16)
            )
            order = self.store.shelf.scratch(np.dtype(np.int64))
            query = 'SELECT place FROM unsorted ORDER BY "time", place'
            for result in self.store.shelf.sort(query, keys):
                order.append(result["place"])
            self._orders[table, done] = order.finish()
        return self._orders[table, done]


def _time_spans(files: Sequence[DataFile]) -> list[tuple[int, int]]:
    return [
        (file.min_time, file.max_time)
        for file in files
        if file.min_time is not None and file.max_time is not None
    ]
