"""Planned reads: blocks so long that the index is read in file order, once for each.

A thread prepares the next span while the caller trains on this one.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import accumulate, pairwise

import numpy as np

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import visible_node_events
from arrowgraph.data.blocks import Pass, make_block
from arrowgraph.data.pipeline import HookCall
from arrowgraph.data.prefetch import prefetched
from arrowgraph.index.columns import Column
from arrowgraph.index.node_events import EventIndex, ExpectedEvents
from arrowgraph.index.nodes import Expected, NodeIndex
from arrowgraph.index.reads import Reads, Span, SpanTooLong, current_span
from arrowgraph.sampling.sorted_rows import distinct

# The first span is one batch, so that it comes at once and shows what a row costs. Each span costs
# up to a sweep of the index, so the next ones grow quickly.
_GROWTH = 16
_MOST_RANKS_A_HOST = 8  # assumed where the launcher does not say

_Made = Iterator[tuple[DGraph, DGBatch]]
_Columns = tuple[Column | None, Column | None]  # the static features in use, and those of events
_Ahead = tuple[Expected | None, ExpectedEvents | None]


class Planner:
    """Makes the batches `numbers`, in spans that each stay within the memory that `reads` allows.

    The features of a batch's nodes are read with it if they are in use, and are kept for `lag`
    more batches.
    """

    def __init__(
        self, reads: Reads, nodes: NodeIndex, events: EventIndex, world_size: int, lag: int
    ) -> None:
        self._reads, self._nodes, self._events, self._lag = reads, nodes, events, lag
        ranks_here = os.environ.get("LOCAL_WORLD_SIZE") or min(world_size, _MOST_RANKS_A_HOST)
        self._ranks_here = max(int(ranks_here), 1)
        self._span = Span(0)

    def batches(
        self, batches: Pass, numbers: range, calls: Sequence[HookCall]
    ) -> Generator[tuple[DGraph, DGBatch], None, None]:
        """Each `dg` and batch after `calls`, of which the leading ones are block calls."""
        recent: deque[_Ahead] = deque(maxlen=self._lag + 1)
        with closing(prefetched(self._spans(batches, numbers, calls), 1)) as spans:
            try:
                for made, features in spans:
                    for expected in features:
                        recent.append(expected)
                        self._nodes.expected[self] = [each for each, _ in recent if each]
                        self._events.expected[self] = [each for _, each in recent if each]
                        yield next(made)
                    yield from made  # nothing, but a block may have a last word
            finally:
                self._span.is_abandoned = True
                self._nodes.expected.pop(self, None)
                self._events.expected.pop(self, None)

    def _spans(
        self, batches: Pass, numbers: range, calls: Sequence[HookCall]
    ) -> Iterator[tuple[_Made, Iterator[_Ahead]]]:
        start, rows, held = numbers.start, 0.0, 0
        columns: _Columns = None, None
        while start < numbers.stop:
            last = self._span
            self._span = span = Span(self._reads.span_bytes(self._ranks_here, held))
            room = rows * min(last.room(span.memory_limit), _GROWTH)
            asked = columns[0] or self._nodes.asked, columns[1] or self._events.asked
            if asked != columns:
                columns, room = asked, 0  # what a row costs has changed
            stop, rows = start + 1, _cost(batches, start)
            while stop < numbers.stop and rows + (more := _cost(batches, stop)) <= room:
                stop, rows = stop + 1, rows + more
            span.batches = stop - start
            with suppress(SpanTooLong):  # the next one is sized by what this had come to
                yield self._prepare(span, batches, range(start, stop), calls, columns)
                start, held = stop, span.memory

    def _prepare(
        self,
        span: Span,
        batches: Pass,
        numbers: range,
        calls: Sequence[HookCall],
        columns: _Columns,
    ) -> tuple[_Made, Iterator[_Ahead]]:
        token = current_span.set(span)
        try:
            made = make_block(batches, numbers, calls)
            sampled, times = (
                [each for each in samples if len(each) == len(numbers)]
                for samples in (span.nodes, span.times)
            )
            span.nodes.clear()
            span.times.clear()
            static: Iterable[Expected | None] = [None] * len(numbers)
            timed: Iterable[ExpectedEvents | None] = [None] * len(numbers)
            if sampled and columns[0] is not None:
                static = self._node_features(span, columns[0], sampled)
            if sampled and columns[1] is not None:
                ends = [visible_node_events(batches.view(number)) for number in numbers]
                by_batch = map(_pairs, zip(*sampled, strict=True), zip(*times, strict=True), ends)
                timed = self._events.read_ahead(columns[1], list(by_batch))
            return made, zip(static, timed, strict=True)
        finally:
            current_span.reset(token)

    def _node_features(
        self, span: Span, column: Column, sampled: Sequence[Sequence[np.ndarray]]
    ) -> Iterator[Expected]:
        by_batch = [self._nodes.known(distinct(*each)) for each in zip(*sampled, strict=True)]
        bounds = [0, *accumulate(map(len, by_batch))]
        ids = np.concatenate(by_batch)
        span.memory += 2 * ids.nbytes
        read = self._nodes.reader(column, ids)
        return (Expected(column, ids[a:b], read(a, b)) for a, b in pairwise(bounds))


def _pairs(
    nodes: Sequence[np.ndarray], times: Sequence[np.ndarray], end: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """One batch's sampled nodes, each with its seed's time."""
    spread = [own.repeat(each.shape[1]) for each, own in zip(nodes, times, strict=True)]
    return np.concatenate(nodes, axis=None, dtype=np.int64), np.concatenate(spread), end


def _cost(batches: Pass, number: int) -> int:
    """In rows. An empty batch takes some room too."""
    return batches.rows(number) + 1
