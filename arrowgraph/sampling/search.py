"""Finding each seed's candidates in an adjacency (see `entries` for the table and handles).

The result is `spans`, rows of `(start, stop)` handles, and `firsts`: seed i has the spans
`firsts[i]:firsts[i + 1]`. Every span lies inside its segment, whatever the index holds.
"""

from typing import Any

import numpy as np

from arrowgraph._jit import borrowing, inline, kernel, subroutine
from arrowgraph._memory import int64_at, prefetch
from arrowgraph.sampling.entries import (
    ENTRIES,
    KIND,
    LOWEST,
    NODE_BYTES,
    NODES,
    ROW,
    SEGMENT_SHIFT,
    SIZE,
    SLOTS,
    START_BYTES,
    STARTS,
    TIME,
    WIDTH,
    field,
    first_at_least,
    reader,
    table_address,
    unpack,
)

_TOGETHER = 256  # binary searches that advance in step, so that their cache misses overlap
_WINDOW = 31  # entries: a short run, or the part of a long one around its hint
_BEHIND = 10  # of those, before the hint
_HINTS = 1 << 16
# Where the last search of a long run ended, which in a chronological pass is near the next one's
# end. All graphs and threads share them, since no answer depends on them.
_hints = np.zeros(_HINTS, np.int64)


@inline
def _number(array: int, size: int, at: int) -> int:
    """An item of 4 or 8 bytes that is not negative."""
    return int64_at(array + size * at) & (0xFFFFFFFF if size == 4 else -1)


@borrowing
def find_slots(table: np.ndarray, seeds: np.ndarray, spans: np.ndarray) -> None:
    """Fill `spans`, `[seeds * segments, 2]`, with each seed's range of slots: one, or none."""
    segments = len(table)
    for segment in range(segments):
        row = table[segment]
        nodes, size, slots, lowest = row[NODES], row[NODE_BYTES], row[SLOTS], row[LOWEST]
        starts, start_size = row[STARTS], row[START_BYTES]
        for seed in range(len(seeds)):
            node = max(seeds[seed], -1)
            if nodes:
                slot, count = 0, slots
                while count > 0:
                    half = (count + 1) >> 1
                    slot += half * (_number(nodes, size, slot + half - 1) < node)
                    count -= half
                found = slot < slots and _number(nodes, size, slot) == node
            else:
                slot = min(max(node - lowest, 0), slots)
                found = (node >= lowest) & (slot < slots)
            prefetch(starts + start_size * slot)
            span = seed * segments + segment
            spans[span, 0], spans[span, 1] = slot, slot + found


@borrowing
def find_runs(table: np.ndarray, spans: np.ndarray) -> None:
    """Turn the ranges of `find_slots` into those of their entries."""
    for segment in range(len(table)):
        row = table[segment]
        starts, size, entries = row[STARTS], row[START_BYTES], row[SIZE]
        first = segment << SEGMENT_SHIFT
        for span in range(segment, len(spans), len(table)):
            start = min(max(_number(starts, size, spans[span, 0]), 0), entries)
            stop = min(max(_number(starts, size, spans[span, 1]), start), entries)
            spans[span, 0], spans[span, 1] = first + start, first + stop


