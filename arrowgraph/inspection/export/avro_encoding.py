"""Avro's binary encoding, a column at a time: each function gives every value's bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.inspection.export.avro_schema import written_type
from arrowgraph.storage.feature_types import is_list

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
