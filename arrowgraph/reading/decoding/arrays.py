"""Arrow arrays from their parts. `pa.array` would import pandas, which doubles a worker's start."""

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError


def numbers(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A one-dimensional array, sharing its memory if it is contiguous and not boolean."""
    data = _bits(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None or valid.all() else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def strings(arrow_type: pa.DataType, data: bytes, lengths: np.ndarray) -> pa.Array:
    """Text or bytes of these lengths."""
    buffers = [None, _offsets(lengths).buffers()[1], pa.py_buffer(data)]
    return pa.Array.from_buffers(arrow_type, len(lengths), buffers)


def nest(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Lists of these lengths."""
    return pa.ListArray.from_arrays(_offsets(lengths), items)


def spread(values: pa.Array, rows: np.ndarray, length: int) -> pa.Array:
    """`values` at the ascending positions `rows` of a column that is otherwise null."""
    if len(rows) == length:
        return values
    sources = np.full(length, -1)
    sources[rows] = np.arange(len(rows))
    return values.take(numbers(sources, sources >= 0))


def _offsets(lengths: np.ndarray) -> pa.Array:
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    if offsets[-1] >= 1 << 31:
        raise InputError("A feature has over 2^31 values in a few records, which is the limit.")
    return numbers(offsets.astype(np.int32))


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
