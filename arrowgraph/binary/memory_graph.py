"""`MemoryGraph`: look-ups by id in a folder of DeepGNN binaries."""

import os
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrowgraph.binary.arguments import integers, type_set, whole
from arrowgraph.binary.feature_queries import FeatureQueries
from arrowgraph.binary.folder import GraphMeta, read_graph_meta
from arrowgraph.binary.graph_index import UNKNOWN, GraphIndex
from arrowgraph.binary.layout import Kind, PartitionFiles
from arrowgraph.binary.neighbor_queries import NeighborQueries
from arrowgraph.exceptions import ArgumentError, StaleDatasetError, UsageError

Folder = str | os.PathLike[str]
Partitions = Iterable[int | tuple[Folder, int]]


class PartitionStorageType(IntEnum):
    """DeepGNN's choice of where features stay. Both mean the same here: files are mapped."""

    memory = 0
    disk = 1


class MemoryGraph(FeatureQueries, NeighborQueries):
    """Maps the DeepGNN v2 graph, or the dataset, whose meta.json is in the folder `meta_path`.

    `partitions` lists numbers or `(folder, number)` pairs; None is all that meta.json has. The
    other arguments are DeepGNN's and change nothing. Threads and forked workers can share a graph.
    A pickled copy maps the same version again, or raises if that has been replaced.
    """

    _loaded: GraphIndex | None

    def __init__(
        self,
        meta_path: Folder,
        partitions: Partitions | None = None,
        storage_type: PartitionStorageType = PartitionStorageType.memory,
        config_path: str = "",
        stream: bool = False,
    ) -> None:
        self.meta = read_graph_meta(meta_path)
        self._files = _partition_files(self.meta, partitions)
        self._load()

    def node_types(self, nodes: ArrayLike, default_type: int) -> np.ndarray:
        """int32 `[nodes]`: -1 for an undeclared source, and `default_type` for an unknown id."""
        index, default = self._index, whole("default_type", default_type, bits=32)
        types = index.nodes["type"][index.entries(integers("nodes", nodes))]
        return np.where(types == UNKNOWN, default, types).astype(np.int32)

    def get_node_type_count(self, types: ArrayLike) -> int:
        """The nodes of these types in all partitions, loaded or not."""
        return self._count("node", types)

    def get_edge_type_count(self, types: ArrayLike) -> int:
        """The edges of these types in all partitions, loaded or not."""
        return self._count("edge", types)

    def reset(self) -> None:
        """Let go of the files. No query works afterwards."""
        self._loaded = None

    def __repr__(self) -> str:
        numbers = [each.number for each in self._files]
        return f"MemoryGraph({str(self.meta.path)!r}, partitions={numbers})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaded": None, "_sizes": self._index.sizes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sizes = state.pop("_sizes")
        self.__dict__.update(state)
        self._load()
        if self._index.sizes() != sizes:
            raise StaleDatasetError(
                f"The binaries in {self.meta.path} changed after the graph was opened. Open it "
                "again."
            )

    @property
    def _index(self) -> GraphIndex:
        if self._loaded is None:
            raise UsageError(f"The graph of {self.meta.path} was reset. Open it again.")
        return self._loaded

    def _load(self) -> None:
        with self.meta.unchanged():
            self._loaded = GraphIndex(self.meta, self._files)

    def _count(self, kind: Kind, types: ArrayLike) -> int:
        counts = self.meta.count_per_type(kind)
        return sum(counts[each] for each in type_set("types", types) if 0 <= each < len(counts))


def _partition_files(meta: GraphMeta, partitions: Partitions | None) -> list[PartitionFiles]:
    files = []
    for each in meta.weights if partitions is None else partitions:
        folder, number = each if isinstance(each, tuple | list) else (meta.path, each)
        number = whole("A partition's number", number, least=0)
        # A dataset may hold a further partition's files: those of an append that did not finish.
        if meta.snapshot is not None and number not in meta.weights:
            raise ArgumentError(
                f"{meta.path} has no partition {number}, only 0..{meta.partition_count - 1}."
            )
        files.append(PartitionFiles(Path(folder).expanduser().resolve(), number))
    if not files or len(set(files)) < len(files):
        raise ArgumentError("partitions must name each partition once, or be None for all.")
    return files
