"""A time column as ticks of one unit."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArrowGraphError, InputError
from arrowgraph.reading.cells import MISSING
from arrowgraph.reading.rows.checked import Rows, Screen, is_null
from arrowgraph.reading.specs import TableSpec
from arrowgraph.reading.times.parser import TimeParser
from arrowgraph.reading.times.units import finest_unit, rescale
from arrowgraph.storage.feature_types import is_number, is_text
from arrowgraph.storage.graph_schema import ticks_type
from arrowgraph.timedelta import TimeDeltaDG, as_time_delta

ORDER_ONLY = TimeDeltaDG("r")
_NEVER = rf"^\s*(-1([.,]0*)?|nan|NaN|NaT|{'|'.join(map(re.escape, sorted(MISSING)))})?\s*$"


class TimeColumn:
    """Reads one column of one source.

    `fixed` is the dataset's unit on an append. Otherwise each chunk gets the unit that it needs:
    the one asked for or declared by the column's type, or a finer one if that would cut a time.
    """

    def __init__(
        self,
        name: str,
        spec: TableSpec,
        decimal: str,
        fixed: TimeDeltaDG | None,
        columns: Callable[[], Iterator[pa.Array]],
    ) -> None:
        self.name = name
        self._spec, self._decimal, self._fixed = spec, decimal, fixed
        self._asked = None if spec.time_unit is None else as_time_delta(spec.time_unit)
        self._text_parser = self._parser(pa.string())
        first = next((column for column in columns() if column.null_count < len(column)), None)
        self.format = spec.time_format
        if first is not None and is_text(first.type):
            self._text_parser.detect(
                lambda: (each.drop_null() for each in columns() if is_text(each.type))
            )
            self.format = self._text_parser.format
        self.number_unit = None  # the unit that was asked for, if the column has plain numbers
        if first is not None and not pa.types.is_temporal(first.type):
            self.number_unit = None if self._text_parser.is_calendar else self._asked

    def given_type(self, kind: pa.DataType) -> str:
        """What a column of this `kind` is to its user: a date, a moment, or a number of ticks."""
        if self.number_unit is not None and self.number_unit.is_time_ordered:
            return ticks_type(self.number_unit.nanoseconds)
        return str(kind) if pa.types.is_date(kind) else "timestamp"

    def read(self, column: pa.Array, screen: Screen) -> tuple[pa.Array, TimeDeltaDG | None]:
        """The ticks, null where `column` is, and their unit; no unit if there are none."""
        missing = is_null(column)
        present, values = np.flatnonzero(~missing), column.drop_null()
        if not len(present):
            return pa.nulls(len(column), pa.int64()), None
        parser = self._text_parser
        if not is_text(column.type):
            parser = self._parser(column.type)
            parser.detect(lambda: iter([values]))
        parsed = parser.parse(values)
        whole, billionths = parsed.whole, parsed.billionths
        if parsed.bad:
            positions, reasons = zip(*parsed.bad, strict=True)
            screen.refuse_each(present[list(positions)], reasons)
        if not (good := screen.good[present]).all():
            present, whole = present[good], whole[good]
            billionths = None if billionths is None else billionths[good]
        try:
            unit = self._fixed or self._needed(parser, column.type, whole, billionths)
        except ArrowGraphError as error:
            first = 0 if billionths is None else int(np.argmax(billionths > 0))
            raise screen.error(present[first], f"column {self.name!r}: {error}") from None
        ticks = np.zeros(len(column), np.int64)
        ticks[present] = to_unit(whole, billionths, parser.unit, unit, screen, present)
        return pa.array(ticks, mask=missing if missing.any() else None), unit

    def _parser(self, kind: pa.DataType) -> TimeParser:
        return TimeParser(
            self.name,
            kind,
            unit=self._asked,
            format=self._spec.time_format if is_text(kind) or is_number(kind) else None,
            zone=self._spec.time_zone,
            decimal=self._decimal,
        )

    def _needed(
        self,
        parser: TimeParser,
        kind: pa.DataType,
        whole: np.ndarray,
        billionths: np.ndarray | None,
    ) -> TimeDeltaDG:
        step = 0 if billionths is None else int(np.gcd.reduce(billionths))
        needed = finest_unit(parser.unit, step) if step else parser.unit
        if not parser.is_calendar:
            return needed
        declared = TimeDeltaDG(kind.unit) if pa.types.is_timestamp(kind) else needed
        wanted = self._asked or declared
        if wanted.is_event_ordered:
            return declared
        nanoseconds = step or int(np.gcd.reduce(whole)) * 10**9
        fits = nanoseconds % wanted.nanoseconds == 0 and (
            not step or 10**9 % wanted.nanoseconds == 0
        )
        return wanted if fits else needed


def never_as_null(column: pa.Array) -> pa.Array:
    """A `removed_at` column with null for -1, as DeepGNN writes "never", and missing values."""
    if not (is_text(column.type) or is_number(column.type)):
        return column
    never = pc.match_substring_regex(column.cast(pa.string()), _NEVER)
    return pc.if_else(never, pa.scalar(None, column.type), column)


def lifetime_notices(rows: Rows) -> list[str]:
    own = rows.own
    if "removed_at" not in own.schema.names:
        return []
    if not pc.any(pc.less(own["removed_at"], own["time"])).as_py():
        return []
    return [
        "Some edges are removed before their time, so no neighbour sample or snapshot has them. "
        '"Never" is an empty removed_at, or -1. To see them: '
        "SELECT * FROM edges WHERE removed_at < time"
    ]


def finest(units: set[TimeDeltaDG]) -> TimeDeltaDG:
    """The longest tick in which times of all these units are whole."""
    if len(units) <= 1:
        return next(iter(units), ORDER_ONLY)
    if ORDER_ONLY in units:
        raise InputError(
            "Some tables' times have a unit and others are plain numbers. Give the numbers theirs "
            "with --time-unit (time_unit=)."
        )
    standard = map(TimeDeltaDG, ("D", "h", "m", "s", "ms", "us", "ns"))
    fitting = (
        each
        for each in (*units, *standard)
        if all(unit.nanoseconds % each.nanoseconds == 0 for unit in units)
    )
    return max(fitting, key=lambda unit: (unit.nanoseconds, -unit.value))


def to_unit(
    whole: np.ndarray,
    billionths: np.ndarray | None,
    unit: TimeDeltaDG,
    target: TimeDeltaDG,
    screen: Screen,
    positions: np.ndarray | None = None,
) -> np.ndarray:
    """`rescale`, with the place of the first time that does not fit in its error."""
    if unit.is_event_ordered != target.is_event_ordered:
        raise InputError(
            f"{screen.origin}: these times are in unit {unit.unit!r} and the dataset's in "
            f"{target.unit!r} ('r' is order only). Give the right one with "
            "--time-unit (time_unit=)."
        )

    def first(count: int) -> np.ndarray:
        part = None if billionths is None else billionths[:count]
        return rescale(whole[:count], part, unit, target)

    def fails(position: int) -> bool:
        try:
            first(position + 1)
        except ArrowGraphError:
            return True
        return False

    try:
        return first(len(whole))
    except ArrowGraphError as error:
        bad = bisect_left(range(len(whole)), True, key=fails)
        raise screen.error(bad if positions is None else positions[bad], str(error)) from None


def column_to_unit(
    ticks: pa.Array, unit: TimeDeltaDG | None, target: TimeDeltaDG, screen: Screen
) -> pa.Array:
    if unit is None or unit == target:
        return ticks
    scaled = to_unit(ticks.fill_null(0).to_numpy(), None, unit, target, screen)
    return pa.array(scaled, mask=is_null(ticks))
