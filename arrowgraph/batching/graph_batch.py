"""Several graphs as one: their disjoint union."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from arrowgraph.batching import interop
from arrowgraph.batching.base import replaceable_methods
from arrowgraph.batching.batch import Batch, check_batchable
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.collation import collate_fields
from arrowgraph.batching.dataframe import DFRow
from arrowgraph.batching.errors import CollateError
from arrowgraph.batching.graph import STRUCTURE, Edge, Graph, GraphParts, Node
from arrowgraph.batching.ragged import offsets_of, take_spans
from arrowgraph.batching.rows import Selection, take
from arrowgraph.batching.view import BatchView

_set = object.__setattr__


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

    def _take(self, selection: Selection) -> Self:
        nodes, node_offsets = take_spans(self._node_offsets, selection)
        edges, edge_offsets = take_spans(self._edge_offsets, selection)
        shifts = node_offsets[:-1] - self._node_offsets[:-1][selection]
        edge_index = shifted(self.edge_index[:, edges].clone(), shifts, np.diff(edge_offsets))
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


def shifted(edge_index: Tensor, shifts: np.ndarray, edge_counts: Any) -> Tensor:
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
        "edge_index": shifted(joined, offsets_of(node_counts)[:-1], edge_counts),
    }
    return parts, node_counts, edge_counts
