"""A graph whose nodes and edges are `Batchable`s."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from arrowgraph.batching import interop, transfer
from arrowgraph.batching.batch import Batch
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.dataframe import DFRow
from arrowgraph.batching.ragged import Ragged
from arrowgraph.batching.text import block
from arrowgraph.batching.transfer import TensorHolder
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnsupportedError

Node = TypeVar("Node", bound=Batchable)
Edge = TypeVar("Edge", bound=Batchable)

STRUCTURE = ("ndata", "edata", "edge_index")


class GraphParts(TensorHolder, Generic[Node, Edge]):
    """What a graph, a batch of graphs and a view of one all have.

    `edge_index` is int64 `[2, num_edges]`, sources then destinations, as PyG's layers take it.
    """

    __slots__ = ()

    if TYPE_CHECKING:
        ndata: Batch[Node]
        edata: Batch[Edge] | Any  # None if the edges have no data
        edge_index: Tensor

    @property
    def num_nodes(self) -> int:
        """The rows of `ndata`."""
        return len(self.ndata)

    @property
    def num_edges(self) -> int:
        """The number of edges; an undirected one counts twice."""
        return self.edge_index.shape[1]

    @property
    def edges(self) -> list[tuple[int, int]]:
        """`edge_index` as a list of `(source, destination)` pairs."""
        return list(zip(*self.edge_index.tolist(), strict=True))

    def dgl(self) -> Any:
        """A DGL graph with int32 ids, sharing the fields. Nested ones are named `outer/inner`."""
        return interop.to_dgl(self)

    def pyg(self) -> Any:
        """A PyG `Data`, sharing the fields. Nested ones are named `outer/inner`.

        An edge field with the name of a node field gets the prefix `edge_`.
        """
        return interop.to_pyg(self, self._graph_fields())

    def _all_fields(self) -> dict[str, Any]:
        return vars(self)

    def _graph_fields(self) -> dict[str, Any]:
        """The attributes that belong to a graph as a whole, such as its label."""
        return {name: value for name, value in self._all_fields().items() if name not in STRUCTURE}

    def _checked_part(self, name: str, value: Any) -> Any:
        """`value`, if it can take the place of the present `ndata`, `edata` or `edge_index`."""
        if name == "edge_index":
            raise UnsupportedError("The edges of a graph are fixed. Build a new Graph.")
        if name == "edata" and value is None:
            return None
        return _batch_of(name, value, self.num_nodes if name == "ndata" else self.num_edges)

    def __repr__(self) -> str:
        title = next(each for each in type(self).__mro__ if GraphParts in each.__bases__).__name__
        return block(title, {"ndata": self.ndata, "edata": self.edata} | self._graph_fields())


class Graph(GraphParts[Node, Edge], Batchable):
    """Nodes, edges between their positions and, optionally, an item of data for each edge.

    `nodes` and `edata` are lists or `Batch`es whose fields collate to tensors or nested batches.
    `edges` is a list of pairs or an `[E, 2]` array. Unless `directed`, each edge is followed by
    its reverse, with the same data. Further attributes that you set belong to the whole graph,
    and are collated as on any `Batchable`.
    """

    _generates_constructor = False

    def __init__(
        self,
        nodes: Sequence[Node] | Batch[Node],
        edges: Sequence[Sequence[int]] | np.ndarray | Tensor,
        edata: Sequence[Edge] | Batch[Edge] | None = None,
        directed: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        ndata = _batch_of("nodes", nodes)
        pairs = checked_pairs(edges, len(ndata))
        edge_batch = None if edata is None else _batch_of("edata", edata, len(pairs))
        if not directed:
            pairs = np.stack([pairs, pairs[:, ::-1]], axis=1).reshape(-1, 2)
            if edge_batch is not None:
                edge_batch = edge_batch._take(np.arange(len(pairs)) // 2)
        parts = ndata, edge_batch, torch.from_numpy(pairs.T.copy())
        vars(self).update(zip(STRUCTURE, transfer.to(parts, device), strict=True))

    @classmethod
    def _of_parts(cls, ndata: Batch[Any], edata: Batch[Any] | None, edge_index: Tensor) -> Self:
        """A graph of parts that are known to fit."""
        graph = object.__new__(cls)
        vars(graph).update(ndata=ndata, edata=edata, edge_index=edge_index)
        return graph

    @classmethod
    def from_pyg(
        cls, data: Any, node_type: type[Batchable] = DFRow, edge_type: type[Batchable] = DFRow
    ) -> Any:
        """The graph of a PyG `Data`, sharing its tensors; for a PyG `Batch`, a `GraphBatch`.

        An attribute goes to the nodes or edges if `node_type` or `edge_type` annotates it, or
        else if it has a row for each (with as many edges as nodes, a name with "edge" in it
        decides). The rest belong to the graph.
        """
        graphs = []
        for fields in interop.pyg_fields(data, node_type, edge_type):
            graphs.append(cls._of_parts(*map(fields.pop, STRUCTURE)))
            vars(graphs[-1]).update(fields)
        return cls.get_batch_type()(graphs) if interop.is_pyg_batch(data) else graphs[0]

    @staticmethod
    def get_batch_type() -> Callable[[Any], Any]:
        from arrowgraph.batching.graph_batch import GraphBatch

        return GraphBatch

    def __setattr__(self, name: str, value: Any) -> None:
        replaces_part = name in STRUCTURE and name in vars(self)
        super().__setattr__(name, self._checked_part(name, value) if replaces_part else value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def checked_pairs(edges: Any, num_nodes: int | np.ndarray) -> np.ndarray:
    """`edges` as int64 `[E, 2]`, with both ends below `num_nodes` (one count, or one an edge)."""
    try:
        pairs = np.asarray(edges.cpu() if isinstance(edges, Tensor) else edges)
    except ValueError as error:
        raise ArgumentError(f"edges must be pairs of node positions: {error}") from error
    if not pairs.size:
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ArgumentError(
            f"edges must be pairs of node positions, but is {pairs.dtype} of shape "
            f"{list(pairs.shape)}. For an edge_index, pass edge_index.T."
        )
    outside = np.flatnonzero((pairs.min(axis=1) < 0) | (pairs.max(axis=1) >= num_nodes))
    if outside.size:
        place = outside[0]
        raise ArgumentError(
            f"Edge {place} is {tuple(pairs[place].tolist())}, but its graph has "
            f"{np.broadcast_to(num_nodes, len(pairs))[place]} nodes."
        )
    return pairs.astype(np.int64, copy=False)


def _batch_of(argument: str, items: Any, length: int | None = None) -> Batch[Any]:
    if isinstance(items, Tensor | np.ndarray):
        raise ArgumentTypeError(
            f"{argument} must be Batchables. For a tensor, pass Batch(DFRow, x=tensor)."
        )
    batch = copy.copy(items) if isinstance(items, Batch) else Batch(items)
    if length is not None and len(batch) != length:
        raise ArgumentError(f"{argument} has {len(batch)} items, but {length} are needed.")
    _check_tensors(argument, batch)
    return batch


def _check_tensors(path: str, batch: Batch[Any]) -> None:
    for name, value in vars(batch).items():
        if isinstance(value, Batch) and not isinstance(value, GraphParts):
            _check_tensors(f"{path}.{name}", value)
        elif not isinstance(value, Tensor | Ragged):
            raise UnsupportedError(
                f"{path}.{name} collates to a {type(value).__name__}, but the fields of nodes and "
                "edges must collate to tensors or nested batches."
            )
