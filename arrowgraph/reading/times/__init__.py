"""Time columns of any type or spelling, as exact ticks."""

from arrowgraph.reading.times.parsed import ParsedTimes
from arrowgraph.reading.times.parser import TimeParser
from arrowgraph.reading.times.units import finest_unit, rescale

__all__ = ["ParsedTimes", "TimeParser", "finest_unit", "rescale"]
