"""Slot payloads as Arrow feature columns: the inverse of `encoding`."""

import numpy as np
import pyarrow as pa

from arrowgraph.binary.ragged import Ragged, join, offsets_of, positions_of, to_binary
from arrowgraph.exceptions import InputError
from arrowgraph.storage.feature_types import kind_of


def decode_slot(slot: Ragged, arrow_type: pa.DataType) -> pa.Array:
    """Each row's bytes as `arrow_type`, and null where there are none.

    The type is binary, text, a list of numbers, or sparse or versioned. Raises `InputError`,
    with only the cause, if some row cannot be of that type.
    """
    filled = slot.sizes > 0
    slot = Ragged(slot.data, slot.starts[filled], slot.sizes[filled])
    match kind_of(arrow_type):
        case "dense":
            column = _dense(slot, arrow_type.value_type)
        case "sparse":
            column = _sparse(slot, arrow_type)
        case "versioned":
            column = _versioned(slot, arrow_type)
        case _:
            try:
                column = to_binary(join([slot], len(slot.sizes))).cast(arrow_type)
            except pa.ArrowInvalid as error:
                raise InputError("a value is not UTF-8") from error
    return column if filled.all() else column.take(pa.array(filled.cumsum() - 1, mask=~filled))


def _dense(slot: Ragged, value_type: pa.DataType) -> pa.Array:
    stored = pa.uint8() if pa.types.is_boolean(value_type) else value_type
    counts, spare = np.divmod(slot.sizes, stored.byte_width)
    _require(spare == 0, slot, f"a whole number of {stored.byte_width}-byte elements")
    buffers = [None, pa.py_buffer(join([slot], len(counts)).data)]
    return _lists(counts, pa.Array.from_buffers(stored, counts.sum(), buffers).cast(value_type))


def _sparse(slot: Ragged, arrow_type: pa.DataType) -> pa.Array:
    value_type = arrow_type.field("values").type.value_type
    _require(slot.sizes > 16, slot, "a sparse vector")
    numbers, widths = _read(slot, 0, 2, np.uint32).reshape(-1, 2).T.astype(np.int64)
    counts, header = numbers // widths.clip(min=1), 8 + 8 * numbers
    sizes = header + counts * -(-value_type.bit_width // 8)
    _require((counts * widths == numbers) & (sizes == slot.sizes), slot, "such a sparse vector")
    points = _lists(np.repeat(widths, counts), pa.array(_read(slot, 8, numbers, np.int64)))
    values = _dense(Ragged(slot.data, slot.starts + header, slot.sizes - header), value_type)
    return pa.StructArray.from_arrays([_lists(counts, points), values], fields=list(arrow_type))


def _versioned(slot: Ragged, arrow_type: pa.DataType) -> pa.Array:
    expected = "a versioned vector"
    _require(slot.sizes >= 4, slot, expected)
    counts = _read(slot, 0, 1, np.int32).astype(np.int64)
    header = 12 + 16 * counts
    _require((counts > 0) & (header <= slot.sizes), slot, expected)
    offsets, firsts = _read(slot, 4 + 8 * counts, counts + 1, np.int64), offsets_of(counts + 1)
    versions = positions_of(firsts[:-1], counts)
    starts, stops = offsets[versions], offsets[versions + 1]
    ascending = np.logical_and.reduceat(starts <= stops, offsets_of(counts)[:-1])
    inside = (offsets[firsts[:-1]] == header) & (offsets[firsts[1:] - 1] <= slot.sizes)
    _require(ascending & inside, slot, expected)
    version_type = arrow_type.value_type
    values = _dense(
        Ragged(slot.data, np.repeat(slot.starts, counts) + starts, stops - starts),
        version_type.field("values").type.value_type,
    )
    times = pa.array(_read(slot, 4, counts, np.int64))
    return _lists(counts, pa.StructArray.from_arrays([times, values], fields=list(version_type)))


def _read(slot: Ragged, at: int | np.ndarray, count: int | np.ndarray, dtype: type) -> np.ndarray:
    """`count` numbers from byte `at` of each row. The caller has checked that they are inside."""
    sizes = np.broadcast_to(count, slot.sizes.shape) * np.dtype(dtype).itemsize
    return join([Ragged(slot.data, slot.starts + at, sizes)], len(sizes)).data.view(dtype)


def _lists(counts: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets_of(counts), pa.int32()), values)


def _require(holds: np.ndarray, slot: Ragged, expected: str) -> None:
    if not holds.all():
        raise InputError(f"a value of {slot.sizes[np.argmin(holds)]:,} bytes is not {expected}")
