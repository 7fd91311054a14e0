"""Times as whole ticks and billionths of a tick."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

BILLION = 10**9


@dataclass(frozen=True)
class ParsedTimes:
    """Each time is `whole + billionths / 1e9` ticks.

    `whole` is int64. `billionths` is int32 in [0, 1e9), or None if all are zero. `bad` has the
    position and reason of each value that is no time, in order; both arrays hold 0 there.
    """

    whole: np.ndarray
    billionths: np.ndarray | None
    bad: list[tuple[int, str]]


class Times:
    """A column while it is parsed. The first fault found in a value is the one reported."""

    def __init__(self, count: int) -> None:
        self.whole = np.zeros(count, np.int64)
        self.billionths = np.zeros(count, np.int32)
        self.is_local = np.zeros(count, bool)
        self.is_bad = np.zeros(count, bool)
        self._faults: list[tuple[np.ndarray, str]] = []

    def refuse(self, places: np.ndarray, fault: str) -> None:
        """`fault` continues "which ...", as in "is not a date"."""
        if len(places):
            places = places[~self.is_bad[places]]
            self.is_bad[places] = True
            self._faults.append((places, fault))

    def finish(self, name: str, values: pa.Array) -> ParsedTimes:
        bad = []
        for places, fault in self._faults:
            shown = values.take(places).cast(pa.string()).to_pylist()
            bad += [
                (place, f"column {name!r} has {value[:60]!r}, which {fault}")
                if value
                else (place, f"column {name!r} has no time")
                for place, value in zip(places.tolist(), shown, strict=True)
            ]
            self.whole[places] = self.billionths[places] = 0
        return ParsedTimes(
            self.whole, self.billionths if self.billionths.any() else None, sorted(bad)
        )
