"""The active hooks as a loader runs them, and how many of them may run away from the caller."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from arrowgraph._random import hash_key
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import drawing_apart, seed_keys
from arrowgraph.data.ranks import Ranks
from arrowgraph.hooks.adapter import contract_of, optional_inputs, run_hook, uses_global_rng
from arrowgraph.hooks.contract import DGHook
from arrowgraph.util.seed import seeded


class HookCall:
    """A hook under its contract: on this rank's share, and with the generators seeded if need be.

    With a block call, `reads` has every attribute that it may look at.
    """

    def __init__(self, hook: DGHook, seed: int, ranks: Ranks) -> None:
        self.hook = hook
        self.contract = contract_of(hook)
        self.is_seeded = uses_global_rng(hook)
        self.produces = frozenset(hook.produces)
        self.reads = {*hook.requires, *optional_inputs(hook), *DGBatch.__dataclass_fields__}
        self._seed = seed
        self._ranks = ranks
        self._division = self.contract.ranks if ranks.world_size > 1 else "share"

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        if not self.is_seeded:
            return self._run(dg, batch)
        with seeded(dg.context.key(self._seed)):
            return self._run(dg, batch)

    def may_read(self, earlier: HookCall) -> bool:
        """Whether a block must have been finished by that call before this one begins."""
        is_known = self.contract.call_block and earlier.contract.call_block and earlier.produces
        return not is_known or bool(earlier.produces & self.reads)

    def on_block(self, views: Sequence[DGraph], batches: Sequence[DGBatch]) -> Iterable[DGBatch]:
        call_block = self.contract.call_block
        if call_block is None:
            return map(self._in_place, views, batches)
        if self._division == "share":
            return call_block(views, batches)
        views, given = zip(*map(self._arguments, views, batches), strict=True)
        return map(self._own_rows, batches, given, call_block(views, given))

    def __reduce__(self) -> tuple[Any, ...]:
        return HookCall, (self.hook, self._seed, self._ranks)  # a contract need not pickle

    def _in_place(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        batch.__dict__ = vars(self(dg, batch))
        return batch

    def _run(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        if self._division == "share":
            return run_hook(self.hook, dg, batch)
        dg, given = self._arguments(dg, batch)
        return self._own_rows(batch, given, run_hook(self.hook, dg, given))

    def _arguments(self, dg: DGraph, batch: DGBatch) -> tuple[DGraph, DGBatch]:
        """What the hook is given in place of a rank's share."""
        step = dg.context.step
        if self._division == "step":
            return step, batch
        if self._division == "edges" and not seed_keys(dg) and step.num_edge_events:
            whole = step.edge_src, step.edge_dst, step.edge_time
            rows = slice(*self._ranks.share(0, step.num_edge_events))
            pairs = zip(whole, (batch.edge_src, batch.edge_dst, batch.edge_time), strict=True)
            # An earlier hook may have changed the edges, and then rows cannot be matched.
            if all(a.device == b.device and torch.equal(a[rows], b) for a, b in pairs):
                return step, DGBatch(*whole)
        return drawing_apart(step, self._ranks.rank), batch

    def _own_rows(self, batch: DGBatch, given: DGBatch, result: DGBatch) -> DGBatch:
        if given is batch:
            return result
        edges = len(given.edge_src)
        rows = slice(*self._ranks.share(0, edges))
        for name in sorted(self.produces):
            by_edge = getattr(result, name).unflatten(0, (edges, -1))
            setattr(batch, name, by_edge[rows].flatten(0, 1).clone())
        vars(given).clear()  # a block keeps it, but need not keep its tensors
        return batch


class Pipeline:
    """The calls for one stretch of a pass, which ends when what was made ahead is void."""

    def __init__(self, hooks: Sequence[DGHook], dg: DGraph, seed: int, ranks: Ranks) -> None:
        self._dg = dg
        self._calls = [
            HookCall(hook, hash_key(seed, place, ranks.rank), ranks)
            for place, hook in enumerate(hooks)
        ]
        self._watched: list[tuple[Callable[[], object], object]] = []

    @property
    def cuda_device(self) -> torch.device | None:
        """The one that batches are copied to, if any."""
        devices = self._dg.device, *(call.contract.device for call in self._calls)
        return next((each for each in devices if each is not None and each.type == "cuda"), None)

    @property
    def in_blocks(self) -> int:
        """How many of the first calls are made for a block of batches at a time."""
        return count_block_calls(self._calls)

    @property
    def in_thread(self) -> int:
        """How many of the first calls a thread may make ahead of the caller.

        State would run ahead of a checkpoint, and seeding the global generators would disturb the
        caller's own draws. Pinning needs the thread to be on the right device.
        """
        has_device = self.cuda_device is not None
        return _count_leading(
            not (_has_state(call) or call.is_seeded) and (has_device or not _uses_device(call))
            for call in self._calls
        )

    @property
    def in_workers(self) -> int:
        """How many of the first calls another process may make.

        It shares no state, and no pinned or device memory. So it makes a device's batches on the
        CPU, which only a pure hook is told to expect.
        """
        on_cpu = self._dg.device.type == "cpu"
        return _count_leading(
            not (_has_state(call) or _uses_device(call)) and (on_cpu or call.contract.pure)
            for call in self._calls
        )

    def split(self, ahead: int, view: DGraph) -> tuple[list[HookCall], list[HookCall]]:
        """The first calls, prepared for `view` and watched from now on, and the rest."""
        for place, call in enumerate(self._calls):
            if call.contract.prepare is not None:
                call.contract.prepare(view if place < ahead else self._dg)
        for call in self._calls[:ahead]:
            if call.contract.pure:
                attributes = getattr(call.hook, "__dict__", {})
                self.watch(attributes.copy)
                if call.contract.watch is not None:
                    self.watch(call.contract.watch)
        return self._calls[:ahead], self._calls[ahead:]

    def watch(self, read: Callable[[], object]) -> None:
        self._watched.append((read, read()))

    def has_changed(self) -> bool:
        """Whether a hook that runs ahead would now give other batches."""
        for read, before in self._watched:
            now = read()
            try:
                if now is not before and now != before:
                    return True
            except (RuntimeError, ValueError):  # a tensor or an array was replaced by another
                return True
        return False


def run_calls(calls: Iterable[HookCall], dg: DGraph, batch: DGBatch) -> DGBatch:
    for call in calls:
        batch = call(dg, batch)
    return batch


def count_pure_calls(calls: Iterable[HookCall]) -> int:
    """How many of the first calls may be made ahead by any distance, on the CPU."""
    return _count_leading(call.contract.pure and not _uses_device(call) for call in calls)


def count_block_calls(calls: Sequence[HookCall]) -> int:
    """The pure calls up to the last of them that is made for a block."""
    pure = enumerate(calls[: count_pure_calls(calls)], 1)
    return max((count for count, call in pure if call.contract.call_block is not None), default=0)


def _count_leading(conditions: Iterable[bool]) -> int:
    return [*conditions, False].index(False)


def _has_state(call: HookCall) -> bool:
    return bool(call.hook.has_state) and not call.contract.pure


def _uses_device(call: HookCall) -> bool:
    return call.contract.stage in ("pinning", "transfer")
