"""Time columns of any type or spelling, as exact ticks."""

from arrowgraph.ingest.times.parsed import ParsedTimes
from arrowgraph.ingest.times.parser import TimeParser
from arrowgraph.ingest.times.units import finest_unit, rescale

__all__ = ["ParsedTimes", "TimeParser", "finest_unit", "rescale"]
