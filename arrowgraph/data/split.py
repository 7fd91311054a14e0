"""TGM's path to the splits."""

from arrowgraph.core.splits import (
    EventRatioSplit,
    SplitStrategy,
    TemporalRatioSplit,
    TemporalSplit,
    TGBSplit,
)

__all__ = ["EventRatioSplit", "SplitStrategy", "TGBSplit", "TemporalRatioSplit", "TemporalSplit"]
