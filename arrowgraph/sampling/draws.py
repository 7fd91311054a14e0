"""Draws with replacement, with a decay in time, and from keyed permutations.

Neighbours are drawn as ranks among a seed's candidates, which `merge` counts and selects in
logarithmic time. So no draw reads more of a hub's edges than of any other node's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._random import STEP, mix
from arrowgraph.sampling import merge
from arrowgraph.sampling.gather import gather_entries

Candidates = tuple[np.ndarray, ...]  # `table, firsts, runs, spans, times`, as `merge` takes them

_NO_RANK = 2**62
_FEISTEL_ROUNDS = 3  # each changes both halves
_LEAST_BITS = 6  # narrower halves would not mix well in so few rounds


def hashed(keys: Any, numbers: Any) -> np.ndarray:
    """For each pair, after broadcasting, a random int64 that is not negative."""
    keys, numbers = np.broadcast_arrays(keys, numbers)
    result = np.array(keys, np.int64, order="C")
    _hash_into(result.reshape(-1), np.array(numbers, np.int64, order="C").reshape(-1))
    return result


@borrowing
def _hash_into(keys: np.ndarray, numbers: np.ndarray) -> None:
    for at in range(len(keys)):
        bits = mix(mix(np.uint64(keys[at])) + np.uint64(numbers[at]) * STEP)
        keys[at] = np.int64(bits >> np.uint64(1))


def permuted(keys: np.ndarray, sizes: np.ndarray, start: int, stop: int) -> np.ndarray:
    """`[keys, stop - start]`: that stretch of each key's own order of `range(size)`, then -1.

    A place costs the same whatever the size, and no order is ever stored.
    """
    places = np.empty((len(keys), stop - start), np.int64)
    _permute(keys, sizes, start, places)
    return places


@borrowing
def _permute(keys: np.ndarray, sizes: np.ndarray, start: int, places: np.ndarray) -> None:
    """A Feistel network permutes a power of two, and is applied until the result is in range."""
    for row in range(len(keys)):
        size, bits, key = sizes[row], _LEAST_BITS, mix(np.uint64(keys[row]))
        while (size - 1) >> bits > 0:
            bits += 1
        shift = bits >> 1
        low_mask, high_mask = (1 << shift) - 1, (1 << (bits - shift)) - 1
        for column in range(places.shape[1]):
            place = start + column if start + column < size else -1
            while place >= 0:
                low, high = place & low_mask, place >> shift
                for turn in range(_FEISTEL_ROUNDS):
                    low ^= int(np.int64(mix(key ^ np.uint64(high << 8 | 2 * turn)))) & low_mask
                    high ^= int(np.int64(mix(key ^ np.uint64(low << 8 | 2 * turn + 1)))) & high_mask
                place = high << shift | low
                if place < size:
                    break
            places[row, column] = place


def choose_with_replacement(
    candidates: Candidates, weighted: bool, states: np.ndarray, chosen: np.ndarray
) -> None:
    """Fill `chosen`, `[seeds, k]`, with independent draws. `states` has a key for each seed."""
    table, firsts, runs, spans, times = candidates
    keys = hashed(states[:, None], np.arange(chosen.shape[1]))
    if not weighted:
        chosen[:] = _fractions(keys, 0) * merge.count_candidates(*candidates)[:, None]
        merge.select_ranks(table, firsts, runs, spans, times, chosen)
        return
    one = np.empty((len(states), 1), np.int64)
    for column, own in enumerate(keys.T):
        merge.choose_weighted(table, firsts, runs, spans, times, states, own.copy(), one)
        chosen[:, column] = one[:, 0]


def choose_by_age(
    candidates: Candidates, decay: float, replace: bool, states: np.ndarray, chosen: np.ndarray
) -> None:
    """In proportion to `exp(-decay * age)`.

    Without `replace`, one after another among those that are left: in event order, padded on the
    right.
    """
    table, firsts, runs, spans, times = candidates
    keys = hashed(states[:, None], np.arange(chosen.shape[1]))
    counts = merge.count_candidates(*candidates)
    taken = np.empty((len(states), 0), np.int64)

    def past_taken(ranks: np.ndarray) -> np.ndarray:
        for column in taken.T:
            ranks = ranks + (ranks >= column[:, None])
        return ranks

    def times_at(ranks: np.ndarray) -> np.ndarray:
        entries = np.array(past_taken(ranks), order="C")
        merge.select_ranks(table, firsts, runs, spans, times, entries)
        found = np.empty((4, *entries.shape), np.int64)
        gather_entries(table, entries, found[0], found[1], found[2], found[3])
        return found[1]

    if replace:
        chosen[:] = _ranks_by_age(counts, times_at, decay, keys)
    else:
        for drawn in range(chosen.shape[1]):
            ranks = past_taken(_ranks_by_age(counts - drawn, times_at, decay, keys[:, drawn, None]))
            taken = np.sort(np.hstack([taken, np.where(ranks < 0, _NO_RANK, ranks)]), axis=1)
        chosen[:] = taken
    merge.select_ranks(table, firsts, runs, spans, times, chosen)


def _ranks_by_age(
    counts: np.ndarray, times_at: Callable[[np.ndarray], np.ndarray], decay: float, keys: np.ndarray
) -> np.ndarray:
    """A rank for each of `keys`, `[seeds, k]`, by rejection; -1 where a seed has no candidates.

    From the newest back, the candidates form bands of 1, 2, 4 and so on. A band's newest bounds its
    weights, and is bounded by all of the band before, so at least a third of the tries succeed.
    """
    lengths = 1 << np.arange(int(counts.max(initial=1)).bit_length())
    newest = np.maximum(counts[:, None] - lengths, -1)
    sizes, times = np.minimum(newest + 1, lengths), times_at(newest)

    def weights(latest: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.exp(-decay * (latest - times).view(np.uint64))

    bounds = weights(times[:, :1], times)
    totals = np.cumsum(sizes * bounds, axis=1)
    ranks, attempt = np.full(keys.shape, -1), 0
    seed, column = np.nonzero(np.broadcast_to(counts[:, None] > 0, keys.shape))
    while len(seed):
        of_band, of_rank, of_weight = _fractions(keys[seed, column], attempt + np.c_[:3])
        band = (totals[seed, :-1] <= (of_band * totals[seed, -1])[:, None]).sum(axis=1)
        tried = np.full(keys.shape, -1)
        tried[seed, column] = newest[seed, band] - (of_rank * sizes[seed, band]).astype(np.int64)
        ranks[seed, column] = tried[seed, column]
        found = weights(times[seed, 0], times_at(tried)[seed, column])
        again = (of_weight * bounds[seed, band] >= found) | (sizes[seed, band] == 0)
        seed, column, attempt = seed[again], column[again], attempt + 3
    return ranks


def _fractions(keys: np.ndarray, numbers: Any) -> np.ndarray:
    """Uniform in [0, 1), and so far below 1 that no product with a count rounds up to it."""
    return (hashed(keys, numbers) >> 11) * 2.0**-52
