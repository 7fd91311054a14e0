"""The flat arrays inside a table's structs and lists."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Leaf:
    """`path` is dotted through structs; `row_of` gives the table's row for a place in `cells`."""

    path: str
    cells: pa.Array
    row_of: Callable[[int], int]


def leaves_of(table: pa.Table) -> list[Leaf]:
    leaves = []

    def collect(leaf: Leaf) -> pa.Array:
        leaves.append(leaf)
        return leaf.cells

    with_leaves(table, collect)
    return leaves


def with_leaves(table: pa.Table, change: Callable[[Leaf], pa.Array]) -> pa.Table:
    """The table with each leaf replaced by `change(leaf)`, which has the same length."""
    columns = [
        _changed(Leaf(name, column.combine_chunks(), int), change)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, table.column_names)


def _changed(node: Leaf, change: Callable[[Leaf], pa.Array]) -> pa.Array:
    array = node.cells
    if not pa.types.is_nested(array.type):
        return change(node)
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(array.type):
        names = array.type.names
        children = [
            _changed(Leaf(f"{node.path}.{name}", child, node.row_of), change)
            for name, child in zip(names, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(children, names, mask=mask) if names else array
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        items = Leaf(node.path, array.flatten(), lambda at: node.row_of(at // size))
        return pa.FixedSizeListArray.from_arrays(_changed(items, change), size)
    offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int32)
    items = Leaf(
        node.path,
        array.values[offsets[0] : offsets[-1]],
        lambda at: node.row_of(int(np.searchsorted(offsets, at + offsets[0], "right")) - 1),
    )
    return pa.ListArray.from_arrays(offsets - offsets[0], _changed(items, change), mask=mask)
