"""`MemoryGraph`'s queries for neighbours."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from arrowgraph.binary.arguments import integers, seed_of, whole
from arrowgraph.binary.graph_index import GraphIndex
from arrowgraph.binary.kernels import neighbors, walks
from arrowgraph.binary.kernels.edges import gather, gather_times
from arrowgraph.binary.kernels.spans import View
from arrowgraph.exceptions import ArgumentError

Arrays = tuple[np.ndarray, ...]


class NeighborQueries(ABC):
    """Queries follow outgoing edges of `edge_types`, an integer or several. Results are new arrays.

    Ids and times are int64, weights float32 and types int32. With `timestamps`, one for each node,
    only edges with `created_at <= t < removed_at` count. `return_edge_created_ts` appends the
    edges' creation times, which are all -1 without `timestamps`. A sample is `[nodes, count]`, and
    holds the defaults where edges run out. A `seed` repeats it; None takes one from `random`.
    """

    @property
    @abstractmethod
    def _index(self) -> GraphIndex: ...

    def neighbor_counts(
        self, nodes: ArrayLike, edge_types: ArrayLike, timestamps: ArrayLike | None = None
    ) -> np.ndarray:
        """uint64 `[nodes]`."""
        index = self._index
        return neighbors.count_edges(*_query(index, nodes, edge_types, timestamps)).view(np.uint64)

    def neighbors(
        self,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        timestamps: ArrayLike | None = None,
        return_edge_created_ts: bool = False,
    ) -> Arrays:
        """Flat `ids, weights, types` in stored order, then each node's count as uint64."""
        index = self._index
        view, entries = _query(index, nodes, edge_types, timestamps)
        counts = neighbors.count_edges(view, entries)
        edges = neighbors.list_edges(view, entries, counts.sum())
        found = (*gather(index.partitions, edges, -1, 0.0, -1), counts.view(np.uint64))
        return (*found, _times(view, edges)) if return_edge_created_ts else found

    def weighted_sample_neighbors(
        self,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        count: int = 10,
        default_node: int = -1,
        default_weight: float = 0.0,
        default_edge_type: int = -1,
        seed: int | None = None,
        timestamps: ArrayLike | None = None,
        return_edge_created_ts: bool = False,
    ) -> Arrays:
        """`ids, weights, types`, drawn with replacement. Each row is grouped by type."""
        index = self._index
        view, entries = _query(index, nodes, edge_types, timestamps, return_edge_created_ts)
        count = whole("count", count, least=0)
        edges, scratch = np.empty((len(entries), count), np.int64), np.empty(count)
        neighbors.draw_weighted(view, entries, seed_of(seed), index.weight_sums, edges, scratch)
        found = _gather(view, edges, default_node, default_weight, default_edge_type)
        return (*found, _times(view, edges)) if return_edge_created_ts else found

    def uniform_sample_neighbors(
        self,
        without_replacement: bool,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        count: int = 10,
        default_node: int = -1,
        default_type: int = -1,
        seed: int | None = None,
        timestamps: ArrayLike | None = None,
        return_edge_created_ts: bool = False,
    ) -> Arrays:
        """`ids, types`."""
        ids, _, *rest = self._uniform(
            without_replacement,
            (nodes, edge_types, timestamps),
            count,
            (default_node, 0.0, default_type),
            seed,
            return_edge_created_ts,
        )
        return ids, *rest

    def lastn_neighbors(
        self,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        timestamps: ArrayLike,
        count: int = 10,
        default_node: int = -1,
        default_weight: float = 0.0,
        default_edge_type: int = -1,
        default_timestamp: int = -1,
        return_edge_created_ts: bool = False,
    ) -> Arrays:
        """`ids, weights, types` of the most recently created edges, latest first.

        As in DeepGNN, this query alone still sees an edge at exactly its `removed_at`.
        """
        index = self._index
        index.require_time("lastn_neighbors")
        if timestamps is None:
            raise ArgumentError("lastn_neighbors needs timestamps, one for each node.")
        view, entries = _query(index, nodes, edge_types, timestamps)
        edges = neighbors.take_latest(view, entries, whole("count", count, least=0))
        found = _gather(view, edges, default_node, default_weight, default_edge_type)
        default = whole("default_timestamp", default_timestamp)
        return (*found, _times(view, edges, default)) if return_edge_created_ts else found

    def ppr_neighbors(
        self,
        nodes: ArrayLike,
        edge_types: ArrayLike,
        count: int = 10,
        alpha: float = 0.5,
        eps: float = 1e-4,
        default_node: int = -1,
        default_weight: float = 0.0,
        timestamps: ArrayLike | None = None,
    ) -> Arrays:
        """`ids, scores` of the best nodes by personalised PageRank, in ascending score.

        The start is a candidate too, and edge weights play no part. `alpha` is the chance of a
        restart, and `eps` the error allowed for each edge of a node.
        """
        if not (1 - alpha < 1 and alpha <= 1 and alpha * eps > 0):
            raise ArgumentError(f"alpha must lie in (0, 1] and eps above 0: {alpha} and {eps}.")
        index, starts = self._index, integers("nodes", nodes)
        view = index.view(len(starts), edge_types, timestamps)
        shape = len(starts), whole("count", count, least=0)
        ids = np.full(shape, whole("default_node", default_node), np.int64)
        scores = np.full(shape, default_weight, np.float32)
        walks.rank_pages(view, index.table, starts, float(alpha), float(eps), ids, scores)
        return ids, scores

    def random_walk(
        self,
        node_ids: ArrayLike,
        edge_types: ArrayLike,
        walk_len: int,
        p: float,
        q: float,
        default_node: int = -1,
        seed: int | None = None,
        timestamps: ArrayLike | None = None,
    ) -> np.ndarray:
        """node2vec walks, `[nodes, walk_len + 1]`, start first and `default_node` after a dead end.

        An edge's weight is divided by `p` if it leads back, and by `q` if it leads to a node that
        the previous one has no edge to.
        """
        if not (p > 0 and q > 0):
            raise ArgumentError(f"p and q must be above 0, and are {p} and {q}.")
        index, starts = self._index, integers("node_ids", node_ids)
        view = index.view(len(starts), edge_types, timestamps)
        shape = len(starts), whole("walk_len", walk_len, least=0) + 1
        paths = np.full(shape, whole("default_node", default_node), np.int64)
        paths[:, 0] = starts
        least = float(min(p, q, 1))
        biases = least / float(p), least, least / float(q)
        walks.walk(view, index.table, index.weight_sums, biases, seed_of(seed), paths)
        return paths

    def _uniform(
        self,
        distinct: bool,
        query: tuple[ArrayLike, ArrayLike, ArrayLike | None],
        count: int,
        defaults: tuple[int, float, int],
        seed: int | None,
        with_times: bool,
    ) -> Arrays:
        """A uniform sample with its weights, which `Client` wants too."""
        index = self._index
        view, entries = _query(index, *query, with_times)
        draw = neighbors.draw_distinct if distinct else neighbors.draw_uniform
        edges = draw(view, entries, whole("count", count, least=0), seed_of(seed))
        found = _gather(view, edges, *defaults)
        return (*found, _times(view, edges)) if with_times else found


def _query(
    index: GraphIndex,
    nodes: ArrayLike,
    edge_types: ArrayLike,
    timestamps: ArrayLike | None,
    with_times: bool = False,
) -> tuple[View, np.ndarray]:
    if with_times:
        index.require_time("return_edge_created_ts")
    entries = index.entries(integers("nodes", nodes))
    return index.view(len(entries), edge_types, timestamps), entries


def _gather(view: View, edges: np.ndarray, node: int, weight: float, edge_type: int) -> Arrays:
    node, edge_type = whole("default_node", node), whole("The default type", edge_type, bits=32)
    return gather(view.partitions, edges, node, float(weight), edge_type)


def _times(view: View, edges: np.ndarray, default: int = -1) -> np.ndarray:
    if not len(view.times):
        return np.full(edges.shape, default, np.int64)
    return gather_times(view.partitions, edges, default)
