"""Counts, times and users' text, as they are shown to people."""

import re
from collections.abc import Iterable, Sequence

from arrowgraph.timedelta import TimeDeltaDG, to_datetime

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNIT_NAMES = {
    "Y": "years",
    "M": "months",
    "W": "weeks",
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}


def is_untyped(type_names: Iterable[str]) -> bool:
    """Whether there is only the type that rows get when the source names none."""
    return list(type_names) in ([], ["0"], ["edge"], ["node"])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(items: Sequence[str], most: int = 8) -> str:
    """The items between commas: all of them, or the first `most` and a count of the others."""
    if len(items) <= most + 1:
        return ", ".join(items)
    return f"{', '.join(items[:most])}, and {len(items) - most:,} more"


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal obeys none of them."""
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)


def unit_text(unit: str, tick: int) -> str:
    if unit == "r":
        return "order only, no unit"
    return f"in {_UNIT_NAMES[unit]}" if tick == 1 else f"in ticks of {tick} {_UNIT_NAMES[unit]}"


def moment_text(ticks: int, unit: TimeDeltaDG) -> str | None:
    """A tick's UTC moment in ISO form; None if it has none."""
    moment = to_datetime(ticks, unit)
    return None if moment is None else moment.replace(tzinfo=None).isoformat(" ")


def time_text(ticks: int, unit: TimeDeltaDG) -> str:
    moment = moment_text(ticks, unit)
    return f"time {ticks}" if moment is None else f"{moment} UTC"


def share(part: int, whole: int) -> str:
    """A percentage that is 0% or 100% only if it is so exactly."""
    if part in (0, whole):
        return "100%" if part else "0%"
    text = f"{part / whole:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)
