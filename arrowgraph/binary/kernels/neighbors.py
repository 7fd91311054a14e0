"""Choosing among the edges of each node of `entries`. Results are references to edges."""

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._random import STEP, below, fraction, mix
from arrowgraph.binary.kernels.edges import NO_EDGE, created_at, edge_to, type_of
from arrowgraph.binary.kernels.spans import (
    View,
    created_by,
    edge_at,
    edge_by_weight,
    find_spans,
    is_chosen,
    is_live,
    span_at,
    weigh_spans,
)


@kernel
def count_edges(view: View, entries: np.ndarray) -> np.ndarray:
    counts = np.empty(len(entries), np.int64)
    for item in range(len(entries)):
        counts[item] = find_spans(view, entries[item], item)[1]
    return counts


@kernel
def list_edges(view: View, entries: np.ndarray, total: int) -> np.ndarray:
    """All `total` edges, node after node, in stored order."""
    edges, at = np.empty(total, np.int64), 0
    for item in range(len(entries)):
        for number in range(find_spans(view, entries[item], item)[0]):
            span = view.spans[number]
            for step in range(min(span.count, total - at)):
                edges[at] = span.first + step
                at += 1
    return edges


@kernel
def find_edges(
    partitions: np.ndarray,
    nodes: np.ndarray,
    runs: np.ndarray,
    entries: np.ndarray,
    dst: np.ndarray,
    types: np.ndarray,
) -> np.ndarray:
    """The first stored edge from each node to its `dst`, of its type, whatever its lifetime."""
    edges = np.full(len(entries), NO_EDGE)
    for item, entry in enumerate(entries):
        for number in range(nodes[entry].runs, nodes[entry + 1].runs):
            if edges[item] == NO_EDGE and runs[number].type == types[item]:
                edges[item] = edge_to(partitions, runs[number], dst[item])
    return edges


@kernel
def draw_uniform(view: View, entries: np.ndarray, count: int, seed: int) -> np.ndarray:
    edges = np.empty((len(entries), count), np.int64)
    spans, state = view.spans, mix(seed)
    for item in range(len(entries)):
        found, total = find_spans(view, entries[item], item)
        for draw in range(count):
            state += STEP
            position = int(fraction(mix(state)) * total)
            edges[item, draw] = edge_at(spans, found, position) if total else NO_EDGE
    return edges


@kernel
def draw_distinct(view: View, entries: np.ndarray, count: int, seed: int) -> np.ndarray:
    edges = np.full((len(entries), count), NO_EDGE)
    spans, state = view.spans, mix(seed)
    for item in range(len(entries)):
        found, total = find_spans(view, entries[item], item)
        taken = min(count, total)
        if total <= count or count * count > 32 * total:
            # A reservoir, whose cost follows the degree.
            for position in range(total):
                state += STEP
                place = position if position < count else below(mix(state), position + 1)
                if place < count:
                    edges[item, place] = position
        else:
            # Floyd's method, whose cost follows the square of `count`.
            for draw, last in enumerate(range(total - count, total)):
                state += STEP
                position, seen = below(mix(state), last + 1), False
                for earlier in range(draw):
                    seen |= edges[item, earlier] == position
                edges[item, draw] = last if seen else position
        for draw in range(taken):
            edges[item, draw] = edge_at(spans, found, edges[item, draw])
    return edges


@kernel
def draw_weighted(
    view: View, entries: np.ndarray, count: int, seed: int, sums: np.ndarray
) -> np.ndarray:
    """Each row comes out grouped by edge type."""
    edges = np.empty((len(entries), count), np.int64)
    partitions, _, runs, _, _, spans = view
    state = mix(seed)
    for item in range(len(entries)):
        found = find_spans(view, entries[item], item)[0]
        total = weigh_spans(spans, found, runs, sums)
        for draw in range(count):
            if total == 0:
                edges[item, draw] = NO_EDGE
                continue
            state += STEP + STEP
            span = spans[
                span_at(spans, found, fraction(mix(state - STEP)) * total) if found > 1 else 0
            ]
            edges[item, draw] = edge_by_weight(span, runs[span.run], sums, fraction(mix(state)))
        if found > 1 and total > 0:
            _group_by_type(partitions, edges[item])
    return edges


@kernel
def _group_by_type(partitions: np.ndarray, edges: np.ndarray) -> None:
    """One pass for each type that is there. The order within a type stays random."""
    done = 0
    while done < len(edges):
        least = type_of(partitions, edges[done])
        for at in range(done + 1, len(edges)):
            least = min(least, type_of(partitions, edges[at]))
        for at in range(done, len(edges)):
            if type_of(partitions, edges[at]) == least:
                edges[done], edges[at] = edges[at], edges[done]
                done += 1


@kernel
def take_latest(view: View, entries: np.ndarray, count: int) -> np.ndarray:
    """The most recently created live edges, latest first; of equal times, the last stored."""
    edges = np.full((len(entries), count), NO_EDGE)
    partitions, nodes, runs, types, times, _ = view
    for item in range(len(entries) if count else 0):
        entry, taken = entries[item], 0
        for number in range(nodes[entry + 1].runs - 1, nodes[entry].runs - 1, -1):
            run = runs[number]
            if not is_chosen(types, run.type):
                continue
            stop = run.first + created_by(partitions, run, times[item])
            for edge in range(stop - 1, run.first - 1, -1):
                if taken == count and not _is_later(partitions, edge, edges[item, -1]):
                    if run.by_time:
                        break
                elif is_live(partitions, edge, times[item], True):
                    taken = min(taken + 1, count)
                    at = taken - 1
                    while at > 0 and _is_later(partitions, edge, edges[item, at - 1]):
                        edges[item, at] = edges[item, at - 1]
                        at -= 1
                    edges[item, at] = edge
    return edges


@inline
def _is_later(partitions: np.ndarray, edge: int, other: int) -> bool:
    return created_at(partitions, edge) > created_at(partitions, other)
