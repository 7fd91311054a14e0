"""Where a batch stands in its pass. Hooks read this from their `dg`, so they need no state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from arrowgraph._random import hash_key
from arrowgraph.core import cuts
from arrowgraph.core.cuts import Cut
from arrowgraph.core.engine import Engine
from arrowgraph.core.sql_engine import SqlEngine
from arrowgraph.core.view import NO_TIMES, EventView, Times
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.index.columns import EARLIEST, EDGES, EVENT_TABLES
from arrowgraph.sampling.sorted_rows import distinct_rows
from arrowgraph.storage.sql import among

View = TypeVar("View", bound=EventView)
SeedKeys = tuple[tuple[str, str | None], ...]  # batch attributes, in pairs of ids and times


@dataclass(frozen=True)
class BatchContext(Generic[View]):
    """A batch's place in its pass, which a hook finds as `dg.context`.

    `position` counts the graph's events before the step or, in a `NodeLoader`, the pass's seeds
    before it. Shuffled windows keep theirs, and all ranks have the same. `view` is the graph that
    the loader was given.
    """

    epoch: int
    position: int
    view: View
    _start: Cut = field(repr=False)
    _stop: Cut = field(repr=False)
    _times: Times = field(repr=False)
    _history_stop: Cut = field(repr=False)
    _seed_keys: SeedKeys | None = field(default=None, repr=False)
    _is_shared: bool = field(default=False, repr=False)
    _engine: Engine | None = field(default=None, repr=False)  # of a step's shuffled edges

    @property
    def history(self) -> View:
        """Every event before the step, whatever the split. In a `NodeLoader`, to the view's end.

        It comes from the loader's `history`, if it has one; in a static graph, that is then all
        of it but the step's own edges.
        """
        if self.view._history is None:
            return _up_to(self.view, self._history_stop)
        return history_through(self.view) if self._seed_keys else before(self.step)

    @property
    def step(self) -> View:
        """The slice that all ranks share. In a single process it has the events of `dg`."""
        engine = self._engine or self.view._engine
        return self.view._with(
            _engine=engine, _start=self._start, _stop=self._stop, _times=self._times, _context=self
        )

    def key(self, seed: int) -> int:
        """A seed in [0, 2**63) for this batch's draws, from `seed`, the epoch and the position."""
        return hash_key(seed, self.epoch, self.position)


def context_of(dg: View) -> BatchContext[View]:
    """Outside a loader, `dg` is taken for the only batch of the first epoch."""
    start = dg._start
    return dg._context or BatchContext(0, sum(start), dg, start, dg._stop, dg._times, start)


def window_step(view: View, epoch: int, start: Cut, stop: Cut, times: Times) -> View:
    """The `dg` for the hooks of one of `view`'s windows."""
    context = BatchContext(epoch, sum(start), view, start, stop, times, start)
    return view._with(_start=start, _stop=stop, _times=times, _context=context)


def chosen_step(view: View, epoch: int, position: int, edges: Engine) -> View:
    """The `dg` for the hooks of a batch of any `edges` of a static `view` that has a history."""
    bounds = cuts.BEGINNING, cuts.end_of(edges), NO_TIMES, cuts.BEGINNING
    return BatchContext(epoch, position, view, *bounds, _engine=edges).step


def node_step(view: View, epoch: int, position: int, seeds: SeedKeys, *, shared: bool) -> View:
    """The `dg` for the hooks of a batch of nodes, which may see everything up to `view`'s end."""
    bounds = view._start, view._stop, view._times, view._stop
    return view._with(_context=BatchContext(epoch, position, view, *bounds, seeds, shared))


def share_of(step: View, share: Callable[[int, int], tuple[int, int]]) -> View:
    """A rank's slice. Each kind of event is divided by itself, so that edges spread evenly."""
    start, stop = zip(*map(share, step._start, step._stop), strict=True)
    return step._with(_start=start, _stop=stop, _context=replace(context_of(step), _is_shared=True))


def drawing_apart(step: View, rank: int) -> View:
    """`step` with a position, and so with draws, that no other rank has."""
    context = context_of(step)
    return step._with(_context=replace(context, position=hash_key(context.position, rank)))


def is_shared(dg: EventView) -> bool:
    """Whether several ranks divide the batch's step."""
    return context_of(dg)._is_shared


def seed_keys(dg: EventView) -> SeedKeys | None:
    """The attributes that hold a batch's seeds; None if it is a batch of edges."""
    return context_of(dg)._seed_keys


def with_history(view: View, history: View) -> View:
    """`view`, whose seeds see what those of `history` would, as far as their times allow."""
    if not isinstance(history, EventView):
        raise ArgumentTypeError(f"history must be a DGraph, not {type(history).__name__}.")
    own, other = view._engine.store.meta, history._engine.store.meta
    if (own.dataset_id, own.version) != (other.dataset_id, other.version):
        raise ArgumentError(
            "history must be a view of the same dataset as the batches, and of the same version. "
            "Derive both from one graph."
        )
    return view._with(_history=history_of(history)._with(_context=None))


