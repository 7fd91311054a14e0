"""Choosing among candidates whose spans interleave in time, or have removed edges in them.

Late events, several relations and removals all lead here. The results are those of `choose` on the
merged list of live candidates, which is never made: its n-th item is found by bisection. `runs` has
each span's whole run, before it was cut to what the seed may see.
"""

import numpy as np

from arrowgraph._jit import kernel, subroutine
from arrowgraph._random import STEP, below, fraction, mix
from arrowgraph.sampling.choose import draw_state, is_among
from arrowgraph.sampling.entries import (
    ROW,
    SEGMENT_SHIFT,
    TIME,
    eid_of,
    field,
    table_address,
    total_before,
)
from arrowgraph.sampling.removals import (
    GONE,
    ORIGIN,
    RUN_COLUMNS,
    alive_before,
    describe,
    gone_before,
    nth_alive,
    previous_alive,
)

# More columns of a run: its span, the window that a search has left of it, and a cut in that.
# Each is an entry, and the column after it counts the run's live entries before that one.
_START, _STOP, _LOW, _HIGH, _CUT = range(RUN_COLUMNS, RUN_COLUMNS + 10, 2)
_MOST_STEPS = 1000  # a search takes some tens; more means a damaged index


@kernel
def _room(firsts: np.ndarray) -> np.ndarray:
    most = 1
    for seed in range(len(firsts) - 1):
        most = max(most, firsts[seed + 1] - firsts[seed])
    return np.zeros((most, _CUT + 2), np.int64)


@subroutine
def _precedes(table: int, one: int, other: int) -> bool:
    """In event order. Within a segment the rows tell it, which are always at hand."""
    key, other_key = field(table, one, TIME), field(table, other, TIME)
    if key == other_key and one >> SEGMENT_SHIFT == other >> SEGMENT_SHIFT:
        key, other_key = field(table, one, ROW), field(table, other, ROW)
    elif key == other_key:
        key, other_key = eid_of(table, one), eid_of(table, other)
    if key != other_key:
        return key < other_key
    return one < other


@subroutine
def _load(
    table: int,
    runs: np.ndarray,
    spans: np.ndarray,
    first: int,
    end: int,
    time: int,
    own: np.ndarray,
) -> int:
    """Describe a seed's spans that are not empty in `own`, and count them."""
    used = 0
    for span in range(first, end):
        if spans[span, 0] < spans[span, 1]:
            describe(table, runs[span, 0], runs[span, 1], time, own[used])
            own[used, _START], own[used, _STOP] = spans[span, 0], spans[span, 1]
            used += 1
    return used


@subroutine
def _count(table: int, own: np.ndarray, used: int) -> tuple[int, bool]:
    """The live candidates, and whether each span ends before the next begins."""
    count, in_order = 0, True
    for at in range(used):
        run = own[at]
        run[_START + 1] = alive_before(table, run, run[_START])
        run[_STOP + 1] = max(alive_before(table, run, run[_STOP]), run[_START + 1])
        count += run[_STOP + 1] - run[_START + 1]
        if at and in_order:
            in_order = _precedes(table, own[at - 1, _STOP] - 1, run[_START])
    return count, in_order


@subroutine
def _move(own: np.ndarray, used: int, target: int, source: int) -> None:
    for at in range(used):
        own[at, target], own[at, target + 1] = own[at, source], own[at, source + 1]


@subroutine
def _pivot(own: np.ndarray, used: int, rank: int, step: int) -> tuple[int, int, bool]:
    """A run, a rank in its window, and whether no other window has anything left.

    It is where the answer would be if the runs were evenly mixed; that failing, a random place.
    """
    total = largest = size = 0
    for at in range(used):
        count = max(own[at, _HIGH + 1] - own[at, _LOW + 1], 0)
        total += count
        if count > size:
            largest, size = at, count
    if size == total:
        return largest, rank, True
    if step > 4 and step & 1:
        rank = below(mix(np.uint64(step)), total)
        for at in range(used):
            count = max(own[at, _HIGH + 1] - own[at, _LOW + 1], 0)
            if rank < count:
                return at, rank, False
            rank -= count
    return largest, min(int((rank + 0.5) / total * size), size - 1), False


