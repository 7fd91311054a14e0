"""Arrow batches as an Avro container file."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from fastavro.write import Writer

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
_BLOCK_BYTES = 1 << 20
_TIMESTAMP_UNITS = {"ms": "millis", "us": "micros", "ns": "nanos"}


def write_avro(batches: pa.RecordBatchReader, path: Path, name: str) -> int:
    """Write deflated blocks, and count the records. Every field may be null."""
    schema = _record_schema(list(batches.schema), name)
    as_dicts = "strict" if "map<" in str(batches.schema) else None  # asking costs ten times more
    with path.open("wb") as file:
        writer = Writer(file, schema, "deflate", _BLOCK_BYTES, compression_level=1)
        records = 0
        for batch in batches:
            rows = batch.to_struct_array()
            rows = rows.cast(_mapped(rows.type, _written_type))
            rows = rows.view(_mapped(rows.type, _as_ticks, _avro_names))
            for row in rows.to_pylist(maps_as_pydicts=as_dicts):
                writer.write(row)
            records += batch.num_rows
        writer.flush()
    return records


def _written_type(kind: pa.DataType) -> pa.DataType:
    """The type that Avro has and that holds every value of `kind`, if they differ."""
    if pa.types.is_dictionary(kind):
        return _written_type(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    return _STAND_INS.get(kind, kind)


def _record_schema(fields: Sequence[pa.Field], name: str) -> dict[str, Any]:
    """Avro allows few characters in a name; a changed one keeps its original as its `doc`."""
    described = []
    names = _avro_names([field.name for field in fields])
    for number, (field, allowed) in enumerate(zip(fields, names, strict=True)):
        entry = {"name": allowed}
        if allowed != field.name:
            entry["doc"] = field.name
            warnings.warn(f"In Avro, the column {field.name!r} is named {allowed!r}.", stacklevel=2)
        schema = _schema(field.type, f"{name}_{number}", field.name)
        described.append({**entry, "type": ["null", schema], "default": None})
    return {"type": "record", "name": name, "fields": described}


def _schema(kind: pa.DataType, name: str, column: str) -> Any:
    kind = _written_type(kind)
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
        return _record_schema(list(kind), name)
    if pa.types.is_map(kind) and _written_type(kind.key_type) == pa.large_string():
        return {"type": "map", "values": ["null", _schema(kind.item_type, name, column)]}
    if is_list(kind) and not pa.types.is_map(kind):
        return {"type": "array", "items": ["null", _schema(kind.value_type, name, column)]}
    raise ArgumentError(
        f"The column {column!r} holds {kind}, which Avro has no type for. Export to Parquet, or "
        "name the other columns in --columns (columns=)."
    )


def _avro_names(names: list[str]) -> list[str]:
    allowed, taken = [], set(names)
    for name in names:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", name)
            while name in taken:
                name += "_"
            taken.add(name)
        allowed.append(name)
    return allowed


def _as_ticks(kind: pa.DataType) -> pa.DataType:
    """Python's own times lack nanoseconds and far years, and fastavro reads naive ones as local."""
    if not pa.types.is_temporal(kind):
        return kind
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def _mapped(
    kind: pa.DataType,
    change: Callable[[pa.DataType], pa.DataType],
    rename: Callable[[list[str]], list[str]] = list,
) -> pa.DataType:
    """`kind` with each of its innermost types changed, and the fields of its structs renamed."""
    if pa.types.is_struct(kind):
        types = (_mapped(field.type, change, rename) for field in kind)
        return pa.struct(zip(rename([field.name for field in kind]), types, strict=True))
    if pa.types.is_map(kind):
        return pa.map_(change(kind.key_type), _mapped(kind.item_type, change, rename))
    if is_list(kind):
        return pa.large_list(_mapped(kind.value_type, change, rename))
    return change(kind)
