"""A `DGData`'s tensors as a dataset's tables, and back."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.compat.tensors import KINDS
from arrowgraph.core.fields import choose_fields
from arrowgraph.core.graph import DGraph
from arrowgraph.core.index_engine import IndexEngine
from arrowgraph.index.columns import EDGES, EVENT_TABLES, NODES, OwnColumns
from arrowgraph.index.store import MemoryStore
from arrowgraph.storage.meta import DataFile, Feature, Meta, TableMeta
from arrowgraph.timedelta import TimeDeltaDG

Tensors = Mapping[str, Any]

_VECTORS = ("edge_x", "node_x", "node_y", "static_node_x")


def event_tables(tensors: Tensors) -> dict[str, pa.Table]:
    """Copies of checked fields, so that later changes to the tensors reach no graph."""
    tables = {}
    for table, (mask_name, ids_name, values_name, *_) in zip(EVENT_TABLES, KINDS, strict=True):
        if (mask := tensors[mask_name]) is None:
            continue
        ids = tensors[ids_name].numpy()
        columns: dict[str, Any] = {"eid": np.arange(len(ids))}
        if table == EDGES:
            columns |= {"src": ids[:, 0].astype(np.int64), "dst": ids[:, 1].astype(np.int64)}
            columns |= {"type": _types(tensors["edge_type"], len(ids)), "weight": np.ones(len(ids))}
        else:
            columns |= {"id": ids.astype(np.int64), "type": _node_types(tensors, ids)}
        columns["time"] = tensors["time"].numpy()[mask.numpy()]
        tables[table] = pa.table(columns | _vectors(values_name, tensors[values_name]))
    return tables


def node_table(tensors: Tensors, with_features: bool) -> pa.Table:
    """Every id that has a static row, or else every id in use."""
    static = [tensors[name] for name in ("static_node_x", "node_type") if tensors[name] is not None]
    if static:
        ids = np.arange(max(map(len, static)))
    else:
        used = [tensors[kind[1]].reshape(-1) for kind in KINDS if tensors[kind[1]] is not None]
        ids = np.unique(torch.cat(used).numpy()).astype(np.int64)
    columns = {"id": ids, "type": _node_types(tensors, ids), "weight": np.ones(len(ids))}
    columns["declared"] = np.ones(len(ids), bool)
    if with_features and (x := tensors["static_node_x"]) is not None:
        columns |= _vectors(
            "static_node_x", torch.nn.functional.pad(x, (0, 0, 0, len(ids) - len(x)))
        )
    return pa.table(columns)


def vector_names(table: pa.Table) -> list[str]:
    return [name for name in table.schema.names if name in _VECTORS]


def memory_graph(tensors: Tensors, time_unit: TimeDeltaDG) -> DGraph:
    """A new graph of the events in checked fields. Static features and types stay tensors."""
    tables = event_tables(tensors) | {NODES: node_table(tensors, with_features=False)}
    edge_counts, node_counts = (
        np.bincount(tables[name]["type"].to_numpy().clip(0)).tolist() for name in (EDGES, NODES)
    )
    meta = Meta(
        dataset_id=uuid.uuid4().hex,
        version=1,
        base_version=1,
        temporal=True,
        time_unit=time_unit,
        ids="keep",
        key_type="int64",
        typed_keys=False,
        max_node_id=tables[NODES]["id"][-1].as_py(),
        node_types=tuple(map(str, range(len(node_counts)))),
        edge_types=tuple(map(str, range(len(edge_counts)))),
        node_counts=tuple(node_counts),
        edge_counts=tuple(edge_counts),
        tables={name: _table_meta(name, table) for name, table in tables.items()},
    )
    fields = choose_fields(meta)
    if tensors["edge_type"] is not None:  # TGM keeps the dtype that it was given
        types = replace(OwnColumns(meta).type[EDGES], dtype=tensors["edge_type"].numpy().dtype)
        fields = replace(fields, events={**fields.events, "edge_type": types})
    return DGraph._of(IndexEngine(MemoryStore(meta, tables)), fields)


def timeline_of(graph: DGraph) -> dict[str, Tensor | None]:
    """A view's `time` and its three masks."""
    times = [graph.edge_time, graph.node_x_time, graph.node_y_time]
    time, order = torch.cat(times).sort(stable=True)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
    masks = (places.int() if len(order) <= 2**31 else places).split(list(map(len, times)))
    return {"time": time} | {
        kind[0]: mask if len(mask) or kind is KINDS[0] else None
        for kind, mask in zip(KINDS, masks, strict=True)
    }


def _table_meta(name: str, table: pa.Table) -> TableMeta:
    widths = {vector: table[vector].type.list_size for vector in vector_names(table)}
    features = tuple(Feature(vector, 0, "dense", width) for vector, width in widths.items())
    file = DataFile(name, table.nbytes, "", 1, table.num_rows)
    return TableMeta(table.schema, (file,), features, widths=widths)


def _vectors(name: str, values: Tensor | None) -> dict[str, pa.Array]:
    if values is None or not values.shape[1]:
        return {}
    flat = values.detach().cpu().numpy().flatten()
    return {name: pa.FixedSizeListArray.from_arrays(flat, values.shape[1])}


def _types(types: Tensor | None, rows: int) -> np.ndarray:
    return np.zeros(rows, np.int32) if types is None else types.numpy().astype(np.int32)


def _node_types(tensors: Tensors, ids: np.ndarray) -> np.ndarray:
    types = np.zeros(len(ids), np.int32)
    if (given := tensors["node_type"]) is not None:
        types[ids < len(given)] = given.numpy()[ids[ids < len(given)]]
    return types
