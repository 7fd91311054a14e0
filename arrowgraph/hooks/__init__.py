"""Steps that a loader applies to each batch, and the manager that orders them."""

from arrowgraph.hooks.base import BaseDGHook, DGHook, SeedableHook, StatefulHook, StatelessHook
from arrowgraph.hooks.hook_manager import HookManager
from arrowgraph.hooks.recency import RecencyNeighborHook
from arrowgraph.hooks.uniform import NeighborSamplerHook

RecencyNeighborSampler = RecencyNeighborHook
RecencyNeighborSamplerHook = RecencyNeighborHook

__all__ = [
    "BaseDGHook",
    "DGHook",
    "HookManager",
    "NeighborSamplerHook",
    "RecencyNeighborHook",
    "RecencyNeighborSampler",
    "RecencyNeighborSamplerHook",
    "SeedableHook",
    "StatefulHook",
    "StatelessHook",
]
