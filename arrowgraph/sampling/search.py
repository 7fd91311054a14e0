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
_HINTS, _HINTED_FROM = 1 << 16, 32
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
    _search(table, firsts, spans, times, batches, ends, _hints, np.empty((8, _TOGETHER), np.int64))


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
    """A search has its span and both bounds; the undecided entries from `lows` to `highs`; the one
    that it probes next; and how far past a visible one it may reach, which is little after a hint.
    """
    owns, time_bounds, row_bounds = searches[0], searches[1], searches[2]
    lows, highs, probes, reaches = searches[3], searches[4], searches[5], searches[6]
    active = searches[7]
    for segment in range(len(table)):
        entries, width = table[segment, ENTRIES], table[segment, WIDTH]
        time_field, row_field = reader(table, segment, TIME), reader(table, segment, ROW)
        first, span, seed = segment << SEGMENT_SHIFT, 0, 0
        while span < len(spans):
            count = 0
            while span < len(spans) and count < _TOGETHER:
                while firsts[seed + 1] <= span:
                    seed += 1
                low, high = spans[span, 0] - first, spans[span, 1] - first
                is_long = high - low > _HINTED_FROM
                hint = hints[_hint_slot(low) * is_long]
                is_hinted = is_long & (low <= hint) & (hint < high)
                probe = hint if is_hinted else (low + high) >> 1
                prefetch(entries + width * probe)
                owns[count], lows[count], highs[count], probes[count] = span, low, high, probe
                reaches[count] = 1 if is_hinted else NUMBER_MASK
                time_bounds[count], row_bounds[count] = times[seed], ends[batches[seed], segment]
                active[count] = count
                count += (low < high) & (spans[span, 0] >> SEGMENT_SHIFT == segment)
                span += 1
            left = count
            while left:
                kept = 0
                for place in range(left):
                    at = np.uint64(active[place])
                    probe, reach = probes[at], reaches[at]
                    address = entries + width * probe
                    is_before = read(address, time_field) < time_bounds[at]
                    visible = -np.int64(is_before & (read(address, row_field) < row_bounds[at]))
                    low = lows[at] + ((probe + 1 - lows[at]) & visible)
                    high = probe + ((highs[at] - probe) & visible)
                    probe = low + min((high - low) >> 1, reach)
                    prefetch(entries + width * probe)
                    lows[at], highs[at], probes[at] = low, high, probe
                    reaches[at] = (reach << 3 | 7) & NUMBER_MASK
                    active[kept] = at
                    kept += low < high
                left = kept
            for place in range(count):
                start, stop = spans[owns[place], 0] - first, spans[owns[place], 1] - first
                hints[_hint_slot(start) * (stop - start > _HINTED_FROM)] = lows[place] - 1
                spans[owns[place], 1] = first + lows[place]


@inline
def _hint_slot(start: int) -> int:
    return (start >> 5) & (_HINTS - 1)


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
