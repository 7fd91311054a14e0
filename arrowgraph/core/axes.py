"""The three ways to measure windows: in events, in ticks and in calendar periods."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from arrowgraph.core import cuts
from arrowgraph.exceptions import ArgumentError, InvalidDiscretizationError
from arrowgraph.index.columns import EARLIEST, LATEST
from arrowgraph.storage.sql import quote_text
from arrowgraph.timedelta import EPOCH, TimeDeltaDG, to_datetime, to_ticks

if TYPE_CHECKING:
    from arrowgraph.core.graph import DGraph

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


def choose_axis(view: DGraph, unit_name: str, align: str, time_zone: str | None) -> Axis:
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
