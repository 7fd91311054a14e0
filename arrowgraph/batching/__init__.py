"""Typed batches from Python objects, graphs and Arrow."""

from arrowgraph.batching.base import BatchBase
from arrowgraph.batching.batch import Batch
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.categorical import CategoricalTensor, NoStackCatTensor
from arrowgraph.batching.collation import collate
from arrowgraph.batching.dataframe import DFRow, merge
from arrowgraph.batching.graph import Graph
from arrowgraph.batching.graph_batch import GraphBatch, GraphBatchView
from arrowgraph.batching.lazy import LazyBatch
from arrowgraph.batching.loader import DataLoader
from arrowgraph.batching.ragged import Ragged
from arrowgraph.batching.view import BatchView
from arrowgraph.batching.wrappers import NoStackTensor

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
