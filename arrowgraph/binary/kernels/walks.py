"""Queries that move on from node to node: personalised PageRank and node2vec walks."""

import heapq

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph._memory import borrow
from arrowgraph._random import STEP, fraction, mix
from arrowgraph.binary.kernels.edges import NO_EDGE, dst_of, edge_to, sampling_weight_of
from arrowgraph.binary.kernels.nodes import entry_of
from arrowgraph.binary.kernels.spans import (
    View,
    draw_in_span,
    find_spans,
    is_chosen,
    is_live,
    span_at,
    weigh_spans,
)

_ATTEMPTS = 32  # rejected steps, after which a walk weighs every edge


@kernel
def _spans_of(view: View, table: np.ndarray, node: int, item: int) -> tuple[int, int]:
    return find_spans(view, entry_of(view.nodes, table, node), item)


@kernel
def rank_pages(
    view: View,
    table: np.ndarray,
    starts: np.ndarray,
    alpha: float,
    eps: float,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Begin each row of `ids` and `scores` with its start's best nodes, in ascending score."""
    view, table = borrow(view), borrow(table)
    for item, start in enumerate(starts):
        ranked = _push(view, table, start, item, alpha, eps)
        heapq.heapify(ranked)
        while len(ranked) > ids.shape[1]:
            heapq.heappop(ranked)
        for place in range(len(ranked)):
            scores[item, place], ids[item, place] = heapq.heappop(ranked)


@kernel
def _push(
    view: View, table: np.ndarray, start: int, item: int, alpha: float, eps: float
) -> list[tuple[float, int]]:
    """The score and the id of each node that gets pushed."""
    partitions, spans = view.partitions, view.spans
    places = {start: 0}
    ids, scores, residuals, queued = [start], [0.0], [alpha], [True]
    degrees = [_spans_of(view, table, start, item)[1]]
    stack = [0]
    while stack:
        place = stack.pop()
        residual, residuals[place], queued[place] = residuals[place], 0.0, False
        scores[place] += residual
        found, degree = _spans_of(view, table, ids[place], item)
        # Listed first, because finding a neighbour's degree reuses the spans.
        neighbors = [
            dst_of(partitions, spans[number].first + step)
            for number in range(found)
            for step in range(spans[number].count)
        ]
        for neighbor in neighbors:
            other = places.setdefault(neighbor, len(ids))
            if other == len(ids):
                ids.append(neighbor)
                scores.append(0.0)
                residuals.append(0.0)
                queued.append(False)
                degrees.append(_spans_of(view, table, neighbor, item)[1])
            residuals[other] += (1 - alpha) * residual / degree
            if not queued[other] and residuals[other] >= alpha * eps * degrees[other]:
                queued[other] = True
                stack.append(other)
    return [(scores[place], ids[place]) for place in range(len(ids)) if scores[place] > 0]


@kernel
def walk(
    view: View,
    table: np.ndarray,
    sums: np.ndarray,
    biases: tuple[float, float, float],
    seed: int,
    walks: np.ndarray,
) -> None:
    """Continue each row of `walks` from its first node, up to a dead end.

    `biases`, at most 1, scale the weight of a step back, to a neighbour of the previous node, and
    further away. A step is drawn by weight alone and accepted with its bias.
    """
    view, table, sums = borrow(view), borrow(table), borrow(sums)
    partitions, runs, spans = view.partitions, view.runs, view.spans
    drawn, target, state = np.empty(1, np.int64), np.empty(1), mix(np.uint64(seed))
    for item in range(len(walks)):
        for step in range(1, walks.shape[1]):
            found = _spans_of(view, table, walks[item, step - 1], item)[0]
            total = weigh_spans(spans, found, runs, sums)
            if total == 0:
                break
            previous = walks[item, max(step - 2, 0)]
            for _ in range(_ATTEMPTS):
                state += STEP
                span = spans[span_at(spans, found, fraction(mix(state)) * total)]
                state = draw_in_span(span, runs[span.run], sums, state, target, drawn) + STEP
                edge = drawn[0]
                chance, dst = fraction(mix(state)), dst_of(partitions, edge)
                if step == 1 or chance < min(biases):
                    break
                if chance < _bias(view, table, item, previous, dst, biases):
                    break
            else:
                state += STEP
                edge = _exact_step(view, table, item, previous, found, biases, fraction(mix(state)))
            if edge == NO_EDGE:
                break
            walks[item, step] = dst_of(partitions, edge)


@kernel
def _exact_step(
    view: View,
    table: np.ndarray,
    item: int,
    previous: int,
    found: int,
    biases: tuple[float, float, float],
    share: float,
) -> int:
    """The edge at `share` of the biased weight of the `found` spans, or NO_EDGE if it is 0."""
    partitions, spans = view.partitions, view.spans
    target, chosen = np.inf, NO_EDGE
    for _ in range(2):  # the first pass finds the total
        total = 0.0
        for number in range(found):
            for edge in range(spans[number].first, spans[number].first + spans[number].count):
                bias = _bias(view, table, item, previous, dst_of(partitions, edge), biases)
                weight = bias * sampling_weight_of(partitions, edge)
                if weight > 0 and total <= target:
                    chosen = edge
                total += weight
        target = share * total
    return chosen


@kernel
def _bias(
    view: View,
    table: np.ndarray,
    item: int,
    previous: int,
    dst: int,
    biases: tuple[float, float, float],
) -> float:
    if dst == previous:
        return biases[0]
    if biases[1] == biases[2]:
        return biases[1]
    partitions, nodes, runs, types, times, _ = view
    entry = entry_of(nodes, table, previous)
    for number in range(nodes[entry].runs, nodes[entry + 1].runs):
        run = runs[number]
        first = edge_to(partitions, run, dst) if is_chosen(types, run.type) else NO_EDGE
        if first == NO_EDGE:
            continue
        for edge in range(first, run.first + run.count):
            if dst_of(partitions, edge) == dst and (
                not len(times) or is_live(partitions, edge, times[item], False)
            ):
                return biases[1]
    return biases[2]
