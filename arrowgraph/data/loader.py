"""A graph's events in batches, by count or by time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from arrowgraph._random import hash_key
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import history_of, whole, with_history
from arrowgraph.core.graph import pinned
from arrowgraph.core.lookups import is_temporal
from arrowgraph.core.shuffling import ShuffledReader
from arrowgraph.core.windows import Windowing, WindowReader, Windows
from arrowgraph.data.blocks import Pass
from arrowgraph.data.passes import HookedLoader
from arrowgraph.data.ranks import Ranks
from arrowgraph.exceptions import ArgumentError, EmptyBatchError
from arrowgraph.hooks import DGHook, HookManager


class DGDataLoader(HookedLoader):
    """Yields a `DGBatch` for each window of `dg`, after running the active hooks on it.

    With `batch_unit="r"` a window is `batch_size` consecutive events of any kind. With a time unit
    it is a half-open span of that many units, counted from `dg.start_time`; with
    `align="calendar"`, from the start of the day, week, month or year in `time_zone`, and months
    and years have their real lengths. Windows start every `stride` units and may overlap.

    `on_empty` decides about a window without events: "skip" it, "raise", or None to yield it.
    `len()` counts skipped windows too; "drop" skips them and does not count them. `drop_last`
    drops a last window that is not whole. `shuffle` yields the same batches in an order decided by
    `seed` and the epoch; `shuffle="edges"` deals a static graph's edges into new batches. `hooks`
    is a short way to a `hook_manager` with one active key. Other options are torch's, such as
    `num_workers`. Batch tensors are slices of mapped files, and are safe to keep and to change.

    Neighbours come from `history`, another view of the same dataset, if one is given. With
    `hook_key`, that key's hooks run whichever is active. With `epoch`, every pass is that epoch.

    With `rank` and `world_size`, or `distributed=True`, the ranks divide each window among them.
    `prefetch` batches are made ahead on a thread. See docs/guides/distributed.md for both.
    """

    def __init__(
        self,
        dg: DGraph,
        batch_size: int = 1,
        batch_unit: str = "r",
        on_empty: Literal["skip", "drop", "raise"] | None = "skip",
        hook_manager: HookManager | None = None,
        *,
        hooks: Iterable[DGHook] | None = None,
        shuffle: bool | Literal["edges"] = False,
        seed: int | None = None,
        stride: int | None = None,
        align: Literal["start", "calendar"] = "start",
        time_zone: str | None = None,
        drop_last: bool = False,
        prefetch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        distributed: bool = False,
        history: DGraph | None = None,
        hook_key: str | None = None,
        epoch: int | None = None,
        **torch_options: Any,
    ) -> None:
        if self._stand_in(torch_options):
            return
        dg = pinned(dg)
        if on_empty not in ("skip", "drop", "raise", None):
            raise ArgumentError(
                f"on_empty must be 'skip', 'drop', 'raise' or None, not {on_empty!r}."
            )
        stride = batch_size if stride is None else stride
        windowing = Windowing(batch_size, batch_unit, stride, align, time_zone, drop_last)
        ranks = Ranks.of(rank, world_size, distributed)
        super().__init__(
            dg, hook_manager, hooks, seed, ranks, prefetch, hook_key, epoch, torch_options
        )
        if history is not None:
            self._dg = with_history(dg, pinned(history))
        if isinstance(shuffle, str):
            _check_edge_shuffle(shuffle, dg, batch_unit)
            if history_of(self._dg) is self._dg:
                self._dg = with_history(dg, whole(dg))
        self._windows = Windows(dg, windowing)
        self._batch_size = self._windows.size
        self._on_empty = on_empty
        self._shuffle = shuffle
        self._options = {
            "batch_size": batch_size,
            "batch_unit": batch_unit,
            "on_empty": on_empty,
            "shuffle": shuffle if isinstance(shuffle, str) else bool(shuffle),
            "stride": stride,
            "align": align,
            "time_zone": time_zone,
            "drop_last": bool(drop_last),
        }
        self._complete()

    def _length(self) -> int:
        return len(self._windows.occupied) if self._on_empty == "drop" else self._windows.count

    def _pass(self, epoch: int) -> Pass:
        skips, key = self._on_empty in ("skip", "drop"), hash_key(self._progress.seed, epoch)
        numbers: Any = self._windows.occupied if skips else range(self._windows.count)
        edge_order = key if self._shuffle == "edges" else None
        if self._shuffle and edge_order is None:
            order = np.random.default_rng(key).permutation(len(numbers))
            numbers = order if isinstance(numbers, range) else numbers[order]
        refuse_empty = self._on_empty == "raise"
        return _WindowPass(
            self._dg, self._windows, numbers, epoch, self._ranks, refuse_empty, edge_order
        )

    def _audited(self, batches: Pass, number: int) -> tuple[Pass, int, int] | None:
        step = batches.view(number).context.step
        return (batches, number, step.end_time or 0) if step else None


def _check_edge_shuffle(shuffle: str, dg: DGraph, batch_unit: str) -> None:
    if shuffle != "edges":
        raise ArgumentError(f"shuffle must be False, True or 'edges', not {shuffle!r}.")
    if is_temporal(dg) or batch_unit != "r":
        raise ArgumentError(
            "shuffle='edges' is for a static graph, in batches by count. A temporal batch needs "
            "one past for all its edges; shuffle=True keeps that."
        )


@dataclass
class _WindowPass:
    dg: DGraph
    windows: Windows
    numbers: Sequence[int]
    epoch: int
    ranks: Ranks
    refuse_empty: bool
    edge_order: int | None  # the key of a shuffle of the edges

    def __post_init__(self) -> None:
        share = self.ranks.share if self.ranks.world_size > 1 else None
        given, key = (self.dg, self.windows, self.epoch, share), self.edge_order
        self._reader = WindowReader(*given) if key is None else ShuffledReader(*given, key)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, number: int) -> tuple[DGraph, DGBatch]:
        view = self.view(number)
        return view, self._reader.batch(view)

    def view(self, number: int) -> DGraph:
        view = self._reader.view(int(self.numbers[number]))
        if self.refuse_empty and not view.context.step:
            raise EmptyBatchError(
                f"No event has a time from {view.start_time} to {view.end_time}. "
                "Pass on_empty='skip' to skip such windows, or None to yield them."
            )
        return view

    def rows(self, number: int) -> int:
        return self.windows.events(int(self.numbers[number]))

    def on(self, dg: DGraph) -> Pass:
        return replace(self, dg=dg)
