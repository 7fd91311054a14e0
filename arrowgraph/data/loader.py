"""A graph's events in batches, by count or by time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.fields import BatchReader
from arrowgraph.core.step import Step, hash_key
from arrowgraph.core.windows import Windowing, Windows
from arrowgraph.data.passes import HookedLoader, Pass
from arrowgraph.data.ranks import Ranks
from arrowgraph.data.shares import share_of
from arrowgraph.exceptions import ArgumentError, EmptyBatchError
from arrowgraph.hooks import DGHook, HookManager
from arrowgraph.index.columns import EVENT_TABLES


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
        batches = _WindowPass(self._dg, self._windows, numbers, epoch, self._on_empty == "raise")
        return batches if self._ranks.world_size == 1 else _SharedPass(batches, self._ranks)


class _WindowPass:
    def __init__(
        self, dg: DGraph, windows: Windows, numbers: Sequence[int], epoch: int, refuse_empty: bool
    ) -> None:
        self._dg = dg
        self._windows = windows
        self._numbers = numbers
        self._epoch = epoch
        self._refuse_empty = refuse_empty
        self._read  # noqa: B018 (builds the columns now, and not once in each worker)

    @cached_property
    def _read(self) -> BatchReader:
        return BatchReader(self._dg._engine, self._dg._fields, self._dg._device, one_pass=True)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> tuple[DGraph, DGBatch]:
        view = self.view(number)
        return view, self._read(view._start, view._stop)

    def view(self, number: int) -> DGraph:
        window = int(self._numbers[number])
        start, stop = self._windows.bounds(window)
        step = Step(self._epoch, sum(start), self._dg, start)
        view = self._dg._with(
            _start=start, _stop=stop, _times=self._windows.times(window), _step=step
        )
        if self._refuse_empty and start == stop:
            raise EmptyBatchError(
                f"No event has a time from {view.start_time} to {view.end_time}. "
                "Pass on_empty='skip' to skip such windows, or None to yield them."
            )
        return view

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read"}


@dataclass(frozen=True)
class _SharedPass:
    """A rank's share of each window. It has every field that the window has, if only empty."""

    windows: _WindowPass
    ranks: Ranks

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, number: int) -> tuple[DGraph, DGBatch]:
        step = self.windows.view(number)
        view = share_of(step, self.ranks)
        batch = self.windows._read(view._start, view._stop)
        for name, column in view._fields.events.items():
            kind = EVENT_TABLES.index(column.table)
            if getattr(batch, name) is None and step._start[kind] < step._stop[kind]:
                setattr(batch, name, torch.from_numpy(column.empty()).to(view.device))
        return view, batch

    def view(self, number: int) -> DGraph:
        return share_of(self.windows.view(number), self.ranks)
