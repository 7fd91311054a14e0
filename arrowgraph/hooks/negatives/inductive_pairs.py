"""The inductive protocol of Poursafaei et al. (2022)."""

from datetime import date

from arrowgraph.core import DGraph
from arrowgraph.core.step import through, whole
from arrowgraph.hooks.negatives.historical_pairs import HistoricalNegativePairSamplerHook
from arrowgraph.hooks.registry import hook


@hook
class InductiveNegativePairSamplerHook(HistoricalNegativePairSamplerHook):
    """As `HistoricalNegativePairSamplerHook`, with only the pairs that training never saw.

    Those are the pairs whose first edge lies inside the loader's view or, if `new_since` is given
    (ticks, a datetime or an ISO string), at or after that time.
    """

    def __init__(
        self,
        new_since: int | date | str | None = None,
        id: str | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(id, seed=seed)
        self._new_since = new_since

    def _observed_edges(self, view: DGraph) -> int:
        if self._new_since is None:
            return through(view).num_edge_events - view.num_edge_events
        return whole(view).slice_time(None, self._new_since).num_edge_events
