"""Graphs as views of a store, and the two engines that read them."""

from arrowgraph.core.batch import DGBatch
from arrowgraph.core.graph import DGraph
from arrowgraph.core.timedelta import TGB_SEQ_TIME_DELTAS, TGB_TIME_DELTAS, TimeDeltaDG

__all__ = ["TGB_SEQ_TIME_DELTAS", "TGB_TIME_DELTAS", "DGBatch", "DGraph", "TimeDeltaDG"]
