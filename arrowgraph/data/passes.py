"""One pass of a loader: making batches, here or in workers, and running hooks on them."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import history_of
from arrowgraph.core.fingerprint import view_identity, view_settings
from arrowgraph.core.lookups import batch_fields, check_current, graph_identity, index_reads
from arrowgraph.core.node_features import node_width
from arrowgraph.data import frameworks
from arrowgraph.data.audit import audit_batch
from arrowgraph.data.blocks import BlockSizer, Pass, make_block
from arrowgraph.data.pipeline import (
    HookCall,
    Pipeline,
    count_block_calls,
    count_pure_calls,
    run_calls,
)
from arrowgraph.data.planning import Planner
from arrowgraph.data.prefetch import on_side_stream, prefetched
from arrowgraph.data.ranks import Place, Ranks
from arrowgraph.data.workers import WORKER_OPTIONS, PackedBlock, made_in_workers
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UsageError
from arrowgraph.hooks import DGHook, HookManager
from arrowgraph.hooks.adapter import hook_name
from arrowgraph.hooks.checkpoints import seed_of, set_seed
from arrowgraph.hooks.graph_state import loaded_graphs, repeating_hooks
from arrowgraph.hooks.hook_manager import hooks_by_place, hooks_of_key
from arrowgraph.util.settings import Settings, check_whole, default_seed, plain

_Batches = Generator[DGBatch, None, None]

_OTHER_OPTIONS = ("pin_memory", "generator", "persistent_workers")


class HookedLoader(DataLoader[Any]):
    """A loader of a graph's batches, which are the same with any number of workers and ranks.

    Workers, or a prefetching thread, run the hooks up to the first that must stay with the caller.
    They start anew for each pass, and when what they made ahead is void.
    """

    _options: dict[str, Any]  # a subclass's arguments that decide what the batches are
    _length_was_asked = False

    def __init__(
        self,
        dg: DGraph,
        hook_manager: HookManager | None,
        hooks: Iterable[DGHook] | None,
        seed: int | None,
        ranks: Ranks,
        prefetch: int,
        hook_key: str | None,
        epoch: int | None,
        torch_options: dict[str, Any],
    ) -> None:
        if frameworks.is_rebuild(torch_options):
            ranks = frameworks.injected_ranks(torch_options, ranks)
            torch_options = frameworks.without_injected(torch_options)
        if not isinstance(dg, DGraph):
            raise ArgumentTypeError(
                f"A loader takes a DGraph, not {type(dg).__name__}. Use ds.graph() or DGraph(data)."
            )
        if unknown := torch_options.keys() - {*WORKER_OPTIONS, *_OTHER_OPTIONS}:
            raise ArgumentTypeError(
                f"{type(self).__name__} has no option {min(unknown)!r}. Of torch's, it takes: "
                f"{', '.join((*WORKER_OPTIONS, *_OTHER_OPTIONS))}."
            )
        super().__init__(Dataset(), batch_size=None, **torch_options)
        self._prefetch = check_whole("prefetch", prefetch, least=0)
        if prefetch and self.num_workers:
            raise ArgumentError(
                "Pass prefetch= or num_workers=, not both. Workers run ahead by prefetch_factor."
            )
        self._dg = self.dg = dg  # a trainer finds a constructor's arguments by their names
        self._hook_manager = _manager(dg, hook_manager, hooks)
        if hook_key is not None and hook_manager is None:
            raise ArgumentError("hook_key names a key of a hook_manager, so pass one.")
        self._hook_key, self._given_seed = hook_key, seed
        if hook_key is not None:
            self._hook_manager.resolve_hooks(hook_key)
        self._ranks = ranks
        self._progress = ranks.progress(
            type(self).__name__, seed, lambda: default_seed(self.generator)
        )
        if epoch is not None:
            self._progress.fixed_epoch = check_whole("epoch", epoch, least=0)
            self._progress.set_epoch(epoch)
        loaded_graphs.add(dg)

    @property
    def dgraph(self) -> DGraph:
        """The graph that the loader was given."""
        return self.dg

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass this epoch's order and random draws. Each pass adds 1 by itself.

        A loader that was made with `epoch=` keeps that one.
        """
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

    def audit(self, batches: int = 8) -> dict[str, str]:
        """Look for leaks: remake that many batches on a dataset without the events after them.

        Gives the name of each attribute that then differs, with an example; {} if none does. It
        runs copies of the hooks, and changes neither them nor the loader. What it cannot see is
        in docs/reference/graphs.md.
        """
        check_current(self._dg)
        check_whole("batches", batches, least=1)
        hooks, whole = self._hooks(), self._pass(self._progress.epoch)
        if not hooks and hooks_by_place(self._hook_manager):
            raise UsageError("No hook is active, so there is nothing to audit. Activate a key.")
        found: dict[str, str] = {}
        numbers = np.linspace(0, len(whole) - 1, min(batches, len(whole)), dtype=np.int64)
        for number in numbers.tolist() if hooks else ():
            if (case := self._audited(whole, number)) is not None:
                seed = self._progress.seed
                found |= audit_batch(*case, hooks, seed, self._ranks, self._finish)
        return found

    def __len__(self) -> int:
        if self._progress.waiting is None:  # `list(loader)` asks after it has begun the pass
            self._length_was_asked = True
        return self._length()

    def __iter__(self) -> Iterator[DGBatch]:  # type: ignore[override]
        check_current(self._dg)
        if (index := index_reads(self._dg)) is not None:
            index[1].asked = None  # each pass finds out for itself whether it uses node features
        place = self._progress.begin()
        return self._hand_out(self._pass(place.epoch), place)

    def _pass(self, epoch: int) -> Pass:
        raise NotImplementedError

    def _length(self) -> int:
        raise NotImplementedError

    def _audited(self, batches: Pass, number: int) -> tuple[Pass, int, int] | None:
        """A pass and a batch of it that stand for this one, and the last time that it may see."""
        raise NotImplementedError

    def _hooks(self) -> tuple[DGHook, ...]:
        if self._hook_key is None:
            return self._hook_manager.active_hooks
        return hooks_of_key(self._hook_manager, self._hook_key)

    def _finish(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """The last step, after all hooks and never in a worker."""
        return batch

    @cached_property
    def _settings(self) -> Settings:
        tied = {"hook_key": self._hook_key, "fixed_epoch": self._progress.fixed_epoch}
        tied = {name: value for name, value in tied.items() if value is not None}
        return view_settings(self._dg) | plain(self._options | tied)

    def _stand_in(self, torch_options: Mapping[str, Any]) -> bool:
        """Become the loader that a trainer is rebuilding, if it is. It begins a constructor."""
        if (steps := frameworks.original_steps(torch_options)) is None:
            return False
        vars(self).update(steps.attributes)
        own, self._ranks = self._ranks, frameworks.injected_ranks(torch_options, self._ranks)
        self._complete(join=self._ranks is not own)
        return True

    def _complete(self, join: bool = True) -> None:
        """It ends a constructor."""
        if join:
            self._join_ranks()
        # torch refuses to have these assigned.
        vars(self).update({name: self._options[name] for name in ("batch_size", "drop_last")})
        steps = frameworks.Steps(self._length(), vars(self))
        vars(self).update(dataset=steps, sampler=frameworks.EpochSampler(steps, self._progress))

    def _join_ranks(self) -> None:
        """Check that all ranks load the same, and take rank 0's seeds."""
        if not self._ranks.in_group:
            return
        hooks = hooks_by_place(self._hook_manager)
        self._progress.seed, hook_seeds = self._ranks.agree(
            {**self._settings, "seed": self._given_seed},
            (self._progress.seed, {place: seed_of(hook) for place, hook in hooks.items()}),
        )
        for place, hook in hooks.items():
            set_seed(hook, hook_seeds.get(place))

    @cached_property
    def _workers_dg(self) -> DGraph:
        """A forked process cannot use a device, so batches go there once they have arrived."""
        return self._dg if self._dg.device.type == "cpu" else self._dg.to("cpu")

    def _hand_out(self, batches: Pass, place: Place) -> Iterator[DGBatch]:
        if place is not (place := self._progress.start(place)):
            batches = self._pass(place.epoch)
        hooks, pin = self._hooks, self.pin_memory
        make = self._in_workers if self.num_workers else self._here
        make = self._in_thread if self._prefetch else make
        while numbers := range(place.step, len(batches)):
            active = hooks()
            pipeline = Pipeline(active, self._dg, self._progress.seed, self._ranks)
            sizer = BlockSizer(batches, numbers, self.num_workers)
            with closing(make(batches, sizer, pipeline)) as made:
                for batch in made:
                    sizer.note(place.step, batch)
                    place.step += 1
                    yield batch.pin_memory() if pin else batch
                    if hooks() is not active or pipeline.has_changed():
                        break  # what was made ahead is void
        self._progress.end(place)
        self._warn_of_surprises(batches, place)

    def _warn_of_surprises(self, batches: Pass, place: Place) -> None:
        if self._length_was_asked and len(batches) < self._length():
            self._length_was_asked = False
            warnings.warn(
                f"This pass had {len(batches):,} batches, but len(loader) is {self._length():,}, "
                "which counts the empty windows that were skipped. A trainer that waits for the "
                "last batch never validates. Pass on_empty='drop'.",
                stacklevel=3,
            )
        if place.epoch or self._progress.is_told or not len(batches):
            return
        alike = graph_identity(self._dg), view_identity(self._dg), repr(plain(self._options))
        if repeating := repeating_hooks(self._hooks(), (alike, self._ranks)):
            warnings.warn(
                f"{hook_name(repeating[0])} repeated the draws that it made for an earlier loader, "
                "since a new loader starts at epoch 0. Keep one loader across epochs, or call "
                "set_epoch(). If the same draws are meant, as for validation, pass epoch=0.",
                stacklevel=3,
            )

    def _here(self, batches: Pass, sizer: BlockSizer, pipeline: Pipeline) -> _Batches:
        early, late = pipeline.split(pipeline.in_blocks, self._dg)
        with closing(self._begun(batches, sizer, pipeline, early)) as begun:
            for dg, batch in begun:
                yield self._finish(dg, run_calls(late, dg, batch))

    def _in_thread(self, batches: Pass, sizer: BlockSizer, pipeline: Pipeline) -> _Batches:
        early, late = pipeline.split(pipeline.in_thread, self._dg)
        with closing(self._begun(batches, sizer, pipeline, early)) as started:
            begun: Iterator[tuple[DGraph, DGBatch]] = started
            if not late:
                begun = ((dg, self._finish(dg, batch)) for dg, batch in begun)
            if (device := pipeline.cuda_device) is not None:
                begun = on_side_stream(begun, device)
            with closing(prefetched(begun, self._prefetch)) as ready:
                for dg, batch in ready:
                    yield self._finish(dg, run_calls(late, dg, batch)) if late else batch

    def _in_workers(self, batches: Pass, sizer: BlockSizer, pipeline: Pipeline) -> _Batches:
        early, late = pipeline.split(pipeline.in_workers, self._workers_dg)
        moves = self._workers_dg is not self._dg
        theirs = batches.on(self._workers_dg) if moves else batches
        options = {name: getattr(self, name) for name in WORKER_OPTIONS}
        with ExitStack() as stack:
            # A timeout is meant for one batch.
            blocks: Iterable[Any] = sizer.singly() if self.timeout else sizer.blocks(early)
            made: Iterator[tuple[int, DGBatch]] | None = None
            if (planner := self._planner(pipeline, early)) is not None:
                # Each worker would sweep the index by itself, for a part of the memory.
                # The node features that were read ahead are only here, so pure hooks stay.
                has_features = node_width(self._dg, as_of=True)
                pure = (count_pure_calls if has_features else count_block_calls)(early)
                planned = planner.batches(theirs, sizer.numbers, early[:pure])
                begun = (batch for _, batch in stack.enter_context(closing(planned)))
                blocks = (PackedBlock(number, islice(begun, 1)) for number in sizer.numbers)
                if not (early := early[pure:]):
                    made = zip(sizer.numbers, begun, strict=True)
            if made is None:
                workers = made_in_workers(theirs, blocks, early, self._progress.seed, options)
                made = stack.enter_context(closing(workers))
            for number, batch in made:
                dg = batches.view(number)
                yield self._finish(dg, run_calls(late, dg, batch.to(dg.device) if moves else batch))

    def _planner(self, pipeline: Pipeline, calls: Sequence[HookCall]) -> Planner | None:
        """None unless these prepared calls should be planned. The answer may change in a pass."""
        if (index := index_reads(self._dg)) is None or not count_block_calls(calls):
            return None
        reads = (index_reads(history_of(self._dg)) or index)[0]
        pipeline.watch(lambda: reads.planned)
        ahead = self._prefetch + self.num_workers * (self.prefetch_factor or 0)
        return Planner(reads, *index[1:], self._ranks.world_size, ahead) if reads.planned else None

    def _begun(
        self, batches: Pass, sizer: BlockSizer, pipeline: Pipeline, calls: Sequence[HookCall]
    ) -> Generator[tuple[DGraph, DGBatch], None, None]:
        """The batches after these calls."""
        if (planner := self._planner(pipeline, calls)) is None:
            return (
                each for block in sizer.blocks(calls) for each in make_block(batches, block, calls)
            )
        if self._workers_dg is self._dg:
            return planner.batches(batches, sizer.numbers, calls)
        # A span would not fit on the device.
        leading = count_block_calls(calls)
        planned = planner.batches(batches.on(self._workers_dg), sizer.numbers, calls[:leading])
        return (
            (dg, run_calls(calls[leading:], dg, batch.to(dg.device)))
            for dg, (_, batch) in zip(map(batches.view, sizer.numbers), planned, strict=True)
        )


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
