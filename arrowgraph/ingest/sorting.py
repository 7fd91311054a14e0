"""A stable sort of Arrow rows by integer columns, in bounded memory.

Rows are sorted in runs that fit in memory and parked on disk. A regular sample of the runs then
cuts them into key ranges that fit too. Every read and write is sequential, so unlike a database's
sort or a gather by position, it does not mind rows that are kilobytes wide.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowgraph.storage.features import single_array
from arrowgraph.storage.spill import spill, unspill

_SAMPLES_A_RUN = 1024
_SORTING_BYTES_A_ROW = 32


def sort_tables(
    tables: Iterable[pa.Table], keys: Sequence[str], scratch: Path, part_bytes: int
) -> Iterator[pa.Table]:
    """All rows in key order, ties in arrival order, as tables of about `part_bytes`."""
    runs: list[Path] = []
    held: list[pa.Table] = []
    held_bytes = 0

    def park() -> None:
        runs.append(scratch / f"run-{uuid.uuid4().hex}.arrow")
        spill(runs[-1], _sorted(held, keys))

    for table in tables:
        if not table.num_rows:
            continue
        if held and held_bytes + _cost(table) > part_bytes:
            park()
            held_bytes = 0
        held.append(table)
        held_bytes += _cost(table)
    if runs:
        park()
        yield from _merge(runs, keys, part_bytes)
    elif held:
        yield _sorted(held, keys)


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray | None:
    """The permutation that sorts by integer `keys`, the first foremost; None if it is the identity.

    NumPy sorts plain integers many times faster than it finds a stable order. So each pass packs
    as many key bits as fit above the row number, from the least significant up, and sorts those.
    """
    rows = len(keys[0])
    if rows < 2 or _is_sorted(keys):
        return None
    row_bits = (rows - 1).bit_length()
    order: np.ndarray | None = None
    for digit in _digits(keys, 64 - row_bits):
        packed = digit if order is None else digit[order]
        packed <<= np.uint64(row_bits)
        packed |= np.arange(rows, dtype=np.uint64)
        packed.sort()
        packed &= np.uint64((1 << row_bits) - 1)
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    return order


def _digits(keys: Sequence[np.ndarray], room: int) -> Iterator[np.ndarray]:
    """The keys' significant bits end to end, cut into uint64 digits of `room` bits, lowest first."""
    digit, used = np.zeros(len(keys[0]), np.uint64), 0
    for key in reversed(keys):
        lowest = key.min()
        left = (int(key.max()) - int(lowest)).bit_length()
        bits = np.subtract(key, lowest, dtype=np.int64).view(np.uint64)  # wraps to the true gap
        while left:
            taken = min(left, room - used)
            digit |= (bits & np.uint64((1 << taken) - 1)) << np.uint64(used)
            bits >>= np.uint64(taken)
            left, used = left - taken, used + taken
            if used == room:
                yield digit
                digit, used = np.zeros(len(key), np.uint64), 0
    if used:
        yield digit


def _is_sorted(keys: Sequence[np.ndarray]) -> bool:
    tied = np.ones(len(keys[0]) - 1, bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied &= key[1:] == key[:-1]
    return True


def _cost(table: pa.Table) -> int:
    return int(table.nbytes + _SORTING_BYTES_A_ROW * table.num_rows)


def _key_arrays(table: pa.Table, keys: Sequence[str]) -> list[np.ndarray]:
    return [single_array(table[key]).to_numpy() for key in keys]


def _sorted(tables: list[pa.Table], keys: Sequence[str]) -> pa.Table:
    """Empties `tables`, so that each column's unsorted copy is freed as soon as it is used."""
    table = pa.concat_tables(tables)
    tables.clear()
    order = stable_order(_key_arrays(table, keys))
    schema, columns = table.schema, table.columns
    del table
    for index in range(len(columns)):
        columns[index] = single_array(columns[index])
        if order is not None:
            columns[index] = columns[index].take(order)
    return pa.Table.from_arrays(columns, schema=schema)


def _merge(runs: list[Path], keys: Sequence[str], part_bytes: int) -> Iterator[pa.Table]:
    starts = [0] * len(runs)
    for cut in (*_cuts(runs, keys, part_bytes), None):
        pieces = []
        for number, path in enumerate(runs):
            run = unspill(path)  # mapped afresh, so that pages of earlier parts are let go
            end = run.num_rows if cut is None else _rows_before(run, number, keys, cut)
            pieces.append(run.slice(starts[number], end - starts[number]))
            starts[number] = end
        yield _sorted(pieces, keys)
    for path in runs:
        path.unlink()


def _cuts(runs: list[Path], keys: Sequence[str], part_bytes: int) -> list[list[int]]:
    """The rows at which parts begin, each as its key, its run and its place in that run."""
    samples, costs = [], []
    for number, path in enumerate(runs):
        run = unspill(path)
        rows = np.arange(0, run.num_rows, -(-run.num_rows // _SAMPLES_A_RUN))
        columns = [key[rows] for key in _key_arrays(run, keys)]
        samples.append(np.column_stack([*columns, np.full(len(rows), number), rows]))
        costs.append(np.full(len(rows), _cost(run) / len(rows)))
    sample = np.concatenate(samples)
    order = np.lexsort(sample.T[::-1])
    part = np.cumsum(np.concatenate(costs)[order]) // part_bytes
    cuts: list[list[int]] = sample[order[1:][np.diff(part) > 0]].tolist()
    return cuts


def _rows_before(run: pa.Table, number: int, keys: Sequence[str], cut: list[int]) -> int:
    *cut_key, cut_run, cut_row = cut
    if number == cut_run:
        return cut_row
    low, high = 0, run.num_rows
    for key, value in zip(_key_arrays(run, keys), cut_key, strict=True):
        tied, typed = key[low:high], key.dtype.type(value)
        low, high = low + tied.searchsorted(typed), low + tied.searchsorted(typed, "right")
    return int(high if number < cut_run else low)
