"""Running a hook on one rank's share of a step, with the result that a single process gets."""

from __future__ import annotations

import torch

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.step import hash_key, step_of
from arrowgraph.data.ranks import Ranks
from arrowgraph.hooks import DGHook
from arrowgraph.hooks.base import built_in_attribute, is_built_in
from arrowgraph.hooks.hook_manager import run_hooks
from arrowgraph.hooks.state import seed_of

_EDGE_FIELDS = ("edge_src", "edge_dst", "edge_time")


def share_of(step: DGraph, ranks: Ranks) -> DGraph:
    """A rank's slice. Each kind of event is divided by itself, so that edges spread evenly."""
    start, stop = zip(*map(ranks.share, step._start, step._stop), strict=True)
    return step._with(_start=start, _stop=stop, _step=step_of(step)._replace(end=step._stop))


def for_share(hook: DGHook, ranks: Ranks) -> DGHook | _SeesStep | _StepNegatives:
    if seed_of(hook) is not None and "neg" in built_in_attribute(hook, "_cls_produces"):
        return _StepNegatives(hook, ranks)
    return _SeesStep(hook) if getattr(hook, "whole_step", False) else hook


class _SeesStep:
    """Gives the hook the whole step as its `dg`, beside the rank's batch."""

    def __init__(self, hook: DGHook) -> None:
        self._hook = hook

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return run_hooks([self._hook], _whole_step(dg), batch)


class _StepNegatives:
    """Draws the whole step's negatives, and keeps those of the rank's edges.

    Where the rows of the result need not follow the step's edges, each rank draws its own.
    """

    def __init__(self, hook: DGHook, ranks: Ranks) -> None:
        self._hook = hook
        self._ranks = ranks
        self._follows_edges = is_built_in(type(hook)) and getattr(hook, "neg_ratio", 1) == 1

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        view, place = _whole_step(dg), step_of(dg)
        if self._follows_edges and not place.seeds and (edges := view.num_edge_events):
            step = DGBatch(view.edge_src, view.edge_dst, view.edge_time)
            own = slice(*self._ranks.share(0, edges))
            if _has_edges(batch, step, own):
                step = self._hook(view, step)
                for name in sorted(self._hook.produces):
                    setattr(batch, name, getattr(step, name).view(edges, -1)[own].flatten())
                return batch
        apart = place._replace(position=hash_key(place.position, self._ranks.rank))
        return run_hooks([self._hook], view._with(_step=apart), batch)


def _has_edges(batch: DGBatch, step: DGBatch, rows: slice) -> bool:
    """An earlier hook may have changed them."""
    pairs = ((getattr(batch, name), getattr(step, name)[rows]) for name in _EDGE_FIELDS)
    return all(one.device == other.device and torch.equal(one, other) for one, other in pairs)


def _whole_step(dg: DGraph) -> DGraph:
    step = step_of(dg)
    return dg if step.seeds else dg._with(_start=step.history, _stop=step.end)
