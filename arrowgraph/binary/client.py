"""`Client`: a `MemoryGraph` behind the interface that DeepGNN's models call."""

from enum import IntEnum
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from arrowgraph.binary.arguments import integers, type_set
from arrowgraph.binary.memory_graph import Folder, MemoryGraph, Partitions, PartitionStorageType
from arrowgraph.binary.neighbor_queries import Arrays
from arrowgraph.binary.samplers import EdgeSampler, NodeSampler
from arrowgraph.exceptions import ArgumentError, UnsupportedError

Sampler = TypeVar("Sampler", NodeSampler, EdgeSampler)


class SamplingStrategy(IntEnum):
    """How a `Client` samples. Nodes and edges can be sampled by the first three."""

    Weighted = 1
    Random = 2
    RandomWithoutReplacement = 3
    TopK = 4
    PPRGo = 5
    LastN = 6


_SAMPLER_KINDS = {
    SamplingStrategy.Weighted: "weighted",
    SamplingStrategy.Random: "uniform",
    SamplingStrategy.RandomWithoutReplacement: "withoutreplacement",
}


class Client:
    """Takes `MemoryGraph`'s arguments, and keeps that graph as `graph`, for its other queries.

    Random draws follow Python's `random`. It pickles.
    """

    def __init__(
        self,
        path: Folder,
        partitions: Partitions | None = None,
        storage_type: PartitionStorageType = PartitionStorageType.memory,
        config_path: str = "",
        stream: bool = False,
    ) -> None:
        self.graph = MemoryGraph(path, partitions, storage_type, config_path, stream)
        self._samplers: dict[tuple[object, ...], NodeSampler | EdgeSampler] = {}

    def node_features(
        self,
        nodes: ArrayLike,
        features: ArrayLike,
        feature_type: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> np.ndarray:
        """As `MemoryGraph.node_features`."""
        return self.graph.node_features(nodes, features, feature_type, timestamps)

    def edge_features(
        self,
        edges: ArrayLike,
        features: ArrayLike,
        feature_type: DTypeLike,
        timestamps: ArrayLike | None = None,
    ) -> np.ndarray:
        """As `node_features`, for `edges` of shape `[items, 3]`: source, destination, type."""
        flat = integers("edges", edges)
        if len(flat) and np.shape(edges)[-1:] != (3,):
            raise ArgumentError(f"edges must be rows of src, dst, type, not {np.shape(edges)}.")
        src, dst, types = flat.reshape(-1, 3).T
        return self.graph.edge_features(src, dst, types, features, feature_type, timestamps)

    def neighbors(
        self,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        timestamps: ArrayLike | None = None,
        return_edge_created_ts: bool = False,
    ) -> Arrays:
        """As `MemoryGraph.neighbors`."""
        return self.graph.neighbors(nodes, edge_types, timestamps, return_edge_created_ts)

    def neighbor_count(
        self, nodes: ArrayLike, edge_types: ArrayLike, timestamps: ArrayLike | None = None
    ) -> np.ndarray:
        """As `MemoryGraph.neighbor_counts`."""
        return self.graph.neighbor_counts(nodes, edge_types, timestamps)

    def node_types(self, nodes: ArrayLike) -> np.ndarray:
        """int32 `[nodes]`: each node's type, and -1 for an unknown id."""
        return self.graph.node_types(nodes, -1)

    def node_count(self, types: ArrayLike) -> int:
        """As `MemoryGraph.get_node_type_count`."""
        return self.graph.get_node_type_count(types)

    def edge_count(self, types: ArrayLike) -> int:
        """As `MemoryGraph.get_edge_type_count`."""
        return self.graph.get_edge_type_count(types)

    def sample_nodes(
        self, size: int, node_types: ArrayLike, strategy: SamplingStrategy
    ) -> np.ndarray | Arrays:
        """The ids for a single type, and `(ids, types)` for an array of types."""
        ids, types = self._sampler(NodeSampler, node_types, strategy).sample(size)
        return (ids, types) if np.ndim(node_types) else ids

    def sample_edges(
        self, size: int, edge_types: ArrayLike, strategy: SamplingStrategy
    ) -> np.ndarray:
        """int64 `[size, 3]`: source, destination, type."""
        return np.column_stack(self._sampler(EdgeSampler, edge_types, strategy).sample(size))

    def sample_neighbors(
        self,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        count: int = 10,
        strategy: str = "byweight",
        default_node: int = -1,
        default_weight: float = 0.0,
        default_edge_type: int = -1,
        alpha: float = 0.5,
        eps: float = 0.0001,
        timestamps: ArrayLike | None = None,
        return_edge_created_ts: bool = False,
    ) -> Arrays:
        """`ids, weights, types, created_ts`, each `[nodes, count]`; times are -1 unless asked for.

        `strategy` is "byweight", "random", "randomwithoutreplacement", "ppr-go" (the weights are
        scores, and `types` is empty) or "lastn" (`created_ts` is left out unless asked for).
        """
        graph, defaults = self.graph, (default_node, default_weight, default_edge_type)
        timed = return_edge_created_ts
        if strategy == "byweight":
            found = graph.weighted_sample_neighbors(
                nodes, edge_types, count, *defaults, None, timestamps, timed
            )
        elif strategy in ("random", "randomwithoutreplacement"):
            query = nodes, edge_types, timestamps
            found = graph._uniform(strategy != "random", query, count, defaults, None, timed)
        elif strategy == "ppr-go":
            best = graph.ppr_neighbors(
                nodes, edge_types, count, alpha, eps, default_node, default_weight, timestamps
            )
            found = *best, np.empty(0, np.int32)
        elif strategy == "lastn":
            times = cast(ArrayLike, timestamps)
            return graph.lastn_neighbors(nodes, edge_types, times, count, *defaults, -1, timed)
        else:
            raise UnsupportedError(
                f"There is no strategy {strategy!r}. Use 'byweight', 'random', "
                "'randomwithoutreplacement', 'ppr-go' or 'lastn'."
            )
        return found if len(found) == 4 else (*found, np.full(found[0].shape, -1, np.int64))

    def random_walk(
        self,
        node_ids: ArrayLike,
        metapath: ArrayLike,
        walk_len: int,
        p: float,
        q: float,
        default_node: int = -1,
        timestamps: ArrayLike | None = None,
    ) -> np.ndarray:
        """node2vec walks. `metapath` is the set of edge types that every step may take."""
        return self.graph.random_walk(
            node_ids, metapath, walk_len, p, q, default_node, timestamps=timestamps
        )

    def reset(self) -> None:
        """Let go of the files. No query works afterwards."""
        self._samplers.clear()
        self.graph.reset()

    def _sampler(self, cls: type[Sampler], types: ArrayLike, strategy: SamplingStrategy) -> Sampler:
        if strategy not in _SAMPLER_KINDS:
            raise UnsupportedError(
                f"Nodes and edges cannot be sampled by {strategy!r}. Use SamplingStrategy's "
                "Weighted, Random or RandomWithoutReplacement."
            )
        numbers = type_set("types", types).tolist()
        key = cls, strategy, tuple(numbers)
        if key not in self._samplers:
            self._samplers[key] = cls(self.graph, numbers, _SAMPLER_KINDS[strategy])
        return cast(Sampler, self._samplers[key])
