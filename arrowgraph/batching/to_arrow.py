"""The fields of a batch as Arrow columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.batching.batchable import BATCH_TYPES
from arrowgraph.batching.buffers import array_of
from arrowgraph.batching.containers import Positions, concat, row_counts
from arrowgraph.batching.ragged import Ragged, offsets_of
from arrowgraph.batching.tensors import CategoricalTensor, unwrap
from arrowgraph.exceptions import UnsupportedError


def batch_to_arrow(batch: Any) -> pa.RecordBatch:
    """See `Batch.to_arrow`."""
    return pa.RecordBatch.from_struct_array(_column("", batch, len(batch)))


def _column(path: str, value: Any, length: int) -> pa.Array:
    if _is_batch(value):
        return _struct(path, value._arrow_fields(), length)
    if isinstance(value, dict):
        return _struct(path, value, length)
    if isinstance(value, tuple | Positions):
        names = getattr(value, "_fields", range(len(value)))
        return _struct(path, dict(zip(names, value, strict=True)), length)
    if isinstance(value, Ragged):
        values = _column(path, value.values, int(value.offsets[-1]))
        kind = pa.LargeListArray if value.offsets.dtype == torch.int64 else pa.ListArray
        return kind.from_arrays(array_of(value.offsets), values)
    if isinstance(value, list) and value and all(torch.is_tensor(r) or _is_batch(r) for r in value):
        offsets = torch.from_numpy(offsets_of([len(row) for row in value]))
        return _column(path, Ragged(concat(value), offsets), length)
    try:
        if isinstance(value, Tensor | np.ndarray) and value.ndim:
            return _tensor(value)
        if next(row_counts(value), None) is None:  # shared by all items
            return pa.repeat(value.item() if isinstance(value, Tensor) else value, length)
        return pa.array(value)
    except (pa.ArrowException, TypeError) as error:
        raise UnsupportedError(f"Field {path!r} cannot become an Arrow column: {error}") from error


def _is_batch(value: Any) -> bool:
    return isinstance(value, BATCH_TYPES["eager"])


def _struct(path: str, fields: dict[Any, Any], length: int) -> pa.Array:
    if not fields:
        return pa.Array.from_buffers(pa.struct([]), length, [None], children=[])
    prefix = f"{path}." if path else ""
    columns = [_column(f"{prefix}{name}", value, length) for name, value in fields.items()]
    return pa.StructArray.from_arrays(columns, list(map(str, fields)))


def _tensor(value: Tensor | np.ndarray) -> pa.Array:
    array = array_of(unwrap(value)) if isinstance(value, Tensor) else pa.array(value.reshape(-1))
    if isinstance(value, CategoricalTensor):
        counts = value._counts if isinstance(value._counts, int) else max(value._counts, default=0)
        categories = np.arange(counts) if value.categories is None else value.categories
        known = array.to_numpy() >= 0  # a negative code marks a missing category
        codes = array if known.all() else pa.array(array.to_numpy(), mask=~known)
        array = pa.DictionaryArray.from_arrays(codes, pa.array(categories))
    for axis in range(value.ndim - 1, 0, -1):
        kind = pa.list_(array.type, value.shape[axis])
        array = pa.Array.from_buffers(kind, math.prod(value.shape[:axis]), [None], children=[array])
    return array
