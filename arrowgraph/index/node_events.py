"""Each node's last event before a time.

A segment has a run of `(time, row)` entries for each node, in event order. The values stay in the
timeline's columns, which batches of events read too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._memory import int64_at, prefetch
from arrowgraph.index import reads
from arrowgraph.index.arrays import Array, Cache, chunk_ranges
from arrowgraph.index.columns import NODE_EVENTS, Column
from arrowgraph.index.nodes import locate
from arrowgraph.index.parts import Draft
from arrowgraph.index.reads import Ranges, current_span, sweep
from arrowgraph.index.rows import Reader, StoredColumn
from arrowgraph.index.sorting import sort_chunks, stable_order
from arrowgraph.index.timeline import Timeline, Timelines
from arrowgraph.sampling.rows import group_by_window, take_matrix
from arrowgraph.sampling.sorted_rows import as_rows, find_rows
from arrowgraph.storage.live_rows import among

_ENTRY_BYTES = 16
_TOGETHER = 64  # searches that advance in step, so that their cache misses overlap


class Latest(NamedTuple):
    """Which of the nodes asked for have an event, and its values: zeros for the others."""

    found: np.ndarray
    read: Reader


class ExpectedEvents(NamedTuple):
    """What was read ahead for one batch's sorted `(id, time)` pairs, before the row `end`."""

    column: Column
    end: int
    pairs: np.ndarray
    found: np.ndarray
    values: np.ndarray


class _Runs(NamedTuple):
    """One segment. Node `ids[i]` has the entries from `starts[i]` up to `starts[i + 1]`.

    `dead` has rows of a deleted event's entry, ascending, and the last live entry before it.
    """

    ids: Array
    starts: StoredColumn
    entries: Array
    dead: Array
    first_row: int


