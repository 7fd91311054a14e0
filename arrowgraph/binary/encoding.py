"""Arrow feature columns as DeepGNN's slot payloads."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary.ragged import Ragged, join, offsets_of, positions_of, to_binary
from arrowgraph.exceptions import ArgumentTypeError, InputError
from arrowgraph.storage.feature_types import is_list, kind_of
from arrowgraph.storage.features import single_array


def encode_slots(slots: Sequence[Sequence[pa.Array]], rows: int) -> tuple[pa.Array, pa.Array]:
    """The `slot_sizes` and `payload` columns of `layout.RECORDS`.

    Each slot lists the columns that may fill it, and a row takes the first that is not null. A
    row's null slots are empty, and those at its end are dropped. A null inside a list becomes 0,
    and a decimal a float64.
    """
    if rows and slots and (blocks := _even_blocks(slots, rows)):
        return _side_by_side(blocks, rows)
    sizes = np.zeros((rows, len(slots)), np.int64)
    counts = np.zeros(rows, np.int64)
    parts = []
    for slot, columns in enumerate(slots):
        filled = np.zeros(rows, bool)
        for column in map(single_array, columns):
            if column.null_count == rows:
                continue
            chosen = column.is_valid().to_numpy(zero_copy_only=False) & ~filled
            filled |= chosen
            parts.append(_encode(column).only(chosen))
            sizes[:, slot] += parts[-1].sizes
        counts[filled] = slot + 1
    kept = sizes[np.arange(len(slots)) < counts[:, None]]
    slot_sizes = pa.ListArray.from_arrays(pa.array(offsets_of(counts), pa.int32()), kept)
    return slot_sizes, to_binary(join(parts, rows))


def _even_blocks(slots: Sequence[Sequence[pa.Array]], rows: int) -> list[np.ndarray] | None:
    """Each slot as uint8 `[rows, bytes]`, in the usual case of equally many numbers in each row."""
    blocks = []
    for columns in slots:
        if len(columns) != 1 or columns[0].null_count or kind_of(columns[0].type) != "dense":
            return None
        column = single_array(columns[0])
        if is_list(column.type):
            if np.ptp(pc.list_value_length(column).to_numpy()):
                return None
            column = column.flatten()
        blocks.append(_numbers(column).view(np.uint8).reshape(rows, -1))
    return blocks


def _side_by_side(blocks: Sequence[np.ndarray], rows: int) -> tuple[pa.Array, pa.Array]:
    widths, steps = np.array([block.shape[1] for block in blocks]), np.arange(rows + 1)
    data = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
    offsets = pa.array(steps * len(blocks), pa.int32())
    payload = Ragged(data.reshape(-1), steps[:-1] * widths.sum(), np.full(rows, widths.sum()))
    return pa.ListArray.from_arrays(offsets, np.tile(widths, rows)), to_binary(payload)


def _encode(column: pa.Array) -> Ragged:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    match kind_of(column.type):
        case "dense":
            return _dense(column)
        case "text" | "bytes":
            return Ragged.from_arrow(column)
        case "sparse":
            return _sparse(column)
        case "versioned":
            return _versioned(column)
    raise ArgumentTypeError(
        f"A column of {column.type} cannot be a feature. Features are numbers, lists of numbers, "
        "text, bytes, and sparse or versioned vectors."
    )


def _dense(column: pa.Array) -> Ragged:
    if is_list(column.type):
        return Ragged.packed(_numbers(column.flatten()), _lengths(column))
    return Ragged.packed(_numbers(column), np.ones(len(column), np.int64))


def _sparse(column: pa.Array) -> Ragged:
    coordinates, values = column.flatten()
    points, counts = coordinates.flatten(), _lengths(coordinates)
    present = (counts > 0) & (_lengths(values) > 0)
    point_widths, firsts = _lengths(points), offsets_of(counts)
    widths = np.append(point_widths, 0)[firsts[:-1]]
    uneven = present & (counts != _lengths(values))
    if uneven.any() or (point_widths != np.repeat(widths, counts)).any():
        raise InputError(
            "A sparse feature needs one list of coordinates for each value, and all its lists "
            "equally long."
        )
    header = np.stack([counts * widths, widths], axis=1).astype(np.uint32)
    parts = [
        Ragged.packed(header, np.full(len(column), 2)),
        Ragged.packed(_numbers(points.flatten().cast(pa.int64())), counts * widths),
        _dense(values),
    ]
    return join(parts, len(column)).only(present & (widths > 0))


def _versioned(column: pa.Array) -> Ragged:
    rows, counts = len(column), _lengths(column)
    times, values = column.flatten().flatten()
    versions, firsts = _dense(values), offsets_of(counts)
    bounds = offsets_of(versions.sizes)
    starts = bounds[firsts[:-1]]
    header_sizes = 12 + 16 * counts
    offsets = bounds[positions_of(firsts[:-1], counts + 1)]
    offsets += np.repeat(header_sizes - starts, counts + 1)
    parts = [
        Ragged.packed(counts.astype(np.int32), np.ones(rows, np.int64)),
        Ragged.packed(_numbers(times.cast(pa.int64())), counts),
        Ragged.packed(offsets, counts + 1),
        Ragged(versions.data, starts, bounds[firsts[1:]] - starts),
        Ragged.packed(np.zeros(rows, np.int64), np.ones(rows, np.int64)),
    ]
    return join(parts, rows).only(counts > 0)


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def _numbers(column: pa.Array) -> np.ndarray:
    """The column's bit patterns, with 0 for a null."""
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    bits = column.view(pa.type_for_alias(f"uint{column.type.bit_width}"))
    return (bits.fill_null(0) if bits.null_count else bits).to_numpy()
