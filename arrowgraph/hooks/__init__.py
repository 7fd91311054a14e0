"""Steps that a loader applies to each batch, and the manager that orders them."""

from arrowgraph.hooks.analytics import BatchAnalyticsHook, NodeAnalyticsHook
from arrowgraph.hooks.base import BaseDGHook, DGHook, SeedableHook, StatefulHook, StatelessHook
from arrowgraph.hooks.dedup import DeduplicationHook
from arrowgraph.hooks.device_transfer import DeviceTransferHook
from arrowgraph.hooks.hook_manager import HookManager
from arrowgraph.hooks.negatives.historical import HistoricalNegativeEdgeSamplerHook
from arrowgraph.hooks.negatives.historical_pairs import HistoricalNegativePairSamplerHook
from arrowgraph.hooks.negatives.inductive_pairs import InductiveNegativePairSamplerHook
from arrowgraph.hooks.negatives.uniform import (
    NegativeEdgeSamplerHook,
    RandomNegativeEdgeSamplerHook,
)
from arrowgraph.hooks.pin_memory import PinMemoryHook
from arrowgraph.hooks.recency import RecencyNeighborHook
from arrowgraph.hooks.recipe import RecipeRegistry
from arrowgraph.hooks.seen_nodes import EdgeEventsSeenNodesTrackHook
from arrowgraph.hooks.sql import SQLHook
from arrowgraph.hooks.subgraph import SubgraphHook
from arrowgraph.hooks.tgb.heterogeneous import TGBTHGNegativeEdgeSamplerHook
from arrowgraph.hooks.tgb.knowledge import TGBTKGNegativeEdgeSamplerHook
from arrowgraph.hooks.tgb.link import TGBNegativeEdgeSamplerHook
from arrowgraph.hooks.uniform import NeighborSamplerHook

RecencyNeighborSampler = RecencyNeighborHook
RecencyNeighborSamplerHook = RecencyNeighborHook

__all__ = [
    "BaseDGHook",
    "BatchAnalyticsHook",
    "DGHook",
    "DeduplicationHook",
    "DeviceTransferHook",
    "EdgeEventsSeenNodesTrackHook",
    "HistoricalNegativeEdgeSamplerHook",
    "HistoricalNegativePairSamplerHook",
    "HookManager",
    "InductiveNegativePairSamplerHook",
    "NegativeEdgeSamplerHook",
    "NeighborSamplerHook",
    "NodeAnalyticsHook",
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
    "TGBNegativeEdgeSamplerHook",
    "TGBTHGNegativeEdgeSamplerHook",
    "TGBTKGNegativeEdgeSamplerHook",
]
