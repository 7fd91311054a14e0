"""What hooks keep about the graphs that they run on."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from arrowgraph.core import DGraph
from arrowgraph.core.fingerprint import covers, saved_end, source_settings, up_to_saved_end
from arrowgraph.core.lookups import graph_identity
from arrowgraph.exceptions import UsageError
from arrowgraph.hooks.adapter import contract_of
from arrowgraph.hooks.contract import DGHook
from arrowgraph.index.reads import current_span

Value = TypeVar("Value")

# The graphs of this process's loaders. A checkpoint only names its graphs, and finds them here.
loaded_graphs: WeakSet[DGraph] = WeakSet()
_first_passes: WeakKeyDictionary[Any, set[Hashable]] = WeakKeyDictionary()


def repeating_hooks(hooks: Iterable[Any], loader: Hashable) -> list[DGHook]:
    """Note a first epoch of such a loader. Gives the hooks that have made its draws before."""
    found = []
    for hook in hooks:
        contract = contract_of(hook)
        if contract.seeded and not (contract.settings or {}).get("fixed"):
            with suppress(TypeError):  # it cannot be hashed
                passes = _first_passes.setdefault(hook, set())
                found += [hook] * ((hook.seed, loader) in passes)
                passes.add((hook.seed, loader))
    return found


class ViewCache(Generic[Value]):
    """A value for each view, for as long as the view lives. It pickles as empty."""

    def __init__(self) -> None:
        self._values: WeakKeyDictionary[DGraph, Value] = WeakKeyDictionary()

    def get(self, view: DGraph, make: Callable[[DGraph], Value]) -> Value:
        value = self._values.get(view)
        if value is None:
            value = self._values[view] = make(view)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return ViewCache, ()


class VisitedGraphs:
    """Separately built graphs that a hook has run on. Each is history for the others.

    `revision` rises whenever that history may have changed.
    """

    def __init__(self) -> None:
        self.revision = 0
        self._furthest: dict[Hashable, DGraph] = {}
        self._awaited: list[dict[str, Any]] = []

    def visit(self, view: DGraph) -> list[DGraph]:
        """Note how far this graph has been run, and return the other graphs' furthest views."""
        if self._awaited:
            self._find_awaited(view)
        identity = graph_identity(view)
        known = self._furthest.get(identity)
        # A span was prepared for, and may still be in the making after a reset.
        if (known is None or not covers(known, view)) and current_span.get() is None:
            self._furthest[identity] = view
            self.revision += len(self._furthest) > 1
        if known is not None and len(self._furthest) == 1:
            return []
        # A copy, since a prefetching thread may be visiting too.
        return [graph for other, graph in self._furthest.copy().items() if other != identity]

    def state_dict(self) -> list[dict[str, Any]]:
        return self._awaited or list(map(saved_end, list(self._furthest.values())))

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        """The graphs are looked for at the next visit, when their loaders have been made."""
        self._furthest, self._awaited = {}, list(state)
        self.revision += 1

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
            self._furthest[graph_identity(found)] = up_to_saved_end(found, saved)
        self._awaited = []
