"""Steps that a loader applies to each batch, and the manager that orders them."""

from arrowgraph.hooks.base import BaseDGHook, DGHook, SeedableHook, StatefulHook, StatelessHook
from arrowgraph.hooks.hook_manager import HookManager

__all__ = [
    "BaseDGHook",
    "DGHook",
    "HookManager",
    "SeedableHook",
    "StatefulHook",
    "StatelessHook",
]
