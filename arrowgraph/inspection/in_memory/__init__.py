"""Graphs that fit in memory, as the objects of other libraries."""

from arrowgraph.inspection.in_memory.networkx_graph import to_networkx
from arrowgraph.inspection.in_memory.pyg_data import to_pyg

__all__ = ["to_networkx", "to_pyg"]