def history_of(dg: View) -> View:
    """The view that the neighbours of `dg`'s seeds come from."""
    history = dg._history
    if history is None:
        return dg
    return history if history._device == dg._device else history.to(dg._device)


def history_through(dg: View) -> View:
    """Every event of the history up to the end of `dg`."""
    if dg._history is None:
        return through(dg)
    history = history_of(dg)
    if not dg._engine.store.meta.temporal:
        return through(history)
    # Of a time's events, the edges come first.
    keys = [
        (time, eid + 1) if table == EDGES else (time + 1, EARLIEST)
        for table, stop in zip(EVENT_TABLES, dg._stop, strict=True)
        if stop
        for time, eid in [dg._engine.key(table, stop - 1)]
    ]
    if dg._times[1] is not None:
        keys.append((dg._times[1] + 1, EARLIEST))
    return _up_to_key(history, max(keys, default=(EARLIEST, EARLIEST)), dg._stop)


def before(step: View) -> View:
    """Every event of the history before the start of `step`."""
    if step._history is None:
        return _up_to(step, step._start)
    history = history_of(step)
    if not step._engine.store.meta.temporal:
        return without_edges(
            history, step._engine.read(step._engine.own.eid[EDGES], *step._rows(EDGES))
        )
    keys = [
        (time, eid) if table == EDGES else (time + 1, EARLIEST)
        for table, start, stop in zip(EVENT_TABLES, step._start, step._stop, strict=True)
        if start < stop
        for time, eid in [step._engine.key(table, start)]
    ]
    if step._times[0] is not None:
        keys.append((step._times[0], EARLIEST))
    return _up_to_key(history, min(keys), step._start) if keys else history_through(step)


def _up_to_key(history: View, key: tuple[int, int], cut: Cut) -> View:
    """With the edges before a `(time, eid)`, and the other events before `cut`."""
    stop = history._engine.rank(EDGES, *key), *cut[1:]
    return _up_to(history, cuts.clamp(stop, cuts.BEGINNING, history._stop))


def without_edges(view: View, eids: np.ndarray) -> View:
    """Up to the view's end. It is read by queries: an index would cost a pass over the graph."""
    kept = f"eid IN (SELECT eid FROM ({view._engine.rows_sql(EDGES, 0, view._stop[0])}))"
    engine = SqlEngine(view._engine.store, f"{kept} AND NOT {among('eid', eids.tolist())}")
    return whole(view._with(_engine=engine, _context=None))


def visible_end(view: EventView) -> int:
    """How many of the first edges of its history the view's seeds may see."""
    if view._history is not None:
        return history_through(view)._stop[0]
    return view._stop[0] if view._engine.store.meta.temporal else view._engine.count(EDGES)


def visible_edges(dg: EventView, include_batch: bool) -> int:
    """How many of the first edges of the history may be neighbours in this batch."""
    context = context_of(dg)
    if include_batch or not dg._engine.store.meta.temporal:
        return visible_end(context.view)
    return context._history_stop[0] if dg._history is None else context.history._stop[0]


def visible_node_events(dg: EventView) -> int:
    """How many of the first node events give values to `dg`'s nodes, on every rank alike."""
    context = dg._context
    end = context._stop[1] if context is not None and context._is_shared else dg._stop[1]
    return end if dg._history is None else min(end, dg._history._stop[1])


def hidden_edges(views: Sequence[EventView]) -> np.ndarray | None:
    """The edges of a static graph's steps, which no time hides: sorted `(step, node, eid)` rows."""
    own = views[0]._engine.own
    if views[0]._engine.store.meta.temporal or seed_keys(views[0]):
        return None
    steps = [context_of(dg).step for dg in views]
    src, dst, eids = (
        np.concatenate([step._engine.read(column, *step._rows(EDGES)) for step in steps])
        for column in (own.src, own.dst, own.eid[EDGES])
    )
    numbers = np.arange(len(steps)).repeat([step.num_edge_events for step in steps])
    return distinct_rows(np.tile(numbers, 2), np.append(src, dst), np.tile(eids, 2))


def through(dg: View) -> View:
    """Every event up to the end of `dg`."""
    dg = _in_order(dg)
    return _up_to(dg, dg._stop)


def whole(dg: View) -> View:
    """Every event that passes the predicate."""
    dg = _in_order(dg)
    return _up_to(dg, cuts.end_of(dg._engine))


def _in_order(dg: View) -> View:
    """Shuffled edges have no place in the graph, so their loader's view stands in for them."""
    return dg if dg._context is None or dg._context._engine is None else dg._context.view


def _up_to(dg: View, stop: Cut) -> View:
    return dg._with(_start=cuts.BEGINNING, _stop=stop, _times=NO_TIMES, _context=None)
