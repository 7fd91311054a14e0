"""A table's columns, segment by segment: events in event order, nodes in file order.

A *row* is an event's number among the live ones, in (time, eid) order. Its *place* also counts the
deleted events, which stay in their segments, and its *stored row* counts segment after segment.
Two short lists translate between them: the places of the deleted events, and for a segment that
overlaps earlier ones in time, the places of its events among theirs.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrowgraph.index import arrays
from arrowgraph.index.arrays import Array, Cache, SliceReader, chunk_ranges, rows_per_chunk
from arrowgraph.index.columns import EARLIEST, NODES, Column, OwnColumns
from arrowgraph.index.parts import Draft, Part, Recipe
from arrowgraph.index.rows import Reader, StoredColumn
from arrowgraph.index.sorting import merge_runs, stable_order
from arrowgraph.index.store import Store
from arrowgraph.sampling.search import count_earlier
from arrowgraph.storage.segments import Segment

Keys = tuple[np.ndarray, np.ndarray]  # ascending times and eids

_MAPPED_FROM_BYTES = 1 << 16  # below this, a copy is cheaper than a map of its own


class Timeline:
    """One table. Each column is built on first use, for the segments that lack it."""

    def __init__(self, store: Store, own: OwnColumns, table: str) -> None:
        self.store, self.own, self.table = store, own, table
        self.segments = store.segments(table)
        self.deletes = store.deletes(table)
        self._deleted = 0 if table == NODES else self.deletes.rows  # nodes are found by id
        self.rows = sum(segment.rows for segment in self.segments) - self._deleted
        self._firsts = [segment.first_row for segment in self.segments]
        self._is_late = _late(self.segments)
        self.in_order = table == NODES or not any(self._is_late)
        self._cache: Cache[Any, Any] = Cache()
        self._last_pieces: tuple[int, int, list[tuple[int, int, int]]] = 0, 0, []

    def __getitem__(self, column: Column) -> StoredColumn:
        if (stored := self._cache.get(column.name)) is None:
            label = f"{', '.join(column.sources[:3])} of the {self.table}"
            parts = self.parts(column.name, label, partial(self._build, column))
            stored = self._cache[column.name] = self.stored([p.arrays["values"] for p in parts])
        return stored

    def parts(
        self,
        name: str,
        label: str,
        build: Callable[[int, Draft], None],
        numbers: Iterable[int] | None = None,
    ) -> list[Part]:
        """The part `name` of each segment, or of some. `build` is given the segment's number."""
        segments = self.segments
        return self.store.parts.get(
            [
                (segments[n], Recipe(name, partial(build, n), label, segments[n].rows))
                for n in (range(len(segments)) if numbers is None else numbers)
            ]
        )

    def stored(self, arrays: Sequence[Array]) -> StoredColumn:
        return StoredColumn(arrays, self.store.reads, self.store.parts)

    def deletes_part(self, name: str, label: str, build: Callable[[Draft], None]) -> Part:
        """A part that depends on this version's tombstones."""
        recipe = Recipe(name, build, label, self.deletes.rows)
        return self.store.parts.get([(self.deletes, recipe)])[0]

    def cuts(self, rows: Any) -> list[Any]:
        """For each segment, how many of its stored rows lie before a row, or each of an array."""
        if isinstance(rows, int) and rows >= self.rows:  # nothing need be ranked for this
            return [segment.rows for segment in self.segments]
        return self._cuts(self._places_of(rows))

    def stored_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._stored(self._places_of(rows))

    def deleted_rows(self) -> Iterator[np.ndarray]:
        """The stored rows of the deleted events, in chunks."""
        dead = self._dead()["places"]
        return (self._stored(dead.private(*each)) for each in chunk_ranges(0, dead.rows, 64))

    def key(self, row: int) -> tuple[int, int]:
        [(segment, at, _)] = self._pieces(row, row + 1)
        time, eid = self._keys()[segment]
        return int(time[at]), int(eid[at])

    def rank(self, time: int, eid: int) -> int:
        """How many events come before this key."""
        count: Any = 0
        for times, eids in self._keys():
            start = times.searchsorted(time)
            count += start
            if eid != EARLIEST:
                count += eids[start : times.searchsorted(time, "right")].searchsorted(eid)
        return int(self._rows_before(count))

    def ranks(self, times: np.ndarray, eids: np.ndarray) -> np.ndarray:
        """`rank` of ascending keys."""
        return self._rows_before(_count_earlier(self._keys(), times, eids))

    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        return self[column].take(self.stored_rows(rows))

    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        """Rows that are writable and the caller's own. Many of them are mapped, not copied."""
        stored, pieces = self[column], self._pieces(start, stop)
        is_whole = len(pieces) == 1 and pieces[0][2] - pieces[0][1] == stop - start
        is_long = (stop - start) * stored.row_bytes >= _MAPPED_FROM_BYTES
        if is_whole and not is_long:
            return stored.arrays[pieces[0][0]].values[slice(*pieces[0][1:])].copy()
        is_huge = (stop - start) * stored.row_bytes > arrays.CHUNK_BYTES
        if not is_whole and is_huge and 8 * (stop - start) > self.rows:
            return self._joined(column).private(start, stop)
        return self._assembled(column, [each.private for each in stored.arrays], start, stop)

    def reader(self, column: Column) -> Reader:
        """As `read`, and faster for one pass over ascending ranges."""
        readers = list(map(SliceReader, self[column].arrays))
        if len(readers) == 1 and not self._deleted:
            return readers[0]
        return partial(self._assembled, column, readers)

    def _dead(self) -> Mapping[str, Array]:
        """The `places` of the deleted events, ascending, and the `rows` that follow them."""
        if "dead" not in self._cache:
            build = partial(self._find_dead, self._keys())
            part = self.deletes_part("places", f"the deleted {self.table}", build)
            self._cache["dead"] = part.arrays
        return self._cache["dead"]

    def _find_dead(self, stored: Sequence[Keys], draft: Draft) -> None:
        tombstones = self.store.tombstones(self.table)
        eids = tombstones["eid"].to_numpy()
        times = tombstones["time"].to_numpy() if "time" in tombstones.schema.names else 0 * eids
        order = stable_order([times, eids])
        places = _count_earlier(stored, times[order], eids[order])
        # An event that was replaced at its own time has several rows, and the last one is newest.
        rows = np.maximum.accumulate(places - np.arange(len(places)))
        draft.writer("rows", np.int64).append(rows)
        draft.writer("places", np.int64).append(rows + np.arange(len(rows)))

    def _places_of(self, rows: Any) -> Any:
        if not self._deleted:
            return rows
        return rows + self._dead()["rows"].values.searchsorted(rows, "right")

    def _rows_before(self, places: Any) -> Any:
        if not self._deleted:
            return places
        return places - self._dead()["places"].values.searchsorted(places)

    def _cuts(self, places: Any) -> list[Any]:
        cuts = []
        for segment, late in zip(self.segments[::-1], self._places()[::-1], strict=True):
            if late is None:
                cuts.append(np.minimum(np.maximum(places - segment.first_row, 0), segment.rows))
            else:
                cuts.append(late.values.searchsorted(places))
            places = places - cuts[-1]
        return cuts[::-1]

    def _stored(self, places: np.ndarray) -> np.ndarray:
        if self.in_order:
            return places
        stored, cuts = np.empty_like(places), (self._cuts(places), self._cuts(places + 1))
        # A place belongs to the one segment whose cut moves when it is passed.
        for first, before, after in zip(self._firsts, *cuts, strict=True):
            stored[before < after] = first + before[before < after]
        return stored

    def _pieces(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """Each segment's range of stored rows from the first of these rows to the last, if any."""
        if self.in_order and not self._deleted:
            segment = bisect_right(self._firsts, start) - 1
            first, rows = self._firsts[segment], self.segments[segment].rows
            if start < stop <= first + rows:
                return [(segment, start - first, stop - first)]
        last = self._last_pieces  # a batch asks once for each column
        if last[0] != start or last[1] != stop:
            places = self._places_of(np.array([start, stop - 1]))
            places[1] += 1
            cuts = [each.tolist() for each in self._cuts(places)] if start < stop else []
            pieces = [(segment, a, b) for segment, (a, b) in enumerate(cuts) if a < b]
            last = self._last_pieces = start, stop, pieces
        return last[2]

    def _assembled(
        self, column: Column, readers: Sequence[Reader], start: int, stop: int
    ) -> np.ndarray:
        """These rows, from a reader of each segment's stored ones."""
        pieces = self._pieces(start, stop) or [(0, 0, 0)]
        stored = sum(end - first for _, first, end in pieces)
        if stored > 2 * (stop - start):  # mostly deleted
            return self.take(column, np.arange(start, stop))
        parts = [readers[segment](first, end) for segment, first, end in pieces]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if stored == stop - start and (self.in_order or len(parts) == 1):
            return joined
        last = self._cache.get("order")
        if last is None or last[:2] != (start, stop):
            rows = [self._firsts[segment] + np.arange(a, b) for segment, a, b in pieces]
            order = np.concatenate(rows).searchsorted(self.stored_rows(np.arange(start, stop)))
            last = self._cache["order"] = start, stop, order
        return joined[last[2]]

    def _joined(self, column: Column) -> Array:
        """All rows in one temporary file, for a caller who wants most of them as one tensor."""

        readers = [each.private for each in self[column].arrays]

        def build(draft: Draft) -> None:
            output = draft.writer("values", column.dtype, column.row_shape)
            for start, stop in chunk_ranges(0, self.rows, max(self[column].row_bytes, 32)):
                output.append(self._assembled(column, readers, start, stop))
                draft.progress(stop / self.rows)

        if ("joined", column.name) not in self._cache:
            recipe = Recipe("joined", build, f"a whole column of the {self.table}", self.rows)
            self._cache["joined", column.name] = self.store.parts.temporary(recipe).arrays["values"]
        return self._cache["joined", column.name]

    def _keys(self) -> list[Keys]:
        times, eids = (self[own[self.table]].arrays for own in (self.own.time, self.own.eid))
        return [(time.values, eid.values) for time, eid in zip(times, eids, strict=True)]

    def _places(self) -> list[Array | None]:
        """For a late segment, each event's place among the segments up to its own."""
        if self.in_order:
            return [None] * len(self.segments)
        if "places" not in self._cache:
            build = partial(self._place, self._keys())
            late = [number for number, is_late in enumerate(self._is_late) if is_late]
            parts = dict(
                zip(late, self.parts("places", f"the late {self.table}", build, late), strict=True)
            )
            self._cache["places"] = [
                parts[number].arrays["values"] if number in parts else None
                for number in range(len(self.segments))
            ]
        return self._cache["places"]

    def _place(self, keys: Sequence[Keys], number: int, draft: Draft) -> None:
        output, (times, eids) = draft.writer("values", np.int64), keys[number]
        for start, stop in chunk_ranges(0, len(times), 16):
            # It follows the row that it replaces, which has the same key if it kept its time.
            earlier = _count_earlier(keys[:number], times[start:stop], eids[start:stop] + 1)
            output.append(np.arange(start, stop) + earlier)

    def _build(self, column: Column, number: int, draft: Draft) -> None:
        segment = self.segments[number]
        output = draft.writer("values", column.dtype, column.row_shape)
        chunks = self._in_file_order(column, segment)
        if len(bounds := _sorted_runs(segment)) > 2 and self.table != NODES:
            # At equal times a later commit has the higher eids, unless it replaced rows.
            keys = [self.own.time[self.table]]
            keys += [self.own.eid[self.table]] * any(file.replaces for file in segment.files)
            unsorted = [self._copy(each, segment) for each in (*keys, column)]
            rows = rows_per_chunk(max(unsorted[-1].row_bytes, 16))
            chunks = (block[-1] for block in merge_runs(unsorted, len(keys), bounds, rows))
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


def _count_earlier(stored: Sequence[Keys], times: np.ndarray, eids: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(times), np.int64)
    for keys in stored:
        count_earlier(*keys, np.array(times), np.array(eids), counts)
    return counts


def _late(segments: Sequence[Segment]) -> list[bool]:
    """Whether each begins before an earlier one ends."""
    late: list[bool] = []
    latest = EARLIEST
    for segment in segments:
        first, last = segment.extent or (latest, latest)
        late.append(bool(late) and (first < latest or segment.replaces))
        latest = max(latest, last)
    return late


def _sorted_runs(segment: Segment) -> list[int]:
    """The bounds between the stretches of a segment's files that are in event order."""
    files = [file for file in segment.files if file.rows]
    ends = accumulate(file.rows or 0 for file in files)
    breaks = [
        end
        for end, (file, following) in zip(ends, pairwise(files), strict=False)
        if following.extent[0] < file.extent[1]
        or (following.replaces and following.version != file.version)
        or following.replaces != file.replaces
    ]
    return [0, *breaks, segment.rows]
