"""Where a batch stands in its pass. Hooks read this from their `dg`, so they need no state."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from arrowgraph.core import cuts
from arrowgraph.core.cuts import Cut
from arrowgraph.core.view import NO_TIMES

if TYPE_CHECKING:
    from arrowgraph.core.graph import DGraph

SeedKeys = tuple[tuple[str, str | None], ...]

_WORD = 2**64 - 1


class Step(NamedTuple):
    """`view` is the loader's whole graph, and `history` the cut that ends what a batch may see.

    `seeds` names the batch's default seed attributes, ids and times; None means its edges.
    `end` is set only if the batch is one rank's share of a step: where the whole step ends.
    """

    epoch: int
    position: int
    view: DGraph
    history: Cut
    seeds: SeedKeys | None = None
    end: Cut | None = None


def step_of(dg: DGraph) -> Step:
    """Outside a loader, `dg` is taken for the only batch of the first epoch."""
    return dg._step or Step(0, sum(dg._start), dg, dg._start)


def node_step(dg: DGraph, *, epoch: int, position: int, seeds: SeedKeys) -> DGraph:
    """`dg` for the hooks of a batch of nodes, which may see everything up to its end."""
    return dg._with(_step=Step(epoch, position, dg, dg._stop, seeds))


def draw_key(seed: int, dg: DGraph) -> int:
    """What decides a batch's random draws."""
    step = step_of(dg)
    return hash_key(seed, step.epoch, step.position)


def hash_key(*numbers: int) -> int:
    """A number in [0, 2**63) that is the same on every machine."""
    words = struct.pack(f"<{len(numbers)}Q", *[int(number) & _WORD for number in numbers])
    return xxhash.xxh3_64_intdigest(words) >> 1


def history(dg: DGraph) -> DGraph:
    """Every event before the batch, whatever the view's lower bound."""
    return _up_to(dg, step_of(dg).history)


def through(dg: DGraph) -> DGraph:
    """Every event up to the end of `dg`."""
    return _up_to(dg, dg._stop)


def whole(dg: DGraph) -> DGraph:
    """Every event that passes the predicate."""
    return _up_to(dg, cuts.end_of(dg._engine))


def _up_to(dg: DGraph, stop: Cut) -> DGraph:
    return dg._with(_start=cuts.BEGINNING, _stop=stop, _times=NO_TIMES, _step=None)
