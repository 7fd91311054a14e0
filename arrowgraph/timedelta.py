"""Time units, and moments as ticks of a unit."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import Any

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, EventOrderedConversionError

_SECOND = 10**9
_DAY = 86_400 * _SECOND
UNIT_NANOSECONDS = {
    "Y": 365 * _DAY,
    "M": 30 * _DAY,
    "W": 7 * _DAY,
    "D": _DAY,
    "h": 3_600 * _SECOND,
    "m": 60 * _SECOND,
    "s": _SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Moment = int | str | date


@dataclass(frozen=True)
class TimeDeltaDG:
    """The length of one tick: `value` times `unit`.

    Units are `Y` (365 days), `M` (30 days), `W`, `D`, `h`, `m`, `s`, `ms`, `us`, `ns`, and `r`
    for times that only give an order. Equality is by field: 60 `s` is not 1 `m`.
    """

    unit: str
    value: int = 1

    def __post_init__(self) -> None:
        if self.unit != "r" and self.unit not in UNIT_NANOSECONDS:
            units = ", ".join([*UNIT_NANOSECONDS, "r"])
            raise ArgumentError(f"Unknown time unit {self.unit!r}. Use one of: {units}.")
        if not isinstance(self.value, int) or isinstance(self.value, bool) or self.value <= 0:
            raise ArgumentError(f"A tick's value must be a positive int, not {self.value!r}.")
        if self.unit == "r" and self.value != 1:
            raise ArgumentError(f"The unit 'r' has no length, so its value is 1, not {self.value}.")

    @property
    def is_event_ordered(self) -> bool:
        """Whether the unit is `r`."""
        return self.unit == "r"

    @property
    def is_time_ordered(self) -> bool:
        """Whether a tick has a length."""
        return self.unit != "r"

    @property
    def nanoseconds(self) -> int:
        """The exact length of a tick. It raises for the unit `r`."""
        if self.is_event_ordered:
            raise EventOrderedConversionError(
                "These times only give an order (unit 'r') and have no length. Give them a unit: "
                "time_unit= when converting, or time_delta= for in-memory data."
            )
        return UNIT_NANOSECONDS[self.unit] * self.value

    def convert(self, other: TimeDeltaDG | str) -> float:
        """How many ticks of `other` fit in one of this."""
        return float(Fraction(self.nanoseconds, as_time_delta(other).nanoseconds))

    def is_coarser_than(self, other: TimeDeltaDG | str) -> bool:
        """Whether this tick is longer than `other`. Like `convert`, it raises for the unit `r`."""
        return self.nanoseconds > as_time_delta(other).nanoseconds


def as_time_delta(unit: TimeDeltaDG | str) -> TimeDeltaDG:
    return unit if isinstance(unit, TimeDeltaDG) else TimeDeltaDG(unit)


def to_ticks(moment: Any, unit: TimeDeltaDG) -> int:
    """An integer as it is; a datetime, date or ISO string as the first tick at or after it.

    Rounding up keeps `start <= t < end` exact. A moment without an offset is in UTC.
    NumPy's and pandas' datetimes count too.
    """
    if type(moment).__name__ == "datetime64":  # by name, so that NumPy need not be imported
        moment = str(moment if str(moment.dtype).endswith("s]") else moment.astype("M8[s]"))
    if not isinstance(moment, str | date):
        try:
            return operator.index(moment)
        except TypeError:
            raise ArgumentTypeError(
                f"A time must be an int, a datetime or an ISO string, not {moment!r}."
            ) from None
    return -(-_nanoseconds_since_epoch(moment) // unit.nanoseconds)


def to_datetime(ticks: int, unit: TimeDeltaDG) -> datetime | None:
    """The UTC moment of a tick, to the microsecond; None without a unit or past year 9999."""
    if unit.is_event_ordered:
        return None
    try:
        return EPOCH + timedelta(microseconds=ticks * unit.nanoseconds // 1000)
    except OverflowError:
        return None


def _nanoseconds_since_epoch(moment: str | date) -> int:
    if moment != moment or moment == "NaT":
        raise ArgumentError("A time is missing (NaT).")
    nanoseconds = getattr(moment, "nanosecond", 0)  # pandas
    if isinstance(moment, str):
        if beyond_microseconds := re.search(r"[.,]\d{6}(\d{1,3})", moment):
            nanoseconds = int(beyond_microseconds[1].ljust(3, "0"))
        try:
            moment = datetime.fromisoformat(moment)
        except ValueError:
            raise ArgumentError(
                f"{moment!r} is not an ISO time such as '2024-05-01' or '2024-05-01T12:30:00Z'."
            ) from None
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return int((moment - EPOCH) // timedelta(microseconds=1)) * 1000 + nanoseconds
