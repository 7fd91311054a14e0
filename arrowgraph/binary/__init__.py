"""DeepGNN's v2 binary format: its writer and its queries."""

from typing import TYPE_CHECKING

from arrowgraph._lazy import lazy_exports

if TYPE_CHECKING:
    from arrowgraph.binary.client import Client, SamplingStrategy
    from arrowgraph.binary.memory_graph import MemoryGraph, PartitionStorageType
    from arrowgraph.binary.samplers import EdgeSampler, NodeSampler
    from arrowgraph.binary.writer import BinaryWriter

__all__ = [
    "BinaryWriter",
    "Client",
    "EdgeSampler",
    "MemoryGraph",
    "NodeSampler",
    "PartitionStorageType",
    "SamplingStrategy",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "arrowgraph.binary.client": ("Client", "SamplingStrategy"),
        "arrowgraph.binary.memory_graph": ("MemoryGraph", "PartitionStorageType"),
        "arrowgraph.binary.samplers": ("EdgeSampler", "NodeSampler"),
        "arrowgraph.binary.writer": ("BinaryWriter",),
    },
)
