"""Distinct values, and look-ups in a small table of integer rows."""

import numpy as np

from arrowgraph._jit import inline, kernel


def distinct(*arrays: np.ndarray) -> np.ndarray:
    """The values of all arrays, once each and ascending. Several times faster than np.unique."""
    values = np.concatenate(arrays, axis=None)
    values.sort()
    first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values[first]


def as_rows(*columns: np.ndarray) -> np.ndarray:
    """int64 `[n, len(columns)]`."""
    return np.stack(columns, axis=1, dtype=np.int64)


def row_order(rows: np.ndarray) -> np.ndarray:
    """The order that sorts rows by their first column, then their second, and so on."""
    return np.lexsort(rows.T[::-1])


def distinct_rows(*columns: np.ndarray) -> np.ndarray:
    """The rows that the columns form, once each and sorted."""
    rows = as_rows(*columns)
    rows = rows[row_order(rows)]
    first = np.ones(len(rows), np.bool_)
    first[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return rows[first]


def find_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row's position in the sorted `table`, or -1."""
    found = floor_rows(table, rows)
    if len(table):
        found[(table[found] != rows).any(axis=1)] = -1
    return found


@kernel
def floor_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each row, the position of the last one in the sorted `table` not above it, or -1."""
    found = np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if _is_above(table, middle, rows, index):
                high = middle
            else:
                low = middle + 1
        found[index] = low - 1
    return found


@inline
def _is_above(table: np.ndarray, position: int, rows: np.ndarray, index: int) -> bool:
    column = 0
    while column < table.shape[1] - 1 and table[position, column] == rows[index, column]:
        column += 1
    return table[position, column] > rows[index, column]
