"""Planned reads: blocks so long that the index is read in file order, once for each.

A thread prepares the next span while the caller trains on this one.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import accumulate, pairwise

import numpy as np

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.data.blocks import Pass, make_block
from arrowgraph.data.pipeline import HookCall
from arrowgraph.data.prefetch import prefetched
from arrowgraph.index.columns import Column
from arrowgraph.index.nodes import Expected, NodeIndex
from arrowgraph.index.reads import Reads, Span, SpanTooLong, current_span
from arrowgraph.sampling.sorted_rows import distinct

# The first span is one batch, so that it comes at once and shows what a row costs. Each span costs
# up to a sweep of the index, so the next ones grow quickly.
_GROWTH = 16
_MOST_RANKS_A_HOST = 8  # assumed where the launcher does not say

_Made = Iterator[tuple[DGraph, DGBatch]]


class Planner:
    """Makes the batches `numbers`, in spans that each stay within the memory that `reads` allows.

    The features of a batch's nodes are read with it if they are in use, and are kept for `lag`
    more batches.
    """

    def __init__(self, reads: Reads, nodes: NodeIndex, world_size: int, lag: int) -> None:
        self._reads, self._nodes, self._lag = reads, nodes, lag
        ranks_here = os.environ.get("LOCAL_WORLD_SIZE") or min(world_size, _MOST_RANKS_A_HOST)
        self._ranks_here = max(int(ranks_here), 1)
        self._span = Span(0)

    def batches(
        self, batches: Pass, numbers: range, calls: Sequence[HookCall]
    ) -> Generator[tuple[DGraph, DGBatch], None, None]:
        """Each `dg` and batch after `calls`, of which the leading ones are block calls."""
        recent: deque[Expected] = deque(maxlen=self._lag + 1)
        with closing(prefetched(self._spans(batches, numbers, calls), 1)) as spans:
            try:
                for made, features in spans:
                    for expected in features:
                        if expected is not None:
                            recent.append(expected)
                            self._nodes.expected[self] = list(recent)
                        yield next(made)
                    yield from made  # nothing, but a block may have a last word
            finally:
                self._span.is_abandoned = True
                self._nodes.expected.pop(self, None)

    def _spans(
        self, batches: Pass, numbers: range, calls: Sequence[HookCall]
    ) -> Iterator[tuple[_Made, Iterator[Expected | None]]]:
        start, rows, held, column = numbers.start, 0.0, 0, None
        while start < numbers.stop:
            last = self._span
            self._span = span = Span(self._reads.span_bytes(self._ranks_here, held))
            room = rows * min(last.room(span.memory_limit), _GROWTH)
            if column is None and self._nodes.asked is not None:
                column, room = self._nodes.asked, 0  # what a row costs has changed
            stop, rows = start + 1, _cost(batches, start)
            while stop < numbers.stop and rows + (more := _cost(batches, stop)) <= room:
                stop, rows = stop + 1, rows + more
            span.batches = stop - start
            with suppress(SpanTooLong):  # the next one is sized by what this had come to
                yield self._prepare(span, batches, range(start, stop), calls, column)
                start, held = stop, span.memory

    def _prepare(
        self,
        span: Span,
        batches: Pass,
        numbers: range,
        calls: Sequence[HookCall],
        column: Column | None,
    ) -> tuple[_Made, Iterator[Expected | None]]:
        token = current_span.set(span)
        try:
            made = make_block(batches, numbers, calls)
            sampled = [each for each in span.nodes if len(each) == len(numbers)]
            span.nodes.clear()
            if column is None or not sampled:
                return made, iter([None] * len(numbers))
            return made, self._node_features(span, column, sampled)
        finally:
            current_span.reset(token)

    def _node_features(
        self, span: Span, column: Column, sampled: Sequence[Sequence[np.ndarray]]
    ) -> Iterator[Expected | None]:
        by_batch = [self._nodes.known(distinct(*each)) for each in zip(*sampled, strict=True)]
        bounds = [0, *accumulate(map(len, by_batch))]
        ids = np.concatenate(by_batch)
        span.memory += 2 * ids.nbytes
        read = self._nodes.reader(column, ids)
        return (Expected(column, ids[a:b], read(a, b)) for a, b in pairwise(bounds))


def _cost(batches: Pass, number: int) -> int:
    """In rows. An empty batch takes some room too."""
    return batches.rows(number) + 1
