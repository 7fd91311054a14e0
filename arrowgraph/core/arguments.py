"""Ids, types and times that a caller passes in any form, as numbers."""

import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.storage.meta import Meta
from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG, to_ticks

_EPOCH_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_USUAL_DATES = 315_532_800 * 10**9, 2_524_608_000 * 10**9  # 1980 and 2050, in nanoseconds


def as_int64(values: Any, name: str) -> np.ndarray:
    """Integers from a tensor, an array or a list, as a C-contiguous array of the same shape."""
    array = values.cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:
        raise ArgumentTypeError(f"{name} must be integers, not {array.dtype}.")
    return np.asarray(array, np.int64, order="C")


def type_number(type: str | int, names: Sequence[str], kind: str) -> int:
    """The number of a node or edge type that is given by name or number."""
    if isinstance(type, str) and type in names:
        return names.index(type)
    if isinstance(type, Integral) and 0 <= int(type) < len(names):
        return int(type)
    listed = ", ".join(dict.fromkeys(names))
    raise ArgumentError(f"There is no {kind} type {type!r}. The types are: {listed}.")


def edge_type_numbers(types: Iterable[str | int], meta: Meta) -> tuple[int, ...]:
    """Ascending. A name stands for all its types: several tables may have one foreign key."""
    numbers: set[int] = set()
    for each in types:
        named = meta.edge_types_named(each) if isinstance(each, str) else ()
        numbers.update(named or [type_number(each, meta.edge_types, "edge")])
    return tuple(sorted(numbers))


def as_ticks(times: Any, unit: TimeDeltaDG) -> np.ndarray:
    """`to_ticks` for a tensor, an array, a list or one value: int64, in the same shape."""
    array = times.numpy(force=True) if isinstance(times, Tensor) else np.asarray(times)
    if array.dtype.kind == "M":
        array = _datetime64_ticks(array, unit.nanoseconds)
    elif array.dtype.kind in "OU":
        array = np.reshape([to_ticks(each, unit) for each in array.ravel().tolist()], array.shape)
    return as_int64(array, "times")


def seed_ticks(times: Any, meta: Meta) -> np.ndarray:
    """`as_ticks` in a dataset's unit. Only the first time is checked for being in another."""
    given = times.numpy(force=True) if isinstance(times, Tensor) else np.asarray(times)
    if (ticks := as_ticks(given, meta.time_unit)).size and given.dtype.kind in "iu":
        _check_unit(int(ticks.flat[0]), meta)
    return ticks


def _check_unit(tick: int, meta: Meta) -> None:
    """Warn of a date that is counted in another unit. It would see nothing, or all the future."""
    if meta.time_unit.is_event_ordered or not meta.temporal:
        return
    own, (early, late) = meta.time_unit.nanoseconds, _USUAL_DATES
    if early <= tick * own <= late or str(tick).rstrip("0") == "1":  # 10**18 stands for "the end"
        return
    other = next((u for u in _EPOCH_UNITS if early <= tick * UNIT_NANOSECONDS[u] <= late), None)
    if other and (span := meta.time_span) and early <= span[1] * own <= late:
        sees = "nothing" if UNIT_NANOSECONDS[other] > own else "everything, the future too"
        warnings.warn(
            f"These times look like dates counted in {_EPOCH_UNITS[other]}, but this graph's ticks "
            f"are {meta.time_unit.value} {meta.time_unit.unit}, so they see {sees}. Pass dates, or "
            f"convert with time_unit={other!r}.",
            stacklevel=4,
        )


def _datetime64_ticks(moments: np.ndarray, tick_nanoseconds: int) -> np.ndarray:
    if np.isnat(moments).any():
        raise ArgumentError("times has a missing value (NaT).")
    unit = np.datetime_data(moments.dtype)[0]
    unit = unit if unit in ("ms", "us", "ns") else "s"  # NumPy's months and years are real ones
    shared = np.gcd(UNIT_NANOSECONDS[unit], tick_nanoseconds)
    scaled = moments.astype(f"M8[{unit}]").astype(np.int64) * (UNIT_NANOSECONDS[unit] // shared)
    return -(-scaled // (tick_nanoseconds // shared))
