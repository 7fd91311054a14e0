"""Rows by position, faster than Arrow's own `take` where all cells are equally long."""

import numpy as np
import pyarrow as pa

from arrowgraph.storage.features import single_array


def take(column: pa.Array | pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """`column.take(rows)`, for at most as many rows as the column has.

    Arrow copies a list value by value, and a fixed-size cell at once. Vectors nearly always have
    one length, so they are taken as fixed-size cells and given their old offsets back.
    """
    column = single_array(column)
    kind = column.type
    is_list = isinstance(kind, pa.ListType)
    if not (is_list or kind == pa.large_binary()) or column.null_count or not len(column):
        return column.take(rows)
    dtype = np.int32 if is_list else np.int64
    offsets = np.frombuffer(column.buffers()[1], dtype)[column.offset :][: len(column) + 1]
    start, length = int(offsets[0]), int(offsets[1] - offsets[0])
    if (np.diff(offsets) != length).any():
        return column.take(rows)
    new_offsets = offsets[: len(rows) + 1] - start
    if not length:
        return column.slice(0, len(rows))
    if is_list:
        cells = pa.FixedSizeListArray.from_arrays(
            column.values.slice(start, length * len(column)), length
        )
        return pa.ListArray.from_arrays(new_offsets, cells.take(rows).values, kind)
    cells = pa.Array.from_buffers(
        pa.binary(length), len(column), [None, column.buffers()[2].slice(start)]
    )
    buffers = [None, pa.py_buffer(new_offsets), cells.take(rows).buffers()[1]]
    return pa.Array.from_buffers(kind, len(rows), buffers)


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return pa.Table.from_arrays(
        [take(column, rows) for column in table.columns], schema=table.schema
    )
