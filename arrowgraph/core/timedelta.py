"""TGM's path to the time units."""

from arrowgraph.core.tgb_units import TGB_SEQ_TIME_DELTAS, TGB_TIME_DELTAS
from arrowgraph.timedelta import TimeDeltaDG

__all__ = ["TGB_SEQ_TIME_DELTAS", "TGB_TIME_DELTAS", "TimeDeltaDG"]
