"""Places between events. A cut counts the edges, node events and labels that come before it."""

from __future__ import annotations

from collections.abc import Sequence

from arrowgraph.core.engine import Engine
from arrowgraph.index.columns import EDGES, EVENT_TABLES

Cut = tuple[int, ...]

BEGINNING: Cut = (0, 0, 0)


def start_of(engine: Engine) -> Cut:
    """Before the first event, and so after the timeless edges, which only a history has."""
    return engine.timeless(), 0, 0


def end_of(engine: Engine) -> Cut:
    return tuple(map(engine.count, EVENT_TABLES))


def clamp(cut: Cut, start: Cut, stop: Cut) -> Cut:
    return tuple(map(min, map(max, cut, start), stop))


def at_time(engine: Engine, time: int) -> Cut:
    """Just before the first event at or after `time`."""
    return at_times(engine, [time] * len(EVENT_TABLES))


def at_times(engine: Engine, times: Sequence[int]) -> Cut:
    """As `at_time`, with a time for each kind of event."""
    return tuple(map(engine.rank, EVENT_TABLES, times))


def at_position(engine: Engine, position: int, start: Cut, stop: Cut) -> Cut:
    """After the first `position` events between `start` and `stop`."""
    target = min(sum(start) + max(position, 0), sum(stop))
    cut = start
    span = time_span(engine, start, stop) if start[1:] != stop[1:] else None
    if span is not None:
        low, high = span
        while low < high:  # the last time before which there are not too many events
            middle = (low + high + 1) // 2
            if sum(candidate := clamp(at_time(engine, middle), start, stop)) <= target:
                low, cut = middle, candidate
            else:
                high = middle - 1
        stop = clamp(at_time(engine, low + 1), start, stop)
    rows = list(cut)
    for kind, end in enumerate(stop):  # events of one time come kind by kind
        rows[kind] = min(end, rows[kind] + target - sum(rows))
    return tuple(rows)


def time_span(engine: Engine, start: Cut, stop: Cut) -> tuple[int, int] | None:
    """The first and last time of the events between two cuts."""
    start = max(start[0], engine.timeless()), *start[1:]
    times = [
        engine.key(table, row)[0]
        for table, first, end in zip(EVENT_TABLES, start, stop, strict=True)
        if first < end
        for row in (first, end - 1)
    ]
    return (min(times), max(times)) if times else None


def translate(cut: Cut, source: Engine, target: Engine) -> Cut:
    """A cut of `source` as a cut of `target`, whose edges are among those of `source`."""
    if source is target or cut[0] == 0:
        return cut
    if cut[0] == source.count(EDGES):
        return target.count(EDGES), *cut[1:]
    return target.rank(EDGES, *source.key(EDGES, cut[0])), *cut[1:]
