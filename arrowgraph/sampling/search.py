"""Finding each seed's candidates in an adjacency (see `entries` for the table and handles).

The result is `spans`, rows of `(start, stop)` handles, and `firsts`: seed i has the spans
`firsts[i]:firsts[i + 1]`. Every span lies inside its segment, whatever the index holds.
"""

import numpy as np

from arrowgraph._jit import borrowing, inline, kernel
from arrowgraph._memory import int64_at, prefetch
from arrowgraph.sampling.entries import (
    ENTRIES,
    KIND,
    LOWEST,
    NODE_BYTES,
    NODES,
    NUMBER_MASK,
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
    read,
    reader,
    table_address,
)

_TOGETHER = 128  # binary searches that advance in step, so that their cache misses overlap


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
    _search(table, firsts, spans, times, batches, ends, np.empty((_TOGETHER, 5), np.int64))


@borrowing
def _search(
    table: np.ndarray,
    firsts: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    batches: np.ndarray,
    ends: np.ndarray,
    searches: np.ndarray,
) -> None:
    """A row of `searches` has a span, its first undecided entry, their count, and both bounds."""
    for segment in range(len(table)):
        entries, width = table[segment, ENTRIES], table[segment, WIDTH]
        time_field, row_field = reader(table, segment, TIME), reader(table, segment, ROW)
        first = segment << SEGMENT_SHIFT
        span = seed = active = 0
        while span < len(spans) or active:
            while span < len(spans) and active < len(searches):
                while firsts[seed + 1] <= span:
                    seed += 1
                start, count = spans[span, 0] & NUMBER_MASK, spans[span, 1] - spans[span, 0]
                search = searches[active]
                search[0], search[1], search[2] = span, start, count
                search[3], search[4] = times[seed], ends[batches[seed], segment]
                prefetch(entries + width * (start + ((count - 1) >> 1)))
                active += (count > 0) & (spans[span, 0] >> SEGMENT_SHIFT == segment)
                span += 1
            kept = 0
            for at in range(active):
                search = searches[at]
                own, start, count, time, end = search[0], search[1], search[2], search[3], search[4]
                half = (count + 1) >> 1
                probe = entries + width * (start + half - 1)
                start += half * ((read(probe, row_field) < end) & (read(probe, time_field) < time))
                count -= half
                prefetch(entries + width * (start + ((count - 1) >> 1)))
                spans[own, 1] = first + start
                search = searches[kept]
                search[0], search[1], search[2], search[3], search[4] = own, start, count, time, end
                kept += count > 0
            active = kept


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
