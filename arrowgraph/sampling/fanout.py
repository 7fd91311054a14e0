"""Choosing edges for many (node, channel) pairs, each with a limit of its own.

A channel is a set of an adjacency's kinds that share one fan-out, such as a relation. A *group* is
one node's edges in one channel. Nothing is padded: group g has the results `offsets[g]` to
`offsets[g + 1]`. `firsts` and `spans` are those of `search`, with a group for a seed.
"""

import numpy as np

from arrowgraph._jit import borrowing, kernel, subroutine
from arrowgraph._memory import AHEAD, prefetch
from arrowgraph._random import STEP, below, mix
from arrowgraph.sampling.choose import draw_state, is_among
from arrowgraph.sampling.entries import (
    KIND,
    WIDTH,
    entry_address,
    field,
    first_at_least,
    setting,
    table_address,
)

ALL = 2**62  # a limit that no group reaches
LAST, WITHOUT_REPLACEMENT, WITH_REPLACEMENT = range(3)
# A row of `rules`, for each channel: how many to choose, in which way, and what to add to the key.
LIMIT, WAY, SALT = range(3)

_MARKS = 4096


def kinds_of(channels: np.ndarray) -> np.ndarray:
    """For each kind up to the last that has a channel: the first from it on that has, and that."""
    wanted = np.flatnonzero(channels >= 0)
    coming = wanted[wanted.searchsorted(np.arange(wanted.max(initial=-1) + 1))]
    return np.stack([coming, channels[coming]], axis=1)


