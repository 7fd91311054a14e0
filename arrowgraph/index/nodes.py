"""Node columns by id. They stay in file order, so an append only ever extends them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arrowgraph.exceptions import InvalidNodeIDError
from arrowgraph.index.arrays import Cache, chunk_ranges
from arrowgraph.index.columns import NODES, Column
from arrowgraph.index.rows import take_rows
from arrowgraph.index.shelf import Built, Draft, Recipe
from arrowgraph.index.timeline import Timeline
from arrowgraph.storage.features import features_by_type

_INT64 = np.dtype(np.int64)


class NodeIndex:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._cache: Cache[Any, Any] = Cache()

    def ids(self, of_type: int | None) -> np.ndarray:
        directory = self._directory().arrays
        if of_type is None:
            return directory["ids"].private(0, directory["ids"].rows)
        if of_type not in self._cache:
            types = self._timeline[self._timeline.own.type[NODES]].values
            ids, rows = directory["ids"].values, directory["rows"].values
            matching = self._timeline.store.shelf.scratch(ids.dtype)
            for start, stop in chunk_ranges(0, len(ids), 16):
                matching.append(ids[start:stop][types[rows[start:stop]] == of_type])
            self._cache[of_type] = matching.finish()
        return self._cache[of_type].private(0, self._cache[of_type].rows)

    def values(self, column: Column, ids: np.ndarray, width: int | None) -> np.ndarray:
        directory = self._directory().arrays
        positions, found = locate(directory["ids"].values, ids)
        check_found(ids, found)
        rows = np.full(len(ids), -1)
        rows[found] = directory["rows"].values[positions[found]]
        if column.features is None:
            values = np.full(len(ids), column.missing, column.dtype)
            values[found] = self._timeline[column].values[rows[found]]
            return values
        if _differs_by_type(column):
            return self._values_by_type(
                column, rows, column.row_shape[0] if width is None else width
            )
        return take_rows(self._timeline[column].values, rows)

    def whole(self, column: Column) -> np.ndarray | None:
        """The column without a copy, if its row i is node i."""
        size = self._timeline.store.meta.max_node_id + 1
        directory = self._directory()
        in_place = directory.notes["in_order"] and directory.arrays["ids"].rows == size
        if in_place and not _differs_by_type(column):
            return self._timeline[column].private(0, size)
        return None

    def _values_by_type(self, column: Column, rows: np.ndarray, width: int) -> np.ndarray:
        values = np.zeros((len(rows), width), column.dtype)
        types = self._timeline[self._timeline.own.type[NODES]].values[rows]
        for number in np.unique(types[rows >= 0]).tolist():
            if (built := self._matrix_of_type(column, number)) is not None:
                chosen = np.flatnonzero((types == number) & (rows >= 0))
                positions = locate(built.arrays["rows"].values, rows[chosen])[0]
                block = built.arrays["values"].values[positions, :width]
                values[chosen, : block.shape[1]] = block
        return values

    def _matrix_of_type(self, column: Column, number: int) -> Built | None:
        """One type's rows at its own width, so that narrow types take no room for padding."""
        if (column.name, number) not in self._cache:
            by_type = features_by_type(column.features or ())
            features = tuple(
                replace(each, types=None) for each in by_type.get(number, by_type[None])
            )
            sources = tuple(dict.fromkeys(["type", *(each.column for each in features)]))
            own = replace(column, sources=sources, features=features)
            recipe = Recipe(
                f"{own.name}-{number}",
                self._timeline.files(NODES),
                {"values": (own.dtype, own.row_shape), "rows": (_INT64, ())},
                partial(self._build_matrix, own, number),
            )
            shelf = self._timeline.store.shelf
            self._cache[column.name, number] = shelf.get(recipe) if features else None
        return self._cache[column.name, number]

    def _build_matrix(self, column: Column, number: int, draft: Draft) -> None:
        first = self._timeline.rows_in(NODES, draft.done)
        files = self._timeline.files(NODES)[draft.done :]
        for nodes in self._timeline.store.scan(NODES, column.sources, files):
            chosen = np.flatnonzero(nodes["type"].to_numpy() == number)
            draft.writers["values"].append(column.extract(nodes.take(chosen)))
            draft.writers["rows"].append(first + chosen)
            first += nodes.num_rows

    def _directory(self) -> Built:
        """The ids in ascending order, and the row of each."""
        if "directory" not in self._cache:
            column = self._timeline.own.id[NODES]
            ids = self._timeline[column].values
            recipe = Recipe(
                f"directory-{column.name}",
                self._timeline.files(NODES),
                {"ids": (column.dtype, ()), "rows": (_INT64, ())},
                partial(self._build_directory, ids),
                partial(self._only_higher_ids, ids),
            )
            self._cache["directory"] = self._timeline.store.shelf.get(recipe)
        return self._cache["directory"]

    def _only_higher_ids(self, ids: np.ndarray, done: int) -> bool:
        old = self._timeline.rows_in(NODES, done)
        return old in (0, len(ids)) or bool(ids[:old].max() < ids[old:].min())

    def _build_directory(self, ids: np.ndarray, draft: Draft) -> None:
        ranges = list(chunk_ranges(self._timeline.rows_in(NODES, draft.done), len(ids), 16))
        chunks = (
            {"id": ids[start:stop], "place": np.arange(start, stop)} for start, stop in ranges
        )
        in_order = all((np.diff(ids[start : stop + 1]) > 0).all() for start, stop in ranges)
        draft.notes["in_order"] = in_order and draft.notes.get("in_order", True)
        # Where a node has two rows, the later one declares it.
        query = "SELECT id, max(place) AS place FROM unsorted GROUP BY id ORDER BY id"
        for chunk in chunks if in_order else self._timeline.store.shelf.sort(query, chunks):
            draft.writers["ids"].append(chunk["id"])
            draft.writers["rows"].append(chunk["place"])


def _differs_by_type(column: Column) -> bool:
    return column.features is not None and "type" in column.sources


def check_found(ids: np.ndarray, found: np.ndarray) -> None:
    """Raise for a node id that is neither found nor padding."""
    if len(unknown := ids[~found & (ids != -1)]):
        raise InvalidNodeIDError(f"The graph has no node with id {unknown[0]}.")


def locate(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each wanted value's position, and whether it is really there."""
    if not len(ascending):
        return np.zeros(wanted.shape, np.int64), np.zeros(wanted.shape, bool)
    first, last = int(ascending[0]), int(ascending[-1])
    within = wanted.clip(first, last)
    if last - first == len(ascending) - 1:
        return within - first, within == wanted
    # With another dtype, NumPy would convert the whole of `ascending`.
    positions = np.searchsorted(ascending, within.astype(ascending.dtype))
    return positions, ascending[positions] == wanted
