"""The only state of the hooks that read the past from the data."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakSet

from arrowgraph.core import DGraph
from arrowgraph.core.lookups import graph_identity
from arrowgraph.core.step import through
from arrowgraph.exceptions import UsageError
from arrowgraph.hooks.graph_settings import source_settings

# The graphs of this process's loaders. A checkpoint only names its graphs, and finds them here.
loaded_graphs: WeakSet[DGraph] = WeakSet()


class VisitedGraphs:
    """Separately built graphs that a hook has run on. Each is history for the others."""

    def __init__(self) -> None:
        self._furthest: dict[Hashable, DGraph] = {}
        self._awaited: list[dict[str, Any]] = []

    def visit(self, view: DGraph) -> list[DGraph]:
        """Note how far this graph has been run, and return the other graphs' furthest views."""
        if self._awaited:
            self._find_awaited(view)
        identity = graph_identity(view)
        known = self._furthest.get(identity)
        if known is None or known._engine is not view._engine or known._stop < view._stop:
            self._furthest[identity] = view
        if len(self._furthest) == 1:
            return []
        # A copy, since a prefetching thread may be visiting too.
        return [graph for other, graph in self._furthest.copy().items() if other != identity]

    def state(self) -> list[dict[str, Any]]:
        return self._awaited or [
            {"graph": source_settings(view), "stop": list(map(int, view._stop))}
            for view in list(self._furthest.values())
        ]

    def load(self, state: list[dict[str, Any]]) -> None:
        """The graphs are looked for at the next visit, when their loaders have been made."""
        self._furthest, self._awaited = {}, list(state)

    def _find_awaited(self, view: DGraph) -> None:
        candidates = [view, *loaded_graphs]
        for saved in self._awaited:
            found = next((dg for dg in candidates if source_settings(dg) == saved["graph"]), None)
            if found is None and saved["graph"]["dataset"] == source_settings(view)["dataset"]:
                continue  # other columns or another predicate of this graph, which `view` replaces
            if found is None:
                raise UsageError(
                    "When its state was saved, a hook had run on a graph that no loader has now:\n"
                    f"  saved {saved['graph']}\n  now {source_settings(view)}\n"
                    "If that graph is history for this one, make its loader before resuming; it "
                    "need not run. Otherwise call reset_state()."
                )
            self._furthest[graph_identity(found)] = through(found._with(_stop=tuple(saved["stop"])))
        self._awaited = []
