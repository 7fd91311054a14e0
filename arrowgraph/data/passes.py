"""One pass of a loader: making batches, here or in workers, and running hooks on them."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, Dataset

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.fingerprint import view_settings
from arrowgraph.core.lookups import batch_fields, check_current, index_reads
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
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.hooks import DGHook, HookManager
from arrowgraph.hooks.checkpoints import seed_of, set_seed
from arrowgraph.hooks.graph_state import loaded_graphs
from arrowgraph.hooks.hook_manager import hooks_by_place
from arrowgraph.util.settings import Settings, check_whole, default_seed, plain

_Batches = Generator[DGBatch, None, None]

_OTHER_OPTIONS = ("pin_memory", "generator", "persistent_workers")


class HookedLoader(DataLoader[Any]):
    """A loader of a graph's batches, which are the same with any number of workers and ranks.

    Workers, or a prefetching thread, run the hooks up to the first that must stay with the caller.
    They start anew for each pass, and when what they made ahead is void.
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
        if unknown := torch_options.keys() - {*WORKER_OPTIONS, *_OTHER_OPTIONS}:
            raise ArgumentTypeError(
                f"{type(self).__name__} has no option {min(unknown)!r}. Of torch's, it takes: "
                f"{', '.join((*WORKER_OPTIONS, *_OTHER_OPTIONS))}."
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
        check_current(self._dg)
        if (index := index_reads(self._dg)) is not None:
            index[1].asked = None  # each pass finds out for itself whether it uses node features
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
        hooks = hooks_by_place(self._hook_manager)
        self._progress.seed, hook_seeds = self._ranks.agree(
            {**self._settings, "seed": seed},
            (self._progress.seed, {place: seed_of(hook) for place, hook in hooks.items()}),
        )
        for place, hook in hooks.items():
            set_seed(hook, hook_seeds.get(place))

    @cached_property
    def _workers_dg(self) -> DGraph:
        """A forked process cannot use a device, so batches go there once they have arrived."""
        return self._dg if self._dg.device.type == "cpu" else self._dg.to("cpu")

    def _hand_out(self, batches: Pass, place: Place) -> Iterator[DGBatch]:
        manager, pin = self._hook_manager, self.pin_memory
        make = self._in_workers if self.num_workers else self._here
        make = self._in_thread if self._prefetch else make
        while numbers := range(place.step, len(batches)):
            active = manager.active_hooks
            pipeline = Pipeline(active, self._dg, self._progress.seed, self._ranks)
            sizer = BlockSizer(batches, numbers, makers=max(self.num_workers, 1))
            with closing(make(batches, sizer, pipeline)) as made:
                for batch in made:
                    sizer.note(place.step, batch)
                    place.step += 1
                    yield batch.pin_memory() if pin else batch
                    if manager.active_hooks is not active or pipeline.has_changed():
                        break  # what was made ahead is void
        self._progress.end(place)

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
                pure = count_pure_calls(early)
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
        reads, nodes = index
        pipeline.watch(lambda: reads.planned)
        ahead = self._prefetch + self.num_workers * (self.prefetch_factor or 0)
        return Planner(reads, nodes, self._ranks.world_size, ahead) if reads.planned else None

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
