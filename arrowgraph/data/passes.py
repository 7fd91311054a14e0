"""One pass of a loader: making batches, here or in workers, and running hooks on them."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.lookups import batch_fields
from arrowgraph.data.pipeline import Pipeline
from arrowgraph.data.prefetch import on_side_stream, prefetched
from arrowgraph.data.ranks import Place, Ranks
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.hooks import DGHook, HookManager
from arrowgraph.hooks.graph_settings import view_settings
from arrowgraph.hooks.hook_manager import run_hooks
from arrowgraph.hooks.state import seed_of, set_seed
from arrowgraph.hooks.visited_graphs import loaded_graphs
from arrowgraph.util.settings import Settings, check_whole, default_seed, plain

_Batches = Generator[DGBatch, None, None]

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
    """A loader of a graph's batches, which are the same with any number of workers and ranks.

    Workers, or a prefetching thread, run the hooks up to the first that must stay with the caller.
    They start anew for each pass, and when other hooks become active.
    """

    _options: dict[str, Any]  # a subclass's arguments that decide what the batches are

    def __init__(
        self,
        dg: DGraph,
        hook_manager: HookManager | None,
        hooks: Iterable[DGHook] | None,
        seed: int | None,
        ranks: Ranks,
        prefetch: int,
        torch_options: dict[str, Any],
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
        self._prefetch = check_whole("prefetch", prefetch, least=0)
        if prefetch and self.num_workers:
            raise ArgumentError(
                "Pass prefetch= or num_workers=, not both. Workers run ahead by prefetch_factor."
            )
        self._dg = dg
        self._hook_manager = _manager(dg, hook_manager, hooks)
        self._ranks = ranks
        self._progress = ranks.progress(
            type(self).__name__, seed, lambda: default_seed(self.generator)
        )
        loaded_graphs.add(dg)

    @property
    def dgraph(self) -> DGraph:
        """The graph that the loader was given."""
        return self._dg

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass this epoch's order and random draws. Each pass adds 1 by itself."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out, and the hooks' state.

        It has `epoch` and `step`; once a loop has run out, they are the next epoch's start. It is
        safe for `torch.load(weights_only=True)`, and fits any number of workers and ranks.
        """
        return self._progress.state(self._settings) | {"hooks": self._hook_manager.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there. Other data or settings raise, and change nothing."""
        self._progress.check(state, self._settings)
        self._hook_manager.load_state_dict(state["hooks"])
        self._progress.load(state)

    def __iter__(self) -> Iterator[DGBatch]:  # type: ignore[override]
        self._dg._engine.store.check_current()
        place = self._progress.begin()
        return self._hand_out(self._pass(place.epoch), place)

    def _pass(self, epoch: int) -> Pass:
        raise NotImplementedError

    def _finish(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """The last step, after all hooks and never in a worker."""
        return batch

    @cached_property
    def _settings(self) -> Settings:
        return view_settings(self._dg) | plain(self._options)

    def _join_ranks(self, seed: int | None) -> None:
        """Check that all ranks load the same, and take rank 0's seeds. It ends a constructor."""
        if not self._ranks.in_group:
            return
        hooks = self._hook_manager._by_place()
        self._progress.seed, hook_seeds = self._ranks.agree(
            {**self._settings, "seed": seed},
            (self._progress.seed, {place: seed_of(hook) for place, hook in hooks.items()}),
        )
        for place, hook in hooks.items():
            if seed_of(hook) is not None:
                set_seed(hook, hook_seeds.get(place))

    def _hand_out(self, batches: Pass, place: Place) -> Iterator[DGBatch]:
        manager = self._hook_manager
        make = self._in_workers if self.num_workers else self._here
        make = self._in_thread if self._prefetch else make
        while numbers := range(place.step, len(batches)):
            active = manager.active_hooks
            pipeline = Pipeline(active, self._dg, self._progress.seed, self._ranks)
            with closing(make(batches, numbers, pipeline)) as made:
                for batch in made:
                    place.step += 1
                    yield batch.pin_memory() if self.pin_memory else batch
                    if manager.active_hooks is not active:  # what was made ahead is void
                        break
        self._progress.end(place)

    def _here(self, batches: Pass, numbers: range, pipeline: Pipeline) -> _Batches:
        for number in numbers:
            dg, batch = batches[number]
            yield self._finish(dg, run_hooks(pipeline.calls, dg, batch))

    def _in_thread(self, batches: Pass, numbers: range, pipeline: Pipeline) -> _Batches:
        early, late = pipeline.calls[: pipeline.in_thread], pipeline.calls[pipeline.in_thread :]

        def begin(number: int) -> tuple[DGraph, DGBatch]:
            dg, batch = batches[number]
            batch = run_hooks(early, dg, batch)
            return dg, batch if late else self._finish(dg, batch)

        begun: Iterator[tuple[DGraph, DGBatch]] = map(begin, numbers)
        if (device := pipeline.cuda_device) is not None:
            begun = on_side_stream(begun, device)
        with closing(prefetched(begun, self._prefetch)) as ready:
            for dg, batch in ready:
                yield self._finish(dg, run_hooks(late, dg, batch)) if late else batch

    def _in_workers(self, batches: Pass, numbers: range, pipeline: Pipeline) -> _Batches:
        early, late = pipeline.calls[: pipeline.in_workers], pipeline.calls[pipeline.in_workers :]
        workers = DataLoader(
            _WorkerPass(batches, early),
            batch_size=None,
            sampler=numbers,
            collate_fn=_unchanged,
            generator=torch.Generator().manual_seed(self._progress.seed),  # not the global one
            **{name: getattr(self, name) for name in _WORKER_OPTIONS},
        )
        for number, batch in enumerate(workers, numbers.start):
            dg = batches.view(number)
            yield self._finish(dg, run_hooks(late, dg, batch))


class _WorkerPass(Dataset[DGBatch]):
    def __init__(self, batches: Pass, hooks: Sequence[Any]) -> None:
        self._batches = batches
        self._hooks = hooks

    def __getitem__(self, number: int) -> DGBatch:
        return run_hooks(self._hooks, *self._batches[number])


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
    if hooks is not None and not isinstance(hooks, Iterable):
        raise ArgumentTypeError(f"hooks must be a list. Write hooks=[{hooks!r}].")
    chosen = manager or HookManager(["default"])
    chosen.add_batch_fields(batch_fields(dg))
    if manager is None:
        for hook in hooks or ():
            chosen.register("default", hook)
        chosen.set_active_hooks("default")
    return chosen


def _unchanged(batch: Any) -> Any:
    return batch
