"""Arrow batches as an Avro container file."""

import json
import os
import re
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.feature_types import is_list

_PRIMITIVES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.large_string(): "string",
    pa.large_binary(): "bytes",
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.time64("us"): {"type": "long", "logicalType": "time-micros"},
}
_STAND_INS = {
    **dict.fromkeys([pa.int8(), pa.int16(), pa.uint8(), pa.uint16()], pa.int32()),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    **dict.fromkeys([pa.string(), pa.null()], pa.large_string()),
    pa.binary(): pa.large_binary(),
}
_TIMESTAMP_UNITS = {"ms": "millis", "us": "micros", "ns": "nanos"}


def written_type(kind: pa.DataType) -> pa.DataType:
    """The type that Avro has and that holds every value of `kind`, if they differ."""
    if pa.types.is_dictionary(kind):
        return written_type(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    return _STAND_INS.get(kind, kind)


def record_schema(fields: Sequence[pa.Field], name: str) -> dict[str, Any]:
    """Avro allows few characters in a name; a changed one keeps its original as its `doc`."""
    described = []
    taken = {field.name for field in fields}
    for number, field in enumerate(fields):
        entry = {"name": field.name}
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", field.name):
            allowed = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", field.name)
            while allowed in taken:
                allowed += "_"
            taken.add(allowed)
            entry = {"name": allowed, "doc": field.name}
            warnings.warn(f"In Avro, the column {field.name!r} is named {allowed!r}.", stacklevel=2)
        schema = _schema(field.type, f"{name}_{number}", field.name)
        described.append({**entry, "type": ["null", schema], "default": None})
    return {"type": "record", "name": name, "fields": described}


def _schema(kind: pa.DataType, name: str, column: str) -> Any:
    kind = written_type(kind)
    if kind in _PRIMITIVES:
        return _PRIMITIVES[kind]
    if pa.types.is_timestamp(kind):
        # The dataset's own timestamps have no zone and are in UTC.
        local = "" if kind.tz or column in ("time", "removed_at") else "local-"
        return {"type": "long", "logicalType": f"{local}timestamp-{_TIMESTAMP_UNITS[kind.unit]}"}
    if pa.types.is_decimal128(kind):
        digits = {"precision": kind.precision, "scale": kind.scale}
        return {"type": "fixed", "name": name, "size": 16, "logicalType": "decimal", **digits}
    if pa.types.is_struct(kind):
        return record_schema(list(kind), name)
    if pa.types.is_map(kind) and written_type(kind.key_type) == pa.large_string():
        return {"type": "map", "values": ["null", _schema(kind.item_type, name, column)]}
    if is_list(kind) and not pa.types.is_map(kind):
        return {"type": "array", "items": ["null", _schema(kind.value_type, name, column)]}
    raise ArgumentError(
        f"The column {column!r} holds {kind}, which Avro has no type for. Export to Parquet, or "
        "name the other columns in --columns (columns=)."
    )


_NOTHING, _ZERO, _ONE = (pa.scalar(each, pa.large_binary()) for each in (b"", b"\0", b"\2"))


def encode(array: pa.Array) -> pa.Array:
    """Each value's bytes under the schema that `avro_schema` gives; those of a null are junk."""
    array = array.cast(written_type(array.type))
    kind = array.type
    if pa.types.is_struct(kind):
        return _joined(*map(_nullable, array.flatten()))
    if pa.types.is_map(kind):
        entries = _joined(encode(array.keys), _nullable(array.items))
        return _blocks(array.offsets, entries)
    if is_list(kind):
        array = array.cast(pa.large_list(kind.value_type))
        return _blocks(array.offsets, _nullable(array.values))
    if kind in (pa.large_string(), pa.large_binary()):
        filled = array.cast(pa.large_binary()).fill_null(_NOTHING)
        return _joined(_varints(pc.binary_length(filled).to_numpy()), filled)
    if pa.types.is_boolean(kind):
        return _fixed(array.fill_null(False).to_numpy(zero_copy_only=False).view(np.uint8)[:, None])
    width = kind.byte_width
    raw = np.frombuffer(
        array.buffers()[1] or b"", np.uint8, len(array) * width, array.offset * width
    )
    if pa.types.is_floating(kind):
        return _fixed(raw.reshape(-1, width))
    if pa.types.is_decimal128(kind):
        return _fixed(raw.reshape(-1, width)[:, ::-1])
    return _varints(raw.view(f"<i{width}").astype(np.int64))


def joined_bytes(encoded: pa.Array) -> memoryview:
    """All values' bytes, one after the other, without a copy."""
    _, offsets, data = encoded.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[encoded.offset, encoded.offset + len(encoded)]]
    return memoryview(data)[start:end]


def _nullable(array: pa.Array) -> pa.Array:
    present = _joined(_ONE, encode(array))
    return pc.if_else(array.is_valid(), present, _ZERO) if array.null_count else present


def _blocks(offsets: pa.Array, items: pa.Array) -> pa.Array:
    """An array or a map: its length and items, if it has any, and then a zero."""
    bounds = offsets.to_numpy().astype(np.int64)
    lengths = np.diff(bounds)
    _, item_offsets, data = items.buffers()
    starts = np.frombuffer(item_offsets, np.int64)[items.offset + bounds]
    cells = _joined(_varints(lengths), _binary(starts, data or b""), _ZERO)
    return pc.if_else(lengths > 0, cells, _ZERO)


def _varints(numbers: np.ndarray) -> pa.Array:
    zigzag = ((numbers << 1) ^ (numbers >> 63)).view(np.uint64)
    longest = max(1, -(-int(zigzag.max(initial=0)).bit_length() // 7))
    groups = np.empty((len(zigzag), longest), np.uint8)
    sizes = np.ones(len(zigzag), np.int64)
    for place in range(longest):
        more = zigzag > 0x7F
        groups[:, place] = (zigzag.astype(np.uint8) & 0x7F) | (more.view(np.uint8) << 7)
        sizes += more
        zigzag >>= 7
    starts = np.concatenate([[0], np.cumsum(sizes)])
    return _binary(starts, groups[np.arange(longest) < sizes[:, None]])


def _fixed(rows: np.ndarray) -> pa.Array:
    return _binary(np.arange(len(rows) + 1) * rows.shape[1], np.ascontiguousarray(rows).ravel())


def _binary(starts: np.ndarray, data: object) -> pa.Array:
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _NOTHING)


_HEADER = {"type": "map", "values": "bytes"}


def write_avro(batches: pa.RecordBatchReader, path: Path, name: str) -> int:
    """Write one deflated block a batch, and count the records. Every field may be null."""
    schema = record_schema(list(batches.schema), name)
    metadata = {"avro.schema": json.dumps(schema).encode(), "avro.codec": b"deflate"}
    marker, records = os.urandom(16), 0
    with path.open("wb") as file:
        file.write(b"Obj\x01")
        fastavro.schemaless_writer(file, _HEADER, metadata)
        file.write(marker)
        for batch in batches:
            if batch.num_rows:
                block = zlib.compress(joined_bytes(encode(batch.to_struct_array())), 1, wbits=-15)
                fastavro.schemaless_writer(file, "long", batch.num_rows)
                fastavro.schemaless_writer(file, "bytes", block)
                file.write(marker)
                records += batch.num_rows
    return records
