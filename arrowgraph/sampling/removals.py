"""Counting and finding a run's edges that are not removed yet, without reading the run.

A long run that has removed edges gets a wavelet matrix. It lists them by the time of removal, so
those that are gone by any time are a prefix, and each level tells how many of a range lie in the
left half of a stretch of the run. A query descends to a leaf of 64 entries, and scans that.

A tree's int64 words: the count R, R times, and for each level R + 1 counts of the entries so far
that go left; in a weighted adjacency, each level's counts are followed by their weights.
`HUBS` has, for each tree, its run's first entry and its own first word.

A `run` is a row of int64, with the columns below, that describes one run as of one time.
"""

import numpy as np

from arrowgraph._jit import kernel, subroutine
from arrowgraph._memory import float64_at, int64_at
from arrowgraph.sampling.entries import (
    HORIZON,
    HUB_COUNT,
    HUBS,
    KIND,
    NUMBER_MASK,
    REMOVED,
    TOTAL,
    TREE_WORDS,
    TREES,
    field,
    first_at_least,
    setting,
    table_address,
    total_before,
)

_LEAF_BITS = 6
LEAF = 1 << _LEAF_BITS

# GONE counts the removed entries; it is 1 for a short run that may have some.
ORIGIN, END, BOUND, GONE, _LEVELS, _FIRST_LEVEL, _LISTED, _STRIDE = range(8)
RUN_COLUMNS = 8


@subroutine
def _levels(length: int) -> int:
    levels = 0
    while length >> (_LEAF_BITS + levels):
        levels += 1
    return levels


