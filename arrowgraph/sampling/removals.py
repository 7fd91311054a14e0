"""Counting and finding a run's edges that are not removed yet, without reading the run.

A long run that has removed edges gets a wavelet matrix. It lists them by the time of removal, so
those that are gone by any time are a prefix, and each level tells how many of a range lie in the
left half of a stretch of the run. A query descends to a leaf of 64 entries, and scans that.

A tree's int64 words: the count R, R times, and for each level R + 1 counts of the entries so far
that go left; in a weighted adjacency, each level's counts are followed by their weights.
`HUBS` has, for each tree, the number of its run's first entry and its own first word.

A deleted edge counts as removed from the beginning. Segments never change, so a version with
deletes brings trees of its own for the runs that they touch, and `DEAD_LEAVES`: for each leaf with
deleted entries, the number of its first entry and a bit for each.

A `run` is a row of int64, with the columns below, that describes one run as of one time.
"""

import numpy as np

from arrowgraph._jit import kernel, subroutine
from arrowgraph._memory import float64_at, int64_at
from arrowgraph.sampling.entries import (
    DEAD_HUBS,
    DEAD_LEAVES,
    DEAD_TREES,
    HORIZON,
    HUBS,
    NUMBER_MASK,
    REMOVED,
    TOTAL,
    TREES,
    field,
    setting,
    table_address,
    total_before,
)

_LEAF_BITS = 6
LEAF = 1 << _LEAF_BITS
_BEGINNING = -(2**63)

# GONE counts the removed entries; it is 1 for a short run that may have some. _TREES is the table's
# column with the run's tree, and _MASK the deleted entries of the leaf _MASKED.
ORIGIN, END, BOUND, GONE, _LEVELS, _FIRST_LEVEL, _LISTED, _STRIDE, _TREES, _MASKED, _MASK = range(
    11
)
RUN_COLUMNS = 11


@subroutine
def _levels(length: int) -> int:
    levels = 0
    while length >> (_LEAF_BITS + levels):
        levels += 1
    return levels


