"""Node columns by id. They stay in file order, and each segment has a directory of its ids."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._memory import int64_at, prefetch
from arrowgraph.exceptions import InvalidNodeIDError
from arrowgraph.index.arrays import Array, Cache, chunk_ranges
from arrowgraph.index.columns import NODES, Column
from arrowgraph.index.parts import Draft, Recipe
from arrowgraph.index.rows import Reader, StoredColumn
from arrowgraph.index.sorting import Columns, sort_chunks
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling.rows import take_matrix
from arrowgraph.sampling.sorted_rows import distinct

_TOGETHER = 64  # searches that advance in step, so that their cache misses overlap


class Expected(NamedTuple):
    """A column for one batch's ascending `ids`, which was read ahead."""

    column: Column
    ids: np.ndarray
    values: np.ndarray


class NodeIndex:
    """A loader that plans its reads sees in `asked` which features are in use, and lists in
    `expected` those of the batches that it has just handed out.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._cache: Cache[Any, Any] = Cache()
        self.asked: Column | None = None
        self.expected: Cache[object, Sequence[Expected]] = Cache()

    def ids(self, of_type: int | None) -> np.ndarray:
        """Ascending."""
        directories = self._directories()
        if of_type is None and len(directories) == 1 and not len(self._deleted()):
            return directories[0][0].private(0, directories[0][0].rows)
        if of_type not in self._cache:
            self._deleted()  # built now, and not from within the recipe
            if of_type is not None:
                self._types()
            recipe = Recipe("ids", partial(self._list, of_type), "node ids", self._timeline.rows)
            self._cache[of_type] = self._timeline.store.parts.temporary(recipe).arrays["ids"]
        return self._cache[of_type].private(0, self._cache[of_type].rows)

    def values(self, column: Column, ids: np.ndarray, width: int | None) -> np.ndarray:
        """All of `reader`, at once."""
        if column.features is not None:
            self.asked = column
        for batches in list(self.expected.values()):
            for expected in (each for each in batches[::-1] if each.column is column):
                positions, found = locate(expected.ids, ids)
                if (found | (ids == -1)).all():
                    positions[~found] = -1
                    values = take_matrix(expected.values, positions)
                    return values if width is None else np.ascontiguousarray(values[:, :width])
        return self.reader(column, ids, width)(0, len(ids))

    def reader(self, column: Column, ids: np.ndarray, width: int | None = None) -> Reader:
        """For ranges of the 1-D `ids`: the column by id, a matrix cut to `width`.

        The id -1 gets `column.missing`. See `StoredColumn.reader` for when they are read.
        """
        rows = self._rows(ids)
        if has_gaps := rows.min(initial=0) < 0:
            check_found(ids, rows >= 0)
        if _differs_by_type(column):
            return self._by_type(column, rows, column.row_shape[0] if width is None else width)
        read = self._timeline[column].reader(rows)
        if column.features is not None or not has_gaps:
            return read
        missing = np.array(column.missing, column.dtype)
        return lambda start, stop: np.where(rows[start:stop] < 0, missing, read(start, stop))

    def whole(self, column: Column) -> np.ndarray | None:
        """The column without a copy, if its row i is node i."""
        size = self._timeline.store.meta.max_node_id + 1
        directories = [each for each in self._directories() if each[0].rows]
        ascend = all(rows is None for _, rows, _ in directories) and all(
            one[0].values[-1] < other[0].values[0] for one, other in pairwise(directories)
        )
        is_complete = self._timeline.rows == size and not len(self._deleted())
        if ascend and is_complete and not _differs_by_type(column):
            return self._timeline.read(column, 0, size)
        return None

    def known(self, ids: np.ndarray) -> np.ndarray:
        """Those that are nodes, as int64."""
        ids = ids.astype(np.int64)
        return ids[self._rows(ids) >= 0]

    def _rows(self, ids: np.ndarray) -> np.ndarray:
        """-1 for none."""
        rows = self._newest_rows(ids)
        if len(deleted := self._deleted()):
            rows[locate(deleted, rows)[1]] = -1
        return rows

    def _deleted(self) -> np.ndarray:
        """Ascending: the rows that have a tombstone, and no newer row in their place."""
        if not self._timeline.deletes.rows:
            return np.empty(0, np.int64)
        if "deleted" not in self._cache:
            self._directories()
            part = self._timeline.deletes_part("rows", "the deleted nodes", self._find_deleted)
            self._cache["deleted"] = part.arrays["rows"]
        return self._cache["deleted"].values

    def _find_deleted(self, draft: Draft) -> None:
        store = self._timeline.store
        files, tombstones = store.meta.tables[NODES].files, store.tombstones(NODES)
        rows = self._newest_rows(tombstones["id"].to_numpy())
        file_numbers = np.cumsum([file.rows or 0 for file in files]).searchsorted(rows, "right")
        versions = np.array([file.version for file in files])[file_numbers]
        deleted = rows[versions == tombstones["version"].to_numpy()]
        draft.writer("rows", np.int64).append(np.sort(deleted))

    def _newest_rows(self, ids: np.ndarray) -> np.ndarray:
        directories = self._directories()
        if len(directories) == 1 and (positions := _all_in(directories[0][0], ids)) is not None:
            places = directories[0][1]
            return positions if places is None else places.values[positions]
        rows = np.full(len(ids), -1)
        for listed, places, first_row in directories:
            positions, found = locate(listed.values, ids)
            if places is not None:
                positions = places.values[positions]
            np.add(positions, first_row, out=rows, where=found)
        return rows

    def _types(self) -> StoredColumn:
        return self._timeline[self._timeline.own.type[NODES]]

    def _by_type(self, column: Column, rows: np.ndarray, width: int) -> Reader:
        if len(rows) and rows[0] >= 0:  # mostly all have one type, whose rows follow one another
            matrix = self._matrix_of_type(column, int(self._types().take(rows[:1])[0]))
            is_fit = matrix is not None and matrix[0].row_shape == (width,)
            if matrix and is_fit and (positions := _all_in(matrix[1][0], rows)) is not None:
                return matrix[0].reader(positions)
        types, readers = self._types().take(rows)[known := rows >= 0], []
        is_one_type = len(types) and types.min() == types.max()
        for number in (types[:1] if is_one_type else distinct(types)).tolist():
            if (matrix := self._matrix_of_type(column, number)) is None:
                continue
            stored, listed = matrix
            if is_one_type and stored.row_shape == (width,):
                return stored.reader(_positions(listed, rows))
            chosen = np.flatnonzero(known)[types == number]
            readers.append((chosen, stored.reader(_positions(listed, rows[chosen]))))

        def read(start: int, stop: int) -> np.ndarray:
            values = np.zeros((stop - start, width), column.dtype)
            for chosen, read_type in readers:
                first, end = chosen.searchsorted([start, stop])
                block = read_type(first, end)[:, :width]
                values[chosen[first:end] - start, : block.shape[1]] = block
            return values

        return read

    def _matrix_of_type(
        self, column: Column, number: int
    ) -> tuple[StoredColumn, Sequence[Array]] | None:
        """One type's features at its own width, and their rows among all nodes."""
        if (column.name, number) not in self._cache:
            matrix = None
            if (own := column.of_type(number)) is not None:
                build = partial(self._build_matrix, own, number)
                parts = self._timeline.parts(f"{own.name}-{number}", "node features", build)
                stored = self._timeline.stored([part.arrays["values"] for part in parts])
                matrix = stored, [part.arrays["rows"] for part in parts]
            self._cache[column.name, number] = matrix
        return self._cache[column.name, number]

    def _build_matrix(self, column: Column, type: int, number: int, draft: Draft) -> None:
        segment, done = self._timeline.segments[number], 0
        values = draft.writer("values", column.dtype, column.row_shape)
        rows = draft.writer("rows", np.int64)
        for nodes in self._timeline.store.scan(NODES, column.sources, segment.files):
            chosen = np.flatnonzero(nodes["type"].to_numpy() == type)
            if len(chosen):
                values.append(column.extract(nodes.take(chosen)))
                rows.append(segment.first_row + done + chosen)
            done += nodes.num_rows
            draft.progress(done / max(segment.rows, 1))

    def _directories(self) -> list[tuple[Array, Array | None, int]]:
        """For each segment: its ids in ascending order, their rows there unless those ascend
        too, and its first row.
        """
        if "directories" not in self._cache:
            timeline, column = self._timeline, self._timeline.own.id[NODES]
            stored = timeline[column].arrays
            build = partial(self._build_directory, stored)
            parts = timeline.parts(f"directory-{column.name}", "node ids", build)
            self._cache["directories"] = [
                (part.arrays.get("ids", ids), part.arrays.get("rows"), segment.first_row)
                for part, ids, segment in zip(parts, stored, timeline.segments, strict=True)
            ]
        return self._cache["directories"]

    def _build_directory(self, stored: Sequence[Array], number: int, draft: Draft) -> None:
        ids = stored[number].values
        ranges = list(chunk_ranges(0, len(ids), 8))
        if all((np.diff(ids[start : stop + 1]) > 0).all() for start, stop in ranges):
            return
        writers = draft.writer("ids", ids.dtype), draft.writer("rows", np.int64)
        chunks = ([ids[start:stop], np.arange(start, stop)] for start, stop in ranges)
        for block in self._last_of_each(chunks):
            for writer, values in zip(writers, block, strict=True):
                writer.append(values)

    def _list(self, of_type: int | None, draft: Draft) -> None:
        output = draft.writer("ids", self._timeline.own.id_dtype)
        chunks = (
            [ids.private(*each)]
            for ids, _, _ in self._directories()
            for each in chunk_ranges(0, ids.rows, 8)
        )
        for [ids] in self._last_of_each(chunks):
            kept = (rows := self._rows(ids.astype(np.int64))) >= 0
            if of_type is not None:
                kept &= self._types().take(rows) == of_type
            output.append(ids[kept])

    def _last_of_each(self, chunks: Iterable[Columns]) -> Iterator[Columns]:
        """In the order of the first column, the last row that has each of its values."""
        held: Columns | None = None
        for block in sort_chunks(chunks, 1, self._timeline.store.parts.scratch):
            if held is not None and held[0][0] != block[0][0]:
                yield held
            is_last = np.append(block[0][1:] != block[0][:-1], False)
            yield [column[is_last] for column in block]
            held = [column[-1:] for column in block]
        if held is not None:
            yield held