@kernel
def build_trees(
    table: np.ndarray, starts: np.ndarray, stops: np.ndarray, first_word: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `HUBS` and the words for these nodes' entries, in a table of one segment."""
    address, weighted = table_address(table), table[0, TOTAL + 2] != 0
    hubs, words = [0][:0], [0][:0]
    for node in range(len(starts)):
        end = starts[node]
        while end < stops[node]:
            origin = end
            end = first_at_least(address, KIND, field(address, end, KIND) + 1, end, stops[node])
            if end - origin <= LEAF:
                continue
            times = np.array([field(address, at, REMOVED) for at in range(origin, end)])
            order = np.flatnonzero(times <= table[0, HORIZON])
            if not len(order):
                continue
            order = order[np.argsort(times[order], kind="mergesort")]
            hubs.extend([origin, first_word + len(words)])
            words.append(len(order))
            words.extend(times[order])
            for level in range(_levels(end - origin) - 1, -1, -1):
                goes_left = (order >> (_LEAF_BITS + level)) & 1 == 0
                words.append(0)
                words.extend(np.cumsum(goes_left))
                if weighted:
                    weights = np.zeros(len(order) + 1)
                    for at in range(len(order)):
                        own = _weight(address, origin, origin + order[at]) if goes_left[at] else 0.0
                        weights[at + 1] = weights[at] + own
                    words.extend(weights.view(np.int64))
                order = np.concatenate((order[goes_left], order[~goes_left]))
    return np.array(hubs).reshape(-1, 2), np.array(words)


@subroutine
def _weight(table: int, origin: int, entry: int) -> float:
    return total_before(table, origin, entry + 1) - total_before(table, origin, entry)


@subroutine
def _word_address(table: int, origin: int, at: int) -> int:
    return setting(table, origin, TREES) + 8 * min(
        max(at, 0), setting(table, origin, TREE_WORDS) - 1
    )


@subroutine
def _count_up_to(array: int, step: int, count: int, value: int) -> int:
    """How many of `count` ascending int64, `step` bytes apart, are at most `value`."""
    found = 0
    while count > 0:
        half = (count + 1) >> 1
        found += half * (int64_at(array + step * (found + half - 1)) <= value)
        count -= half
    return found


@subroutine
def describe(table: int, origin: int, end: int, time: int, run: np.ndarray) -> None:
    """Fill in `run` for the entries from `origin` to `end`, as of `time`."""
    run[ORIGIN], run[END], run[GONE], run[_LEVELS] = origin, end, 0, 0
    run[BOUND] = min(time, setting(table, origin, HORIZON))
    if run[BOUND] < setting(table, origin, REMOVED + 3) or not setting(table, origin, REMOVED + 2):
        return
    if end - origin <= LEAF:
        run[GONE] = 1
        return
    hubs, number = setting(table, origin, HUBS), origin & NUMBER_MASK
    hub = _count_up_to(hubs, 16, setting(table, origin, HUB_COUNT), number) - 1
    words = setting(table, origin, TREE_WORDS)
    if hub < 0 or int64_at(hubs + 16 * hub) != number or words < 2:
        return
    tree = min(max(int64_at(hubs + 16 * hub + 8), 0), words - 2)
    listed = min(max(int64_at(_word_address(table, origin, tree)), 0), words - 1 - tree)
    run[GONE] = _count_up_to(_word_address(table, origin, tree + 1), 8, listed, run[BOUND])
    run[_LEVELS], run[_FIRST_LEVEL], run[_LISTED] = _levels(end - origin), tree + 1 + listed, listed
    run[_STRIDE] = (listed + 1) * (2 if setting(table, origin, TOTAL + 2) else 1)


@subroutine
def _going_left(table: int, run: np.ndarray, level: int, count: int) -> int:
    word = run[_FIRST_LEVEL] + level * run[_STRIDE] + count
    return min(max(int64_at(_word_address(table, run[ORIGIN], word)), 0), count)


@subroutine
def _is_alive(table: int, run: np.ndarray, entry: int) -> bool:
    return field(table, entry, REMOVED) > run[BOUND]


@subroutine
def gone_before(table: int, run: np.ndarray, entry: int, weigh: bool) -> tuple[int, float]:
    """How many of the run's entries before this one are removed and, if asked, their weight."""
    origin, low, high = run[ORIGIN], 0, run[GONE]
    leaf, count, weight = (entry - origin) >> _LEAF_BITS, 0, 0.0
    for level in range(run[_LEVELS]):
        if low >= high:
            break
        left_low = _going_left(table, run, level, low)
        left_high = _going_left(table, run, level, high)
        if not (leaf >> (run[_LEVELS] - 1 - level)) & 1:
            low, high = left_low, left_high
            continue
        count += left_high - left_low
        if weigh:
            weights = run[_FIRST_LEVEL] + level * run[_STRIDE] + run[_LISTED] + 1
            weight += float64_at(_word_address(table, origin, weights + high))
            weight -= float64_at(_word_address(table, origin, weights + low))
        lefts = _going_left(table, run, level, run[_LISTED])
        low, high = lefts + low - left_low, lefts + high - left_high
    if low < high:
        for at in range(origin + (leaf << _LEAF_BITS), entry):
            gone = not _is_alive(table, run, at)
            count += gone
            if weigh and gone:
                weight += _weight(table, origin, at)
    return count, weight


@subroutine
def alive_before(table: int, run: np.ndarray, entry: int) -> int:
    return entry - run[ORIGIN] - (gone_before(table, run, entry, False)[0] if run[GONE] else 0)


@subroutine
def nth_alive(table: int, run: np.ndarray, rank: int) -> int:
    """The entry that has `rank` live ones before it in the run."""
    entry, low, high = run[ORIGIN], 0, run[GONE]
    for level in range(run[_LEVELS]):
        if low >= high:
            break
        left_low = _going_left(table, run, level, low)
        left_high = _going_left(table, run, level, high)
        half = LEAF << (run[_LEVELS] - 1 - level)
        if rank < half - (left_high - left_low):
            low, high = left_low, left_high
            continue
        entry, rank = entry + half, rank - (half - (left_high - left_low))
        lefts = _going_left(table, run, level, run[_LISTED])
        low, high = lefts + low - left_low, lefts + high - left_high
    if low < high:
        for at in range(entry, min(entry + LEAF, run[END])):
            rank -= _is_alive(table, run, at)
            if rank < 0:
                return at
    return min(max(entry + rank, run[ORIGIN]), run[END] - 1)


@subroutine
def previous_alive(table: int, run: np.ndarray, start: int, stop: int) -> int:
    """The last live entry from `start` up to `stop`, or -1."""
    near = max(start, stop - (LEAF // 8 if run[_LEVELS] else LEAF))
    for entry in range(stop - 1, near - 1, -1):
        if not run[GONE] or _is_alive(table, run, entry):
            return entry
    rank = alive_before(table, run, near) if near > start else 0
    if rank <= 0:
        return -1
    entry = nth_alive(table, run, rank - 1)
    return entry if start <= entry < near else -1