@subroutine
def _select(table: int, own: np.ndarray, used: int, in_order: bool, rank: int) -> int:
    """The candidate that has `rank` older ones. In each run, those end at `_LOW` afterwards."""
    _move(own, used, _LOW, _START)
    if in_order:
        for at in range(used):
            run = own[at]
            if rank < run[_STOP + 1] - run[_START + 1]:
                run[_LOW] = nth_alive(table, run, run[_START + 1] + rank)
                return run[_LOW]
            run[_LOW], rank = run[_STOP], rank - (run[_STOP + 1] - run[_START + 1])
        return -1
    _move(own, used, _HIGH, _STOP)
    for step in range(_MOST_STEPS):
        chosen, offset, is_last = _pivot(own, used, rank, step)
        pivot = nth_alive(table, own[chosen], own[chosen, _LOW + 1] + offset)
        if is_last:
            own[chosen, _LOW] = pivot
            return pivot
        older = 0
        for at in range(used):
            run = own[at]
            cut, count = (pivot, 0) if at == chosen else (run[_LOW], run[_HIGH] - run[_LOW])
            while count > 0:
                half = (count + 1) >> 1
                cut += half * _precedes(table, cut + half - 1, pivot)
                count -= half
            run[_CUT], run[_CUT + 1] = cut, alive_before(table, run, cut)
            older += run[_CUT + 1] - run[_LOW + 1]
        _move(own, used, _HIGH if older > rank else _LOW, _CUT)
        if older == rank:
            return pivot
        if older < rank:
            own[chosen, _LOW] += 1
            own[chosen, _LOW + 1] += 1
            rank -= older + 1
    return -1