@kernel
def find_groups(
    table: np.ndarray, runs: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each group's node and channel, in that order; `firsts` and `spans`.

    `runs` has each node's run in each segment, and `kinds` is from `kinds_of`.
    """
    most = 0
    for run in range(len(runs)):
        most += min(runs[run, 1] - runs[run, 0], len(kinds))
    owners, channels = np.empty(most, np.int64), np.empty(most, np.int64)
    firsts, spans = np.empty(most + 1, np.int64), np.empty((most, 2), np.int64)
    count = _fill_groups(table, runs, kinds, owners, channels, firsts, spans)
    return owners[:count], channels[:count], firsts[: count + 1], spans[: firsts[count]]


@subroutine
def _prefetch_run(table: int, start: int, stop: int) -> None:
    """What `_fill_groups` reads first."""
    first, width = (
        entry_address(table, start) + setting(table, start, KIND),
        setting(table, start, WIDTH),
    )
    half = (stop - start) >> 1
    for entry in (0, half - 1, half, stop - start - 1):
        prefetch(first + width * entry)
        prefetch(first + width * entry + 7)


@subroutine
def _start_of_kind(table: int, kind: int, start: int, stop: int) -> int:
    """The entry at `start` has a lower kind. Where each edge has a reverse, the answer is mostly
    the very middle, so the search tries both sides of that first.
    """
    middle = (start + stop) >> 1
    if field(table, middle, KIND) < kind:
        return first_at_least(table, KIND, kind, middle + 1, stop)
    if field(table, middle - 1, KIND) < kind:
        return middle
    return first_at_least(table, KIND, kind, start + 1, middle - 1)


@borrowing
def _fill_groups(
    table: np.ndarray,
    runs: np.ndarray,
    kinds: np.ndarray,
    owners: np.ndarray,
    channels: np.ndarray,
    firsts: np.ndarray,
    spans: np.ndarray,
) -> int:
    """Until a node is done, `channels` has one item for each of its spans, after its groups'."""
    address, segments, groups, used = table_address(table), len(table), 0, 0
    for node in range(len(runs) // segments):
        first = used
        for run in range(node * segments, (node + 1) * segments):
            coming = min(run + AHEAD, len(runs) - 1)
            _prefetch_run(address, runs[coming, 0], runs[coming, 1])
            start, stop, least = runs[run, 0], runs[run, 1], 0
            last_kind = field(address, stop - 1, KIND) if start < stop else -1
            # `least` rises whatever the index holds, so that there is room for every span.
            while start < stop:
                kind = field(address, start, KIND)
                if kind < least or kind >= len(kinds) or kinds[kind, 0] > last_kind:
                    break
                wanted, channel = kinds[kind, 0], kinds[kind, 1]
                if kind < wanted:
                    start = _start_of_kind(address, wanted, start, stop)
                    continue
                at, end = used, stop
                if kind < last_kind:
                    end = _start_of_kind(address, kind + 1, start, stop)
                while at > first and channels[at - 1] > channel:
                    channels[at] = channels[at - 1]
                    spans[at, 0], spans[at, 1] = spans[at - 1, 0], spans[at - 1, 1]
                    at -= 1
                channels[at], spans[at, 0], spans[at, 1] = channel, start, end
                start, used, least = end, used + 1, kind + 1
        for span in range(first, used):
            if span == first or channels[span] != channels[groups - 1]:
                owners[groups], channels[groups], firsts[groups] = node, channels[span], span
                groups += 1
    firsts[groups] = used
    return groups


@kernel
def count_entries(firsts: np.ndarray, spans: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(firsts) - 1, np.int64)
    for group in range(len(counts)):
        for span in range(firsts[group], firsts[group + 1]):
            counts[group] += spans[span, 1] - spans[span, 0]
    return counts


@kernel
def offsets_for(counts: np.ndarray, channels: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """Where each group's choices go, given its number of candidates."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    for group in range(len(counts)):
        count, limit = counts[group], rules[channels[group], LIMIT]
        repeats = rules[channels[group], WAY] == WITH_REPLACEMENT and limit < ALL and count > 0
        offsets[group + 1] = offsets[group] + (limit if repeats else min(count, limit))
    return offsets


@kernel
def draw_ranks(
    counts: np.ndarray,
    channels: np.ndarray,
    rules: np.ndarray,
    nodes: np.ndarray,
    keys: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """The choices as ranks among each group's candidates, of which 0 is the oldest.

    A draw depends on the group's key, node, salt and count alone. It is Floyd's method, with
    `marks` holding, for a rank's low bits, the last group that drew such a rank.
    """
    ranks, marks = np.empty(offsets[-1], np.int64), np.full(_MARKS, -1)
    for group in range(len(counts)):
        first, count = offsets[group], counts[group]
        k, way = offsets[group + 1] - first, rules[channels[group], WAY]
        repeats = way == WITH_REPLACEMENT and rules[channels[group], LIMIT] < ALL
        if way == LAST or (k == count and not repeats):
            for at in range(k):
                ranks[first + at] = count - k + at
            continue
        state = draw_state(keys[group] + rules[channels[group], SALT], nodes[group])
        for at in range(k):
            highest = count - 1 if repeats else count - k + at
            rank = below(mix(state + np.uint64(at) * STEP), highest + 1)
            is_taken = marks[rank & (_MARKS - 1)] == group and not repeats
            if count > _MARKS and is_taken:
                is_taken = is_among(ranks[first:], at, rank)
            ranks[first + at] = rank = highest if is_taken else rank
            marks[rank & (_MARKS - 1)] = group
    return ranks


@borrowing
def to_entries(
    firsts: np.ndarray, spans: np.ndarray, offsets: np.ndarray, ranks: np.ndarray
) -> None:
    """Turn ranks into entries, where a group's spans follow one another in time."""
    for group in range(len(offsets) - 1):
        for at in range(offsets[group], offsets[group + 1]):
            span, rank = firsts[group], ranks[at]
            while rank >= spans[span, 1] - spans[span, 0]:
                rank -= spans[span, 1] - spans[span, 0]
                span += 1
            ranks[at] = spans[span, 0] + rank


@kernel
def repeated(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each group's value for each of its choices. `np.repeat` takes several times as long."""
    result = np.empty(offsets[-1], np.int64)
    for group in range(len(values)):
        for at in range(offsets[group], offsets[group + 1]):
            result[at] = values[group]
    return result
