"""A read-only view of a graph's events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch

from arrowgraph.core import cuts
from arrowgraph.core.context import BatchContext, context_of, hidden_edges, history_of, visible_end
from arrowgraph.core.cuts import Cut
from arrowgraph.core.engine import Engine
from arrowgraph.core.fields import Fields
from arrowgraph.core.live import Updates
from arrowgraph.core.neighbors import Neighbors, NeighborSampler, given_seeds
from arrowgraph.core.predicates import checked_predicate
from arrowgraph.core.splits import SplitStrategy, chosen_strategy, stored_strategy
from arrowgraph.core.static_nodes import NodeView
from arrowgraph.core.view import GraphSource
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.index.adjacency import Strategy
from arrowgraph.storage.key_lookup import ids_of, keys_of
from arrowgraph.timedelta import Moment, TimeDeltaDG, to_ticks
from arrowgraph.util.settings import default_seed

__all__ = ["DGraph"]


class DGraph(NodeView):
    """Edges, node events and labels in time order, between two bounds, that pass a predicate.

    Make one with `ds.graph()` or `DGraph(data)`. Slicing, filtering and splitting give new views,
    which copy no events, though a filter scans them. Times are int64 ticks of `time_delta`; a
    `datetime` or an ISO string works wherever one is asked for. A view pickles.
    """

    _split_strategy: SplitStrategy | None = None

    def __init__(self, data: GraphSource, device: str | torch.device = "cpu") -> None:
        if not isinstance(data, GraphSource):
            raise ArgumentTypeError(
                f"DGraph takes a DGData, not {type(data).__name__}. For a dataset, use ds.graph()."
            )
        self.__dict__ = vars(data._graph().to(device))

    @classmethod
    def _of(cls, engine: Engine, fields: Fields) -> DGraph:
        graph = object.__new__(cls)
        graph._engine = graph._unfiltered = engine
        graph._fields = fields
        graph._start, graph._stop = graph._base = cuts.start_of(engine), cuts.end_of(engine)
        graph._split_strategy = stored_strategy(engine.store.meta.split)
        return graph

    @property
    def context(self) -> BatchContext[DGraph]:
        """In a hook: the batch's epoch and position, the graph before it, and all ranks' step."""
        return context_of(self)

    def slice_time(
        self, start_time: Moment | None = None, end_time: Moment | None = None
    ) -> DGraph:
        """The events of this view with `start_time <= t < end_time`."""
        low, high = (
            None if moment is None else to_ticks(moment, self.time_delta)
            for moment in (start_time, end_time)
        )
        _check_order("start_time", low, "end_time", high)
        start, stop, (first, last) = self._start, self._stop, self._times
        if low is not None:
            start = cuts.at_time(self._engine, low)
            first = low if first is None else max(first, low)
        if high is not None:
            stop = cuts.at_time(self._engine, high)
            last = high - 1 if last is None else min(last, high - 1)
        return self._narrowed(start, stop)._with(_times=(first, last))

    def slice_events(self, start_idx: int | None = None, end_idx: int | None = None) -> DGraph:
        """The events of this view with `start_idx <= position < end_idx`.

        Positions count events of all kinds from the start of the graph, or of the part of a
        split. Slicing and `where` do not renumber them.
        """
        _check_order("start_idx", start_idx, "end_idx", end_idx)
        start = self._start if start_idx is None else self._at_position(start_idx)
        return self._narrowed(start, self._stop if end_idx is None else self._at_position(end_idx))

    def where(
        self, predicate: str, params: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> DGraph:
        """This view without the edges that fail an SQL condition on the columns of `edges`.

        They are gone from batches and, unless the loader is given a `history`, from neighbours.
        Node events and labels stay. `params` fills the condition's `?` or `$name` places; a list,
        array or tensor suits `src IN ?`.
        """
        return self._where(checked_predicate(predicate, params))

    def split(self, strategy: SplitStrategy | None = None) -> tuple[DGraph, ...]:
        """Train, validation and test views. Later parts see earlier ones as neighbour history.

        The default is the split saved with the dataset, else `TemporalRatioSplit()`. A static
        graph is split at random, in the same ratios.
        """
        return chosen_strategy(self._split_strategy, strategy).apply(self)

    def neighbors(
        self,
        ids: Any,
        times: Any = None,
        num_nbrs: int | Sequence[int] = 10,
        *,
        strategy: Strategy = "recent",
        directed: bool = False,
        edge_types: str | int | Sequence[str | int] | None = None,
        lookback: int | timedelta | TimeDeltaDG | None = None,
        features: bool = True,
        seed: int | None = None,
        replace: bool = False,
        decay: float = 0.0,
        return_types: bool = False,
    ) -> Neighbors:
        """What a neighbour hook would give these nodes: edges strictly before their `times`.

        `times` has one time for each id or one for all; None means up to the view's end. Nothing
        past the view's end is seen, and everything before its start is. `strategy` is "recent",
        "uniform" or "weighted", and the other options are the hooks'.
        """
        sampler = NeighborSampler(
            num_nbrs,
            strategy,
            directed,
            edge_types,
            lookback,
            features,
            replace=replace,
            decay=decay,
            return_types=return_types,
        )
        key = 0 if strategy == "recent" else default_seed() if seed is None else seed
        hidden = hidden_edges([self]) if self._context else None
        graph, end = history_of(self), visible_end(self)
        return sampler.sample(graph, end, *given_seeds(self, ids, times), key, hidden=hidden)

    def to_ids(
        self, keys: Any, type: str | int | None = None, missing: str | int = "raise"
    ) -> np.ndarray:
        """As `Dataset.to_ids`, for this graph's nodes."""
        return ids_of(self._engine.store.keys, keys, type, missing)[()]

    def to_keys(self, ids: Any) -> np.ndarray:
        """As `Dataset.to_keys`, for this graph's nodes."""
        return keys_of(self._engine.store.keys, ids)[()]

    def live(self, memory_limit: int | str | None = None) -> LiveGraph:
        """This graph, able to take rows that are not committed yet. It must be a whole dataset's.

        `memory_limit` bounds what those rows take. Left out, it is the dataset's, or else 2 GB.
        """
        live = object.__new__(LiveGraph)
        live._updates = Updates(self, memory_limit)
        return live

    def __repr__(self) -> str:
        return (
            f"DGraph(edges={self.num_edge_events:,}, node_events={self.num_node_events:,}, "
            f"node_labels={self.num_node_labels:,}, time_delta={self.time_delta}, "
            f"device={self._device})"
        )

    def _at_position(self, position: int) -> Cut:
        if not hasattr(position, "__index__"):
            raise ArgumentTypeError(f"An event position must be an int, not {position!r}.")
        cut = cuts.at_position(self._unfiltered, int(position), *self._base)
        return cuts.translate(cut, self._unfiltered, self._engine)


