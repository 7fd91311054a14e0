"""`MemoryGraph`'s queries for features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from arrowgraph.binary.arguments import element_type, integers
from arrowgraph.binary.folder import damaged
from arrowgraph.binary.graph_index import GraphIndex
from arrowgraph.binary.kernels import slots
from arrowgraph.binary.kernels.neighbors import find_edges
from arrowgraph.binary.layout import Kind
from arrowgraph.binary.mapped import bad_offsets
from arrowgraph.exceptions import ArgumentError

Sparse = tuple[list[np.ndarray], list[np.ndarray], np.ndarray]
Strings = tuple[np.ndarray, np.ndarray]

_LONGEST_SKIPPED = 12  # a slot up to this long reads as an absent sparse feature, as in DeepGNN


class FeatureQueries(ABC):
    """`dtype` reinterprets the stored bytes and never converts them. Results are new arrays.

    An unknown node, edge or feature id reads as an empty slot. Of parallel edges, the first stored
    answers. With `timestamps`, one for each item, a versioned feature gives its latest version at
    that time (nothing before the first), and any other feature its only value.
    """

    @property
    @abstractmethod
    def _index(self) -> GraphIndex: ...

    def node_features(
        self,
        nodes: ArrayLike,
        features: ArrayLike,
        dtype: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> np.ndarray:
        """`[items, sum of widths]` for `features` = `[[id, width], ...]`, cut or zero-padded."""
        ids, widths = _ids_and_widths(features)
        return self._node_slots(nodes, ids, pass_empty=False).at(timestamps).dense(widths, dtype)

    def node_sparse_features(
        self,
        nodes: ArrayLike,
        features: ArrayLike,
        dtype: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> Sparse:
        """`(indices, values, dimensions)`, with an entry in each for every id in `features`.

        An index array is int64 `[values, 1 + d]`: the item's position, then the coordinates. A
        feature that no item has gives two empty arrays and d = 0.
        """
        return self._node_slots(nodes, features).at(timestamps).sparse(dtype)

    def node_string_features(
        self,
        nodes: ArrayLike,
        features: ArrayLike,
        dtype: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> Strings:
        """Whole slots end to end, item by item, and their lengths in elements: `[items, ids]`."""
        return self._node_slots(nodes, features).at(timestamps).strings(dtype)

    def edge_features(
        self,
        edge_src: ArrayLike,
        edge_dst: ArrayLike,
        edge_tp: ArrayLike,
        features: ArrayLike,
        dtype: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> np.ndarray:
        """As `node_features`."""
        ids, widths = _ids_and_widths(features)
        return (
            self._edge_slots(edge_src, edge_dst, edge_tp, ids).at(timestamps).dense(widths, dtype)
        )

    def edge_sparse_features(
        self,
        edge_src: ArrayLike,
        edge_dst: ArrayLike,
        edge_tp: ArrayLike,
        features: ArrayLike,
        dtype: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> Sparse:
        """As `node_sparse_features`."""
        return self._edge_slots(edge_src, edge_dst, edge_tp, features).at(timestamps).sparse(dtype)

    def edge_string_features(
        self,
        edge_src: ArrayLike,
        edge_dst: ArrayLike,
        edge_tp: ArrayLike,
        features: ArrayLike,
        dtype: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> Strings:
        """As `node_string_features`."""
        return self._edge_slots(edge_src, edge_dst, edge_tp, features).at(timestamps).strings(dtype)

    def _node_slots(self, nodes: ArrayLike, features: ArrayLike, pass_empty: bool = True) -> _Slots:
        index, ids = self._index, integers("features", features)
        entries = index.entries(integers("nodes", nodes))
        found = slots.node_slots(
            index.stores["node"], index.nodes, index.rows, entries, ids, pass_empty
        )
        return _Slots(index, "node", ids, *found)

    def _edge_slots(
        self, src: ArrayLike, dst: ArrayLike, types: ArrayLike, features: ArrayLike
    ) -> _Slots:
        index, ids = self._index, integers("features", features)
        entries = index.entries(integers("edge_src", src))
        ends = integers("edge_dst", dst, len(entries)), integers("edge_tp", types, len(entries))
        edges = find_edges(index.partitions, index.nodes, index.runs, entries, *ends)
        found = slots.edge_slots(index.stores["edge"], index.partitions, edges, ids)
        return _Slots(index, "edge", ids, *found)


@dataclass
class _Slots:
    """Where the features `ids` of a batch lie in the maps of `index`."""

    index: GraphIndex
    kind: Kind
    ids: np.ndarray
    addresses: np.ndarray
    sizes: np.ndarray
    sound: bool

    def __post_init__(self) -> None:
        if not self.sound:
            at = self.sizes.argmin()
            partition = self.index.mapped[self.addresses.flat[at]]
            if self.sizes.flat[at] == slots.BAD_ROW:
                raise bad_offsets(partition.slot_file(self.kind))
            raise bad_offsets(partition.files.feature_index(self.kind))

    def at(self, timestamps: ArrayLike | None) -> _Slots:
        if timestamps is not None:
            times = integers("timestamps", timestamps, len(self.sizes))
            if address := slots.pick_versions(self.addresses, self.sizes, times):
                raise damaged(self._file(address), "a feature's versions lie outside its slot")
        return self

    def dense(self, widths: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        out = np.empty((len(self.sizes), sum(widths.tolist())), element_type(dtype))
        flat = out.reshape(-1).view(np.uint8)
        slots.copy_padded(self.addresses, self.sizes, widths * out.itemsize, flat)
        return out

    def strings(self, dtype: DTypeLike) -> Strings:
        element = element_type(dtype)
        lengths, spare = np.divmod(self.sizes, element.itemsize)
        for column in np.flatnonzero(spare.any(axis=0))[:1]:
            self._require(column, slice(None), spare[:, column] == 0, f"whole {element} elements")
        return slots.copy_packed(self.addresses.ravel(), self.sizes.ravel()).view(element), lengths

    def sparse(self, dtype: DTypeLike) -> Sparse:
        element = element_type(dtype)
        found = [self._sparse_column(column, element) for column in range(len(self.ids))]
        dimensions = [0 if indices.ndim == 1 else indices.shape[1] - 1 for indices, _ in found]
        return (
            [each[0] for each in found],
            [each[1] for each in found],
            np.array(dimensions, np.int64),
        )

    def _sparse_column(self, column: int, element: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        items = np.flatnonzero(self.sizes[:, column] > _LONGEST_SKIPPED)
        if not len(items):
            return np.empty(0, np.int64), np.empty(0, element)
        addresses, sizes = self.addresses[items, column], self.sizes[items, column]
        headers = slots.copy_packed(addresses, np.full(len(items), 8)).view(np.uint32)
        numbers, widths = headers.reshape(-1, 2).T.astype(np.int64)
        counts, header = numbers // widths.clip(min=1), 8 + 8 * numbers
        fits = (counts * widths == numbers) & (header + counts * element.itemsize == sizes)
        self._require(column, items, fits, f"a sparse {element} vector")
        self._require(column, items, widths == widths[0], f"{widths[0]} coordinates for each value")
        points = slots.copy_packed(addresses + 8, 8 * numbers).view(np.int64)
        indices = np.column_stack([np.repeat(items, counts), points.reshape(-1, widths[0])])
        return indices, slots.copy_packed(addresses + header, sizes - header).view(element)

    def _require(
        self, column: int, items: np.ndarray | slice, holds: np.ndarray, expected: str
    ) -> None:
        if not holds.all():
            item = np.arange(len(self.sizes))[items][holds.argmin()]
            raise ArgumentError(
                f"Feature {self.ids[column]} of {self.kind} {item} in the query has "
                f"{self.sizes[item, column]:,} bytes in {self._file(self.addresses[item, column])}"
                f", which do not hold {expected}. Check the feature's id and the dtype."
            )

    def _file(self, address: int) -> Path:
        stores = self.index.stores[self.kind]
        inside = (stores["data"] <= address) & (address < stores["data"] + stores["size"])
        return self.index.mapped[inside.argmax()].files.feature_data(self.kind)


def _ids_and_widths(features: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    pairs = integers("features", features)
    if (len(pairs) and np.shape(features)[1:] != (2,)) or min(pairs[1::2].tolist(), default=0) < 0:
        raise ArgumentError(
            f"features must be [[id, width], ...] with no negative width, not {features!r:.200}."
        )
    return pairs[::2], pairs[1::2]
