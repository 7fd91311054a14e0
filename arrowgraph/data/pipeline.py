"""The active hooks as a loader runs them, and how many of them may run away from the caller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.step import draw_key, hash_key
from arrowgraph.data.ranks import Ranks
from arrowgraph.data.shares import for_share
from arrowgraph.hooks import DeviceTransferHook, DGHook
from arrowgraph.hooks.base import built_in_attribute, is_built_in, needs_main_process
from arrowgraph.hooks.hook_manager import run_hooks
from arrowgraph.util.seed import seeded


class Pipeline:
    """`calls` has a hook, or what stands in for it, for each of `hooks`, prepared for `dg`."""

    def __init__(self, hooks: Sequence[DGHook], dg: DGraph, seed: int, ranks: Ranks) -> None:
        self._hooks = hooks
        self._device = dg.device
        self.calls: list[Any] = []
        for place, hook in enumerate(hooks):
            call: Any = hook
            if built_in_attribute(hook, "_prepare"):
                call._prepare(dg)
            if ranks.world_size > 1:
                call = for_share(hook, ranks)
            if _uses_global_rng(hook):
                call = _Seeded(call, hash_key(seed, place, ranks.rank))
            self.calls.append(call)

    @property
    def cuda_device(self) -> torch.device | None:
        """The one that batches are copied to, if any."""
        targets = [hook.device for hook in self._hooks if isinstance(hook, DeviceTransferHook)]
        return next((each for each in (self._device, *targets) if each.type == "cuda"), None)

    @property
    def in_workers(self) -> int:
        """How many of the first calls another process may make."""
        return self._before(lambda hook: needs_main_process(hook) and not _is_settled(hook))

    @property
    def in_thread(self) -> int:
        """How many of the first calls a thread may make ahead of the caller.

        State would run ahead of a checkpoint, and seeding the global generators would disturb the
        caller's own draws. Pinning needs the thread to be on the right device.
        """
        has_device = self.cuda_device is not None

        def stays(hook: DGHook) -> bool:
            if hook.has_state:
                return not _is_settled(hook)
            return _uses_global_rng(hook) or (needs_main_process(hook) and not has_device)

        return self._before(stays)

    def _before(self, stays: Callable[[DGHook], bool]) -> int:
        return next((at for at, hook in enumerate(self._hooks) if stays(hook)), len(self._hooks))


class _Seeded:
    """Runs a user's hook with the global generators seeded for the batch, then restores them."""

    def __init__(self, hook: DGHook, seed: int) -> None:
        self._hook = hook
        self._seed = seed

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        with seeded(draw_key(self._seed, dg)):
            return run_hooks([self._hook], dg, batch)


def _is_settled(hook: DGHook) -> bool:
    # A subclass may add state of its own, so only the class itself can vouch for that.
    return bool(vars(type(hook)).get("_state_is_set_in_prepare"))


def _uses_global_rng(hook: DGHook) -> bool:
    return not hook.has_state and getattr(hook, "uses_global_rng", not is_built_in(type(hook)))
