"""Choosing k of each seed's candidates whose spans follow one another in time (see `search`).

Each kernel fills `chosen`, `[seeds, k]`, with positions inside the spans, and -1 for padding. Draws
depend on the seed's key, its node and its candidates alone, so a repeated seed gets the same row.
"""

import numpy as np

from arrowgraph._jit import borrowing, inline
from arrowgraph._random import STEP, below, mix

_MARKS = 1024


@inline
def _count(spans: np.ndarray, first: int, end: int) -> int:
    count = 0
    for span in range(first, end):
        count += spans[span, 1] - spans[span, 0]
    return count


@inline
def _position(spans: np.ndarray, span: int, rank: int) -> int:
    """Of the candidate that has `rank` older ones, from `span` on."""
    while rank >= spans[span, 1] - spans[span, 0]:
        rank -= spans[span, 1] - spans[span, 0]
        span += 1
    return spans[span, 0] + rank


@inline
def is_among(ranks: np.ndarray, count: int, rank: int) -> bool:
    found = False
    for at in range(count):
        found |= ranks[at] == rank
    return found


@inline
def draw_state(key: int, node: int) -> np.uint64:
    return mix(np.uint64(key) ^ mix(np.uint64(node)))


@borrowing
def choose_recent(firsts: np.ndarray, spans: np.ndarray, chosen: np.ndarray) -> None:
    """The last k, oldest first, padded on the left."""
    k = chosen.shape[1]
    for seed in range(len(chosen)):
        first, span, start, at = firsts[seed], firsts[seed + 1], 0, 0
        if span - first == 1:  # the usual case, without a branch to mispredict
            start, at = spans[first, 0], spans[first, 1] - k
            for column in range(k):
                chosen[seed, column] = at + column if at + column >= start else -1
            continue
        for column in range(k - 1, -1, -1):
            while at <= start and span > first:
                span -= 1
                start, at = spans[span, 0], spans[span, 1]
            at -= 1
            chosen[seed, column] = at if at >= start else -1


def choose_uniform(
    firsts: np.ndarray, spans: np.ndarray, seeds: np.ndarray, keys: np.ndarray, chosen: np.ndarray
) -> None:
    """Without replacement (Floyd's method), padded on the right. k or fewer come in order."""
    _fill_uniform(firsts, spans, seeds, keys, np.zeros(_MARKS, np.int64), chosen)


@borrowing
def _fill_uniform(
    firsts: np.ndarray,
    spans: np.ndarray,
    seeds: np.ndarray,
    keys: np.ndarray,
    marks: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """`marks` has, for a rank's low bits, the last seed that drew such a rank, plus 1."""
    k = chosen.shape[1]
    for seed in range(len(seeds)):
        first, row = firsts[seed], chosen[seed]
        count = _count(spans, first, firsts[seed + 1])
        if count > k:
            state = draw_state(keys[seed], seeds[seed])
            for column in range(k):
                highest = count - k + column
                rank = below(mix(state + np.uint64(column) * STEP), highest + 1)
                marked = marks[rank & (_MARKS - 1)] == seed + 1
                if count > _MARKS and marked:
                    marked = is_among(row, column, rank)
                row[column] = rank = highest if marked else rank
                marks[rank & (_MARKS - 1)] = seed + 1
        one_span = firsts[seed + 1] - first == 1
        for column in range(k):
            rank = row[column] if count > k else column
            if rank >= count:
                row[column] = -1
            elif one_span:
                row[column] = spans[first, 0] + rank
            else:
                row[column] = _position(spans, first, rank)