@kernel
def choose_recent(
    table: np.ndarray,
    firsts: np.ndarray,
    runs: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fill `chosen`, `[seeds, k]`, with the last k, oldest first, padded on the left."""
    address, own = table_address(table), _room(firsts)
    for seed in range(len(times)):
        used = _load(address, runs, spans, firsts[seed], firsts[seed + 1], times[seed], own)
        _take_last(address, own, used, chosen[seed])


@subroutine
def _take_last(table: int, own: np.ndarray, used: int, row: np.ndarray) -> None:
    if used == 1 and not own[0, GONE]:
        start, first = own[0, _START], own[0, _STOP] - len(row)
        for column in range(len(row)):
            row[column] = first + column if first + column >= start else -1
        return
    for at in range(used):
        own[at, _CUT] = previous_alive(table, own[at], own[at, _START], own[at, _STOP])
    for column in range(len(row) - 1, -1, -1):
        newest, entry = -1, -1
        for at in range(used):
            if own[at, _CUT] >= 0 and (entry < 0 or _precedes(table, entry, own[at, _CUT])):
                newest, entry = at, own[at, _CUT]
        row[column] = entry
        if entry >= 0 and column:
            own[newest, _CUT] = previous_alive(table, own[newest], own[newest, _START], entry)


@kernel
def count_candidates(
    table: np.ndarray, firsts: np.ndarray, runs: np.ndarray, spans: np.ndarray, times: np.ndarray
) -> np.ndarray:
    address, own, counts = table_address(table), _room(firsts), np.empty(len(times), np.int64)
    for seed in range(len(times)):
        used = _load(address, runs, spans, firsts[seed], firsts[seed + 1], times[seed], own)
        counts[seed] = _count(address, own, used)[0]
    return counts


@kernel
def select_ranks(
    table: np.ndarray,
    firsts: np.ndarray,
    runs: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Turn `[seeds, k]` ranks among the candidates into entries; -1 where there is none."""
    address, own = table_address(table), _room(firsts)
    for seed in range(len(times)):
        used = _load(address, runs, spans, firsts[seed], firsts[seed + 1], times[seed], own)
        _select_all(address, own, used, chosen[seed])


@kernel
def select_ragged(
    table: np.ndarray,
    firsts: np.ndarray,
    runs: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """As `select_ranks`, where seed i has the ranks `offsets[i]:offsets[i + 1]`."""
    address, own = table_address(table), _room(firsts)
    for seed in range(len(times)):
        used = _load(address, runs, spans, firsts[seed], firsts[seed + 1], times[seed], own)
        row = ranks[offsets[seed] : offsets[seed + 1]]
        oldest, are_last = _count(address, own, used)[0] - len(row), True
        for column in range(len(row)):
            are_last &= row[column] == oldest + column
        if are_last:  # a merge is cheaper than a search for each
            _take_last(address, own, used, row)
        else:
            _select_all(address, own, used, row)


@subroutine
def _select_all(table: int, own: np.ndarray, used: int, row: np.ndarray) -> None:
    count, in_order = _count(table, own, used)
    is_plain = used == 1 and not own[0, GONE]
    for column in range(len(row)):
        if not 0 <= row[column] < count:
            row[column] = -1
        elif is_plain:
            row[column] += own[0, _START]
        else:
            row[column] = _select(table, own, used, in_order, row[column])


@subroutine
def _weight_before(table: int, own: np.ndarray, used: int, in_order: bool, rank: int) -> float:
    """The total weight of the `rank` oldest candidates; of all, if `rank` is -1."""
    if rank >= 0 and used == 1 and not own[0, GONE]:
        own[0, _LOW] = own[0, _START] + rank
    elif rank < 0 or _select(table, own, used, in_order, rank) < 0:
        _move(own, used, _LOW, _STOP)
    total = 0.0
    for at in range(used):
        run = own[at]
        start, stop = run[_START], run[_LOW]
        total += total_before(table, run[ORIGIN], stop) - total_before(table, run[ORIGIN], start)
        if run[GONE]:
            total -= gone_before(table, run, stop, True)[1]
            total += gone_before(table, run, start, True)[1]
    return total


@kernel
def choose_weighted(
    table: np.ndarray,
    firsts: np.ndarray,
    runs: np.ndarray,
    spans: np.ndarray,
    times: np.ndarray,
    seeds: np.ndarray,
    keys: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """One after another by weight, without replacement; in event order, padded on the right."""
    address, own, k = table_address(table), _room(firsts), chosen.shape[1]
    befores, weights = np.empty(k), np.empty(k)
    for seed in range(len(seeds)):
        used = _load(address, runs, spans, firsts[seed], firsts[seed + 1], times[seed], own)
        state = draw_state(keys[seed], seeds[seed])
        _draw_by_weight(address, own, used, state, befores, weights, chosen[seed])
        _select_all(address, own, used, chosen[seed])


@subroutine
def _draw_by_weight(
    table: int,
    own: np.ndarray,
    used: int,
    state: np.uint64,
    befores: np.ndarray,
    weights: np.ndarray,
    ranks: np.ndarray,
) -> None:
    count, in_order = _count(table, own, used)
    if count <= len(ranks):
        for column in range(len(ranks)):
            ranks[column] = column
        return
    whole = left = _weight_before(table, own, used, in_order, -1)
    for drawn in range(len(ranks)):
        # A point in what is left, moved past the candidates that are already taken.
        point = fraction(mix(state + np.uint64(drawn) * STEP)) * left
        for at in range(drawn):
            point += weights[at] if befores[at] <= point else 0.0
        rank, beyond = 0, count
        while beyond - rank > 1:
            middle = (rank + beyond) >> 1
            if _weight_before(table, own, used, in_order, middle) <= point:
                rank = middle
            else:
                beyond = middle
        while is_among(ranks, drawn, rank):  # only through rounding
            rank = (rank + 1) % count
        at = drawn
        while at and ranks[at - 1] > rank:
            ranks[at], befores[at], weights[at] = ranks[at - 1], befores[at - 1], weights[at - 1]
            at -= 1
        ranks[at], befores[at] = rank, _weight_before(table, own, used, in_order, rank)
        after = whole if rank + 1 == count else _weight_before(table, own, used, in_order, rank + 1)
        weights[at] = after - befores[at]
        left -= weights[at]
