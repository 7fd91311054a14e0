"""Work on a list of seeds: finding the repeated ones, and hiding edges from them."""

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._random import mix
from arrowgraph.sampling.entries import ROW, SEGMENT_SHIFT, first_at_least, table_address


def first_occurrences(nodes: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct `(node, time)` first occurs, ascending; and each seed's number there."""
    firsts, inverse = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    slots = np.zeros(2 << len(nodes).bit_length(), np.int64)
    return firsts[: _number_pairs(nodes, times, slots, firsts, inverse)], inverse


@borrowing
def _number_pairs(
    nodes: np.ndarray, times: np.ndarray, slots: np.ndarray, firsts: np.ndarray, inverse: np.ndarray
) -> int:
    """`slots` is a hash table of the pairs' first places, plus 1."""
    count, mask = 0, len(slots) - 1
    for at in range(len(nodes)):
        slot = np.int64(mix(mix(np.uint64(nodes[at])) ^ np.uint64(times[at]))) & mask
        first = slots[slot] - 1
        while first >= 0 and (nodes[first] != nodes[at] or times[first] != times[at]):
            slot = (slot + 1) & mask
            first = slots[slot] - 1
        if first < 0:
            slots[slot], firsts[count], inverse[at] = at + 1, at, count
            count += 1
        else:
            inverse[at] = inverse[first]
    return count


def without_rows(
    table: np.ndarray, firsts: np.ndarray, spans: np.ndarray, own: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`firsts` and `spans` with gaps where the hidden edges were, and each new span's old number.

    Seed i loses the edges `own[i, 0]:own[i, 1]`, which ascend. `rows[edge, segment]` is the
    edge's row if it lies in that segment, and none of the segment's rows otherwise.
    """
    pieces = np.empty((len(spans) + 2 * int(np.diff(own).sum()), 3), np.int64)
    new_firsts = np.zeros_like(firsts)
    _cut_spans(table, firsts, spans, own, rows, new_firsts, pieces)
    pieces = pieces[: new_firsts[-1]]
    return new_firsts, pieces[:, :2].copy(), pieces[:, 2]


@borrowing
def _cut_spans(
    table: np.ndarray,
    firsts: np.ndarray,
    spans: np.ndarray,
    own: np.ndarray,
    rows: np.ndarray,
    new_firsts: np.ndarray,
    pieces: np.ndarray,
) -> None:
    address, count = table_address(table), 0
    for seed in range(len(own)):
        room = count + 2 * (own[seed, 1] - own[seed, 0])  # a self-loop may be in two spans
        for span in range(firsts[seed], firsts[seed + 1]):
            start, stop = spans[span, 0], spans[span, 1]
            segment = start >> SEGMENT_SHIFT
            for edge in range(own[seed, 0], own[seed, 1]):
                gap = first_at_least(address, ROW, rows[edge, segment], start, stop)
                after = first_at_least(address, ROW, rows[edge, segment] + 1, gap, stop)
                if gap < after:
                    if start < gap and count < room:  # only a damaged index needs more room
                        pieces[count, 0], pieces[count, 1], pieces[count, 2] = start, gap, span
                        count += 1
                    start = after
            pieces[count, 0], pieces[count, 1], pieces[count, 2] = start, stop, span
            count, room = count + 1, room + 1
        new_firsts[seed + 1] = count
