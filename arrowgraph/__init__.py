"""A dataset layer for graphs on Arrow and Parquet."""

import sys
from typing import TYPE_CHECKING

from arrowgraph._lazy import lazy_exports
from arrowgraph.constants import VERSION
from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    ArrowGraphError,
    BadAggregatorProtocolError,
    BadEncoderProtocolError,
    BadHookProtocolError,
    ConcurrentWriteError,
    DatasetError,
    DecoderError,
    DestinationError,
    EmptyBatchError,
    EmptyGraphError,
    EventOrderedConversionError,
    FormatVersionError,
    InputError,
    InvalidDiscretizationError,
    InvalidNodeIDError,
    MissingAttributeError,
    MissingDependencyError,
    NotFoundError,
    OutOfRangeError,
    QueryError,
    StaleDatasetError,
    StoreError,
    TGMError,
    UndefinedRecipe,
    UnknownKeyError,
    UnknownOutcomeError,
    UnresolvableHookDependenciesError,
    UnsupportedError,
    UsageError,
    WriteError,
)
from arrowgraph.timedelta import TimeDeltaDG

if sys.platform == "win32":  # it maps files through libc, forks workers and replaces open files
    raise MissingDependencyError(
        "arrowgraph does not run on Windows itself: it needs WSL, the Windows Subsystem for Linux. "
        "Set that up with `wsl --install`, and install arrowgraph inside it."
    )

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
        GraphBatchView,
        LazyBatch,
        NoStackCatTensor,
        NoStackTensor,
        Ragged,
        collate,
        merge,
    )
    from arrowgraph.core import DGBatch, DGraph
    from arrowgraph.core.graph import LiveGraph
    from arrowgraph.core.layout import FeatureLayout
    from arrowgraph.core.neighbors import Neighbors
    from arrowgraph.data.stream import BatchStream
    from arrowgraph.dataset import Dataset, convert, open
    from arrowgraph.reading.specs import Edges, Nodes

__version__ = VERSION

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "ArrowGraphError",
    "BadAggregatorProtocolError",
    "BadEncoderProtocolError",
    "BadHookProtocolError",
    "Batch",
    "BatchBase",
    "BatchStream",
    "BatchView",
    "Batchable",
    "CategoricalTensor",
    "ConcurrentWriteError",
    "DFRow",
    "DGBatch",
    "DGraph",
    "DataLoader",
    "Dataset",
    "DatasetError",
    "DecoderError",
    "DestinationError",
    "Edges",
    "EmptyBatchError",
    "EmptyGraphError",
    "EventOrderedConversionError",
    "FeatureLayout",
    "FormatVersionError",
    "Graph",
    "GraphBatch",
    "GraphBatchView",
    "InputError",
    "InvalidDiscretizationError",
    "InvalidNodeIDError",
    "LazyBatch",
    "LiveGraph",
    "MissingAttributeError",
    "MissingDependencyError",
    "Neighbors",
    "NoStackCatTensor",
    "NoStackTensor",
    "Nodes",
    "NotFoundError",
    "OutOfRangeError",
    "QueryError",
    "Ragged",
    "StaleDatasetError",
    "StoreError",
    "TGMError",
    "TimeDeltaDG",
    "UndefinedRecipe",
    "UnknownKeyError",
    "UnknownOutcomeError",
    "UnresolvableHookDependenciesError",
    "UnsupportedError",
    "UsageError",
    "WriteError",
    "collate",
    "convert",
    "merge",
    "open",
]

__getattr__, __dir__ = lazy_exports(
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
            "GraphBatchView",
            "LazyBatch",
            "NoStackCatTensor",
            "NoStackTensor",
            "Ragged",
            "collate",
            "merge",
        ),
        "arrowgraph.data.stream": ("BatchStream",),
        "arrowgraph.core": ("DGBatch", "DGraph"),
        "arrowgraph.core.graph": ("LiveGraph",),
        "arrowgraph.core.layout": ("FeatureLayout",),
        "arrowgraph.core.neighbors": ("Neighbors",),
        "arrowgraph.dataset": ("Dataset", "convert", "open"),
        "arrowgraph.reading.specs": ("Edges", "Nodes"),
    },
    submodules=(
        "binary",
        "constants",
        "core",
        "data",
        "decoders",
        "exceptions",
        "graph",
        "hooks",
        "pyg",
    ),
)
