"""The Avro schema for Arrow columns."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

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
