"""Where the usual train, validation and test splits would cut the edges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.report.timeline import Run, Timeline

Ratios = tuple[Fraction, Fraction]  # of training and of validation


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

    def test_sql(self) -> str:
        return f'"time" >= {self.test_start}'


def checked_ratios(ratios: Sequence[float]) -> Ratios:
    if (
        len(ratios) != 3
        or not all(0 <= ratio <= 1 for ratio in ratios)
        or abs(sum(ratios) - 1) > 1e-6
    ):
        raise ArgumentError(
            f"split must be three shares that add up to 1, like (0.7, 0.15, 0.15), not {ratios}."
        )
    return Fraction(str(ratios[0])), Fraction(str(ratios[1]))


def measure_splits(connection: Connection, timeline: Timeline, ratios: Ratios) -> list[Split]:
    """The split by shares of the time span, and the one by shares of the edges."""
    train, val = ratios
    total = sum(timeline.edges)

    def split(name: str, call: str, train_end: int, test_start: int, ties: Sequence[Tie]) -> Split:
        trained, untested = (timeline.count_before(connection, t) for t in (train_end, test_start))
        sizes = trained, untested - trained, total - untested
        return Split(name, call, train_end, test_start, *sizes, ties)

    first, span = timeline.buckets.first, timeline.buckets.last - timeline.buckets.first + 1
    val_time = first + math.floor(span * train)
    ends, ties = [], []
    for share in (train, min(train + val, Fraction(1))):
        last = math.floor((total - 1) * share)
        run = timeline.run_at(connection, last)
        ends.append(run.time + 1)
        if 0 < share < 1 and last + 1 < run.start + run.length:
            ties.append(Tie(share, run, last + 1 - run.start))
    return [
        split(
            "by time span", "TemporalRatioSplit", val_time, val_time + math.floor(span * val), ()
        ),
        split("by edge count", "EventRatioSplit", ends[0], ends[1], list(dict.fromkeys(ties))),
    ]
