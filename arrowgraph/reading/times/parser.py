"""A time column of any type as exact ticks in UTC, whatever the machine's own zone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.cells import text_buffers, tidy
from arrowgraph.reading.times.detection import Spelling, detect_spelling, read_text
from arrowgraph.reading.times.formats import TOO_LARGE, DateSpelling, NumberSpelling
from arrowgraph.reading.times.parsed import BILLION, ParsedTimes, Times, groups_of
from arrowgraph.timedelta import TimeDeltaDG

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": BILLION}

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_FIRST, _LAST = -62_135_510_400, 253_402_128_000  # within the years 1 to 9999


class TimeParser:
    """Turns a column into ticks of `unit`. Call `detect` once, then `parse` for each chunk.

    Dates and timestamps (`is_calendar`) and durations count in seconds. Numbers count in the
    given `unit`, or in 'r'. `zone` is that of dates and timestamps that name none. `format` is
    None for a column that needs none, and for dates that would fit several equally.
    """

    def __init__(
        self,
        column_name: str,
        arrow_type: pa.DataType,
        *,
        unit: TimeDeltaDG | None = None,
        format: str | None = None,
        zone: str | None = None,
        decimal: str = ".",
    ) -> None:
        self._name, self._number_unit, self._decimal = column_name, unit, decimal
        self._zone = find_zone(zone)
        self._type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
        self._check(self._type)
        self._spelling: Spelling | None = DateSpelling(format) if format else None
        self.format = self._spelling.format if self._spelling else None

    @property
    def is_calendar(self) -> bool:
        return _is_calendar(self._type) or isinstance(self._spelling, DateSpelling)

    @property
    def unit(self) -> TimeDeltaDG:
        if self.is_calendar or pa.types.is_duration(self._type):
            return TimeDeltaDG("s")
        return self._number_unit or TimeDeltaDG("r")

    def detect(self, columns: Callable[[], Iterator[pa.Array]]) -> None:
        """Settle the spelling of a text column, reading no further than that takes."""
        if self._spelling is None and _is_text(self._type):
            self._detect(_as_text(array) for array in map(_flat, columns()) if _is_text(array.type))

    def parse(self, array: pa.Array | pa.ChunkedArray) -> ParsedTimes:
        values = _flat(array)
        kind = values.type
        self._check(kind)
        if _is_text(kind):
            times = self._from_text(values)
        elif _is_calendar(kind) or pa.types.is_duration(kind):
            self._check_same_kind(kind, _is_calendar(kind))
            times = _from_temporal(values)
        elif isinstance(self._spelling, DateSpelling) and self.format:
            times = self._from_text(values)  # integers such as 20240131
        else:
            self._check_same_kind(kind, False)
            times = _from_numbers(values)
        if values.null_count:
            times.refuse(pc.indices_nonzero(values.is_null()).to_numpy(), "is missing")
        localize(times, self._zone)
        return times.finish(self._name, values)

    def _detect(self, columns: Iterator[pa.StringArray]) -> None:
        if found := detect_spelling(self._name, columns, self._decimal):
            self._spelling, is_certain = found
            self.format = self._spelling.format if is_certain else None

    def _from_text(self, values: pa.Array) -> Times:
        if not isinstance(self._spelling, DateSpelling) and _is_plain_integers(values):
            if values.null_count < len(values):
                self._check_same_kind(values.type, False)
            return _from_numbers(values.cast(pa.int64()))
        text = _as_text(values)
        if self._spelling is None:  # an earlier file had another type
            was_calendar = self.is_calendar
            self._detect(iter([text]))
            if self._spelling and isinstance(self._spelling, DateSpelling) != was_calendar:
                raise self._mixed(values.type)
        return read_text(groups_of(text), len(text), self._spelling or NumberSpelling("."))

    def _check(self, kind: pa.DataType) -> None:
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        is_other = pa.types.is_decimal(kind) or pa.types.is_duration(kind)
        if not (is_number or is_other or _is_text(kind) or _is_calendar(kind)):
            raise InputError(
                f"Column {self._name!r} has the type {kind}, and a time must be a number, a date, "
                "a timestamp or text. Choose another column with time=."
            )

    def _check_same_kind(self, kind: pa.DataType, is_calendar: bool) -> None:
        is_duration = pa.types.is_duration
        if is_calendar != self.is_calendar or is_duration(kind) != is_duration(self._type):
            raise self._mixed(kind)

    def _mixed(self, kind: pa.DataType) -> InputError:
        return InputError(
            f"Column {self._name!r} holds dates in one file and numbers in another ({self._type} "
            f"and {kind}). Give it one type in all files."
        )


def _flat(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())


def _is_calendar(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _as_text(values: pa.Array) -> pa.StringArray:
    return tidy(values.cast(pa.string()))


def _is_plain_integers(values: pa.Array) -> bool:
    """Whether each value is 1 to 18 digits, which Arrow's lenient cast cannot misread."""
    if values.type != pa.string() or not len(values):
        return False
    offsets, data = text_buffers(values)
    lengths = np.diff(offsets)
    return bool(lengths.min() > 0 and lengths.max() <= 18 and data.min() >= 48 and data.max() <= 57)


def _from_temporal(values: pa.Array) -> Times:
    times, kind = Times(len(values)), values.type
    if pa.types.is_date32(kind):
        times.whole = values.cast(pa.int32()).fill_null(0).to_numpy().astype(np.int64) * 86_400
    else:
        per_second = _PER_SECOND[getattr(kind, "unit", "ms")]
        ticks = values.cast(pa.int64()).fill_null(0).to_numpy()
        times.whole = ticks // per_second
        times.billionths[:] = (ticks - times.whole * per_second) * (BILLION // per_second)
    times.is_local[:] = _is_calendar(kind) and getattr(kind, "tz", None) is None
    times.is_local &= values.is_valid().to_numpy(zero_copy_only=False)
    return times


def _from_numbers(values: pa.Array) -> Times:
    if pa.types.is_integer(values.type):
        times, numbers = Times(len(values)), values.fill_null(0).to_numpy()
        times.whole = numbers.astype(np.int64)
        if numbers.dtype == np.uint64:
            times.refuse(np.flatnonzero(times.whole < 0), TOO_LARGE)
        return times
    if pa.types.is_decimal(values.type):
        return _from_spelled(values)
    # A whole float is exact as it is. A fraction means its shortest decimal spelling.
    floats = values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    is_whole = (np.abs(floats) < 2.0**63) & (floats == np.floor(floats))
    times = Times(len(values)) if is_whole.all() else _from_spelled(values, is_whole)
    times.whole[is_whole] = floats[is_whole]
    return times


def _from_spelled(values: pa.Array, skip: np.ndarray | None = None) -> Times:
    text = values.cast(pa.string())
    if skip is not None:
        text = pc.if_else(skip, "0", text)
    return read_text(groups_of(text), len(text), NumberSpelling("."))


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
