"""Typed batches from Python objects, graphs and Arrow."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

from arrowgraph.batching.base import BatchBase
from arrowgraph.batching.batch import Batch, BatchView, Item, merge
from arrowgraph.batching.batchable import Batchable, DFRow
from arrowgraph.batching.collation import DataLoader
from arrowgraph.batching.containers import Positions
from arrowgraph.batching.graph import Edge, Graph, GraphBatch, GraphBatchView, Node
from arrowgraph.batching.lazy import LazyBatch
from arrowgraph.batching.ragged import Ragged
from arrowgraph.batching.tensors import CategoricalTensor, NoStackCatTensor, NoStackTensor

if TYPE_CHECKING:  # these signatures name the batch types, which stand above `collation`

    @overload
    def collate(batch: Sequence[Graph[Node, Edge]]) -> GraphBatch[Node, Edge]: ...
    @overload
    def collate(batch: Sequence[Item]) -> Batch[Item]: ...
    @overload
    def collate(batch: Iterable[Any], lazy: bool = False) -> Any: ...
    def collate(batch: Any, lazy: bool = False) -> Any: ...
else:
    from arrowgraph.batching.collation import collate

__all__ = [
    "Batch",
    "BatchBase",
    "BatchView",
    "Batchable",
    "CategoricalTensor",
    "DFRow",
    "DataLoader",
    "Graph",
    "GraphBatch",
    "GraphBatchView",
    "LazyBatch",
    "NoStackCatTensor",
    "NoStackTensor",
    "Ragged",
    "collate",
    "merge",
]


# Pickles name the module that a class was in when they were written.
for _former, _class in {
    "categorical": CategoricalTensor,
    "dataframe": DFRow,
    "graph_batch": GraphBatch,
    "rows": Positions,
    "view": BatchView,
    "wrappers": NoStackTensor,
}.items():
    sys.modules[f"{__name__}.{_former}"] = sys.modules[_class.__module__]
