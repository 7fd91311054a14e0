"""The edges' times, counted in a few hundred buckets, and where the usual splits cut them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from itertools import accumulate, count

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.wording import counted
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.split_rules import (
    DEFAULT_RATIOS,
    are_ratios,
    count_boundaries,
    last_rows,
    span_boundaries,
)
from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG

_BY_SPAN = "TemporalRatioSplit"
_MOST_BUCKETS = 240
_ROUND_WIDTHS = [
    (number * UNIT_NANOSECONDS[unit], name if number == 1 else counted(number, name))
    for unit, name, numbers in [
        ("s", "second", (1, 5, 15)),
        ("m", "minute", (1, 5, 15)),
        ("h", "hour", (1, 3, 6)),
        ("D", "day", (1, 2, 7, 14, 28, 91, 365)),
    ]
    for number in numbers
]


@dataclass(frozen=True)
class Buckets:
    """`count` equal spans of `width` ticks from `origin`, which cover `first` to `last`."""

    first: int
    last: int
    width: int
    name: str

    @property
    def origin(self) -> int:
        return self.first - self.first % self.width

    @property
    def count(self) -> int:
        return (self.last - self.origin) // self.width + 1

    def number_sql(self, time: str) -> str:
        wide = max(-self.origin, self.last) >= 2**62  # the difference might overflow
        return f"({time}{'::HUGEINT' if wide else ''} - ({self.origin})) // {self.width}"

    def filter_sql(self, start: int, stop: int) -> str:
        """A condition for the edges in buckets `start` to `stop - 1`."""
        first = max(self.origin + start * self.width, self.first)
        last = min(self.origin + stop * self.width - 1, self.last)
        return f'"time" BETWEEN {first} AND {last}'

    def spread(self, counts: dict[int, int]) -> list[int]:
        return [counts.get(number, 0) for number in range(self.count)]


@dataclass(frozen=True)
class Run:
    """The `length` edges that have this `time`; `start` edges come before them."""

    time: int
    start: int
    length: int


@dataclass(frozen=True)
class Timeline:
    buckets: Buckets
    edges: list[int]

    def slices(self, size: int) -> Iterator[str]:
        """Conditions that cut the edges, between times, into parts of about `size`."""
        start = held = 0
        for stop, edges in enumerate(self.edges, 1):
            held += edges
            if held >= size or stop == len(self.edges):
                yield self.buckets.filter_sql(start, stop)
                start, held = stop, 0

    def count_before(self, connection: Connection, time: int) -> int:
        """The number of edges that are earlier than `time`. Reads one bucket."""
        bucket = (time - self.buckets.origin) // self.buckets.width
        if not 0 <= bucket < len(self.edges):
            return 0 if bucket < 0 else sum(self.edges)
        inside = self.buckets.filter_sql(bucket, bucket + 1)
        query = f'SELECT count(*) FROM edges WHERE {inside} AND "time" < {time}'
        return sum(self.edges[:bucket]) + int(connection.sql(query).fetchall()[0][0])

    def run_at(self, connection: Connection, position: int) -> Run:
        """The run that holds the edge at this 0-based place in time order. Reads one bucket."""
        starts = [0, *accumulate(self.edges)]
        bucket = bisect_right(starts, position) - 1
        query = f"""
            SELECT "time", {starts[bucket]} + sum(count(*)) OVER (ORDER BY "time") - count(*),
                count(*)
            FROM edges WHERE {self.buckets.filter_sql(bucket, bucket + 1)} GROUP BY "time"
            QUALIFY {starts[bucket]} + sum(count(*)) OVER (ORDER BY "time") > {position}
            ORDER BY "time" LIMIT 1"""
        return Run(*connection.sql(query).fetchall()[0])


def measure_timeline(connection: Connection, meta: Meta) -> Timeline | None:
    """None if no edge has a time."""
    if not meta.temporal or (span := meta.tables["edges"].time_span) is None:
        return None
    first, last = span
    buckets = Buckets(first, last, *_round_width(last - first + 1, meta.time_unit))
    number = buckets.number_sql('"time"')
    counts = connection.sql(f"SELECT {number}, count(*) FROM edges GROUP BY 1").fetchall()
    return Timeline(buckets, buckets.spread(dict(counts)))


def _round_width(span: int, unit: TimeDeltaDG) -> tuple[int, str]:
    if unit.is_time_ordered and span * unit.nanoseconds >= 60 * UNIT_NANOSECONDS["s"]:
        for nanoseconds, name in _ROUND_WIDTHS:
            ticks, left = divmod(nanoseconds, unit.nanoseconds)
            if not left and ticks * _MOST_BUCKETS >= span:
                return ticks, name
    widths = (digit * 10**power for power in count() for digit in (1, 2, 5))
    ticks = next(width for width in widths if width * _MOST_BUCKETS >= span)
    return ticks, "tick" if ticks == 1 else counted(ticks, "tick")


@dataclass(frozen=True)
class Tie:
    """Cutting after `share` of the rows would leave the first `before` edges of `run` behind."""

    share: Fraction
    run: Run
    before: int


@dataclass(frozen=True)
class Split:
    """Training has the times below `train_end`, and the test those from `test_start` on."""

    name: str
    call: str
    train_end: int
    test_start: int
    train_edges: int
    val_edges: int
    test_edges: int
    ties: Sequence[Tie] = ()


def check_ratios(ratios: Sequence[float]) -> None:
    if not (are_ratios(ratios) and ratios[0] and ratios[2]):
        raise ArgumentError(
            "split must be the shares of training, validation and test, like (0.7, 0.15, 0.15): "
            f"they add up to 1, and only the second may be 0. It is {tuple(ratios)}."
        )


def measure_splits(
    connection: Connection,
    timeline: Timeline,
    ratios: Sequence[float] | None,
    meta: Meta,
) -> list[Split]:
    """The splits by time span and by edge count, and the saved one unless `ratios` are given.

    The first is the one that `split()` makes.
    """
    saved = meta.split
    strategy, arguments = (
        (saved["strategy"], saved["arguments"]) if saved and not ratios else (_BY_SPAN, {})
    )
    names = ("train_ratio", "val_ratio", "test_ratio")
    shares = ratios or list(map(arguments.get, names, DEFAULT_RATIOS))
    total = sum(timeline.edges)
    first, last = meta.time_span or (0, 0)  # node events and labels count, as in `split()`

    def split(name: str, call: str, train_end: int, test_start: int) -> Split:
        trained, untested = (timeline.count_before(connection, t) for t in (train_end, test_start))
        return Split(
            name, call, train_end, test_start, trained, untested - trained, total - untested
        )

    def within_span(boundaries: tuple[int, int]) -> list[int]:
        return [min(max(time, first), last + 1) for time in boundaries]

    run_at = cache(partial(timeline.run_at, connection))
    by_count = count_boundaries(shares, total, lambda row: run_at(row).time)
    ties = dict.fromkeys(
        Tie(share, run, row + 1 - run.start)
        for share, row in last_rows(shares, total)
        if row + 1 < (run := run_at(row)).start + run.length
    )
    splits = [
        split("by time span", _BY_SPAN, *within_span(span_boundaries(shares, first, last))),
        replace(split("by edge count", "EventRatioSplit", *within_span(by_count)), ties=list(ties)),
    ]
    if bounds := arguments.get("split_bounds"):
        splits.append(split("as saved", strategy, bounds["train"][1] + 1, bounds["test"][0]))
    elif "val_time" in arguments:
        splits.append(split("as saved", strategy, arguments["val_time"], arguments["test_time"]))
    return sorted(splits, key=lambda each: each.call != strategy)