def _all_in(ascending: Array, wanted: np.ndarray) -> np.ndarray | None:
    """The positions of `wanted`, if `ascending` has no gaps and has them all."""
    if not ascending.rows or not len(wanted):
        return None
    first, last = int(ascending.values[0]), int(ascending.values[-1])
    has_all = last - first == ascending.rows - 1 and first <= wanted.min() and wanted.max() <= last
    return wanted - first if has_all else None


def _positions(listed: Sequence[Array], rows: np.ndarray) -> np.ndarray:
    """Where `rows` are in the ascending arrays, laid end to end; -1 for nowhere."""
    positions = np.full(len(rows), -1)
    firsts = accumulate((each.rows for each in listed), initial=0)
    for each, first in zip(listed, firsts, strict=False):
        own, found = locate(each.values, rows)
        np.add(own, first, out=positions, where=found)
    return positions


def _differs_by_type(column: Column) -> bool:
    return column.features is not None and "type" in column.sources


def check_found(ids: np.ndarray, found: np.ndarray) -> None:
    """Raise for a node id that is neither found nor padding."""
    if len(unknown := ids[~found & (ids != -1)]):
        raise InvalidNodeIDError(f"The graph has no node with id {unknown[0]}.")


def locate(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each wanted value's position, and whether it is really there. No value is there twice."""
    if not len(ascending):
        return np.zeros(wanted.shape, np.int64), np.zeros(wanted.shape, bool)
    first, last = int(ascending[0]), int(ascending[-1])
    within = np.minimum(np.maximum(wanted, first), last)  # `clip` takes longer for a few
    if last - first == len(ascending) - 1:
        return within - first, within == wanted
    if wanted.size < _TOGETHER or first < 0:
        # With another dtype, NumPy would convert the whole of `ascending`.
        positions = np.searchsorted(ascending, within.astype(ascending.dtype))
    else:
        # A value lies at most as many places before its own number as there are gaps.
        span = min(last - first + 2 - len(ascending), len(ascending))
        positions = (np.subtract(within, first, dtype=np.int64) - (span - 1)).clip(
            0, len(ascending) - span
        )
        ascending, keys = np.ascontiguousarray(ascending), within.astype(np.int64).reshape(-1)
        flat = positions.reshape(-1)
        _bisect(ascending.ctypes.data, ascending.itemsize, keys, flat, span)
        positions = flat.reshape(wanted.shape)
    return positions, ascending[positions] == wanted


@borrowing
def _bisect(values: int, size: int, keys: np.ndarray, starts: np.ndarray, span: int) -> None:
    """Move each start to the first of the `span` values from there that reaches its key."""
    mask = 0xFFFFFFFF if size == 4 else -1
    for first in range(0, len(keys), _TOGETHER):
        left = span
        while left > 1:
            half = left >> 1
            left -= half
            for at in range(first, min(first + _TOGETHER, len(keys))):
                # Never the last value, so reading 8 bytes of it stays within the array.
                value = int64_at(values + size * (starts[at] + half - 1)) & mask
                starts[at] += half * (value < keys[at])
                prefetch(values + size * (starts[at] + (left >> 1) - 1))
