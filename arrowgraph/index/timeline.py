"""A table's columns, segment by segment: events in event order, nodes in file order.

Late events make segments overlap in time. A *row* is an event's number among those of all
segments, in (time, eid) order. A *stored row* counts segment after segment instead. A segment
that overlaps earlier ones lists the row of each of its events among them, which translates
between the two.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrowgraph.index import arrays
from arrowgraph.index.arrays import Array, Cache, SliceReader, chunk_ranges, rows_per_chunk
from arrowgraph.index.columns import EARLIEST, NODES, Column, OwnColumns
from arrowgraph.index.parts import Draft, Part, Recipe
from arrowgraph.index.rows import Reader, StoredColumn
from arrowgraph.index.segments import Segment, segments_of
from arrowgraph.index.sorting import merge_runs
from arrowgraph.index.store import Store
from arrowgraph.sampling.search import count_earlier
from arrowgraph.storage.meta import span_of

_MAPPED_FROM_BYTES = 1 << 16  # below this, a copy is cheaper than a map of its own


class Timeline:
    """One table. Each column is built on first use, for the segments that lack it."""

    def __init__(self, store: Store, own: OwnColumns, table: str) -> None:
        self.store, self.own, self.table = store, own, table
        self.segments = segments_of(store.meta, table)
        self.rows = sum(segment.rows for segment in self.segments)
        self._firsts = [segment.first_row for segment in self.segments]
        self._is_late = _late(self.segments)
        self.in_order = not any(self._is_late)
        self._cache: Cache[Any, Any] = Cache()
        self._last_pieces: tuple[int, int, list[tuple[int, int, int]]] = 0, 0, []

    def __getitem__(self, column: Column) -> StoredColumn:
        if (stored := self._cache.get(column.name)) is None:
            label = f"{', '.join(column.sources[:3])} of the {self.table}"
            parts = self.parts(column.name, label, partial(self._build, column))
            stored = self._cache[column.name] = self.stored([p.arrays["values"] for p in parts])
        return stored

    def parts(self, name: str, label: str, build: Callable[[int, Draft], None]) -> list[Part]:
        """The part `name` of each segment. `build` is given the segment's number."""
        return self.store.parts.get(
            [
                (segment, Recipe(name, partial(build, number), label, segment.rows))
                for number, segment in enumerate(self.segments)
            ]
        )

    def stored(self, arrays: Sequence[Array]) -> StoredColumn:
        return StoredColumn(arrays, self.store.reads, self.store.parts)

    def cuts(self, rows: Any) -> list[Any]:
        """For each segment, how many of its events lie before a row, or before each of an array."""
        cuts = []
        for segment, places in zip(self.segments[::-1], self._places()[::-1], strict=True):
            if places is None:
                cuts.append(np.clip(rows - segment.first_row, 0, segment.rows))
            else:
                cuts.append(places.values.searchsorted(rows))
            rows = rows - cuts[-1]
        return cuts[::-1]

    def stored_rows(self, rows: np.ndarray) -> np.ndarray:
        if self.in_order:
            return rows
        stored = np.empty_like(rows)
        # A row belongs to the one segment whose cut moves when the row is passed.
        for first, before, after in zip(
            self._firsts, self.cuts(rows), self.cuts(rows + 1), strict=True
        ):
            stored[before < after] = first + before[before < after]
        return stored

    def key(self, row: int) -> tuple[int, int]:
        [(segment, at, _)] = self._pieces(row, row + 1)
        time, eid = self._keys()[segment]
        return int(time[at]), int(eid[at])

    def rank(self, time: int, eid: int) -> int:
        """How many events come before this key."""
        count = 0
        for times, eids in self._keys():
            start = times.searchsorted(time)
            count += start
            if eid != EARLIEST:
                count += eids[start : times.searchsorted(time, "right")].searchsorted(eid)
        return int(count)

    def ranks(self, times: np.ndarray, eids: np.ndarray) -> np.ndarray:
        """`rank` of ascending keys."""
        counts = np.zeros(len(times), np.int64)
        for keys in self._keys():
            count_earlier(*keys, times, eids, counts)
        return counts

    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        return self[column].take(self.stored_rows(rows))

    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        """Rows that are writable and the caller's own. Many of them are mapped, not copied."""
        stored, pieces = self[column], self._pieces(start, stop)
        is_long = (stop - start) * stored.row_bytes >= _MAPPED_FROM_BYTES
        if len(pieces) == 1 and not is_long:
            return stored.arrays[pieces[0][0]].values[slice(*pieces[0][1:])].copy()
        is_huge = (stop - start) * stored.row_bytes > arrays.CHUNK_BYTES
        if len(pieces) > 1 and is_huge and 8 * (stop - start) > self.rows:
            return self._joined(column).private(start, stop)
        return self._assembled(column, start, stop)

    def reader(self, column: Column) -> Reader:
        """As `read`, and faster for one pass over ascending ranges."""
        readers = list(map(SliceReader, self[column].arrays))
        if len(readers) == 1:
            return readers[0]

        def read(start: int, stop: int) -> np.ndarray:
            if len(pieces := self._pieces(start, stop)) > 1:
                parts = [readers[segment](first, end) for segment, first, end in pieces]
                return self._interleaved(parts, start, stop)
            segment, first, end = pieces[0] if pieces else (0, 0, 0)
            return readers[segment](first, end)

        return read

    def _pieces(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """The segments that have events among these rows, each with its own range of them."""
        last = self._last_pieces  # a batch asks once for each column
        if last[0] == start and last[1] == stop:
            return last[2]
        segment = bisect_right(self._firsts, start) - 1
        first, rows = self._firsts[segment], self.segments[segment].rows
        if self.in_order and start < stop <= first + rows:
            return [(segment, start - first, stop - first)]
        cuts = [each.tolist() for each in self.cuts(np.array([start, stop]))]
        pieces = [(segment, *cut) for segment, cut in enumerate(cuts) if cut[0] < cut[1]]
        self._last_pieces = start, stop, pieces
        return pieces

    def _assembled(self, column: Column, start: int, stop: int) -> np.ndarray:
        stored = self[column].arrays
        parts = [stored[segment].private(a, b) for segment, a, b in self._pieces(start, stop)]
        return parts[0] if len(parts) == 1 else self._interleaved(parts, start, stop)

    def _interleaved(self, parts: Sequence[np.ndarray], start: int, stop: int) -> np.ndarray:
        """The rows of `_pieces`, as one array in event order."""
        joined = np.concatenate(parts)
        if self.in_order:
            return joined
        last = self._cache.get("order")
        if last is None or last[:2] != (start, stop):
            order = np.empty(stop - start, np.int64)
            stored = self.stored_rows(np.arange(start, stop))
            order[np.argsort(stored, kind="stable")] = np.arange(stop - start)
            last = self._cache["order"] = start, stop, order
        return joined[last[2]]

    def _joined(self, column: Column) -> Array:
        """All rows in one temporary file, for a caller who wants most of them as one tensor."""

        def build(draft: Draft) -> None:
            output = draft.writer("values", column.dtype, column.row_shape)
            for start, stop in chunk_ranges(0, self.rows, max(self[column].row_bytes, 32)):
                output.append(self._assembled(column, start, stop))
                draft.progress(stop / self.rows)

        if ("joined", column.name) not in self._cache:
            recipe = Recipe("joined", build, f"a whole column of the {self.table}", self.rows)
            self._cache["joined", column.name] = self.store.parts.temporary(recipe).arrays["values"]
        return self._cache["joined", column.name]

    def _keys(self) -> list[tuple[np.ndarray, np.ndarray]]:
        times, eids = (self[own[self.table]].arrays for own in (self.own.time, self.own.eid))
        return [(time.values, eid.values) for time, eid in zip(times, eids, strict=True)]

    def _places(self) -> list[Array | None]:
        """For a late segment, each event's row among the segments up to its own."""
        if self.in_order:
            return [None] * len(self.segments)
        if "places" not in self._cache:
            times = self[self.own.time[self.table]].arrays
            parts = self.parts("places", f"the late {self.table}", partial(self._place, times))
            self._cache["places"] = [part.arrays.get("values") for part in parts]
        return self._cache["places"]

    def _place(self, times: Sequence[Array], number: int, draft: Draft) -> None:
        if self._is_late[number]:
            output = draft.writer("values", np.int64)
            for start, stop in chunk_ranges(0, times[number].rows, 8):
                own = times[number].private(start, stop)
                # At equal times, a later commit has the higher eids.
                earlier = sum(each.values.searchsorted(own, "right") for each in times[:number])
                output.append(np.arange(start, stop) + earlier)

    def _build(self, column: Column, number: int, draft: Draft) -> None:
        segment = self.segments[number]
        output = draft.writer("values", column.dtype, column.row_shape)
        chunks = self._in_file_order(column, segment)
        if len(bounds := _sorted_runs(segment)) > 2 and self.table != NODES:
            unsorted = [self._copy(each, segment) for each in (self.own.time[self.table], column)]
            rows = rows_per_chunk(max(unsorted[1].row_bytes, 16))
            chunks = (block[1] for block in merge_runs(unsorted, 1, bounds, rows))
        for chunk in chunks:
            output.append(chunk)
            draft.progress(output.rows / max(segment.rows, 1))

    def _copy(self, column: Column, segment: Segment) -> Array:
        scratch = self.store.parts.scratch(column.dtype, column.row_shape)
        for chunk in self._in_file_order(column, segment):
            scratch.append(chunk)
        return scratch.finish()

    def _in_file_order(self, column: Column, segment: Segment) -> Iterator[np.ndarray]:
        for rows in self.store.scan(self.table, column.sources, segment.files):
            for start, stop in chunk_ranges(0, rows.num_rows, 4 * sum(column.row_shape)):
                yield column.extract(rows.slice(start, stop - start))


class Timelines(dict[str, Timeline]):
    """Each table's, made on first use."""

    def __init__(self, store: Store, own: OwnColumns) -> None:
        self._store, self._own = store, own

    def __missing__(self, table: str) -> Timeline:
        return self.setdefault(table, Timeline(self._store, self._own, table))


def _late(segments: Sequence[Segment]) -> list[bool]:
    """Whether each begins before an earlier one ends."""
    late, latest = [], EARLIEST
    for segment in segments:
        first, last = span_of(segment.files) or (latest, latest)
        late.append(first < latest)
        latest = max(latest, last)
    return late


def _sorted_runs(segment: Segment) -> list[int]:
    """The bounds between the stretches of a segment's files that are in event order."""
    files = [file for file in segment.files if file.rows]
    ends = accumulate(file.rows or 0 for file in files)
    breaks = [
        end
        for end, (file, following) in zip(ends, pairwise(files), strict=False)
        if (following.min_time or 0) < (file.max_time or 0)
    ]
    return [0, *breaks, segment.rows]
