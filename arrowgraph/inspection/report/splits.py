"""Where the usual train, validation and test splits would cut the edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.report.timeline import Run, Timeline
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.split_rules import (
    DEFAULT_RATIOS,
    are_ratios,
    count_boundaries,
    last_rows,
    span_boundaries,
)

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
