"""Exact changes of a time's unit, and advice where the size of numbers belies their unit."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np

from arrowgraph.exceptions import InputError
from arrowgraph.reading.times.parsed import BILLION
from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG

_STANDARD_UNITS = ("D", "h", "m", "s", "ms", "us", "ns")
_INT64 = np.iinfo(np.int64)

_YEAR = UNIT_NANOSECONDS["D"] * 146_097 // 400
# Years that are narrow enough for a number to be a Unix time in at most one unit.
_USUAL_YEARS = range(1990, 2060)
_FAR_YEAR = 3000
_UNIX_UNITS = ("s", "ms", "us", "ns")
_DATES_AS_NUMBERS = {"%Y": range(1000, 2200), "%Y%m%d": range(1000_01_01, 2200_00_00)}


def finest_unit(unit: TimeDeltaDG, billionths_gcd: int) -> TimeDeltaDG:
    """The coarsest unit that holds times in `unit` whose billionths have this common divisor.

    `billionths_gcd` is 0 if there are no fractions.
    """
    if not billionths_gcd:
        return unit
    if unit.is_event_ordered:
        raise InputError(
            "The times have fractions, and no unit that says what they are fractions of. Give "
            "one, such as time_unit='s' for seconds."
        )
    step = Fraction(unit.nanoseconds * math.gcd(int(billionths_gcd), BILLION), BILLION)
    for name in _STANDARD_UNITS:
        if step % UNIT_NANOSECONDS[name] == 0:
            return TimeDeltaDG(name)
    raise InputError(
        f"In the unit {_label(unit)}, the times have fractions finer than a nanosecond. Check "
        "time_unit=, or round them."
    )


def rescale(
    whole: np.ndarray, billionths: np.ndarray | None, unit: TimeDeltaDG, target: TimeDeltaDG
) -> np.ndarray:
    """`whole + billionths / 1e9` ticks of `unit`, as int64 ticks of `target`.

    May return `whole` itself. Refuses a time that `target` cannot hold exactly.
    """
    if billionths is not None and not billionths.any():
        billionths = None
    if not len(whole) or (unit == target and billionths is None):
        return whole
    if unit.is_event_ordered or target.is_event_ordered:
        if unit == target:
            finest_unit(unit, 1)
        raise InputError(
            f"Times in the unit {_label(unit)} cannot join times in the unit {_label(target)}: "
            "'r' is only an order. Give all of them the same time_unit=."
        )
    ratio = Fraction(unit.nanoseconds, target.nanoseconds)
    parts = np.zeros(1, np.int64) if billionths is None else billionths.astype(np.int64)
    # A time is (whole * scale + parts * part_scale) / divisor ticks.
    part_ratio = Fraction(0) if billionths is None else ratio / BILLION
    divisor = math.lcm(ratio.denominator, part_ratio.denominator)
    scale, part_scale = int(ratio * divisor), int(part_ratio * divisor)
    largest = (max(-int(whole.min()), int(whole.max())) + 1) * scale
    if max(largest, divisor) > _INT64.max:
        total = whole.astype(object) * scale + parts.astype(object) * part_scale
    else:
        total = whole * scale + parts * part_scale
    if divisor != 1:
        _refuse_any(total % divisor != 0, "is finer than", whole, billionths, unit, target)
        total = total // divisor
    if total.dtype == object:
        beyond = (total < _INT64.min) | (total > _INT64.max)
        _refuse_any(beyond, "does not fit in 64 bits of", whole, billionths, unit, target)
    return total.astype(np.int64, copy=False)


def _refuse_any(
    wrong: np.ndarray,
    fault: str,
    whole: np.ndarray,
    billionths: np.ndarray | None,
    unit: TimeDeltaDG,
    target: TimeDeltaDG,
) -> None:
    if wrong.any():
        place = int(np.argmax(wrong))
        part = Decimal(0 if billionths is None else int(billionths[place])) / BILLION
        raise InputError(
            f"The time {int(whole[place]) + part:f} (unit {_label(unit)}) {fault} the dataset's "
            f"unit {_label(target)}. Round the times, or convert anew with another time_unit=."
        )


def _label(unit: TimeDeltaDG) -> str:
    return repr(unit.unit) if unit.value == 1 else f"{unit.value} {unit.unit!r}"


def unix_unit(*numbers: int) -> str | None:
    """The unit in which all of `numbers` are Unix times of these decades, if there is one."""
    for unit in _UNIX_UNITS:
        if all(_year(number, UNIT_NANOSECONDS[unit]) in _USUAL_YEARS for number in numbers):
            return unit
    return None


def doubt_about_unit(unit: TimeDeltaDG, span: tuple[int, int], tick: TimeDeltaDG) -> str | None:
    """A notice if numbers that were read in `unit` are plainly in another.

    `span` has the first and the last of them, by now in ticks of `tick`.
    """
    if unit.is_event_ordered or tick.is_event_ordered:
        return None
    first, last = (time * tick.nanoseconds // unit.nanoseconds for time in span)
    year = _year(last, unit.nanoseconds)
    # Small numbers may count from the start of a recording, so there both ends must agree.
    likely = unix_unit(last) if year > _FAR_YEAR else unix_unit(first, last)
    if year <= _FAR_YEAR and (likely is None or year in _USUAL_YEARS):
        return None
    formats = [name for name, dates in _DATES_AS_NUMBERS.items() if last in dates]
    if likely:
        advice = f'If they are Unix times, use --time-unit {likely} (time_unit="{likely}").'
    elif formats:
        advice = f'If they are dates, use --time-format {formats[0]} (time_format="{formats[0]}").'
    else:
        advice = "Check the unit, or leave it out if they only give an order."
    return f"In the unit {unit.unit!r}, the times end in the year {year}, at {last}. {advice}"


def _year(ticks: int, nanoseconds: int) -> int:
    return 1970 + ticks * nanoseconds // _YEAR
