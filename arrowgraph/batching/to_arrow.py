"""The fields of a batch as Arrow columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.batching.batch import Batch
from arrowgraph.batching.batchable import field_hook
from arrowgraph.batching.buffers import array_of
from arrowgraph.batching.categorical import CategoricalTensor
from arrowgraph.batching.graph_batch import GraphBatch, shifted
from arrowgraph.batching.ragged import Ragged, offsets_of
from arrowgraph.batching.rows import Positions, concat, row_counts
from arrowgraph.batching.wrappers import unwrap
from arrowgraph.exceptions import UnsupportedError


def batch_to_arrow(batch: Batch[Any]) -> pa.RecordBatch:
    """See `Batch.to_arrow`."""
    return pa.RecordBatch.from_struct_array(_column("", batch, len(batch)))


def _column(path: str, value: Any, length: int) -> pa.Array:
    if isinstance(value, Batch):
        return _struct(path, _fields(value), length)
    if isinstance(value, dict):
        return _struct(path, value, length)
    if isinstance(value, tuple | Positions):
        names = getattr(value, "_fields", range(len(value)))
        return _struct(path, dict(zip(names, value, strict=True)), length)
    if isinstance(value, Ragged):
        values = _column(path, value.values, int(value.offsets[-1]))
        kind = pa.LargeListArray if value.offsets.dtype == torch.int64 else pa.ListArray
        return kind.from_arrays(array_of(value.offsets), values)
    if isinstance(value, list) and value and all(isinstance(row, Tensor | Batch) for row in value):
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


def _fields(batch: Batch[Any]) -> dict[str, Any]:
    fields = dict(vars(batch))
    if isinstance(batch, GraphBatch):
        nodes, edges = batch._node_offsets, batch._edge_offsets
        local = shifted(batch.edge_index.clone(), -nodes[:-1], np.diff(edges))
        fields = {
            "ndata": Ragged(batch.ndata, torch.from_numpy(nodes)),
            "edges": Ragged(local.T, torch.from_numpy(edges)),
        }
        if batch.edata is not None:
            fields["edata"] = Ragged(batch.edata, torch.from_numpy(edges))
        fields |= batch._graph_fields()
    for name in fields.keys() & vars(batch).keys():
        if field_hook(batch._item_type, "index", name):
            rows = [batch._value_at(name, position) for position in range(len(batch))]
            fields[name] = [each.item() if getattr(each, "ndim", 1) == 0 else each for each in rows]
        else:
            batch._check_indexable(name)
    return fields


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
