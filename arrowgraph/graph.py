"""The path from which TGM's hook tutorial imports these."""

from arrowgraph.core import DGBatch, DGraph

__all__ = ["DGBatch", "DGraph"]
