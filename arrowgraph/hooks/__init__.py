"""Steps that a loader applies to each batch, and the manager that orders them."""

from arrowgraph.core.context import BatchContext
from arrowgraph.hooks.analytics import BatchAnalyticsHook, NodeAnalyticsHook
from arrowgraph.hooks.base import BaseDGHook, SeedableHook, StatefulHook, StatelessHook
from arrowgraph.hooks.contract import DGHook, HookContract
from arrowgraph.hooks.dedup import DeduplicationHook
from arrowgraph.hooks.devices import DeviceTransferHook, PinMemoryHook
from arrowgraph.hooks.hook_manager import HookManager
from arrowgraph.hooks.negatives.historical import HistoricalNegativeEdgeSamplerHook
from arrowgraph.hooks.negatives.pairs import (
    HistoricalNegativePairSamplerHook,
    InductiveNegativePairSamplerHook,
)
from arrowgraph.hooks.negatives.uniform import (
    NegativeEdgeSamplerHook,
    RandomNegativeEdgeSamplerHook,
)
from arrowgraph.hooks.neighbors import NeighborSamplerHook, RecencyNeighborHook
from arrowgraph.hooks.node_features import NodeFeatureHook
from arrowgraph.hooks.recipe import RecipeRegistry
from arrowgraph.hooks.seen_nodes import EdgeEventsSeenNodesTrackHook
from arrowgraph.hooks.sql import SQLHook
from arrowgraph.hooks.subgraph import SubgraphHook
from arrowgraph.hooks.subgraph_sampler import SubgraphSamplerHook
from arrowgraph.hooks.tgb import (
    TGBNegativeEdgeSamplerHook,
    TGBTHGNegativeEdgeSamplerHook,
    TGBTKGNegativeEdgeSamplerHook,
)

RecencyNeighborSampler = RecencyNeighborHook
RecencyNeighborSamplerHook = RecencyNeighborHook

__all__ = [
    "BaseDGHook",
    "BatchAnalyticsHook",
    "BatchContext",
    "DGHook",
    "DeduplicationHook",
    "DeviceTransferHook",
    "EdgeEventsSeenNodesTrackHook",
    "HistoricalNegativeEdgeSamplerHook",
    "HistoricalNegativePairSamplerHook",
    "HookContract",
    "HookManager",
    "InductiveNegativePairSamplerHook",
    "NegativeEdgeSamplerHook",
    "NeighborSamplerHook",
    "NodeAnalyticsHook",
    "NodeFeatureHook",
    "PinMemoryHook",
    "RandomNegativeEdgeSamplerHook",
    "RecencyNeighborHook",
    "RecencyNeighborSampler",
    "RecencyNeighborSamplerHook",
    "RecipeRegistry",
    "SQLHook",
    "SeedableHook",
    "StatefulHook",
    "StatelessHook",
    "SubgraphHook",
    "SubgraphSamplerHook",
    "TGBNegativeEdgeSamplerHook",
    "TGBTHGNegativeEdgeSamplerHook",
    "TGBTKGNegativeEdgeSamplerHook",
]
