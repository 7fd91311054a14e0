"""Adjacencies whose order also depends on the nodes: on their types, or when they were created."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import xxhash

from arrowgraph.index.adjacency import Adjacency
from arrowgraph.index.arrays import Array, chunk_ranges
from arrowgraph.index.packing import Chunk, EdgeSource, Order
from arrowgraph.index.parts import Draft, Recipe
from arrowgraph.index.store import DiskStore
from arrowgraph.index.timeline import Timeline
from arrowgraph.storage.segments import joint_of

Triple = tuple[int, int, int]  # the types of a source, an edge and a destination
ByNode = Callable[[np.ndarray], np.ndarray]  # a column's values for ids

_NOBODY = np.empty(0, np.int64)


def order_by(
    relations: Sequence[Triple] | None, by: str | None = "kind", timeless: Sequence[int] = ()
) -> Order:
    """That of a `RelationSource` with these arguments."""
    name = xxhash.xxh3_64_hexdigest(repr((relations, timeless)).encode())
    return Order(by, of=name, by_entry_time=bool(timeless))


class RelationSource(EdgeSource):
    """Edges whose type is their place among `relations`, if those are given. They ascend by edge
    type, source's type and destination's type.

    With `created`, an entry of one of the `timeless` types takes its neighbour's time of creation.
    """

    def __init__(
        self,
        timeline: Timeline,
        order: Order,
        rows: Array | None,
        relations: Sequence[Triple] | None,
        node_types: ByNode,
        created: ByNode | None = None,
        timeless: Sequence[int] = (),
    ) -> None:
        super().__init__(timeline, order, rows)
        self._codes = None if relations is None else _codes(*np.array(relations).T)
        self._node_types, self._created, self._timeless = node_types, created, timeless
        for column in filter(None, (node_types, created)):
            column(_NOBODY)  # so that nothing is built from within a build

    def build_live(self, segment: int, draft: Draft) -> None:
        """`build` without the deleted edges, whose nodes may be gone."""
        if self._rows is None and self._timeline.deletes.rows:
            writer = self._timeline.store.parts.scratch(np.int64)
            for start, stop in chunk_ranges(0, self._timeline.rows, 8):
                writer.append(np.arange(start, stop))
            self._rows = writer.finish()
        self.build(segment, draft)

    def _chunks(self, segment: int) -> Iterator[Chunk]:
        for edges in super()._chunks(segment):
            src, dst = (edges[end].astype(np.int64) for end in ("src", "dst"))
            types = edges.get("type", np.zeros(len(src), np.int32))
            if self._codes is not None:
                codes = _codes(self._node_types(src), types, self._node_types(dst))
                edges["type"] = types = self._codes.searchsorted(codes).astype(np.int32)
            if self._created is not None:
                times = edges["time"].repeat(2).reshape(-1, 2)
                own = np.isin(types, self._timeless)
                times[own, 0], times[own, 1] = self._created(dst[own]), self._created(src[own])
                edges["entry_time"] = times.reshape(-1)
            yield edges


def of_version(timeline: Timeline, order: Order, edges: RelationSource, keep: bool) -> Adjacency:
    """An adjacency that no version with other nodes or edges shares. Unless the index may `keep`
    it, it is temporary.
    """
    store = timeline.store
    recipes = [
        Recipe(f"{order.name}-{at}", partial(edges.build_live, at), "the neighbours", segment.rows)
        for at, segment in enumerate(timeline.segments)
    ]
    if keep and isinstance(store, DiskStore):
        parts = store.parts.get([(joint_of(store.meta), recipe) for recipe in recipes])
    else:
        parts = list(map(store.parts.temporary, recipes))
    return Adjacency(timeline, order, parts)


def _codes(src: np.ndarray, types: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """One number for each triple, in their order. A node's type may be -1, for unknown."""
    return types.astype(np.int64) << 40 | (src.astype(np.int64) + 1) << 20 | (dst + 1)
