"""Negatives from each source's own past."""

from functools import partial

import numpy as np

from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import through
from arrowgraph.core.lookups import count_edges, id_dtype, nth_destination
from arrowgraph.hooks.base import StatefulHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.graph_state import VisitedGraphs
from arrowgraph.hooks.negatives.pools import draw_below
from arrowgraph.hooks.registry import hook
from arrowgraph.sampling.sorted_rows import as_rows, distinct, distinct_rows, find_rows
from arrowgraph.util.settings import default_seed

_MOST_TRIES_AT_ONCE = 1 << 16


@hook
class HistoricalNegativeEdgeSamplerHook(StatefulHook):
    """Gives each edge a `neg` that its source had as a destination before this batch.

    There is one draw for each distinct source, weighted by how often it went there, and never a
    destination that it has in this batch. Where none is left, `neg` is -1 and `valid_neg_mask`
    False. `neg_time` is the edge's time. All three are `[E]`.

    Draws are a function of `seed` (default: from torch's generator), the epoch and the batch's
    position. The only state: separately built graphs that the hook has run on stay history for
    one another until `reset_state()`.
    """

    _cls_requires = {"edge_src", "edge_dst", "edge_time"}
    _cls_produces = {"neg", "neg_time", "valid_neg_mask"}

    def __init__(self, id: str | None = None, *, seed: int | None = None) -> None:
        self._arguments = as_settings(locals())
        self.seed = default_seed() if seed is None else seed
        self._id = id
        self._visited = VisitedGraphs()

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=partial(map, self),
            watch=lambda: self._visited.revision,
            ranks="edges",
            settings=self._arguments,
            seeded=True,
            state=self._visited,
        )

    def _prepare(self, view: DGraph) -> None:
        """Build the indexes now, so that workers inherit them."""
        self._visited.visit(view)
        nobody = np.empty(0, id_dtype(view))
        count_edges(view, nobody, nobody)
        nth_destination(view, nobody, np.empty(0, np.int64))

    def reset_state(self) -> None:
        self._visited = VisitedGraphs()

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        src, dst = as_array(batch.edge_src), as_array(batch.edge_dst)
        sources = distinct(src)
        past = [*map(through, self._visited.visit(dg.context.view)), dg.context.history]
        drawn = _draw(dg.context.key(self.seed), past, sources, distinct_rows(src, dst))
        neg = drawn[sources.searchsorted(src)]
        self.add_batch_attribute(batch, "neg", as_tensor(neg, batch))
        self.add_batch_attribute(batch, "neg_time", batch.edge_time.clone())
        self.add_batch_attribute(batch, "valid_neg_mask", as_tensor(neg != PADDED_NODE_ID, batch))
        return batch


def _draw(key: int, past: list[DGraph], sources: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """For each source, the destination of a random past edge that is not among `positives`."""
    degrees = np.array([count_edges(graph, sources) for graph in past])
    degree = degrees.sum(axis=0)
    usable = degree.copy()
    owners = sources.searchsorted(positives[:, 0])
    for graph in past:
        np.subtract.at(usable, owners, count_edges(graph, *positives.T))

    drawn = np.full(len(sources), PADDED_NODE_ID, np.result_type(*map(id_dtype, past)))
    waiting, attempt = np.flatnonzero(usable), 0
    while len(waiting):
        # Enough tries that most sources succeed at once, however much of their past is ruled out.
        tries = np.minimum(3 * degree[waiting] // usable[waiting], _MOST_TRIES_AT_ONCE)
        asked = waiting.repeat(tries)
        ranks = draw_below(key ^ attempt, degree[asked])
        found = _nth_destination(past, degrees[:, asked], sources[asked], ranks)
        allowed = np.flatnonzero(find_rows(positives, as_rows(sources[asked], found)) < 0)
        first = allowed[np.diff(asked[allowed], prepend=-1) != 0]
        drawn[asked[first]] = found[first]
        waiting, attempt = waiting[drawn[waiting] == PADDED_NODE_ID], attempt + 1
    return drawn


def _nth_destination(
    graphs: list[DGraph], degrees: np.ndarray, src: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """With each source's edges counted through the graphs in turn."""
    found = np.empty(len(src), np.int64)
    for graph, degree in zip(graphs, degrees, strict=True):
        here = (ranks >= 0) & (ranks < degree)
        found[here] = nth_destination(graph, src[here], ranks[here])
        ranks = ranks - degree
    return found
