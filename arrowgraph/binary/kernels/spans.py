"""The edges that a query sees at one node, as spans, and draws among them."""

from typing import NamedTuple

import numpy as np

from arrowgraph._jit import inline
from arrowgraph._memory import AHEAD, prefetch_item
from arrowgraph._random import STEP, fraction, mix
from arrowgraph.binary.kernels.edges import EVEN, created_at, removed_at
from arrowgraph.binary.layout import NEVER

# A part of run number `run`. `below` is the summed count or weight of the spans before it.
SPAN = np.dtype(
    [("first", np.int64), ("count", np.int64), ("run", np.int64), ("below", np.float64)]
)


class View(NamedTuple):
    """The graph as one query sees it.

    `types` is sorted. `times` has an entry for each queried node, or none to see all edges.
    `spans` is the query's own scratch space, with room for any node's spans.
    """

    partitions: np.ndarray
    nodes: np.ndarray
    runs: np.ndarray
    types: np.ndarray
    times: np.ndarray
    spans: np.ndarray


@inline
def is_chosen(types: np.ndarray, number: int) -> bool:
    low, high = 0, len(types)
    while low < high:
        middle = (low + high) >> 1
        if types[middle] == number:
            return True
        low, high = (middle + 1, high) if types[middle] < number else (low, middle)
    return False


@inline
def is_live(partitions: np.ndarray, edge: int, time: int, at_removal: bool) -> bool:
    removed = removed_at(partitions, edge)
    lasts = removed == NEVER or time < removed or (at_removal and time == removed)
    return lasts and created_at(partitions, edge) <= time


@inline
def created_by(partitions: np.ndarray, run: np.record, time: int) -> int:
    """A count of the run's first edges that includes all those created at or before `time`."""
    if not run.by_time:
        return run.count
    low, left = 0, run.count
    while left > 1:
        half = left >> 1
        low += half * (created_at(partitions, run.first + low + half - 1) <= time)
        left -= half
    return low + (created_at(partitions, run.first + low) <= time)


@inline
def prefetch_runs(nodes: np.ndarray, runs: np.ndarray, entries: np.ndarray, item: int) -> None:
    if item + AHEAD < len(entries):
        first = nodes[entries[item + AHEAD]].runs
        prefetch_item(runs, first)
        prefetch_item(runs, first + 1)


@inline
def find_spans(view: View, entry: int, item: int) -> tuple[int, int]:
    """Fill `view.spans` for a node at the time of `item`. Returns the spans' and edges' counts."""
    partitions, nodes, runs, types, times, spans = view
    found = total = 0
    for number in range(nodes[entry].runs, nodes[entry + 1].runs):
        run = runs[number]
        if not is_chosen(types, run.type):
            continue
        first, stop = run.first, run.first + run.count
        if len(times):
            stop = first + created_by(partitions, run, times[item])
        while first < stop:
            end = stop
            if len(times) and (run.removals or not run.by_time):
                end = first
                while end < stop and is_live(partitions, end, times[item], False):
                    end += 1
            if end > first:
                span = spans[found]
                span.first, span.count, span.run, span.below = first, end - first, number, total
                found, total = found + 1, total + end - first
            first = end + 1
    return found, total


@inline
def span_at(spans: np.ndarray, found: int, target: float) -> int:
    """The last span whose `below` is at most `target`."""
    low, left = 0, found
    while left > 1:
        half = left >> 1
        low += half * (spans[low + half].below <= target)
        left -= half
    return low


@inline
def edge_at(spans: np.ndarray, found: int, position: int) -> int:
    span = spans[span_at(spans, found, position)]
    return span.first + position - int(span.below)


@inline
def weigh_spans(spans: np.ndarray, found: int, runs: np.ndarray, sums: np.ndarray) -> float:
    """Make `below` count weight, not edges. Returns the total."""
    total = 0.0
    for number in range(found):
        span = spans[number]
        span.below, run = total, runs[span.run]
        if run.sums == EVEN:
            total += np.float64(run.weight) * span.count
        else:
            start = run.sums + span.first - run.first
            total += sums[start + span.count] - sums[start]
    return total


@inline
def draw_in_span(
    span: np.record,
    run: np.record,
    sums: np.ndarray,
    state: np.uint64,
    targets: np.ndarray,
    edges: np.ndarray,
) -> np.uint64:
    """Fill `edges` with draws by weight, and return the next random state. `targets` is scratch."""
    first, left = span.first, span.count
    if run.sums == EVEN:
        for draw in range(len(edges)):
            state += STEP
            edges[draw] = first + int(fraction(mix(state)) * left)
        return state
    start = run.sums + first - run.first
    least, most = sums[start], sums[start + left]
    for draw in range(len(edges)):
        state += STEP
        target = least + fraction(mix(state)) * (most - least)
        # Rounded up to `most`, it could reach an edge of no weight.
        targets[draw], edges[draw] = target if target < most else least, first
    # The binary searches advance in step, so that they wait for memory together.
    while left > 1:
        half = left >> 1
        for draw in range(len(edges)):
            passed = sums[np.uint64(edges[draw] + start - first + half)] <= targets[draw]
            edges[draw] += half * passed
        left -= half
    return state