@kernel
def split_kinds(
    table: np.ndarray, runs: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`firsts` and `spans` of the parts of `runs` that have one of the ascending `kinds`."""
    address, segments = table_address(table), len(table)
    firsts, bounds = np.zeros(len(runs) // segments + 1, np.int64), [0][:0]
    for run in range(len(runs)):
        start, stop, wanted = runs[run, 0], runs[run, 1], 0
        while start < stop and wanted < len(kinds):
            kind = field(address, start, KIND)
            if kind < kinds[wanted]:
                start = first_at_least(address, KIND, kinds[wanted], start + 1, stop)
                continue
            if kind == kinds[wanted]:
                bounds.append(start)
                start = first_at_least(address, KIND, kind + 1, start + 1, stop)
                bounds.append(start)
            wanted += 1
        firsts[run // segments + 1] = len(bounds) // 2
    return firsts, np.array(bounds).reshape(-1, 2)


def keep_visible(
    table: np.ndarray,
    firsts: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    batches: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Cut each span off at its seed's time, and at the row `ends[batches[seed], segment]`."""
    _search(table, firsts, spans, times, batches, ends, _hints, np.empty((10, _TOGETHER), np.int64))


@borrowing
def _search(
    table: np.ndarray,
    firsts: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    batches: np.ndarray,
    ends: np.ndarray,
    hints: np.ndarray,
    searches: np.ndarray,
) -> None:
    """Each search looks at a window first, and at the whole span if its end is not in there."""
    addresses, lengths, time_bounds, row_bounds = searches[0], searches[1], searches[2], searches[3]
    visible, owns, starts = searches[4], searches[5], searches[6]
    one, size = np.uint64(1), np.uint64(len(spans))  # unsigned indices are never wrapped around
    for segment in range(len(table)):
        entries, width = table[segment, ENTRIES], table[segment, WIDTH]
        fields = reader(table, segment, TIME), reader(table, segment, ROW)
        first, span, seed = segment << SEGMENT_SHIFT, np.uint64(0), np.uint64(0)
        nowhere = table_address(table) + width  # an empty window still reads the entry before it
        while span < size:
            count = np.uint64(0)
            while span < size and count < _TOGETHER:
                while np.uint64(firsts[seed + one]) <= span:
                    seed += one
                if spans[span, 0] >> SEGMENT_SHIFT == segment:
                    low, high = spans[span, 0] - first, spans[span, 1] - first
                    starts[count], lengths[count] = low, high - low
                    visible[count], owns[count] = hints[_hint_slot(low, high)], span
                    time_bounds[count] = times[seed]
                    row_bounds[count] = ends[np.uint64(batches[seed]), segment]
                    count += one
                span += one
            for at in range(count):
                start = max(
                    min(visible[at] - _BEHIND, starts[at] + lengths[at] - _WINDOW), starts[at]
                )
                starts[at], lengths[at] = start, min(lengths[at], _WINDOW)
                addresses[at] = entries + width * start if lengths[at] else nowhere
            for at in range(count):
                for quarter in range(4):
                    prefetch(addresses[at] + (width * lengths[at] * quarter >> 2))
            longest = _WINDOW
            while count:
                _count_visible(searches, count, longest, width, fields)
                left, longest = np.uint64(0), 0
                for at in range(count):
                    own, start, seen = np.uint64(owns[at]), starts[at], visible[at]
                    low, high = spans[own, 0] - first, spans[own, 1] - first
                    earlier, later = (start - low) * (seen == 0), high - start - seen
                    if earlier | later * (seen == lengths[at]):
                        addresses[left], lengths[left] = entries + width * low, high - low
                        time_bounds[left], row_bounds[left] = time_bounds[at], row_bounds[at]
                        owns[left], starts[left] = own, low
                        left, longest = left + one, max(longest, high - low)
                    else:
                        hints[_hint_slot(low, high)] = start + seen
                        spans[own, 1] = first + start + seen
                count = left


@subroutine
def _count_visible(
    searches: np.ndarray, count: np.uint64, longest: int, width: int, fields: tuple[Any, Any]
) -> None:
    """Bisect them all in step. The reads have a loop of their own, so that they overlap and the
    rest is done several at a time.
    """
    addresses, lengths, time_bounds, row_bounds = searches[0], searches[1], searches[2], searches[3]
    visible, probes, times, rows = searches[4], searches[7], searches[8], searches[9]
    step = 1
    while 2 * step <= longest:
        step *= 2
    for at in range(count):
        visible[at] = 0
    while step:
        for at in range(count):
            probes[at] = addresses[at] + width * (min(visible[at] + step, lengths[at]) - 1)
        for at in range(count):
            probe = probes[at]
            times[at], rows[at] = int64_at(probe + fields[0][0]), int64_at(probe + fields[1][0])
        for at in range(count):
            is_earlier = unpack(times[at], fields[0]) < time_bounds[at]
            is_visible = is_earlier & (unpack(rows[at], fields[1]) < row_bounds[at])
            visible[at] = min(visible[at] + (step & -np.int64(is_visible)), lengths[at])
        step >>= 1


@inline
def _hint_slot(low: int, high: int) -> np.uint64:
    """Short runs need none, and share the first."""
    return np.uint64((low >> 5) & (_HINTS - 1) & (low + _WINDOW - high) >> 63)


@borrowing
def narrow(table: np.ndarray, spans: np.ndarray, name: int, least: np.ndarray, side: int) -> None:
    """Move each span's start (side 0) or stop (1) to where the field reaches `least[span]`."""
    address = table_address(table)
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        spans[span, side] = first_at_least(address, name, least[span], start, stop)


@borrowing
def count_earlier(
    time: np.ndarray, eid: np.ndarray, times: np.ndarray, eids: np.ndarray, counts: np.ndarray
) -> None:
    """Add to `counts` how many of the keys `(time, eid)` precede each of `(times, eids)`.

    Both ascend.
    """
    size, start = min(len(time), len(eid)), -1
    for at in range(len(times)):
        key, reach = (times[at], eids[at]), 1
        while start + reach < size and (time[start + reach], eid[start + reach]) < key:
            start += reach
            reach *= 2
        while reach > 1:
            reach >>= 1
            if start + reach < size and (time[start + reach], eid[start + reach]) < key:
                start += reach
        counts[at] += start + 1
