"""Where a batch stands in its pass. Hooks read this from their `dg`, so they need no state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from arrowgraph._random import hash_key
from arrowgraph.core import cuts
from arrowgraph.core.cuts import Cut
from arrowgraph.core.view import NO_TIMES, EventView, Times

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

    @property
    def history(self) -> View:
        """Every event before the step, whatever the split. In a `NodeLoader`, to the view's end."""
        return _up_to(self.view, self._history_stop)

    @property
    def step(self) -> View:
        """The slice that all ranks share. In a single process it has the events of `dg`."""
        return self.view._with(
            _start=self._start, _stop=self._stop, _times=self._times, _context=self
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


def visible_edges(dg: EventView, include_batch: bool) -> int:
    """How many of the graph's first edges may be neighbours in this batch."""
    context = context_of(dg)
    return context.view._stop[0] if include_batch else context._history_stop[0]


def through(dg: View) -> View:
    """Every event up to the end of `dg`."""
    return _up_to(dg, dg._stop)


def whole(dg: View) -> View:
    """Every event that passes the predicate."""
    return _up_to(dg, cuts.end_of(dg._engine))


def _up_to(dg: View, stop: Cut) -> View:
    return dg._with(_start=cuts.BEGINNING, _stop=stop, _times=NO_TIMES, _context=None)
