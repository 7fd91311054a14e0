"""Graph data, its splits, and loaders."""

from arrowgraph.compat.data import DGData
from arrowgraph.data.loader import DGDataLoader
from arrowgraph.data.node_loader import NodeLoader
from arrowgraph.data.split import EventRatioSplit, NewNodeSplit, TemporalRatioSplit, TemporalSplit

__all__ = [
    "DGData",
    "DGDataLoader",
    "EventRatioSplit",
    "NewNodeSplit",
    "NodeLoader",
    "TemporalRatioSplit",
    "TemporalSplit",
]
