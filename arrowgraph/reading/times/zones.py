"""From local wall-clock times to UTC, whatever the machine's own zone."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.times.parsed import Times

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_FIRST, _LAST = -62_135_510_400, 253_402_128_000  # within the years 1 to 9999


def find_zone(name: str | None) -> tzinfo:
    """An IANA zone, or a fixed offset such as `+02:00`."""
    if name is None or name.upper() in ("UTC", "Z"):
        return UTC
    if fixed := re.fullmatch(r"(?:UTC)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?", name):
        offset = timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return timezone(-offset if fixed[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ArgumentError(
            f"Unknown time_zone {name!r}. Use a name such as 'Europe/Paris', or '+02:00'."
        ) from None


def localize(times: Times, zone: tzinfo) -> None:
    """Move the local times, which are in seconds, to UTC. Refuses those that name no one moment."""
    if zone is UTC:
        return
    places = np.flatnonzero(times.is_local & ~times.is_bad)
    local = np.clip(times.whole[places], _FIRST, _LAST)
    days, day_of = np.unique(local // _DAY, return_inverse=True)
    at_start = _offsets(days * _DAY, zone, fold=0)
    changes = at_start != _offsets((days + 1) * _DAY - 1, zone, fold=1)
    offsets = at_start[day_of]

    near = np.flatnonzero(changes[day_of])
    seconds, second_of = np.unique(local[near], return_inverse=True)
    before, after = (_offsets(seconds, zone, fold)[second_of] for fold in (0, 1))
    offsets[near] = before
    times.refuse(places[near[before > after]], f"comes twice in {zone}, as the clocks go back")
    times.refuse(places[near[before < after]], f"does not exist in {zone}: the clocks skip it")
    times.whole[places] -= offsets


def _offsets(seconds: np.ndarray, zone: tzinfo, fold: int) -> np.ndarray:
    moments = (_EPOCH + timedelta(seconds=second) for second in seconds.tolist())
    offsets = [zone.utcoffset(moment.replace(fold=fold)) for moment in moments]
    return np.array(offsets, "timedelta64[s]").view(np.int64)