class LiveGraph(DGraph):
    """A graph with rows in memory that are not committed yet, from `ds.graph().live()`.

    It answers as the dataset would after they are appended. They are not durable. Any number of
    threads may read while others add: each call sees an `add` whole or not at all. A slice, a
    loader or a pickle of it keeps the rows that it had at that moment.
    """

    _updates: Updates[DGraph]

    def __init__(self) -> None:
        raise ArgumentTypeError("A LiveGraph comes from ds.graph().live().")

    def add(self, rows: Any, **arguments: Any) -> int:
        """Take what an append takes, or one row as a dict, and count the rows that were new.

        `arguments` are those of `Edges`, and `decoder`; left out, they are the dataset's. If a row
        is bad, or the rows would pass the memory limit, it raises and changes nothing.
        """
        return self._updates.add(rows, arguments)

    def refresh(self) -> LiveGraph:
        """Move to the dataset's newest version, let go of the rows that it holds, and give itself.

        Nodes, edges, types and categories that were not committed yet may get other numbers.
        """
        self._updates.refresh()
        return self

    def pinned(self) -> DGraph:
        """The graph as it is now, for several calls that must agree. It costs nothing."""
        return self._updates.view

    def __getattribute__(self, name: str) -> Any:
        """All else is one view's, so that no method meets two of them."""
        if name in _LIVE_MEMBERS:
            return object.__getattribute__(self, name)
        return getattr(object.__getattribute__(self, "_updates").view, name)

    def __len__(self) -> int:
        return len(self.pinned())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pinned, (self.pinned(),)

    def __repr__(self) -> str:
        return repr(self.pinned()).replace("DGraph", "LiveGraph", 1)


_LIVE_MEMBERS = {"_updates", "add", "refresh", "pinned", "__class__", "__reduce_ex__"}


def pinned(dg: DGraph) -> DGraph:
    """`dg`, or what it is now if it is live."""
    return dg.pinned() if isinstance(dg, LiveGraph) else dg


def _check_order(low_name: str, low: int | None, high_name: str, high: int | None) -> None:
    if low is not None and high is not None and low > high:
        raise ArgumentError(f"{low_name} ({low}) must not be greater than {high_name} ({high}).")
