"""A graph's events in batches, by count or by time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from arrowgraph._random import hash_key
from arrowgraph.core import DGBatch, DGraph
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
    `len()` counts skipped windows too. `drop_last` drops a last window that is not whole.
    `shuffle` yields the same batches in an order decided by `seed` and the epoch. `hooks` is a
    short way to a `hook_manager` with one active key. Other options are torch's, such as
    `num_workers`. Batch tensors are slices of mapped files, and are safe to keep and to change.

    With `rank` and `world_size`, or `distributed=True`, the ranks divide each window among them.
    `prefetch` batches are made ahead on a thread. See docs/distributed.md for both.
    """

    def __init__(
        self,
        dg: DGraph,
        batch_size: int = 1,
        batch_unit: str = "r",
        on_empty: Literal["skip", "raise"] | None = "skip",
        hook_manager: HookManager | None = None,
        *,
        hooks: Iterable[DGHook] | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        stride: int | None = None,
        align: Literal["start", "calendar"] = "start",
        time_zone: str | None = None,
        drop_last: bool = False,
        prefetch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        distributed: bool = False,
        **torch_options: Any,
    ) -> None:
        if on_empty not in ("skip", "raise", None):
            raise ArgumentError(f"on_empty must be 'skip', 'raise' or None, not {on_empty!r}.")
        stride = batch_size if stride is None else stride
        windowing = Windowing(batch_size, batch_unit, stride, align, time_zone, drop_last)
        ranks = Ranks.of(rank, world_size, distributed)
        super().__init__(dg, hook_manager, hooks, seed, ranks, prefetch, torch_options)
        self._windows = Windows(dg, windowing)
        self._batch_size = self._windows.size
        self._on_empty = on_empty
        self._shuffle = shuffle
        self._options = {
            "batch_size": batch_size,
            "batch_unit": batch_unit,
            "on_empty": on_empty,
            "shuffle": bool(shuffle),
            "stride": stride,
            "align": align,
            "time_zone": time_zone,
            "drop_last": bool(drop_last),
        }
        self._join_ranks(seed)

    def __len__(self) -> int:
        return self._windows.count

    def _pass(self, epoch: int) -> Pass:
        numbers: Any = self._windows.occupied if self._on_empty == "skip" else range(len(self))
        if self._shuffle:
            key = hash_key(self._progress.seed, epoch)
            order = np.random.default_rng(key).permutation(len(numbers))
            numbers = order if isinstance(numbers, range) else numbers[order]
        refuse_empty = self._on_empty == "raise"
        return _WindowPass(self._dg, self._windows, numbers, epoch, self._ranks, refuse_empty)


@dataclass
class _WindowPass:
    dg: DGraph
    windows: Windows
    numbers: Sequence[int]
    epoch: int
    ranks: Ranks
    refuse_empty: bool

    def __post_init__(self) -> None:
        share = self.ranks.share if self.ranks.world_size > 1 else None
        self._reader = WindowReader(self.dg, self.windows, self.epoch, share)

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
