"""The labelled nodes that have had an edge."""

import numpy as np

from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import through
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import StatefulHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.graph_state import VisitedGraphs
from arrowgraph.hooks.registry import hook


@hook
class EdgeEventsSeenNodesTrackHook(StatefulHook):
    """Gives `seen_nodes`, those of `node_y_nids` that are an endpoint of an edge so far.

    `batch_nodes_mask` has their int64 positions in `node_y_nids`. Every edge up to the end of the
    batch counts, even one that is later than the label, unless it has been removed by then.
    `num_nodes` is accepted for TGM's sake; nothing is sized by it.

    The only state: separately built graphs that the hook has run on stay history for one another
    until `reset_state()`.
    """

    _cls_requires = {"edge_src", "edge_dst"}
    _cls_produces = {"seen_nodes", "batch_nodes_mask"}
    whole_step = True

    def __init__(self, num_nodes: int | None = None, id: str | None = None) -> None:
        self._arguments = as_settings(locals())
        if num_nodes is not None and num_nodes < 0:
            raise ArgumentError(f"num_nodes cannot be negative, but is {num_nodes}")
        self._id = id
        self._visited = VisitedGraphs()

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            watch=lambda: self._visited.revision,
            settings=self._arguments,
            state=self._visited,
        )

    def _prepare(self, view: DGraph) -> None:
        """Build the index now, so that workers inherit it."""
        self._visited.visit(view)
        _has_edge(view, np.empty(0, np.int64))

    def reset_state(self) -> None:
        self._visited = VisitedGraphs()

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        graphs = [dg, *self._visited.visit(dg.context.view)]
        nodes = as_array(batch.node_y_nids)
        seen = np.zeros(len(nodes), np.bool_)
        if len(nodes):
            for graph in graphs:
                seen |= _has_edge(graph, nodes)
        self.add_batch_attribute(batch, "seen_nodes", as_tensor(nodes[seen], batch))
        self.add_batch_attribute(batch, "batch_nodes_mask", as_tensor(np.flatnonzero(seen), batch))
        return batch


def _has_edge(view: DGraph, nodes: np.ndarray) -> np.ndarray:
    latest = through(view).to("cpu").neighbors(nodes, num_nbrs=1, features=False).nbr_nids[0]
    return as_array(latest).reshape(-1) != PADDED_NODE_ID
