"""A view's events cut into a loader's windows.

Each event has a coordinate: its number, its time or its calendar period, counted from the view's
start. Window i has the coordinates from `i * stride` up to `i * stride + size`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from arrowgraph.core.axes import Axis, choose_axis
from arrowgraph.core.batch import DGBatch
from arrowgraph.core.context import share_of, window_step
from arrowgraph.core.cuts import Cut
from arrowgraph.core.fields import BatchReader
from arrowgraph.core.graph import DGraph
from arrowgraph.exceptions import ArgumentError


@dataclass(frozen=True)
class Windowing:
    """A loader's arguments. `size` and `stride` count `unit`s, and the unit "r" is an event."""

    size: int
    unit: str
    stride: int
    align: str
    time_zone: str | None
    drop_last: bool

    def __post_init__(self) -> None:
        for name, value in (("batch_size", self.size), ("stride", self.stride)):
            if not isinstance(value, Integral) or value <= 0:
                raise ArgumentError(f"{name} must be a positive int, not {value!r}.")


class Windows:
    """`count` windows, of which those numbered in `occupied` have events.

    One query plans them all. Its result has a row for each stretch between window bounds that
    holds events, so empty windows cost nothing.
    """

    def __init__(self, view: DGraph, windowing: Windowing) -> None:
        self._start, self._stop = view._start, view._stop
        self.axis: Axis = choose_axis(view, windowing.unit, windowing.align, windowing.time_zone)
        self.size, self.stride = map(self.axis.length, (windowing.size, windowing.stride))
        self.count = _window_count(self.axis.extent, self.size, self.stride, windowing.drop_last)
        self.occupied: range | np.ndarray = range(self.count)
        self._firsts: np.ndarray | None = None
        if not view.num_events:
            self.occupied = range(0)
        elif windowing.unit != "r" or view.num_events > view.num_edge_events:
            self._plan(view)

    def bounds(self, number: int) -> tuple[Cut, Cut]:
        low = number * self.stride
        return self._cut(low), self._cut(low + self.size)

    def events(self, number: int) -> int:
        start, stop = self.bounds(number)
        return sum(stop) - sum(start)

    def times(self, number: int) -> tuple[int | None, int | None]:
        """The window's first and last tick, if it is a span of time."""
        return self.axis.times(number * self.stride, number * self.stride + self.size)

    def _cut(self, coordinate: int) -> Cut:
        if self._firsts is None:  # edges alone, by number
            edges, node_events, labels = self._start
            return min(edges + coordinate, self._stop[0]), node_events, labels
        stretch = self._firsts.searchsorted(min(coordinate, self.axis.reach))
        return tuple(self._cuts[stretch].tolist())

    def _plan(self, view: DGraph) -> None:
        size, stride = (min(each, self.axis.reach) for each in (self.size, self.stride))
        # The last window to hold a coordinate, and the first.
        last = f"place // {stride}"
        first = f"CASE WHEN place < {size} THEN 0 ELSE (place - {size}) // {stride} + 1 END"
        stretches = view._query_events(
            f"SELECT {first} AS low, {last} AS high, min(place), "
            "count(*) FILTER (kind = 0), count(*) FILTER (kind = 1), count(*) FILTER (kind = 2) "
            f"FROM (SELECT kind, {self.axis.coordinate_sql} AS place FROM events) "
            "GROUP BY ALL ORDER BY high, low"
        )
        firsts, lasts, self._firsts, *counts = (column.to_numpy() for column in stretches.columns)
        self._cuts = np.cumsum(np.vstack([self._start, np.column_stack(counts)]), axis=0)
        self.occupied = _union(firsts, np.minimum(lasts + 1, min(self.count, self.axis.reach)))


class WindowReader:
    """One epoch's reading of a view's windows, or of a rank's `share` of each. It pickles."""

    def __init__(
        self,
        view: DGraph,
        windows: Windows,
        epoch: int,
        share: Callable[[int, int], tuple[int, int]] | None,
    ) -> None:
        self._view = view
        self._windows = windows
        self._epoch = epoch
        self._share = share
        self._read  # noqa: B018 (builds the columns now, and not once in each worker)

    @cached_property
    def _read(self) -> BatchReader:
        view = self._view
        return BatchReader(view._engine, view._fields, view._device, one_pass=True)

    def view(self, number: int) -> DGraph:
        """The `dg` for a window's hooks."""
        start, stop = self._windows.bounds(number)
        step = window_step(self._view, self._epoch, start, stop, self._windows.times(number))
        return step if self._share is None else share_of(step, self._share)

    def batch(self, dg: DGraph) -> DGBatch:
        """The events of such a `dg`. A share has every field that its window has."""
        return self._read(dg._start, dg._stop, (dg._context._start, dg._context._stop))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read"}


def _window_count(extent: int, size: int, stride: int, drop_last: bool) -> int:
    """As many as it takes to reach the end; with `drop_last`, only whole ones."""
    if drop_last:
        return max((extent - size) // stride + 1, 0)
    return max(min(-(-max(extent - size, 0) // stride) + 1, -(-extent // stride)), 0)


def _union(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Every number in ranges whose starts and stops both ascend."""
    starts = np.maximum(starts, np.concatenate([[0], stops[:-1]]))
    lengths = np.maximum(stops - starts, 0)
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
