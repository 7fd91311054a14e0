"""One pass of a loader: making batches, here or in workers, and running hooks on them."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.lookups import batch_fields
from arrowgraph.core.step import default_seed, draw_key
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.hooks import DGHook, HookManager
from arrowgraph.hooks.base import needs_main_process
from arrowgraph.hooks.hook_manager import run_hooks

_WORKER_OPTIONS = (
    *("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "prefetch_factor"),
)
_OTHER_OPTIONS = ("pin_memory", "generator", "persistent_workers")


class Pass(Protocol):
    """An epoch's batches, in any order and any process. It pickles."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[DGraph, DGBatch]:
        """The `dg` for the batch's hooks, and the batch before them."""

    def view(self, number: int) -> DGraph:
        """Only the `dg`."""


class HookedLoader(DataLoader[Any]):
    """A loader of a graph's batches, which are the same with any number of workers.

    Workers run the hooks up to the first that needs the main process. They start anew for each
    pass, so they always have the active hooks.
    """

    def __init__(
        self,
        dg: DGraph,
        *,
        hook_manager: HookManager | None = None,
        hooks: Iterable[DGHook] | None = None,
        seed: int | None = None,
        **torch_options: Any,
    ) -> None:
        if not isinstance(dg, DGraph):
            raise ArgumentTypeError(
                f"A loader takes a DGraph, not {type(dg).__name__}. Use ds.graph() or DGraph(data)."
            )
        if unknown := torch_options.keys() - {*_WORKER_OPTIONS, *_OTHER_OPTIONS}:
            raise ArgumentTypeError(
                f"{type(self).__name__} has no option {min(unknown)!r}. Of torch's, it takes: "
                f"{', '.join((*_WORKER_OPTIONS, *_OTHER_OPTIONS))}."
            )
        super().__init__(Dataset(), **torch_options)
        self._dg = dg
        self._hook_manager = _manager(dg, hook_manager, hooks)
        self._seed = default_seed(self.generator) if seed is None else seed
        self._epoch = 0

    @property
    def dgraph(self) -> DGraph:
        return self._dg

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass this epoch's order and random draws. Each pass adds 1 by itself."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[DGBatch]:  # type: ignore[override]
        self._dg._engine.store.check_current()
        batches = self._pass(self._epoch)
        self._epoch += 1
        return self._through_workers(batches) if self.num_workers else self._here(batches)

    def _pass(self, epoch: int) -> Pass:
        raise NotImplementedError

    def _finish(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """The last step, after all hooks and in the main process."""
        return batch

    def _here(self, batches: Pass) -> Iterator[DGBatch]:
        active, hooks = None, []
        for number in range(len(batches)):
            if self._hook_manager.active_hooks is not active:
                active = self._hook_manager.active_hooks
                hooks = self._prepared(active)
            dg, batch = batches[number]
            yield self._deliver(hooks, dg, batch)

    def _through_workers(self, batches: Pass) -> Iterator[DGBatch]:
        active = self._hook_manager.active_hooks
        hooks = self._prepared(active)
        remote = next((at for at, hook in enumerate(active) if _stays_here(hook)), len(active))
        workers = DataLoader(
            _WorkerPass(batches, hooks[:remote]),
            batch_size=None,
            collate_fn=_unchanged,
            generator=torch.Generator().manual_seed(self._seed),  # leaves the global one alone
            **{name: getattr(self, name) for name in _WORKER_OPTIONS},
        )
        for number, batch in enumerate(workers):
            yield self._deliver(hooks[remote:], batches.view(number), batch)

    def _deliver(self, hooks: Sequence[Any], dg: DGraph, batch: DGBatch) -> DGBatch:
        batch = self._finish(dg, run_hooks(hooks, dg, batch))
        return batch.pin_memory() if self.pin_memory else batch

    def _prepared(self, hooks: Sequence[DGHook]) -> list[Any]:
        for hook in hooks:
            if _is_ours(hook) and hasattr(hook, "prepare"):
                hook.prepare(self._dg)
        return [
            _Seeded(hook, self._seed + place) if _uses_global_rng(hook) else hook
            for place, hook in enumerate(hooks)
        ]


class _WorkerPass(Dataset[DGBatch]):
    def __init__(self, batches: Pass, hooks: Sequence[Any]) -> None:
        self._batches = batches
        self._hooks = hooks

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> DGBatch:
        return run_hooks(self._hooks, *self._batches[number])


class _Seeded:
    """Runs a user's hook with the global generators seeded for the batch, then restores them."""

    def __init__(self, hook: DGHook, seed: int) -> None:
        self._hook = hook
        self._seed = seed

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        key = draw_key(self._seed, dg)
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        torch.default_generator.manual_seed(key)
        np.random.seed(key % 2**32)
        random.seed(key)
        try:
            return run_hooks([self._hook], dg, batch)
        finally:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])


def _manager(
    dg: DGraph, manager: HookManager | None, hooks: Iterable[DGHook] | None
) -> HookManager:
    if manager is not None and hooks is not None:
        raise ArgumentError("Pass hooks= or hook_manager=, not both.")
    if manager is not None and not isinstance(manager, HookManager):
        raise ArgumentTypeError(
            f"hook_manager must be arrowgraph's HookManager, not {type(manager)}. "
            "A plain list goes in hooks=."
        )
    chosen = manager or HookManager(["default"])
    chosen.add_batch_fields(batch_fields(dg))
    if manager is None:
        for hook in hooks or ():
            chosen.register("default", hook)
        chosen.set_active_hooks("default")
    return chosen


def _is_ours(hook: DGHook) -> bool:
    """Whether it is a built-in hook or derives from one; a user's `prepare` may mean anything."""
    return any(_is_built_in(cls) and "prepare" in vars(cls) for cls in type(hook).__mro__)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("arrowgraph.")


def _stays_here(hook: DGHook) -> bool:
    # A subclass may add state of its own, so only the class itself can vouch for a worker.
    return needs_main_process(hook) and not vars(type(hook)).get("_state_is_set_in_prepare")


def _uses_global_rng(hook: DGHook) -> bool:
    return not hook.has_state and getattr(hook, "uses_global_rng", not _is_built_in(type(hook)))


def _unchanged(batch: Any) -> Any:
    return batch
