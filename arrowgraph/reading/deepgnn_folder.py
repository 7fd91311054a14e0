"""The way back: graph records from DeepGNN's binaries alone."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary import layout
from arrowgraph.binary.decoding import decode_slot
from arrowgraph.binary.folder import GraphMeta, read_graph_meta
from arrowgraph.binary.layout import Kind
from arrowgraph.binary.mapped import map_partitions
from arrowgraph.binary.ragged import Ragged, offsets_of
from arrowgraph.binary.records import partition_records
from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.records import EDGE_FIELDS, NODE_FIELDS, RecordChunk, slot_field
from arrowgraph.storage.feature_types import sparse_type, versioned_type
from arrowgraph.storage.features import single_array
from arrowgraph.storage.meta_file import META_NAME

_NUMBERS = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_NUMBERS += ("float16", "float32", "float64")
_FORMS = {"": pa.list_, "sparse": sparse_type, "versioned": versioned_type}
_UNTYPED = {"string": pa.string(), "bytes": pa.binary()}

# For each (kind, slot): the dtype of each node or edge type, and under None that of the others.
Dtypes = dict[tuple[str, int], dict[int | None, str]]


def is_deepgnn_folder(path: str | os.PathLike[str]) -> bool:
    """Whether `path` has a meta.json with DeepGNN's keys, as our datasets with binaries do too."""
    try:
        keys = json.loads((Path(path).expanduser() / META_NAME).read_bytes())
    except (OSError, ValueError):
        return any(Path(path).expanduser().glob("neighbors_*_0.index"))  # let the reader complain
    return isinstance(keys, dict) and "binary_data_version" in keys


def read_deepgnn(
    folder: str | os.PathLike[str], dtypes: Mapping[str, Any] | None, chunk_bytes: int
) -> Iterator[RecordChunk]:
    """Every partition's records, with `row` counted within the partition.

    A key of `dtypes` is `node.SLOT` or `edge.SLOT`, with `@TYPE` added for one type alone. A value
    is a numeric dtype, `sparse:DTYPE`, `versioned:DTYPE`, `string` or `bytes` (the default). An
    empty slot becomes null. Only a temporal graph's edges have times.
    """
    meta = read_graph_meta(folder)
    chosen = _parse(dtypes or {}, meta)
    partitions = map_partitions(meta)
    read = 0
    for partition in partitions:
        origin, first_row = f"{folder} (partition {partition.files.number})", 1
        for records in partition_records(partition, chunk_bytes):
            rows = records.append_column("row", pa.array(first_row + np.arange(len(records))))
            first_row, read = first_row + len(rows), read + len(rows)
            is_node = pc.equal(rows["dst"], layout.NODE)
            yield RecordChunk(
                _table(rows.filter(is_node), "node", False, chosen, origin),
                _table(rows.filter(pc.invert(is_node)), "edge", meta.temporal, chosen, origin),
                origin,
                progress=read / max(meta.node_count + meta.edge_count, read, 1),
            )


def _table(records: pa.Table, kind: Kind, timed: bool, dtypes: Dtypes, origin: str) -> pa.Table:
    removed = records["removed_at"]
    times = {
        "created_at": records["created_at"],
        "removed_at": pc.if_else(pc.equal(removed, layout.NEVER), None, removed),
    }
    if not timed:
        times = dict.fromkeys(times, pa.nulls(len(records), pa.int64()))
    schema = pa.schema(NODE_FIELDS if kind == "node" else EDGE_FIELDS)
    table = pa.table([times.get(name, records[name]) for name in schema.names], schema=schema)
    types = records["type"].to_numpy()
    for number, slot in enumerate(_slots(records)):
        by_type = {None: "bytes", **dtypes.get((kind, number), {})}
        unnamed = ~np.isin(types, [each for each in by_type if each is not None])
        for dtype in dict.fromkeys(by_type.values()):
            named = [each for each, its in by_type.items() if its == dtype and each is not None]
            own = slot.only(np.isin(types, named) | (unnamed & (by_type[None] == dtype)))
            if not own.sizes.any():
                continue
            try:
                column = decode_slot(own, _arrow_type(dtype))
            except InputError as error:
                raise InputError(
                    f"{origin}: {kind} slot {number} cannot be read as {dtype}: {error}. "
                    f"`arrowgraph info` shows each slot's byte lengths; {kind}.{number}@TYPE "
                    "sets the dtype for one type."
                ) from error
            table = table.append_column(slot_field(number, column.type), column)
    return table


def _slots(records: pa.Table) -> Iterator[Ragged]:
    """Each slot's bytes in every record."""
    payload = Ragged.from_arrow(single_array(records["payload"]))
    lists = single_array(records["slot_sizes"])
    counts, all_sizes = pc.list_value_length(lists).to_numpy(), lists.flatten().to_numpy()
    firsts, starts = offsets_of(counts)[:-1], payload.starts
    for number in range(counts.max(initial=0)):
        sizes = all_sizes.take(firsts + number, mode="clip") * (number < counts)
        yield Ragged(payload.data, starts, sizes)
        starts = starts + sizes


def _parse(dtypes: Mapping[str, Any], meta: GraphMeta) -> Dtypes:
    chosen: Dtypes = {}
    for key, dtype in dtypes.items():
        match = re.fullmatch(r"(node|edge)\.(\d+)(?:@(\d+))?", str(key))
        if match is None:
            raise ArgumentError(
                f"{key!r} in dtypes names no feature slot. Write 'node.0' or 'edge.1', or "
                "'node.0@2' for slot 0 of the nodes of type 2."
            )
        kind: Kind = "node" if match[1] == "node" else "edge"
        slot, type_number = int(match[2]), None if match[3] is None else int(match[3])
        slots, types = meta.feature_count(kind), len(meta.count_per_type(kind))
        if slot >= slots or (type_number is not None and type_number >= types):
            raise ArgumentError(
                f"dtypes has {key!r}, but the {kind}s of {meta.path} have {slots} feature slots "
                f"and {types} types, both numbered from 0."
            )
        name = _dtype_name(dtype)
        _arrow_type(name)
        chosen.setdefault((kind, slot), {})[type_number] = name
    return chosen


def _dtype_name(dtype: Any) -> str:
    if dtype is str or dtype is bytes:
        return "string" if dtype is str else "bytes"
    is_numpy = isinstance(dtype, type) and issubclass(dtype, np.generic)
    return np.dtype(dtype).name if is_numpy else str(dtype)


def _arrow_type(dtype: str) -> pa.DataType:
    if dtype in _UNTYPED:
        return _UNTYPED[dtype]
    form, _, number = dtype.rpartition(":")
    # A bare `float` is refused: it has 32 bits in DeepGNN's JSON and 64 in its edge lists.
    if form not in _FORMS or number not in _NUMBERS:
        raise ArgumentError(
            f"{dtype!r} is not a feature dtype. Use string, bytes, or one of {', '.join(_NUMBERS)}"
            ", alone or after 'sparse:' or 'versioned:'."
        )
    return _FORMS[form](pa.from_numpy_dtype(np.dtype(number)))
