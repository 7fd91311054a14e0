"""A view's events cut into a loader's windows.

Each event has a coordinate: its number, its time or its calendar period, counted from the view's
start. Window i has the coordinates from `i * stride` up to `i * stride + size`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from numbers import Integral
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from arrowgraph.core import cuts
from arrowgraph.core.batch import DGBatch
from arrowgraph.core.context import share_of, window_step
from arrowgraph.core.cuts import Cut
from arrowgraph.core.fields import BatchReader
from arrowgraph.core.graph import DGraph
from arrowgraph.exceptions import ArgumentError, InvalidDiscretizationError
from arrowgraph.index.columns import EARLIEST, LATEST
from arrowgraph.storage.sql import quote_text
from arrowgraph.timedelta import EPOCH, TimeDeltaDG, to_datetime, to_ticks

# For each calendar unit, the number of the period that holds the date `day`. Weeks start on Monday.
_PERIOD_SQL = {
    "D": "(day - DATE '0001-01-01')",
    "W": "(day - DATE '0001-01-01') // 7",
    "M": "year(day) * 12 + month(day) - 1",
    "Y": "year(day)",
}


class Axis:
    """Counts events. Coordinates run from 0 up to `extent`, and no event's is as high as `reach`.

    `coordinate_sql` gives an event's coordinate from its `time` and `kind`.
    """

    coordinate_sql = 'row_number() OVER (ORDER BY "time", kind) - 1'

    def __init__(self, view: DGraph) -> None:
        self.extent = self.reach = view.num_events

    def length(self, units: int) -> int:
        """A batch size as a difference of coordinates."""
        return int(units)

    def times(self, low: int, high: int) -> tuple[int | None, int | None]:
        """The first and last tick, within the view, of the coordinates from `low` up to `high`."""
        return None, None


class _TimeAxis(Axis):
    def __init__(self, view: DGraph, unit: TimeDeltaDG) -> None:
        self._tick, self._unit = view.time_delta, unit
        start, end = view.start_time, view.end_time
        self._span = (0, -1) if start is None or end is None else (start, end)

    def times(self, low: int, high: int) -> tuple[int, int]:
        first, last = self._span
        return max(self._first_tick(low), first), min(self._first_tick(high) - 1, last)

    def _first_tick(self, coordinate: int) -> int:
        raise NotImplementedError

    def _moment(self, ticks: int, zone: ZoneInfo) -> datetime:
        moment = to_datetime(ticks, self._tick)
        if moment is None or not 1 < moment.year < 9999:
            raise ArgumentError(
                f"Time {ticks} in the unit {self._tick} is no date. Calendar windows need times "
                "that count from 1970; check the graph's time unit."
            )
        return moment.astimezone(zone)


class _TickAxis(_TimeAxis):
    """Counts ticks from the view's start or, with a zone, from a whole hour or minute."""

    def __init__(self, view: DGraph, unit: TimeDeltaDG, zone: ZoneInfo | None) -> None:
        super().__init__(view, unit)
        self._origin, tick = self._span[0], self._tick.nanoseconds
        if zone is not None:
            offset = self._moment(self._origin, zone).utcoffset() or timedelta(0)
            local = self._origin * tick + offset // timedelta(seconds=1) * 10**9
            self._origin -= local % unit.nanoseconds // tick
        self.extent = self._span[1] + 1 - self._origin
        events = cuts.time_span(view._engine, view._start, view._stop)
        self.reach = events[1] + 1 - self._origin if events else 0
        if self.reach > LATEST or self._origin < EARLIEST:
            raise ArgumentError(
                f"The view spans {self.reach} ticks, more than 64 bits can count. "
                "Narrow it with slice_time."
            )
        self.coordinate_sql = f'"time" - ({self._origin})'

    def length(self, units: int) -> int:
        ticks, rest = divmod(int(units) * self._unit.nanoseconds, self._tick.nanoseconds)
        if rest:
            raise InvalidDiscretizationError(
                f"{units} {self._unit.unit} is not a whole number of the graph's ticks of "
                f"{self._tick.value} {self._tick.unit}. Choose a multiple of the tick."
            )
        return ticks

    def _first_tick(self, coordinate: int) -> int:
        return self._origin + coordinate


class _CalendarAxis(_TimeAxis):
    """Counts days, weeks, months or years as a zone's clocks show them."""

    def __init__(self, view: DGraph, unit: TimeDeltaDG, zone: ZoneInfo) -> None:
        super().__init__(view, unit)
        if self._tick.is_coarser_than(unit) or self._tick.unit in ("M", "Y"):
            raise InvalidDiscretizationError(
                f"The graph's ticks of {self._tick.value} {self._tick.unit} cannot be placed in "
                f"calendar windows of the unit {unit.unit!r}. Leave align= out."
            )
        self._zone = zone
        first, last = (self._period(self._moment(each, zone).date()) for each in self._span)
        self._origin = first
        self.extent = self.reach = last + 1 - first if self._span[0] <= self._span[1] else 0
        nanoseconds = self._tick.nanoseconds
        if nanoseconds % 1000:
            scaled = f'"time"::HUGEINT * {nanoseconds}'
            microseconds = f"({scaled} // 1000 - ({scaled} % 1000 < 0)::INT)::BIGINT"
        else:
            microseconds = f'"time" * {nanoseconds // 1000}'
        day = f"timezone({quote_text(zone.key)}, make_timestamptz({microseconds}))::DATE"
        period = _PERIOD_SQL[unit.unit].replace("day", day)
        self.coordinate_sql = f"least(greatest({period} - {first}, 0), {self.extent - 1})"

    def _period(self, day: date) -> int:
        days = day.toordinal() - 1
        periods = {"D": days, "W": days // 7, "M": day.year * 12 + day.month - 1, "Y": day.year}
        return periods[self._unit.unit]

    def _first_tick(self, coordinate: int) -> int:
        if coordinate >= self.extent:
            return self._span[1] + 1
        period, unit = self._origin + coordinate, self._unit.unit
        if unit in "DW":
            day = date.fromordinal(1 + period * (7 if unit == "W" else 1))
        else:
            day = date(period, 1, 1) if unit == "Y" else date(period // 12, period % 12 + 1, 1)
        return to_ticks(
            datetime.combine(day, time(), self._zone).astimezone(EPOCH.tzinfo), self._tick
        )


def _choose_axis(view: DGraph, unit_name: str, align: str, time_zone: str | None) -> Axis:
    unit = TimeDeltaDG(unit_name)
    if align not in ("start", "calendar"):
        raise ArgumentError(f"align must be 'start' or 'calendar', not {align!r}.")
    if align == "start":
        if time_zone is not None:
            raise ArgumentError("time_zone only applies to windows with align='calendar'.")
        return Axis(view) if unit.is_event_ordered else _TickAxis(view, unit, None)
    if unit.is_event_ordered:
        raise ArgumentError("align='calendar' needs a batch_unit of time, such as 'D' or 'M'.")
    view.time_delta.convert(unit)  # raises for times that only give an order
    try:
        zone = ZoneInfo(time_zone or "UTC")
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ArgumentError(f"{time_zone!r} is not a time zone such as 'Europe/Paris'.") from None
    return (_CalendarAxis if unit_name in _PERIOD_SQL else _TickAxis)(view, unit, zone)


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
        self.axis: Axis = _choose_axis(view, windowing.unit, windowing.align, windowing.time_zone)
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
