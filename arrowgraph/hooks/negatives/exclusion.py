"""Which candidates are not negatives."""

from collections.abc import Callable

import numpy as np

from arrowgraph.core import DGraph
from arrowgraph.core.lookups import count_edges
from arrowgraph.core.step import through, whole

# Given each positive's source and destination and a candidate for it: must it be drawn again?
Exclusion = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def edges_of(view: DGraph) -> Exclusion:
    return lambda src, dst, candidate: count_edges(view, src, candidate) > 0


# Each makes the rule for one batch from its slice.
EXCLUSIONS: dict[str, Callable[[DGraph], Exclusion]] = {
    "positive": lambda dg: lambda src, dst, candidate: candidate == dst,
    "batch": edges_of,
    "history": lambda dg: edges_of(through(dg)),
    "graph": lambda dg: edges_of(whole(dg)),
}
