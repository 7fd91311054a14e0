"""Choosing k of each seed's candidates (see `search` for `firsts` and `spans`).

Each kernel returns `[seeds, k]` positions inside the spans, with -1 for padding. Draws depend on
the key, the node and its candidates alone, so a repeated seed gets the same row.
"""

import numpy as np

from arrowgraph._jit import borrowing, inline, kernel
from arrowgraph._random import STEP, below, fraction, mix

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
def _is_among(ranks: np.ndarray, count: int, rank: int) -> bool:
    found = False
    for at in range(count):
        found |= ranks[at] == rank
    return found


def choose_recent(firsts: np.ndarray, spans: np.ndarray, k: int) -> np.ndarray:
    """The last k, oldest first, padded on the left."""
    chosen = np.empty((len(firsts) - 1, k), np.int64)
    _fill_recent(firsts, spans, chosen)
    return chosen


@borrowing
def _fill_recent(firsts: np.ndarray, spans: np.ndarray, chosen: np.ndarray) -> None:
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
    firsts: np.ndarray, spans: np.ndarray, k: int, seeds: np.ndarray, key: int
) -> np.ndarray:
    """Without replacement (Floyd's method), padded on the right. k or fewer come in order."""
    chosen = np.empty((len(seeds), k), np.int64)
    _fill_uniform(firsts, spans, seeds, key, np.zeros(_MARKS, np.int64), chosen)
    return chosen


@borrowing
def _fill_uniform(
    firsts: np.ndarray,
    spans: np.ndarray,
    seeds: np.ndarray,
    key: int,
    marks: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """`marks` has, for a rank's low bits, the last seed that drew such a rank, plus 1."""
    k = chosen.shape[1]
    for seed in range(len(seeds)):
        first, row = firsts[seed], chosen[seed]
        count = _count(spans, first, firsts[seed + 1])
        if count > k:
            state = mix(np.uint64(key) ^ mix(np.uint64(seeds[seed])))
            for column in range(k):
                highest = count - k + column
                rank = below(mix(state + np.uint64(column) * STEP), highest + 1)
                marked = marks[rank & (_MARKS - 1)] == seed + 1
                if count > _MARKS and marked:
                    marked = _is_among(row, column, rank)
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


@kernel
def stack_weights(weights: np.ndarray, opens_run: np.ndarray, total: float) -> np.ndarray:
    """`[n, 2]`: the running total of each run before and after each weight."""
    intervals = np.empty((len(weights), 2))
    for at, weight in enumerate(weights):
        intervals[at, 0] = 0.0 if opens_run[at] else total
        total = intervals[at, 1] = intervals[at, 0] + weight
    return intervals


@inline
def _weight_before(
    spans: np.ndarray, span: int, end: int, intervals: np.ndarray, rank: int
) -> float:
    """The total weight of a seed's `rank` oldest candidates."""
    total = 0.0
    while rank > 0 and span < end:
        start = spans[span, 0]
        taken = min(rank, spans[span, 1] - start)
        if taken:
            total += intervals[start + taken - 1, 1] - intervals[start, 0]
        rank -= taken
        span += 1
    return total


@kernel
def choose_weighted(
    firsts: np.ndarray,
    spans: np.ndarray,
    k: int,
    seeds: np.ndarray,
    key: int,
    intervals: np.ndarray,
) -> np.ndarray:
    """One after another by weight, without replacement; in event order, padded on the right."""
    chosen = np.full((len(seeds), k), -1)
    ranks, befores, weights = np.empty(k, np.int64), np.empty(k), np.empty(k)
    for seed, node in enumerate(seeds):
        first, end = firsts[seed], firsts[seed + 1]
        count = _count(spans, first, end)
        left = _weight_before(spans, first, end, intervals, count)
        state = mix(np.uint64(key) ^ mix(np.uint64(node)))
        for drawn in range(k if count > k else 0):
            # A point in what is left, moved past the candidates that are already taken.
            point = fraction(mix(state + np.uint64(drawn) * STEP)) * left
            for at in range(drawn):
                point += weights[at] if befores[at] <= point else 0.0
            rank, beyond = 0, count
            while beyond - rank > 1:
                middle = (rank + beyond) >> 1
                if _weight_before(spans, first, end, intervals, middle) <= point:
                    rank = middle
                else:
                    beyond = middle
            while _is_among(ranks, drawn, rank):  # only through rounding
                rank = (rank + 1) % count
            at = drawn
            while at and ranks[at - 1] > rank:
                ranks[at], befores[at], weights[at] = (
                    ranks[at - 1],
                    befores[at - 1],
                    weights[at - 1],
                )
                at -= 1
            ranks[at], befores[at] = rank, _weight_before(spans, first, end, intervals, rank)
            weights[at] = _weight_before(spans, first, end, intervals, rank + 1) - befores[at]
            left -= weights[at]
        for column in range(min(count, k)):
            chosen[seed, column] = _position(spans, first, ranks[column] if count > k else column)
    return chosen
