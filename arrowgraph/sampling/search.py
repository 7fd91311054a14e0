"""Finding each seed's candidates in an adjacency (see `core.index.adjacency.Adjacency`).

The result is `spans`, rows of `(start, stop)` in `entries`, and `firsts`: seed i has the spans
`firsts[i]:firsts[i + 1]`, oldest first. Every span lies inside `entries`, whatever the index holds.
"""

import numpy as np

from arrowgraph._jit import borrowing, inline, kernel
from arrowgraph._memory import prefetch_item

ENTRY = ("edge", "time", "neighbor", "eid")
EDGE, TIME, NEIGHBOR, EID = range(len(ENTRY))
ENTRY_SIZE = len(ENTRY)
_EARLIEST = -(2**63)
_AHEAD = 256  # seeds whose entries are prefetched in one go
_NEAR = 8  # entries past a cursor that are tried one by one before a binary search


@inline
def _slot(nodes: np.ndarray, first: int, count: int, node: int) -> int:
    """The node's slot among `nodes[first:first + count]`, or -1."""
    if node < nodes[first] or node > nodes[first + count - 1]:
        return -1
    if nodes[first + count - 1] - nodes[first] == count - 1:
        return first + min(max(node - nodes[first], 0), count - 1)
    while count > 1:
        half = count >> 1
        first += half if nodes[first + half] <= node else 0
        count -= half
    return first if nodes[first] == node else -1


