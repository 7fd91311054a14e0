"""Spark's and Impala's INT96 timestamps, whose far dates pyarrow would wrap round in silence."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_NANOSECOND_RANGE_IN_MICROSECONDS = 2**63 // 1000
_DAY = 86_400


def int96_paths(file: pq.ParquetFile) -> list[str]:
    return [column.path for column in file.schema if column.physical_type == "INT96"]


def has_far_dates(in_microseconds: pq.ParquetFile) -> bool:
    """Whether a timestamp lies outside the years 1677 to 2262, which nanoseconds can hold."""
    paths = int96_paths(in_microseconds)
    batches = in_microseconds.iter_batches(columns=paths) if paths else ()
    return any(_is_far(column) for batch in batches for column in batch)


def with_signs(microseconds: pa.TimestampArray, seconds: pa.TimestampArray) -> pa.TimestampArray:
    """The true values of a column that pyarrow has read in both units.

    At the ends of its range Spark writes a negative day and time of day, and pyarrow takes both as
    unsigned. Seconds show where, as they do not overflow; the sum is right modulo 2**64.
    """
    micros, secs = (a.cast(pa.int64()).fill_null(0).to_numpy() for a in (microseconds, seconds))
    is_midnight = (secs % _DAY == 0) & (micros == secs * 10**6)
    excess = np.uint64(2**32 * _DAY * 10**6 % 2**64) + ~is_midnight * np.uint64(2**64 // 1000)
    true = np.where(secs > 2**30 * _DAY, micros - excess.view(np.int64), micros)
    missing = microseconds.is_null().to_numpy(zero_copy_only=False)
    return pa.array(true, microseconds.type, mask=missing)


def _is_far(values: pa.Array) -> bool:
    if isinstance(values, pa.StructArray):
        return any(map(_is_far, values.flatten()))
    if pa.types.is_nested(values.type):
        return _is_far(values.values)
    if not pa.types.is_timestamp(values.type):
        return False
    ends = pc.min_max(values.cast(pa.int64())).as_py().values()
    return any(abs(end or 0) >= _NANOSECOND_RANGE_IN_MICROSECONDS for end in ends)
