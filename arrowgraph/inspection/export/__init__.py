"""A graph, or a part of it, as a file or as a smaller dataset."""

from arrowgraph.inspection.export.exporting import export

__all__ = ["export"]
