"""The features that a decoder yields: checked, copied, and gathered into Arrow columns.

Arrays are built from their parts: `pa.array` would import pandas, which doubles a worker's start.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.decoders.base import VersionedFeature
from arrowgraph.decoders.values import INT64, brief
from arrowgraph.exceptions import DecoderError, InputError
from arrowgraph.storage.feature_types import sparse_type, versioned_type

Key = Any  # what features of one column share: a dtype if dense, else (kind, dtype or None)


def freeze(feature: Any) -> tuple[Key, Any] | None:
    """The feature's key and a copy that `to_arrow` takes; None for a gap."""
    if type(feature) is np.ndarray:
        return feature.dtype, feature.tobytes()
    if feature is None:
        return None
    if isinstance(feature, str):
        try:
            return ("text", None), feature.encode()
        except UnicodeEncodeError:
            raise DecoderError(f"{brief(feature)} is not valid Unicode") from None
    if isinstance(feature, tuple) and len(feature) == 2:
        return _freeze_sparse(*feature)
    if isinstance(feature, VersionedFeature) and feature.versions:
        versions = [(time, values.tobytes()) for time, values in feature.versions]
        return ("versioned", feature.versions[0][1].dtype), versions
    if isinstance(feature, np.ndarray | np.generic):
        return feature.dtype, feature.tobytes()
    if isinstance(feature, bytes):
        return ("bytes", None), feature
    raise DecoderError(
        f"{brief(feature)} is not a feature. Use a NumPy array, as in np.array(values, "
        "dtype=np.float32), a str, a (coordinates, values) pair of arrays, or None"
    )


def _freeze_sparse(coordinates: Any, values: Any) -> tuple[Key, Any] | None:
    if coordinates is None or values is None:
        return None
    if not isinstance(coordinates, np.ndarray) or not isinstance(values, np.ndarray):
        raise DecoderError("the coordinates and values of a sparse feature must be NumPy arrays")
    count = values.size
    if not count or not coordinates.size:
        return None
    if coordinates.dtype != INT64:
        if coordinates.dtype.kind not in "iu" or coordinates.max() >= 2**63:
            raise DecoderError(
                f"sparse coordinates must fit in int64; these are {coordinates.dtype}"
            )
        coordinates = coordinates.astype(INT64)
    one_point = count == 1 and coordinates.ndim == 1
    if not one_point and (coordinates.ndim not in (1, 2) or len(coordinates) != count):
        raise DecoderError(
            f"a sparse feature with {count} values needs coordinates of shape ({count},) or "
            f"({count}, d), not {coordinates.shape}"
        )
    frozen = (coordinates.size // count, coordinates.tobytes(), values.tobytes())
    return ("sparse", values.dtype), frozen


def check_key(key: Key) -> None:
    dtype = key[1] if isinstance(key, tuple) else key
    if dtype is not None and (dtype.kind not in "biuf" or dtype.itemsize > 8):
        raise DecoderError(f"an array must hold integers, floats or booleans, not {dtype}")


def to_arrow(key: Key, frozen: Sequence[Any]) -> pa.Array:
    kind, dtype = key if isinstance(key, tuple) else ("dense", key)
    if kind == "dense":
        return _lists(frozen, dtype)
    if kind in ("text", "bytes"):
        arrow_type = pa.string() if kind == "text" else pa.binary()
        return strings(arrow_type, b"".join(frozen), _lengths(frozen))
    if kind == "sparse":
        widths, coordinates, values = zip(*frozen, strict=True)
        lists = _lists(values, dtype)
        counts = _lengths(values) // dtype.itemsize
        flat = np.frombuffer(b"".join(coordinates), INT64)
        points = nest(nest(numbers(flat), np.repeat(widths, counts)), counts)
        fields = list(sparse_type(lists.type.value_type))
        return pa.StructArray.from_arrays([points, lists], fields=fields)
    times, values = zip(*chain.from_iterable(frozen), strict=True)
    lists = _lists(values, dtype)
    fields = list(versioned_type(lists.type.value_type).value_type)
    versions = pa.StructArray.from_arrays([numbers(np.array(times, INT64)), lists], fields=fields)
    return nest(versions, _lengths(frozen))


def _lists(parts: Sequence[bytes], dtype: np.dtype) -> pa.Array:
    values = np.frombuffer(b"".join(parts), dtype).astype(dtype.newbyteorder("="), copy=False)
    return nest(numbers(values), _lengths(parts) // dtype.itemsize)


def _lengths(parts: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, parts), np.int64, len(parts))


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
