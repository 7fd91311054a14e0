"""Counts of one batch."""

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.hooks.base import StatelessHook, as_array, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook
from arrowgraph.sampling.sorted_rows import distinct, distinct_rows

__all__ = ["BatchAnalyticsHook"]


@hook
class BatchAnalyticsHook(StatelessHook):
    """Counts the batch's edges and node events; labels are left out.

    `avg_degree` is twice the edges over their distinct endpoints. A repeated event is an extra
    copy of one (src, dst, time), or of one (node, time).
    """

    _cls_requires = {"edge_src", "edge_dst", "edge_time", "node_x_time", "node_x_nids"}
    _cls_produces = {
        "num_edge_events",
        "num_node_events",
        "num_unique_timestamps",
        "num_unique_nodes",
        "avg_degree",
        "num_repeated_edge_events",
        "num_repeated_node_events",
    }

    def __init__(self, id: str | None = None) -> None:
        self._arguments = as_settings(locals())
        self._id = id

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, settings=self._arguments)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        src, dst, time = map(as_array, (batch.edge_src, batch.edge_dst, batch.edge_time))
        nodes, node_time = as_array(batch.node_x_nids), as_array(batch.node_x_time)
        endpoints = distinct(src, dst)
        counts = {
            "num_edge_events": len(src),
            "num_node_events": len(nodes),
            "num_unique_timestamps": len(distinct(time, node_time)),
            "num_unique_nodes": len(distinct(endpoints, nodes)),
            "avg_degree": 2 * len(src) / max(len(endpoints), 1),
            "num_repeated_edge_events": len(src) - len(distinct_rows(src, dst, time)),
            "num_repeated_node_events": len(nodes) - len(distinct_rows(nodes, node_time)),
        }
        for name, count in counts.items():
            self.add_batch_attribute(batch, name, count)
        return batch
