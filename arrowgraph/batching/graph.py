"""A graph whose nodes and edges are `Batchable`s, and a batch of them: their disjoint union."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor

from arrowgraph.batching import interop, transfer
from arrowgraph.batching.annotations import Annotation
from arrowgraph.batching.base import replaceable_methods
from arrowgraph.batching.batch import Batch, BatchView
from arrowgraph.batching.batchable import Batchable, DFRow, check_batchable
from arrowgraph.batching.collation import collate_fields
from arrowgraph.batching.containers import CollateError, Selection, block, take
from arrowgraph.batching.ragged import Ragged, offsets_of, take_spans
from arrowgraph.batching.transfer import TensorHolder
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnsupportedError

Node = TypeVar("Node", bound=Batchable)
Edge = TypeVar("Edge", bound=Batchable)

STRUCTURE = ("ndata", "edata", "edge_index")

_set = object.__setattr__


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
        pairs = _checked_pairs(edges, len(ndata))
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
        return GraphBatch

    @classmethod
    def _arrow_columns(cls, fields: dict[str, Any], names: list[str], own: Any) -> dict[str, Any]:
        # The classes of nodes and edges: from `Graph[A, B]`, or from a base of that form.
        classes = own.arguments or get_args(getattr(cls, "__orig_bases__", [None])[0])
        parts = {"ndata": Annotation(list, classes[:1]), "edges": Annotation(list, (Tensor,))}
        if "edata" in names:
            parts["edata"] = Annotation(list, classes[1:])
        return dict.fromkeys(names) | fields | parts

    @classmethod
    def _batch_of_columns(cls, length: int, columns: dict[str, Any]) -> Any:
        nodes, edges, edata = columns.pop("ndata"), columns.pop("edges"), columns.pop("edata", None)
        lists = [nodes, edges] if edata is None else [nodes, edges, edata]
        kinds = (Batch, Tensor, Batch)
        if not all(
            isinstance(each, Ragged) and isinstance(each.values, kind)
            for each, kind in zip(lists, kinds, strict=False)
        ) or (edata is not None and not torch.equal(edata.offsets, edges.offsets)):
            raise ArgumentError(
                "A graph needs `ndata`, a list of structs, and `edges`, a list of pairs. `edata`, "
                "if it is there, is a list with a struct for each pair."
            )
        node_offsets, edge_offsets = (
            each.offsets.numpy().astype(np.int64) for each in (nodes, edges)
        )
        edge_counts = np.diff(edge_offsets)
        pairs = _checked_pairs(edges.values, np.repeat(np.diff(node_offsets), edge_counts))
        edge_index = _shifted(torch.from_numpy(pairs.T.copy()), node_offsets[:-1], edge_counts)
        graphs: GraphBatch[Any, Any] = GraphBatch._of_parts(
            nodes.values,
            getattr(edata, "values", None),
            edge_index,
            node_offsets,
            edge_offsets,
            cls,
        )
        vars(graphs).update(columns)
        return graphs

    def __setattr__(self, name: str, value: Any) -> None:
        replaces_part = name in STRUCTURE and name in vars(self)
        super().__setattr__(name, self._checked_part(name, value) if replaces_part else value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@replaceable_methods
class GraphBatch(GraphParts[Node, Edge], Batch[Graph[Node, Edge]]):
    """Graphs side by side. `len` counts graphs, and indexing works as on any `Batch`.

    `ndata` and `edata` are concatenated, and `edge_index` is shifted by the nodes that come
    before. The graphs' other attributes are fields with a row for each graph.
    """

    # int64 arrays of len + 1. They stay on the CPU, so that indexing never waits for a device.
    __slots__ = ("_edge_offsets", "_node_offsets")
    _node_offsets: np.ndarray
    _edge_offsets: np.ndarray

    def __init__(self, graphs: Iterable[Graph[Node, Edge]]) -> None:
        graphs = list(graphs)
        check_batchable(graphs, Graph)
        item_type = graphs[0]._item_class() if graphs else Graph
        fields = [graph.asdict() for graph in graphs]
        parts, node_counts, edge_counts = _union(graphs)
        self._fill(item_type, len(graphs), parts)
        vars(self).update(collate_fields(item_type, fields, skip=STRUCTURE) if graphs else {})
        self._place(offsets_of(node_counts), offsets_of(edge_counts))

    @classmethod
    def _of_parts(
        cls,
        ndata: Batch[Any],
        edata: Batch[Any] | None,
        edge_index: Tensor,
        node_offsets: np.ndarray,
        edge_offsets: np.ndarray,
        item_type: type = Graph,
    ) -> Self:
        """A batch of parts that are known to fit; `edge_index` counts from the batch's start."""
        parts = dict(zip(STRUCTURE, (ndata, edata, edge_index), strict=True))
        batch = cls._of(item_type, len(node_offsets) - 1, parts)
        batch._place(node_offsets, edge_offsets)
        return batch

    def _place(self, node_offsets: np.ndarray, edge_offsets: np.ndarray) -> None:
        _set(self, "_node_offsets", node_offsets)
        _set(self, "_edge_offsets", edge_offsets)

    @classmethod
    def from_pyg(
        cls, data: Any, node_type: type[Batchable] = DFRow, edge_type: type[Batchable] = DFRow
    ) -> GraphBatch[Any, Any]:
        """As `Graph.from_pyg`; a single `Data` gives a batch of one."""
        converted = Graph.from_pyg(data, node_type, edge_type)
        return converted if isinstance(converted, GraphBatch) else cls([converted])

    @property
    def node_slices(self) -> list[slice]:
        """Each graph's rows of `ndata`."""
        return [slice(*span) for span in pairwise(self._node_offsets.tolist())]

    @property
    def edge_slices(self) -> list[slice]:
        """Each graph's rows of `edata`, and columns of `edge_index`."""
        return [slice(*span) for span in pairwise(self._edge_offsets.tolist())]

    @property
    def ptr(self) -> Tensor:
        """int64 `[len + 1]`: where each graph's nodes start, as in PyG."""
        return torch.tensor(self._node_offsets, device=self.edge_index.device)

    @property
    def batch(self) -> Tensor:
        """int64 `[num_nodes]`: each node's graph, as PyG's pooling takes it."""
        graphs = np.repeat(np.arange(self._length), np.diff(self._node_offsets))
        return torch.from_numpy(graphs).to(self.edge_index.device)

    def dgl(self) -> Any:
        """What `dgl.batch` gives for the graphs' own `dgl()`."""
        return interop.to_dgl(self, np.diff(self._node_offsets), np.diff(self._edge_offsets))

    def pyg(self) -> Any:
        """What PyG's `Batch.from_data_list` gives for the graphs' own `pyg()`."""
        return interop.to_pyg_batch(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in STRUCTURE and name in vars(self):
            _set(self, name, self._checked_part(name, value))
        else:
            super().__setattr__(name, value)

    def _row(self, position: int) -> Any:
        return GraphBatchView(self, position)

    def _value_at(self, name: str, position: int) -> Any:
        if name not in STRUCTURE:
            return super()._value_at(name, position)
        offsets = self._node_offsets if name == "ndata" else self._edge_offsets
        span = slice(*offsets[position : position + 2].tolist())
        if name == "edge_index":
            return self.edge_index[:, span] - int(self._node_offsets[position])
        return take(vars(self)[name], span)

    def _arrow_fields(self) -> dict[str, Any]:
        nodes, edges = self._node_offsets, self._edge_offsets
        local = _shifted(self.edge_index.clone(), -nodes[:-1], np.diff(edges))
        fields = {
            "ndata": Ragged(self.ndata, torch.from_numpy(nodes)),
            "edges": Ragged(local.T, torch.from_numpy(edges)),
        }
        if self.edata is not None:
            fields["edata"] = Ragged(self.edata, torch.from_numpy(edges))
        return fields | {name: self._with_item_rows(name) for name in self._graph_fields()}

    def _take(self, selection: Selection) -> Self:
        nodes, node_offsets = take_spans(self._node_offsets, selection)
        edges, edge_offsets = take_spans(self._edge_offsets, selection)
        shifts = node_offsets[:-1] - self._node_offsets[:-1][selection]
        edge_index = _shifted(self.edge_index[:, edges].clone(), shifts, np.diff(edge_offsets))
        parts = take(self.ndata, nodes), take(self.edata, edges), edge_index
        taken = self._of_parts(*parts, node_offsets, edge_offsets, self._item_type)
        positions = range(self._length)[selection] if isinstance(selection, slice) else selection
        for name in self._graph_fields():
            vars(taken)[name] = self._take_field(name, selection, positions)
        return taken

    @classmethod
    def _concat(cls, parts: Sequence[Any]) -> Self:
        return cls(graph for part in parts for graph in part)


class GraphBatchView(GraphParts[Node, Edge], BatchView[Graph[Node, Edge]]):
    """One graph of a `GraphBatch`. Its data shares the batch's memory; its edges count from 0."""

    def _all_fields(self) -> dict[str, Any]:
        return self.asdict()


def _shifted(edge_index: Tensor, shifts: np.ndarray, edge_counts: Any) -> Tensor:
    """`edge_index` with each graph's shift added to its edges, in place."""
    return edge_index.add_(torch.from_numpy(np.repeat(shifts, edge_counts)).to(edge_index.device))


def _union(graphs: Sequence[Graph[Any, Any]]) -> tuple[dict[str, Any], list[int], list[int]]:
    """The joined `ndata`, `edata` and `edge_index`, and each graph's node and edge count."""
    nodes = [graph.ndata for graph in graphs]
    indexes = [graph.edge_index for graph in graphs]
    node_counts = [each._length for each in nodes]
    edge_counts = [each.shape[1] for each in indexes]
    edges = [graph.edata for graph in graphs if graph.edata is not None]
    if edges and sum(each._length for each in edges) != sum(edge_counts):
        place = next(i for i, each in enumerate(graphs) if each.edata is None and edge_counts[i])
        raise CollateError(f"Graph {place} has edges without edata, but other graphs have edata.")
    joined = torch.cat(indexes, 1) if graphs else torch.empty((2, 0), dtype=torch.int64)
    parts: dict[str, Any] = {
        "ndata": Batch._concat(nodes) if graphs else Batch([]),
        "edata": Batch._concat(edges) if edges else None,
        "edge_index": _shifted(joined, offsets_of(node_counts)[:-1], edge_counts),
    }
    return parts, node_counts, edge_counts


def _checked_pairs(edges: Any, num_nodes: int | np.ndarray) -> np.ndarray:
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