class EventIndex:
    """`asked` and `expected` are for planned reads, as in `NodeIndex`."""

    def __init__(self, timelines: Timelines) -> None:
        self._timelines = timelines
        self._cache: Cache[str, Any] = Cache()
        self.asked: Column | None = None
        self.expected: Cache[object, Sequence[ExpectedEvents]] = Cache()

    def latest(self, column: Column, ids: np.ndarray, times: np.ndarray, end: int) -> Latest:
        """See `Engine.latest_events`."""
        if current_span.get() is None:
            self.asked = column
            if (expected := self._from_expected(column, ids, times, end)) is not None:
                return expected
        return self._read(column, ids, times, end)

    def read_ahead(
        self, column: Column, by_batch: Sequence[tuple[np.ndarray, np.ndarray, int]]
    ) -> Iterator[ExpectedEvents]:
        """For each batch's ids, times and end. All are read now."""
        pairs = [_distinct_pairs(ids, times) for ids, times, _ in by_batch]
        sizes, ends = [len(each) for each in pairs], [end for *_, end in by_batch]
        joined = np.concatenate(pairs)
        ids, times = np.ascontiguousarray(joined.T)
        found, read = self._read(column, ids, times, np.repeat(ends, sizes))
        if (span := current_span.get()) is not None:
            span.memory += joined.nbytes
        return (
            ExpectedEvents(column, end, own, found[start:stop], read(start, stop))
            for end, own, (start, stop) in zip(
                ends, pairs, pairwise(np.cumsum([0, *sizes]).tolist()), strict=True
            )
        )

    @property
    def _timeline(self) -> Timeline:
        return self._timelines[NODE_EVENTS]

    def _from_expected(
        self, column: Column, ids: np.ndarray, times: np.ndarray, end: int
    ) -> Latest | None:
        for batches in list(self.expected.values()):
            for each in batches[::-1]:
                if each.column is column and each.end == end and len(each.pairs):
                    places = find_rows(each.pairs, as_rows(ids, times))
                    if ((places >= 0) | (ids == -1)).all():
                        found = each.found[places] & (places >= 0)
                        return Latest(found, partial(_take_range, each.values, places))
        return None

    def _read(self, column: Column, ids: np.ndarray, times: np.ndarray, ends: Any) -> Latest:
        timeline = self._timeline
        stored, segments = timeline[column], self._segments()
        rows, latest = np.full(len(ids), -1), np.zeros(len(ids), np.int64)
        for runs, cut in zip(segments, timeline.cuts(ends), strict=True):
            slots, known = locate(runs.ids.values, ids)
            bounds = runs.starts.take(np.where(known[:, None], slots[:, None] + (0, 1), -1))
            (starts, lows, highs), cuts = bounds.T[[0, 0, 1]].copy(), np.full(len(ids), cut)
            for chosen, address in self._in_reach(runs.entries, bounds):
                _cut_off(address, chosen, lows, highs, times, cuts)
                dead = runs.dead.values
                _keep_latest(address, dead, runs.first_row, chosen, starts, lows, rows, latest)
        return Latest(rows >= 0, stored.reader(rows))

    def _in_reach(self, entries: Array, bounds: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Groups of the runs `bounds`, each with the address at which its entries can be read."""
        if self._timeline.store.reads.resident and current_span.get() is None:
            yield np.arange(len(bounds)), entries.address
            return
        starts = np.where(bounds[:, 0] < bounds[:, 1], bounds[:, 0], -1)
        window_rows = max(1, reads.WINDOW_BYTES // _ENTRY_BYTES)
        wanted, places, windows = group_by_window(starts, entries.rows, window_rows)
        order = np.empty_like(wanted)
        order[places[places >= 0]] = np.flatnonzero(places >= 0)
        groups = [order[start:stop] for start, stop in pairwise(windows.tolist()) if start < stop]
        for chosen, [address] in sweep(
            groups, lambda each: [Ranges(entries, *(bounds[each].T * _ENTRY_BYTES).copy())]
        ):
            yield chosen, address

    def _segments(self) -> list[_Runs]:
        if "segments" not in self._cache:
            timeline, own = self._timeline, self._timeline.own
            keys = timeline[own.id[NODE_EVENTS]].arrays, timeline[own.time[NODE_EVENTS]].arrays
            name = f"runs-{own.id[NODE_EVENTS].name}"
            built = timeline.parts(name, "each node's events", partial(self._build, *keys))
            parts = [part.arrays for part in built]
            timeline.store.reads.add(part["entries"] for part in parts)
            self._cache["segments"] = [
                _Runs(
                    part["ids"],
                    timeline.stored([part["starts"]]),
                    part["entries"],
                    dead,
                    segment.first_row,
                )
                for part, dead, segment in zip(
                    parts, self._dead(parts), timeline.segments, strict=True
                )
            ]
        return self._cache["segments"]

    def _build(
        self, ids: Sequence[Array], times: Sequence[Array], number: int, draft: Draft
    ) -> None:
        size = ids[number].rows
        chunks = (
            [ids[number].private(*each), times[number].private(*each), np.arange(*each)]
            for each in chunk_ranges(0, size, 24)
        )
        listed, starts = draft.writer("ids", ids[number].dtype), draft.writer("starts", np.int64)
        entries, last = draft.writer("entries", np.int64, (2,)), -1
        for nodes, *fields in sort_chunks(chunks, 1, self._timeline.store.parts.scratch):
            firsts = np.flatnonzero(np.diff(nodes, prepend=last))
            listed.append(nodes[firsts])
            starts.append(entries.rows + firsts)
            entries.append(as_rows(*fields))
            last = nodes[-1]
            draft.progress(entries.rows / size)
        starts.append([size])

    def _dead(self, parts: Sequence[Mapping[str, Array]]) -> list[Array]:
        timeline, none = self._timeline, Array.of(np.empty((0, 2), np.int64))
        if not timeline.deletes.rows:
            return [none] * len(parts)
        timeline.cuts(0)  # builds what `deleted_rows` needs, which a recipe must not

        def build(draft: Draft) -> None:
            deleted = np.sort(np.concatenate(list(timeline.deleted_rows())))
            for number, (part, segment) in enumerate(zip(parts, timeline.segments, strict=True)):
                entries, own = part["entries"], deleted - segment.first_row
                found = [
                    start + np.flatnonzero(among(entries.private(start, stop)[:, 1], own))
                    for start, stop in chunk_ranges(0, entries.rows, _ENTRY_BYTES)
                ]
                dead = np.concatenate([deleted[:0], *found])
                live_before = dead - np.arange(len(dead))  # equal within a stretch of dead ones
                stretches = dead[live_before.searchsorted(live_before)]
                draft.writer(str(number), np.int64, (2,)).append(as_rows(dead, stretches - 1))

        arrays = timeline.deletes_part("entries", "the deleted node events", build).arrays
        return [arrays.get(str(number), none) for number in range(len(parts))]


def _take_range(values: np.ndarray, places: np.ndarray, start: int, stop: int) -> np.ndarray:
    return take_matrix(values, places[start:stop])


def _distinct_pairs(ids: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Sorted, and without padding."""
    ids, times = ids[ids >= 0], times[ids >= 0]
    pairs = as_rows(ids, times)[stable_order([ids, times])]
    return pairs[np.diff(pairs, axis=0, prepend=-1).any(axis=1)]


@borrowing
def _cut_off(
    entries: int,
    chosen: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    times: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Narrow each chosen run to its first entry that is not before its time and its cut."""
    for first in range(0, len(chosen), _TOGETHER):
        group, is_open, is_begun = chosen[first : first + _TOGETHER], True, False
        while is_open:
            is_open = False
            for at in group:
                low, high = lows[at], highs[at]
                if is_begun and low < high:
                    middle = (low + high) >> 1
                    entry = entries + _ENTRY_BYTES * middle
                    is_before = (int64_at(entry) < times[at]) & (int64_at(entry + 8) < cuts[at])
                    low, high = (middle + 1, high) if is_before else (low, middle)
                    lows[at], highs[at] = low, high
                prefetch(entries + _ENTRY_BYTES * ((low + high) >> 1))
                is_open |= low < high
            is_begun = True


@borrowing
def _keep_latest(
    entries: int,
    dead: np.ndarray,
    first_row: int,
    chosen: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    latest: np.ndarray,
) -> None:
    """Where a chosen run's last live entry before its end is no older than `latest`, put its time
    there and its stored row in `rows`. At equal times, a later segment's is newer.
    """
    for at in chosen:
        last, low, high = ends[at] - 1, 0, len(dead)
        while low < high:
            middle = (low + high) >> 1
            if dead[middle, 0] < last:
                low = middle + 1
            else:
                high = middle
        if low < len(dead) and dead[low, 0] == last:
            last = dead[low, 1]
        if last >= starts[at]:
            entry = entries + _ENTRY_BYTES * last
            if rows[at] < 0 or int64_at(entry) >= latest[at]:
                rows[at], latest[at] = first_row + int64_at(entry + 8), int64_at(entry)
