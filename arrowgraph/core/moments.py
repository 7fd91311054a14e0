"""Times that a caller passes in any form, as ticks."""

from typing import Any

import numpy as np
from torch import Tensor

from arrowgraph.core.static_nodes import as_int64
from arrowgraph.exceptions import ArgumentError
from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG, to_ticks


def as_ticks(times: Any, unit: TimeDeltaDG) -> np.ndarray:
    """`to_ticks` for a tensor, an array, a list or one value: int64, in the same shape."""
    array = times.numpy(force=True) if isinstance(times, Tensor) else np.asarray(times)
    if array.dtype.kind == "M":
        array = _datetime64_ticks(array, unit.nanoseconds)
    elif array.dtype.kind in "OU":
        array = np.reshape([to_ticks(each, unit) for each in array.ravel().tolist()], array.shape)
    return as_int64(array, "times")


def _datetime64_ticks(moments: np.ndarray, tick_nanoseconds: int) -> np.ndarray:
    if np.isnat(moments).any():
        raise ArgumentError("times has a missing value (NaT).")
    unit = np.datetime_data(moments.dtype)[0]
    unit = unit if unit in ("ms", "us", "ns") else "s"  # NumPy's months and years are real ones
    shared = np.gcd(UNIT_NANOSECONDS[unit], tick_nanoseconds)
    scaled = moments.astype(f"M8[{unit}]").astype(np.int64) * (UNIT_NANOSECONDS[unit] // shared)
    return -(-scaled // (tick_nanoseconds // shared))
