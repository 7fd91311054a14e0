"""Making a block of consecutive batches at once, and choosing how many that is."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from types import GeneratorType
from typing import Any, Protocol

import torch
from torch import Tensor

from arrowgraph.batching import Batch, Graph
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.data.pipeline import HookCall, count_block_calls, run_calls
from arrowgraph.exceptions import BadHookProtocolError
from arrowgraph.hooks.adapter import hook_name
from arrowgraph.index.reads import SpanTooLong, current_span

_MOST_BATCHES = 48
_MOST_BYTES = 128 << 20  # once finished; a block that stays here gathers its features later
_MOST_SENT_BYTES = 16 << 20  # a worker finishes its block, and several of them wait
_MEASURED_EVERY = 32  # batches
_BYTES_OF_OBJECTS = 8 << 10  # about what a begun batch takes beside its tensors' values

_Made = Iterator[tuple[DGraph, DGBatch]]
_Unfinished = list[tuple[HookCall, Iterator[DGBatch]]]


class Pass(Protocol):
    """An epoch's batches, in any order and any process. It pickles."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[DGraph, DGBatch]:
        """The `dg` for the batch's hooks, and the batch before them."""

    def view(self, number: int) -> DGraph:
        """Only the `dg`."""

    def rows(self, number: int) -> int:
        """About how many events or seeds the step has."""

    def on(self, dg: DGraph) -> Pass:
        """The same pass over the same view on another device."""


class BlockSizer:
    """Cuts the batches `numbers` into blocks, each just before it is begun.

    A block has no more batches than each of the `workers`, or this process, has made so far. So
    the first batch waits for no other, and a loop that keeps changing its hooks wastes little. Its
    bytes are limited too, going by what a row has cost in the batches that were noted.
    """

    def __init__(self, batches: Pass, numbers: range, workers: int) -> None:
        self._batches = batches
        self.numbers = numbers
        self._makers = max(workers, 1)
        self._most_bytes = _MOST_SENT_BYTES if workers else _MOST_BYTES
        self._bytes_a_row = 0.0

    def note(self, number: int, batch: DGBatch) -> None:
        """Learn from a finished batch."""
        if self._bytes_a_row and number % _MEASURED_EVERY:
            return
        if rows := self._batches.rows(number):
            size = _bytes(list(getattr(batch, "__dict__", {}).values()))
            self._bytes_a_row = max(self._bytes_a_row, size / rows)

    def singly(self) -> Iterator[range]:
        return (range(number, number + 1) for number in self.numbers)

    def blocks(self, calls: Sequence[HookCall]) -> Iterator[range]:
        """Of one batch each, unless the first call is for a block."""
        return self._growing() if count_block_calls(calls) else self.singly()

    def _growing(self) -> Iterator[range]:
        first, end, rows = self.numbers.start, self.numbers.stop, self._batches.rows
        start = first
        while start < end:
            limit = min(start + min((start - first) // self._makers, _MOST_BATCHES), end)
            room = self._most_bytes / self._bytes_a_row - rows(start) if self._bytes_a_row else -1
            stop = start + 1
            while stop < limit and (room := room - rows(stop)) >= 0:
                stop += 1
            yield range(start, stop)
            start = stop


def make_block(batches: Pass, numbers: range, calls: Sequence[HookCall]) -> _Made:
    """The `dg` and the batch for each of `numbers`, after `calls`.

    The shared work of the leading block calls is done before this returns, on whatever thread
    calls it. Each batch is finished, and given to the other calls, when it is asked for; the
    block then no longer holds it. An error is raised in its own batch's turn.
    """
    leading = count_block_calls(calls)
    if not leading:
        return _one_by_one(batches, numbers, calls)
    try:
        views, block = zip(*map(batches.__getitem__, numbers), strict=True)
        unfinished: _Unfinished = []
        for call in calls[:leading]:
            # Wide features stay ungathered unless this call might see the difference.
            if any(call.may_read(each) for each, _ in unfinished):
                for batch in block:
                    _finish(batch, unfinished)
                unfinished = []
            results = iter(call.on_block(views, block))
            if isinstance(results, GeneratorType):  # whose shared work waits for the first request
                results = chain([next(results, None)], results)  # type: ignore[list-item]
            unfinished.append((call, results))
        if (span := current_span.get()) is not None:
            tensors = sum(_bytes(list(vars(batch).values())) for batch in block)
            span.memory += tensors + len(block) * _BYTES_OF_OBJECTS
    except SpanTooLong:
        raise
    except Exception as error:
        return _one_by_one(batches, numbers, calls, failure=repr(error))
    return _finished(views, block, unfinished, calls[leading:])


def _one_by_one(
    batches: Pass, numbers: range, calls: Sequence[HookCall], failure: str | None = None
) -> _Made:
    for number in numbers:
        dg, batch = batches[number]
        yield dg, run_calls(calls, dg, batch)
    if failure is not None:
        message = f"A call_block raised {failure}, though the same batches can be made one by one."
        warnings.warn(message, stacklevel=2)


def _finished(
    views: Sequence[DGraph],
    block: Sequence[DGBatch],
    unfinished: _Unfinished,
    later: Sequence[HookCall],
) -> _Made:
    for dg, batch in zip(views, block, strict=True):
        _finish(batch, unfinished)
        # The hooks hold on to the block's batches, so only an empty shell is left to them.
        own = object.__new__(DGBatch)
        own.__dict__, batch.__dict__ = batch.__dict__, {}
        yield dg, run_calls(later, dg, own)


def _finish(batch: DGBatch, unfinished: _Unfinished) -> None:
    for call, results in unfinished:
        if next(results, None) is not batch:
            raise BadHookProtocolError(
                f"The call_block of {hook_name(call.hook)} must yield each of the batches that it "
                "was given, in order."
            )


def _bytes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_bytes, value))
    if isinstance(value, dict):
        return sum(map(_bytes, value.values()))
    if isinstance(value, Batch | Graph):
        return _bytes(vars(value))
    return value.nbytes if isinstance(value, Tensor) and value.layout is torch.strided else 0
