"""PyG's neighbour loaders, on a dataset. They need torch_geometric, and no compiled extension."""

from arrowgraph.pyg.frames import TensorFrames
from arrowgraph.pyg.loaders import LinkNeighborLoader, NeighborLoader

__all__ = ["LinkNeighborLoader", "NeighborLoader", "TensorFrames"]