@inline
def _first_at_least(entries: np.ndarray, field: int, value: int, start: int, stop: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        if entries[middle, field] < value:
            start = middle + 1
        else:
            stop = middle
    return start


@inline
def _is_visible(entries: np.ndarray, at: int, end_edge: int, time: int) -> bool:
    return (entries[at, EDGE] < end_edge) & (entries[at, TIME] < time)


@inline
def _visible_end(
    entries: np.ndarray, start: int, stop: int, cursor: int, end_edge: int, time: int
) -> int:
    """Where the run's visible entries end. In a chronological pass, at or near the cursor."""
    near = min(cursor + _NEAR, stop)
    if cursor > start and not _is_visible(entries, cursor - 1, end_edge, time):
        stop = cursor - 1
    else:
        start = cursor
        while start < near and _is_visible(entries, start, end_edge, time):
            start += 1
        stop = start if start < near else stop
    count = stop - start
    while count > 0:
        half = (count + 1) >> 1
        prefetch_item(entries, ENTRY_SIZE * (start + (half >> 1)))
        prefetch_item(entries, ENTRY_SIZE * (start + half + (half >> 1)))
        start += half * _is_visible(entries, start + half - 1, end_edge, time)
        count -= half
    return start


@borrowing
def _find_runs(
    segments: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
    size: int,
    seeds: np.ndarray,
    slots: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Fill in each seed's slot and whole run in each segment."""
    count = len(segments)
    for segment in range(count):
        first, length = segments[segment, 2], segments[segment, 3]
        usable = first >= 0 and 0 < length < min(len(nodes), len(starts)) - first
        for seed in range(len(seeds)):
            slot, node = -1, seeds[seed]
            if usable:
                slot = _slot(nodes, first, length, node)
            slots[seed * count + segment] = slot
            prefetch_item(starts, slot)
    for span in range(len(slots)):
        slot, start, stop = slots[span], 0, 0
        if slot >= 0:
            start = min(max(starts[slot], 0), size)
            stop = min(max(starts[slot + 1], start), size)
        spans[span, 0], spans[span, 1] = start, stop


@borrowing
def _keep_visible(
    entries: np.ndarray,
    cursors: np.ndarray,
    times: np.ndarray,
    end_edge: int,
    lookback: int,
    advance: bool,
    slots: np.ndarray,
    spans: np.ndarray,
) -> None:
    count = len(slots) // max(len(times), 1)
    for span in range(len(slots)):  # a loop of its own, so that many cache misses overlap
        prefetch_item(cursors, slots[span])
    for seed in range(len(times)):
        time = times[seed]
        if seed % _AHEAD == 0:
            for coming in range(seed * count, min((seed + _AHEAD) * count, len(slots))):
                if slots[coming] >= 0:
                    near = ENTRY_SIZE * max(cursors[slots[coming]], spans[coming, 0])
                    prefetch_item(entries, near - ENTRY_SIZE)
                    prefetch_item(entries, near + ENTRY_SIZE)
                    prefetch_item(entries, near + 3 * ENTRY_SIZE)
        for span in range(seed * count, (seed + 1) * count):
            start, stop = spans[span, 0], spans[span, 1]
            if start == stop:
                continue
            cursor = min(max(cursors[slots[span]], start), stop)
            stop = _visible_end(entries, start, stop, cursor, end_edge, time)
            if advance:
                cursors[slots[span]] = stop
            if lookback >= 0 and time >= _EARLIEST + lookback:
                start = _first_at_least(entries, TIME, time - lookback, start, stop)
            spans[span, 0], spans[span, 1] = start, stop


@kernel
def find_candidates(
    segments: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    cursors: np.ndarray,
    seeds: np.ndarray,
    times: np.ndarray,
    end_edge: int,
    lookback: int,
    advance: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The entries before edge row `end_edge` and the seed's time, by at most `lookback` if >= 0."""
    size = len(seeds) * len(segments)
    slots, spans = np.empty(size, np.int64), np.empty((size, 2), np.int64)
    _find_runs(segments, nodes, starts, len(entries), seeds, slots, spans)
    _keep_visible(entries, cursors, times, end_edge, lookback, advance, slots, spans)
    firsts = np.empty(len(seeds) + 1, np.int64)
    for seed in range(len(firsts)):
        firsts[seed] = seed * len(segments)
    return firsts, spans


@kernel
def without_removed(
    firsts: np.ndarray,
    spans: np.ndarray,
    entries: np.ndarray,
    removed_at: np.ndarray,
    times: np.ndarray,
    enough: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The spans cut around edges removed by the seed's time, keeping its last `enough` entries."""
    bounds = [0][:0]  # from the last seed's newest entry backwards: stop, start, stop, start, ...
    later = np.zeros(len(firsts), np.int64)
    for seed in range(len(times) - 1, -1, -1):
        found = 0
        for span in range(firsts[seed + 1] - 1, firsts[seed] - 1, -1):
            for at in range(spans[span, 1] - 1, spans[span, 0] - 1, -1):
                if found == enough:
                    break
                edge = entries[at, EDGE]
                if 0 <= edge < len(removed_at) and removed_at[edge] > times[seed]:
                    if found and at + 1 < spans[span, 1] and bounds[-1] == at + 1:
                        bounds[-1] = at
                    else:
                        bounds.append(at + 1)
                        bounds.append(at)
                    found += 1
        later[seed] = len(bounds) // 2
    return later[0] - later, np.array(bounds)[::-1].copy().reshape(-1, 2)


@kernel
def find_edges(
    segments: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    seeds: np.ndarray,
    neighbors: np.ndarray,
    first_edge: int,
    end_edge: int,
) -> np.ndarray:
    """`[seeds, segments, 2]` spans of the entries in a range of edge rows.

    If there are `neighbors`, the adjacency is by neighbour, and only those to `neighbors[i]` count.
    """
    count = len(segments)
    spans = np.empty((len(seeds) * count, 2), np.int64)
    _find_runs(segments, nodes, starts, len(entries), seeds, np.empty(len(spans), np.int64), spans)
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        if len(neighbors):
            neighbor = neighbors[span // count]
            start = _first_at_least(entries, NEIGHBOR, neighbor, start, stop)
            if neighbor < 2**63 - 1:
                stop = _first_at_least(entries, NEIGHBOR, neighbor + 1, start, stop)
        spans[span, 0] = _first_at_least(entries, EDGE, first_edge, start, stop)
        spans[span, 1] = _first_at_least(entries, EDGE, end_edge, spans[span, 0], stop)
    return spans.reshape(len(seeds), count, 2)


@kernel
def find_events(
    time: np.ndarray, eid: np.ndarray, times: np.ndarray, eids: np.ndarray
) -> np.ndarray:
    """The rows of the ascending keys `(times, eids)` among the ascending keys `(time, eid)`."""
    rows = np.empty(len(times), np.int64)
    size = min(len(time), len(eid))
    start = 0
    for at in range(len(times)):
        key, reach = (times[at], eids[at]), 1
        while start + reach < size and (time[start + reach], eid[start + reach]) <= key:
            start += reach
            reach *= 2
        while reach > 1:
            reach >>= 1
            if start + reach < size and (time[start + reach], eid[start + reach]) <= key:
                start += reach
        rows[at] = start
    return rows
