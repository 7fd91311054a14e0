"""A dataset layer for graphs on Arrow and Parquet."""

from typing import TYPE_CHECKING

from arrowgraph._lazy import lazy_exports
from arrowgraph.constants import VERSION as __version__
from arrowgraph.exceptions import *  # noqa: F403
from arrowgraph.timedelta import TimeDeltaDG

if TYPE_CHECKING:
    from arrowgraph.batching import (
        Batch,
        Batchable,
        BatchBase,
        BatchView,
        CategoricalTensor,
        DataLoader,
        DFRow,
        Graph,
        GraphBatch,
        LazyBatch,
        NoStackCatTensor,
        NoStackTensor,
        Ragged,
        collate,
    )
    from arrowgraph.core import DGBatch, DGraph
    from arrowgraph.dataset import Dataset, convert, open
    from arrowgraph.ingest.specs import Edges, Nodes

__getattr__ = lazy_exports(
    __name__,
    {
        "arrowgraph.batching": (
            "Batch",
            "Batchable",
            "BatchBase",
            "BatchView",
            "CategoricalTensor",
            "DataLoader",
            "DFRow",
            "Graph",
            "GraphBatch",
            "LazyBatch",
            "NoStackCatTensor",
            "NoStackTensor",
            "Ragged",
            "collate",
        ),
        "arrowgraph.core": ("DGBatch", "DGraph"),
        "arrowgraph.dataset": ("Dataset", "convert", "open"),
        "arrowgraph.ingest.specs": ("Edges", "Nodes"),
    },
)
