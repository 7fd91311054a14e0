"""Builds Arrow arrays over the kernel's outputs, without copying where the layouts agree."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.reading.avro.program import Program
from arrowgraph.reading.avro.schema import Node, arrow_type, merged_type


class ColumnError(Exception):
    """A value does not fit its type. The reader adds the file's name and the place."""


class Columns:
    """The decoded form of some blocks. `outputs` are uint8 arrays, which the results share."""

    def __init__(self, program: Program, outputs: Sequence[np.ndarray], schema_text: str) -> None:
        self._first_output = program.outputs
        self._outputs = outputs
        self._schema_text = schema_text

    def size(self, node: Node, length: int) -> int:
        """About how many bytes `array` takes. Nulls and enums can make it far more than stored."""
        return length * slot_size(node) + self._item_size(node, length)

    def _item_size(self, node: Node, length: int) -> int:
        if node.kind in ("array", "map"):
            items = int(self._offsets(node)[-1])
            return sum(self.size(child, items) for child in node.children)
        if node.kind in ("string", "bytes", "recursive") and self._is_ragged(node):
            return len(self._output(node, 1))
        return sum(self._item_size(child, length) for child in node.children)

    def array(self, node: Node, length: int) -> pa.Array:
        kind, value_type = node.kind, arrow_type(node)
        if kind == "null":
            return pa.nulls(length)
        if kind == "absent":
            return pa.repeat(node.default, length)
        if kind == "union":
            return self._union(node, length)
        if kind == "record":
            fields = [self.array(child, length) for child in node.children]
            if not fields:
                return pa.repeat(True, length)
            return pa.StructArray.from_arrays(fields, fields=list(value_type))
        if kind in ("array", "map"):
            offsets = self._offsets(node)
            items = [self.array(child, int(offsets[-1])) for child in node.children]
            return (pa.ListArray if kind == "array" else pa.MapArray).from_arrays(offsets, *items)
        if kind == "recursive":
            return self._json(node, self._ragged(node, pa.binary(), length))
        if self._is_ragged(node):
            return self._ragged(node, value_type, length)
        return self._fixed_width(node, value_type, length)

    def _fixed_width(self, node: Node, value_type: pa.DataType, length: int) -> pa.Array:
        data = self._output(node)
        if node.kind == "boolean":
            return pa.array(data.view(np.bool_))
        if node.kind == "enum":
            return pa.array(node.symbols, pa.string()).take(data.view(np.int32))
        if node.kind == "fixed" and not pa.types.is_decimal(value_type):
            return _fixed(data.reshape(length, node.size), value_type)
        array = pa.Array.from_buffers(value_type, length, [None, pa.py_buffer(data)])
        if pa.types.is_decimal(value_type):
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                raise ColumnError(
                    f"a decimal in {node.name!r} has more than its {value_type.precision} digits"
                ) from None
        return array

    def _union(self, node: Node, length: int) -> pa.Array:
        tags = self._output(node).view(np.int32)
        merged = merged_type(node)
        spread, present = [], np.zeros(length, np.bool_)
        for tag, branch in enumerate(node.children):
            if branch.kind == "null":
                continue
            taken = tags == tag
            present |= taken
            values = self.array(branch, int(np.count_nonzero(taken)))
            if len(values) < length:
                values = values.take(pa.array(np.cumsum(taken) - 1, mask=~taken))
            spread.append(values)
        if merged is None:
            names = [branch.name for branch in node.branches]
            return pa.StructArray.from_arrays(spread, names, mask=pa.array(~present))
        if len(spread) <= 1:
            return spread[0] if spread else pa.nulls(length)
        return pc.coalesce(*(values.cast(merged) for values in spread))

    def _json(self, node: Node, encoded: pa.Array) -> pa.Array:
        """Arrow has no recursive types, so fastavro reads the bytes that the kernel checked."""
        import fastavro

        assert node.target is not None
        try:
            named: dict[str, Any] = {}
            fastavro.parse_schema(json.loads(self._schema_text), named)
            schema = {**named[node.target.full_name], "__fastavro_parsed": True}
            schema["__named_schemas"] = named
            values = [
                fastavro.schemaless_reader(io.BytesIO(b), schema) for b in encoded.to_pylist()
            ]
        except Exception as error:  # fastavro has no base class for its errors
            raise ColumnError(f"{node.name!r} cannot be read ({error!r})") from None
        texts = [json.dumps(value, ensure_ascii=False, default=_json_text) for value in values]
        return pa.array(texts, pa.string())

    def _is_ragged(self, node: Node) -> bool:
        return node.kind != "fixed" and node.kind != "enum" and node.leaf_type in _RAGGED

    def _ragged(self, node: Node, value_type: pa.DataType, length: int) -> pa.Array:
        buffers = [None, pa.py_buffer(self._offsets(node)), pa.py_buffer(self._output(node, 1))]
        return pa.Array.from_buffers(value_type, length, buffers)

    def _output(self, node: Node, which: int = 0) -> np.ndarray:
        return self._outputs[self._first_output[node] + which]

    def _offsets(self, node: Node) -> np.ndarray:
        offsets = self._output(node).view(np.int32)
        offsets[0] = 0
        return offsets


_RAGGED = (pa.string(), pa.binary())


def slot_size(node: Node) -> int:
    """About how many bytes a value takes in Arrow, null or not, without its items or text."""
    if node.kind in ("record", "union"):
        return 1 + sum(map(slot_size, node.children))
    if node.kind == "enum":
        return 4 + max(map(len, node.symbols), default=0)
    if node.kind == "absent":
        return 1 + int(pa.repeat(node.default, 1).nbytes)
    if node.leaf_type is not None and pa.types.is_decimal(node.leaf_type):
        return int(node.leaf_type.byte_width)
    return {"null": 1, "boolean": 1, "long": 8, "double": 8}.get(node.kind, 4)


def _fixed(rows: np.ndarray, value_type: pa.DataType) -> pa.Array:
    """Bytes, UUIDs or durations from uint8 `[n, size]`."""
    if pa.types.is_struct(value_type):
        return pa.StructArray.from_arrays(list(rows.view("<u4").T), fields=list(value_type))
    if value_type == pa.string():
        digits = np.frombuffer(rows.tobytes().hex().encode(), np.uint8).reshape(len(rows), 32)
        rows = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.ravel())]
    return pa.Array.from_buffers(value_type, len(rows), buffers)


def _json_text(value: Any) -> str:
    """Bytes are spelled as in Avro's own JSON encoding."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
