"""TGM's path to the splits."""

from arrowgraph.core.splits import (
    EventRatioSplit,
    NewNodeSplit,
    SplitStrategy,
    TemporalRatioSplit,
    TemporalSplit,
    TGBSplit,
)

__all__ = [
    "EventRatioSplit",
    "NewNodeSplit",
    "SplitStrategy",
    "TGBSplit",
    "TemporalRatioSplit",
    "TemporalSplit",
]