@kernel
def build_trees(
    table: np.ndarray, runs: np.ndarray, dead: np.ndarray, first_word: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `HUBS` and the words for ascending long `runs` of one segment, of which the ascending
    entries `dead` are deleted.
    """
    address, hubs, words, next_dead = table_address(table), [0][:0], [0][:0], 0
    for run in range(len(runs)):
        origin, end, times, entries = runs[run, 0], runs[run, 1], [0][:0], [0][:0]
        while next_dead < len(dead) and dead[next_dead] < origin:
            next_dead += 1
        entry = origin
        while entry < end:
            following = min(dead[next_dead], end) if next_dead < len(dead) else end
            if not setting(address, origin, REMOVED + 2):
                entry = following  # nothing else can be gone
            time = field(address, entry, REMOVED) if entry < following else _BEGINNING
            if entry < end and time <= setting(address, origin, HORIZON):
                times.append(time)
                entries.append(entry)
                next_dead += entry == following
            entry += 1
        if len(times):
            hubs.append(origin & NUMBER_MASK)
            hubs.append(first_word + len(words))
            _add_tree(address, origin, end, np.array(times), np.array(entries), words)
    return np.array(hubs).reshape(-1, 2), np.array(words)


@kernel
def _add_tree(
    table: int, origin: int, end: int, times: np.ndarray, entries: np.ndarray, words: list[int]
) -> None:
    order, rights = np.argsort(times), np.empty(len(times), np.int64)
    weights = np.zeros(len(times) + 1)
    words.append(len(order))
    for at in range(len(order)):
        words.append(times[order[at]])
        order[at] = entries[order[at]]
    for level in range(_levels(end - origin) - 1, -1, -1):
        lefts = 0
        words.append(0)
        for at in range(len(order)):
            entry, weights[at + 1] = order[at], weights[at]
            if ((entry - origin) >> (_LEAF_BITS + level)) & 1:
                rights[at - lefts] = entry
            else:
                order[lefts] = entry
                lefts += 1
                if setting(table, origin, TOTAL + 2):
                    weights[at + 1] += _weight(table, origin, entry)
            words.append(lefts)
        for at in range(lefts, len(order)):
            order[at] = rights[at - lefts]
        for bits in weights.view(np.int64)[
            : len(weights) * (setting(table, origin, TOTAL + 2) != 0)
        ]:
            words.append(bits)


@subroutine
def _weight(table: int, origin: int, entry: int) -> float:
    return total_before(table, origin, entry + 1) - total_before(table, origin, entry)


@subroutine
def _word_address(table: int, run: np.ndarray, at: int) -> int:
    last = setting(table, run[ORIGIN], run[_TREES] + 1) - 1
    return setting(table, run[ORIGIN], run[_TREES]) + 8 * min(max(at, 0), last)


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
def _listed(table: int, entry: int, column: int, default: int) -> int:
    """What the pairs in `column` have for this entry."""
    pairs, number = setting(table, entry, column), entry & NUMBER_MASK
    at = _count_up_to(pairs, 16, setting(table, entry, column + 1), number) - 1
    if at < 0 or int64_at(pairs + 16 * at) != number:
        return default
    return int64_at(pairs + 16 * at + 8)


@subroutine
def describe(table: int, origin: int, end: int, time: int, run: np.ndarray) -> None:
    """Fill in `run` for the entries from `origin` to `end`, as of `time`."""
    run[ORIGIN], run[END], run[GONE], run[_LEVELS], run[_MASKED], run[_MASK] = (
        origin,
        end,
        0,
        0,
        0,
        0,
    )
    run[BOUND], run[_TREES] = min(time, setting(table, origin, HORIZON)), TREES
    has_removed = run[BOUND] >= setting(table, origin, REMOVED + 3)
    if end - origin <= LEAF:
        run[_MASK] = _listed(table, origin, DEAD_LEAVES, 0)
        run[GONE] = has_removed or run[_MASK] != 0
        return
    tree = _listed(table, origin, DEAD_HUBS, -1)
    if tree >= 0:
        run[_TREES], run[_MASKED] = DEAD_TREES, -1
    elif has_removed:
        tree = _listed(table, origin, HUBS, -1)
    words = setting(table, origin, run[_TREES] + 1)
    if not 0 <= tree < words - 1:
        return
    listed = min(max(int64_at(_word_address(table, run, tree)), 0), words - 1 - tree)
    run[GONE] = _count_up_to(_word_address(table, run, tree + 1), 8, listed, run[BOUND])
    run[_LEVELS], run[_FIRST_LEVEL], run[_LISTED] = _levels(end - origin), tree + 1 + listed, listed
    run[_STRIDE] = (listed + 1) * (2 if setting(table, origin, TOTAL + 2) else 1)


@subroutine
def _going_left(table: int, run: np.ndarray, level: int, count: int) -> int:
    word = run[_FIRST_LEVEL] + level * run[_STRIDE] + count
    return min(max(int64_at(_word_address(table, run, word)), 0), count)


@subroutine
def _is_alive(table: int, run: np.ndarray, entry: int) -> bool:
    leaf, bit = (entry - run[ORIGIN]) >> _LEAF_BITS, (entry - run[ORIGIN]) & (LEAF - 1)
    if run[_TREES] == DEAD_TREES and leaf != run[_MASKED]:
        run[_MASKED], run[_MASK] = leaf, _listed(table, entry - bit, DEAD_LEAVES, 0)
    return (field(table, entry, REMOVED) > run[BOUND]) & ((run[_MASK] >> bit) & 1 == 0)


@subroutine
def gone_before(table: int, run: np.ndarray, entry: int, weigh: bool) -> tuple[int, float]:
    """How many of the run's entries before this one are removed and, if asked, their weight."""
    origin, low, high = run[ORIGIN], 0, run[GONE]
    leaf, count, weight = (entry - origin) >> _LEAF_BITS if run[_LEVELS] else 0, 0, 0.0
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
            weight += float64_at(_word_address(table, run, weights + high))
            weight -= float64_at(_word_address(table, run, weights + low))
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
