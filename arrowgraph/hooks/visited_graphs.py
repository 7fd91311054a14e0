"""The only state of the hooks that read the past from the data."""

from collections.abc import Hashable

from arrowgraph.core import DGraph
from arrowgraph.core.lookups import graph_identity


class VisitedGraphs:
    """Separately built graphs that a hook has run on. Each is history for the others."""

    def __init__(self) -> None:
        self._furthest: dict[Hashable, DGraph] = {}

    def visit(self, view: DGraph) -> list[DGraph]:
        """Note how far this graph has been run, and return the other graphs' furthest views."""
        identity = graph_identity(view)
        known = self._furthest.get(identity)
        if known is None or known._engine is not view._engine or known._stop < view._stop:
            self._furthest[identity] = view
        return [graph for other, graph in self._furthest.items() if other != identity]
