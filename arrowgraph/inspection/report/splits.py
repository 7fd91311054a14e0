"""Where the usual train, validation and test splits would cut the edges."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.report.timeline import Run, Timeline

_BY_SPAN = "TemporalRatioSplit"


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
    fits = len(ratios) == 3 and min(ratios) >= 0 and abs(sum(ratios) - 1) <= 1e-6
    if not (fits and ratios[0] and ratios[2]):
        raise ArgumentError(
            "split must be the shares of training, validation and test, like (0.7, 0.15, 0.15): "
            f"they add up to 1, and only the second may be 0. It is {tuple(ratios)}."
        )


def measure_splits(
    connection: Connection,
    timeline: Timeline,
    ratios: Sequence[float] | None,
    saved: Mapping[str, Any] | None,
) -> list[Split]:
    """The splits by time span and by edge count, and the `saved` one unless `ratios` are given.

    The first is the one that `split()` makes.
    """
    strategy, arguments = (
        (saved["strategy"], saved["arguments"]) if saved and not ratios else (_BY_SPAN, {})
    )
    shares = ratios or (arguments.get("train_ratio", 0.7), arguments.get("val_ratio", 0.15))
    train, val = (Fraction(float(share)).limit_denominator(10**9) for share in shares[:2])
    total = sum(timeline.edges)

    def split(name: str, call: str, train_end: int, test_start: int) -> Split:
        trained, untested = (timeline.count_before(connection, t) for t in (train_end, test_start))
        return Split(
            name, call, train_end, test_start, trained, untested - trained, total - untested
        )

    first, span = timeline.buckets.first, timeline.buckets.last - timeline.buckets.first + 1
    val_time = first + math.floor(span * train)
    ends, ties = [], []
    for share in (train, min(train + val, Fraction(1))):
        last = math.floor((total - 1) * share)
        run = timeline.run_at(connection, last)
        ends.append(run.time + 1)
        if last + 1 < run.start + run.length:
            ties.append(Tie(share, run, last + 1 - run.start))
    splits = [
        split("by time span", _BY_SPAN, val_time, val_time + math.floor(span * val)),
        replace(split("by edge count", "EventRatioSplit", *ends), ties=list(dict.fromkeys(ties))),
    ]
    if bounds := arguments.get("split_bounds"):
        splits.append(split("as saved", strategy, bounds["train"][1] + 1, bounds["test"][0]))
    elif "val_time" in arguments:
        splits.append(split("as saved", strategy, arguments["val_time"], arguments["test_time"]))
    return sorted(splits, key=lambda each: each.call != strategy)
