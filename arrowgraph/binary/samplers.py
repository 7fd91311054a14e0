"""Random nodes and edges of a `MemoryGraph`, from its alias files."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from arrowgraph._memory import address_of
from arrowgraph.binary.alias import TABLE, draw_aliased
from arrowgraph.binary.arguments import seed_of, type_set, whole
from arrowgraph.binary.folder import damaged
from arrowgraph.binary.layout import Kind
from arrowgraph.binary.mapped import Partition
from arrowgraph.binary.memory_graph import MemoryGraph
from arrowgraph.exceptions import ArgumentError, UsageError

_KINDS = ("weighted", "uniform", "withoutreplacement")

Drawn = tuple[np.ndarray, np.ndarray]  # ids, `[1 or 2, size]`, and types


class _Table(NamedTuple):
    type: int
    partition: Partition
    rows: np.ndarray


class _ByWeight:
    """Draws straight from the mapped alias tables."""

    def __init__(self, of: Kind, tables: list[_Table]) -> None:
        self._of, self._tables = of, tables
        weights = np.array([each.partition.type_weight(of, each.type) for each in tables])
        if not weights.any():
            raise ArgumentError(f"These {of}s all weigh 0. Sample them with kind='uniform'.")
        weights /= weights.max()
        self._shares = weights / weights.sum()
        self._places = np.array([(address_of(each.rows), len(each.rows)) for each in tables], TABLE)
        self._types = np.array([each.type for each in tables], np.int32)

    def draw(self, size: int, seed: int) -> Drawn:
        counts = np.random.default_rng(seed).multinomial(size, self._shares)
        ids = np.empty((self._tables[0].rows["own"].shape[1], size), np.int64)
        if (number := draw_aliased(self._places, counts, seed, ids)) >= 0:
            table = self._tables[number]
            path = table.partition.files.alias(self._of, table.type)
            raise damaged(path, "a threshold lies outside 0..1")
        return ids, np.repeat(self._types, counts)


class _Evenly:
    """Draws among the distinct nodes or edges of each type, which it keeps in memory."""

    def __init__(self, tables: list[_Table], replace: bool) -> None:
        self._replace = replace
        types = list(dict.fromkeys(each.type for each in tables))
        members = [
            _distinct(np.concatenate([each.rows["own"] for each in tables if each.type == number]))
            for number in types
        ]
        self._ids, self._types = np.concatenate(members), np.array(types, np.int32)
        self._ends = np.cumsum(list(map(len, members)))

    def draw(self, size: int, seed: int) -> Drawn:
        total = len(self._ids)
        if size > total and not self._replace:
            raise ArgumentError(
                f"Cannot draw {size:,} without replacement: these types have only {total:,}."
            )
        rows = np.random.default_rng(seed).choice(total, size, replace=self._replace)
        types = self._types[np.searchsorted(self._ends, rows, "right")]
        grouped = np.argsort(types, kind="stable")
        return self._ids.take(rows[grouped], axis=0).T.copy(), types[grouped]


class _Sampler:
    _of: Kind

    def __init__(self, g: MemoryGraph, types: ArrayLike, kind: str = "weighted") -> None:
        if kind not in _KINDS:
            raise ArgumentError(f"kind is one of {', '.join(_KINDS)}; it cannot be {kind!r}.")
        self._arguments = g, types, kind
        index, of = g._index, self._of
        wanted = type_set("types", types).tolist()
        everything = wanted == [-1] and np.ndim(types) == 0
        with index.meta.unchanged():
            tables = [
                _Table(number, partition, partition.alias_rows(of, number, members))
                for place, partition in enumerate(index.mapped)
                for number, members in index.members(of, place).items()
                if everything or number in wanted
            ]
        if not tables:
            raise ArgumentError(
                f"The loaded partitions have no {of} of the types {wanted}. The graph's counts by "
                f"type are {index.meta.count_per_type(of)}."
            )
        tables.sort(key=lambda table: table.type)
        self._source: _ByWeight | _Evenly | None = (
            _ByWeight(of, tables) if kind == "weighted" else _Evenly(tables, kind == "uniform")
        )

    def sample(self, size: int, seed: int | None = None) -> tuple[np.ndarray, ...]:
        """int64 ids and then int32 types, each `[size]` and grouped by type."""
        if self._source is None:
            raise UsageError("The sampler was reset. Make a new one.")
        ids, types = self._source.draw(whole("size", size, least=0), seed_of(seed))
        return *ids, types

    def reset(self) -> None:
        """Free the sampler's memory."""
        self._source = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


class NodeSampler(_Sampler):
    """`sample` gives `(ids, types)` of `types`: a type, several, or -1 for all.

    `kind` is "weighted", "uniform" or "withoutreplacement". The last two count a node that was
    declared twice once.
    """

    _of = "node"


class EdgeSampler(_Sampler):
    """`sample` gives `(src, dst, types)` of `types`: a type, several, or -1 for all.

    `kind` is "weighted", "uniform" or "withoutreplacement". The last two count parallel edges
    once, for which they keep 16 bytes an edge in memory.
    """

    _of = "edge"


def _distinct(rows: np.ndarray) -> np.ndarray:
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))]
