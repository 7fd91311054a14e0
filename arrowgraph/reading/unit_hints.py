"""Telling the unit of numeric times from their size. Only advice comes of it."""

from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG

_YEAR = UNIT_NANOSECONDS["D"] * 146_097 // 400
# Years that are narrow enough for a number to be a Unix time in at most one unit.
_USUAL_YEARS = range(1990, 2060)
_FAR_YEAR = 3000
_UNIX_UNITS = ("s", "ms", "us", "ns")
_DATES_AS_NUMBERS = {"%Y": range(1000, 2200), "%Y%m%d": range(1000_01_01, 2200_00_00)}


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
