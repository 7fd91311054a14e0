"""Choosing among the edges of each node of `entries`. Results are references to edges."""

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._memory import AHEAD, borrow, prefetch_item
from arrowgraph._random import STEP, below, fraction, mix
from arrowgraph.binary.kernels.edges import NO_EDGE, created_at, edge_to, prefetch_edge, type_of
from arrowgraph.binary.kernels.spans import (
    View,
    created_by,
    draw_in_span,
    edge_at,
    find_spans,
    is_chosen,
    is_live,
    prefetch_runs,
    span_at,
    weigh_spans,
)


@kernel
def count_edges(view: View, entries: np.ndarray) -> np.ndarray:
    view, entries = borrow(view), borrow(entries)
    counts = np.empty(len(entries), np.int64)
    for item in range(len(entries)):
        prefetch_runs(view.nodes, view.runs, entries, item)
        counts[item] = find_spans(view, entries[item], item)[1]
    return counts


@kernel
def list_edges(view: View, entries: np.ndarray, total: int) -> np.ndarray:
    """All `total` edges, node after node, in stored order."""
    view, entries = borrow(view), borrow(entries)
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
    partitions, nodes, runs, entries = borrow((partitions, nodes, runs, entries))
    edges = np.full(len(entries), NO_EDGE)
    for item, entry in enumerate(entries):
        prefetch_runs(nodes, runs, entries, item)
        soon = nodes[entries[min(item + AHEAD // 2, len(entries) - 1)]].runs
        if soon < len(runs):
            for quarter in range(4):
                prefetch_edge(partitions, runs[soon].first + runs[soon].count * quarter // 4)
        for number in range(nodes[entry].runs, nodes[entry + 1].runs):
            if edges[item] == NO_EDGE and runs[number].type == types[item]:
                edges[item] = edge_to(partitions, runs[number], dst[item])
    return edges


@kernel
def draw_uniform(view: View, entries: np.ndarray, count: int, seed: int) -> np.ndarray:
    view, entries = borrow(view), borrow(entries)
    edges = np.empty((len(entries), count), np.int64)
    spans, state = view.spans, mix(np.uint64(seed))
    for item in range(len(entries)):
        prefetch_runs(view.nodes, view.runs, entries, item)
        found, total = find_spans(view, entries[item], item)
        first = spans[0].first if found == 1 else NO_EDGE
        for draw in range(count):
            state += STEP
            position = int(fraction(mix(state)) * total)
            edges[item, draw] = edge_at(spans, found, position) if found > 1 else first + position
    return edges


@kernel
def draw_distinct(view: View, entries: np.ndarray, count: int, seed: int) -> np.ndarray:
    view, entries = borrow(view), borrow(entries)
    edges = np.full((len(entries), count), NO_EDGE)
    spans, state = view.spans, mix(np.uint64(seed))
    for item in range(len(entries)):
        prefetch_runs(view.nodes, view.runs, entries, item)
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
    view: View,
    entries: np.ndarray,
    seed: int,
    sums: np.ndarray,
    edges: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Fill `edges`, each row grouped by edge type. `targets` is scratch, as long as a row."""
    partitions, nodes, runs, _, _, spans = view = borrow(view)
    entries, sums, edges, targets = borrow((entries, sums, edges, targets))
    state = mix(np.uint64(seed))
    for item in range(len(entries)):
        prefetch_runs(nodes, runs, entries, item)
        _prefetch_sums(nodes, runs, sums, entries[min(item + AHEAD // 2, len(entries) - 1)])
        found, row = find_spans(view, entries[item], item)[0], edges[item]
        total = weigh_spans(spans, found, runs, sums)
        if total == 0:
            row[:] = NO_EDGE
        elif found == 1:
            state = draw_in_span(spans[0], runs[spans[0].run], sums, state, targets, row)
        else:
            for draw in range(len(row)):
                state += STEP
                span = spans[span_at(spans, found, fraction(mix(state)) * total)]
                state = draw_in_span(
                    span, runs[span.run], sums, state, targets, row[draw : draw + 1]
                )
            _group_by_type(partitions, row)


@inline
def _prefetch_sums(nodes: np.ndarray, runs: np.ndarray, sums: np.ndarray, entry: int) -> None:
    if nodes[entry].runs < len(runs):
        run = runs[nodes[entry].runs]
        prefetch_item(sums, run.sums)
        prefetch_item(sums, run.sums + run.count // 2)
        prefetch_item(sums, run.sums + run.count)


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
    view, entries = borrow(view), borrow(entries)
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
