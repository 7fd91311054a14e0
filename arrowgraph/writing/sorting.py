"""A stable sort of Arrow rows by integer columns, in bounded memory and independent steps.

Rows are sorted in runs that fit in memory and set aside. A regular sample of the runs then
cuts them into key ranges that fit too. Every read and write is sequential, so unlike a database's
sort or a gather by position, it does not mind rows that are kilobytes wide.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowgraph.storage.features import single_array, take
from arrowgraph.storage.spill import Scratch, Spill

_SAMPLES_A_RUN = 1024
_SORTING_BYTES_A_ROW = 32


@dataclass(frozen=True)
class Run:
    """Sorted rows. A row of `sample` is some row's key and then its place in the run."""

    spill: Spill
    cost: int
    sample: np.ndarray
    first_key: tuple[int, ...]
    last_key: tuple[int, ...]


class Cut(NamedTuple):
    """Just before row `row` of run `run`, whose key is `key`; by default, before all such keys."""

    key: tuple[int, ...]
    run: int = -1
    row: int = 0


@dataclass(frozen=True)
class Part:
    """The rows of `runs`, by their numbers, from one cut up to the next. None is the very end."""

    runs: Mapping[int, Spill]
    keys: Sequence[str]
    start: Cut | None
    end: Cut | None

    def read(self) -> pa.Table:
        """The rows in key order, ties in the order of the runs."""
        pieces: list[pa.Table] = []
        for number, spill in self.runs.items():
            run = spill.read()
            keys = _key_arrays(run, self.keys)
            start = 0 if self.start is None else _rows_before(self.start, keys, number)
            end = run.num_rows if self.end is None else _rows_before(self.end, keys, number)
            if end > start or not pieces:
                pieces.append(run.slice(start, end - start))
        return _sorted(pieces, self.keys)


def sorting_cost(size: int, rows: int) -> int:
    """The bytes that rows count for against a run's or a part's limit."""
    return size + _SORTING_BYTES_A_ROW * rows


def write_runs(
    tables: Iterable[pa.Table], keys: Sequence[str], scratch: Scratch, run_bytes: int
) -> list[Run]:
    runs = []
    for held in gathered(tables, run_bytes):
        table = _sorted(held, keys)
        rows = np.arange(0, table.num_rows, -(-table.num_rows // _SAMPLES_A_RUN))
        sample = np.column_stack([*(key[rows] for key in _key_arrays(table, keys)), rows])
        first, last = (tuple(table[key][row].as_py() for key in keys) for row in (0, -1))
        cost = sorting_cost(table.nbytes, table.num_rows)
        runs.append(Run(scratch.put(table), cost, sample, first, last))
        del table
    return runs


def plan_parts(
    runs: Sequence[Run], keys: Sequence[str], part_bytes: int, also_at: Iterable[Cut] = ()
) -> list[Part]:
    """Parts of about `part_bytes` or less that, in order, hold every row once."""
    if not runs:
        return []
    sample = np.concatenate(
        [np.insert(run.sample, len(keys), number, axis=1) for number, run in enumerate(runs)]
    )
    costs = np.concatenate([np.full(len(run.sample), run.cost / len(run.sample)) for run in runs])
    order = np.lexsort(sample.T[::-1])
    before = np.cumsum(costs[order]) - costs[order]
    even = costs.sum() / np.ceil(costs.sum() / part_bytes)
    starts = sample[order[1:][np.diff(before // even) > 0]].tolist()
    cuts = sorted([*(Cut(tuple(key), run, row) for *key, run, row in starts), *also_at])
    parts = []
    for start, end in pairwise([None, *cuts, None]):
        reaching = {
            number: run.spill
            for number, run in enumerate(runs)
            if (start is None or start.key <= run.last_key)
            and (end is None or run.first_key <= end.key)
        }
        parts.append(Part(reaching or {0: runs[0].spill}, keys, start, end))  # for the columns
    return parts


def remove_runs(runs: Iterable[Run]) -> None:
    for run in runs:
        run.spill.discard()


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray | None:
    """The permutation that sorts by integer `keys`, the first foremost; None if it is the identity.

    NumPy sorts plain integers several times faster than it or Arrow finds a stable order. So each
    pass packs as many key bits as fit above the row number, lowest first, and sorts those.
    """
    rows = len(keys[0])
    if rows < 2 or is_sorted(keys):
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


def is_sorted(keys: Sequence[np.ndarray]) -> bool:
    tied = np.ones(len(keys[0]) - 1, bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied &= key[1:] == key[:-1]
    return True


def _digits(keys: Sequence[np.ndarray], room: int) -> Iterator[np.ndarray]:
    """The keys' significant bits end to end, as uint64 digits of `room` bits, lowest first."""
    digit, used = np.zeros(len(keys[0]), np.uint64), 0
    for key in reversed(keys):
        lowest = key.min()
        left = (int(key.max()) - int(lowest)).bit_length()
        if not left:
            continue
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


def gathered(tables: Iterable[pa.Table], limit: int) -> Iterator[list[pa.Table]]:
    held: list[pa.Table] = []
    cost = 0
    for table in tables:
        more = sorting_cost(table.nbytes, table.num_rows)
        if held and cost + more > limit:
            yield held
            held, cost = [], 0
        if table.num_rows:
            held.append(table)
            cost += more
    if held:
        yield held


def _key_arrays(table: pa.Table, keys: Sequence[str]) -> list[np.ndarray]:
    return [single_array(table[key]).to_numpy() for key in keys]


def _sorted(tables: list[pa.Table], keys: Sequence[str]) -> pa.Table:
    """Empties `tables`, so that each column's unsorted copy is freed as soon as it is used."""
    table = pa.concat_tables(tables)
    tables.clear()
    schema, columns = table.schema, table.columns
    del table
    places = [schema.get_field_index(key) for key in keys]
    for index in places:
        columns[index] = single_array(columns[index])
    if (order := stable_order([columns[index].to_numpy() for index in places])) is not None:
        for index in range(len(columns)):
            columns[index] = single_array(columns[index])
            columns[index] = take(columns[index], order)
    return pa.Table.from_arrays(columns, schema=schema)


def _rows_before(cut: Cut, keys: Sequence[np.ndarray], run: int) -> int:
    if run == cut.run:
        return cut.row
    low, high = 0, len(keys[0])
    for key, value in zip(keys, cut.key, strict=False):
        tied, typed = key[low:high], key.dtype.type(value)
        low, high = (
            low + int(tied.searchsorted(typed)),
            low + int(tied.searchsorted(typed, "right")),
        )
    return high if run < cut.run else low
