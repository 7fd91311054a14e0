"""Rules that cut a graph into train, validation and test parts."""

from __future__ import annotations

import random
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.core import cuts
from arrowgraph.core.view import EventView, GraphSource
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, EmptyGraphError
from arrowgraph.index.columns import EARLIEST, EDGES, EVENT_TABLES, LATEST
from arrowgraph.storage.split_rules import (
    DEFAULT_RATIOS,
    are_ratios,
    count_boundaries,
    span_boundaries,
)
from arrowgraph.storage.sql import among
from arrowgraph.timedelta import Moment, TimeDeltaDG, to_ticks

Data = TypeVar("Data", bound=EventView | GraphSource)

_PARTS = ("train", "val", "test")
_PRIME = 2**31 - 1  # so that no product below overflows


def _scrambled(number: str, factor: int) -> str:
    return f"(xor({number}, {number} >> 15) * {factor} % {_PRIME})"


# The same for both directions of a pair, and in every release of DuckDB, which `hash` is not.
_PAIR = (
    f"((least(src, dst) % {_PRIME} * 1103515245 + greatest(src, dst) % {_PRIME} * 742938285 "
    f"+ 12345) % {_PRIME})"
)
_PAIR_HASH = _scrambled(_scrambled(_PAIR, 950706376), 1343714438)
_IS_SYMMETRIC = "sum(hash([src, dst])) = sum(hash([dst, src]))"  # one scan, and no join


class SplitStrategy(ABC):
    """A rule that cuts a graph into parts. Any object with `apply` will do."""

    @abstractmethod
    def apply(self, data: Data) -> tuple[Data, ...]:
        """The parts, in time order. Ours take a `DGData` or a `DGraph`, and give the same kind."""


class _ViewSplit(SplitStrategy):
    """A split whose parts are views of their parent's store."""

    def apply(self, data: Data) -> tuple[Data, ...]:
        graph = _view_of(data)
        if not graph.num_edge_events:
            raise EmptyGraphError("A graph without edges cannot be split.")
        is_temporal = graph._engine.store.meta.temporal
        parts: Any = tuple(self._parts(graph) if is_temporal else self._static_parts(graph))
        return tuple(map(data._like, parts)) if isinstance(data, GraphSource) else parts

    @abstractmethod
    def _parts(self, graph: EventView) -> list[EventView]: ...

    def _static_parts(self, graph: EventView) -> list[EventView]:
        raise ArgumentError(
            "This graph has no times to split by. EventRatioSplit() splits its edges at random."
        )


@dataclass
class TemporalSplit(_ViewSplit):
    """Train is `t < val_time`, test is `t >= test_time`. A part with no edges is left out."""

    val_time: Moment
    test_time: Moment

    def __post_init__(self) -> None:
        if isinstance(self.val_time, int) == isinstance(self.test_time, int):
            self._ticks(TimeDeltaDG("ns"))

    def _ticks(self, unit: TimeDeltaDG) -> tuple[int, int]:
        val, test = to_ticks(self.val_time, unit), to_ticks(self.test_time, unit)
        if val > test:
            raise ArgumentError(
                f"val_time ({self.val_time}) must not be later than test_time ({self.test_time})."
            )
        return val, test

    def _parts(self, graph: EventView) -> list[EventView]:
        parts = _cut(graph, *self._ticks(graph.time_delta))
        return [part for part in parts if part.num_edge_events]


@dataclass
class _RatioSplit(_ViewSplit):
    train_ratio: float = DEFAULT_RATIOS[0]
    val_ratio: float = DEFAULT_RATIOS[1]
    test_ratio: float = DEFAULT_RATIOS[2]

    def __post_init__(self) -> None:
        if not are_ratios(self._ratios):
            raise ArgumentError(f"The ratios {self._ratios} must not be negative, and sum to 1.")

    @property
    def _ratios(self) -> tuple[float, float, float]:
        return self.train_ratio, self.val_ratio, self.test_ratio

    @abstractmethod
    def _boundaries(self, graph: EventView) -> tuple[int, int]:
        """The first times of the validation and test parts."""

    def _parts(self, graph: EventView) -> list[EventView]:
        val_time, test_time = self._boundaries(graph)
        parts = _cut(graph, val_time, test_time)
        for name, ratio, part in zip(_PARTS, self._ratios, parts, strict=True):
            if ratio and not part.num_edge_events:
                warnings.warn(
                    f"{self} leaves the {name} part without edges: it cuts at times {val_time} and "
                    f"{test_time}. Try EventRatioSplit, or choose the times with TemporalSplit.",
                    stacklevel=4,
                )
        return [part for ratio, part in zip(self._ratios, parts, strict=True) if ratio]

    def _static_parts(self, graph: EventView) -> list[EventView]:
        """At random, with a pair's edges together. A later part sees just the earlier ones."""
        engine, graph = graph._engine, graph._with(_history=None, _split_strategy=None)
        edges = f"({engine.rows_sql(EDGES, *graph._rows(EDGES))})"
        hashes = f"SELECT {_PAIR_HASH} FROM {edges}"
        if engine.store.query(f"SELECT {_IS_SYMMETRIC} FROM {edges} WHERE src <> dst")[0][
            0
        ].as_py():
            warnings.warn(
                "This graph lists every edge in both directions, so in training an edge's reverse "
                'gives it away. To predict links, split graph.where("src <= dst") instead: '
                "neighbours are found both ways.",
                stacklevel=4,
            )

        def hash_at(row: int) -> int:
            return engine.store.query(f"{hashes} ORDER BY ALL LIMIT 1 OFFSET {row}")[0][0].as_py()

        bounds = 0, *count_boundaries(self._ratios, graph.num_edge_events, hash_at), LATEST + 1
        parts: list[EventView] = []
        for name, ratio, (low, high) in zip(_PARTS, self._ratios, pairwise(bounds), strict=True):
            if not ratio:
                continue
            part = graph._where(f"({_PAIR_HASH} BETWEEN {low} AND {high - 1})")
            if not part.num_edge_events:
                warnings.warn(f"{self} leaves the {name} part without edges.", stacklevel=4)
            if parts:
                earlier = parts[0] if len(parts) == 1 else graph._where(f"({_PAIR_HASH} < {low})")
                part = part._with(_history=earlier)
            # Positions count a part's own edges, as they do in a split by time.
            parts.append(part._with(_unfiltered=part._engine, _base=(part._start, part._stop)))
        return parts


class TemporalRatioSplit(_RatioSplit):
    """Parts by their share of the time span. Only a part with ratio 0 is left out.

    A static graph is split as by `EventRatioSplit`.
    """

    def _boundaries(self, graph: EventView) -> tuple[int, int]:
        first, last = cuts.time_span(graph._engine, graph._start, graph._stop) or (0, 0)
        return span_boundaries(self._ratios, first, last)


class EventRatioSplit(_RatioSplit):
    """Parts by their share of the edges, as in TGB and DyGLib.

    A part ends with the edges at or before a quantile of the edge times, so equal times stay
    together. Only a part with ratio 0 is left out.

    A static graph is split at random, always in the same way, with all edges between two nodes in
    one part. The validation and test parts see just the earlier parts' edges as neighbours.
    """

    def _boundaries(self, graph: EventView) -> tuple[int, int]:
        return count_boundaries(
            self._ratios,
            graph.num_edge_events,
            lambda row: graph._engine.key(EDGES, graph._start[0] + row)[0],
        )


@dataclass
class NewNodeSplit(EventRatioSplit):
    """`EventRatioSplit`, with some nodes held out of training, as in DyGLib.

    `new_node_ratio` of all nodes are drawn from those that have an edge after training, and the
    training part loses their edges. The other parts stay whole, and see every earlier edge.
    """

    new_node_ratio: float = 0.1
    seed: int = 2020

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.new_node_ratio <= 1:
            raise ArgumentError(f"new_node_ratio must be from 0 to 1, not {self.new_node_ratio}.")
        if not self.train_ratio:
            raise ArgumentError("NewNodeSplit needs a training part to hold nodes out of.")

    def new_nodes(self, data: EventView | GraphSource) -> Tensor:
        """The ascending ids of the nodes that have edges, but none in the training part.

        Those are the held-out ones, and those that first appear later.
        """
        graph = _view_of(data)
        unseen = np.setdiff1d(_endpoints(graph), _endpoints(self.apply(graph)[0]))
        return torch.from_numpy(unseen).to(graph.device)

    def _parts(self, graph: EventView) -> list[EventView]:
        train, *later = super()._parts(graph)
        held_out = self._held_out(_endpoints(graph), graph._narrowed(train._stop, graph._stop))
        touched = " OR ".join(among(end, held_out) for end in ("src", "dst"))
        return [train._where(f"(NOT ({touched}))"), *later]

    def _held_out(self, nodes: np.ndarray, later: EventView) -> list[int]:
        """The published draw follows the order of a Python set of ids that count from 1."""
        engine, shift = later._engine, 1 - int(nodes[0])
        sources: set[int] = set()
        destinations: set[int] = set()
        for found, end in ((sources, engine.own.src), (destinations, engine.own.dst)):
            for chunk in engine.chunks(end, *later._rows(EDGES)):
                found.update(node + shift for node in pa.array(chunk).unique().to_pylist())
        active = tuple(sources.union(destinations))
        count = min(int(self.new_node_ratio * len(nodes)), len(active))
        return sorted(node - shift for node in random.Random(self.seed).sample(active, count))

    def _static_parts(self, graph: EventView) -> list[EventView]:
        return _ViewSplit._static_parts(self, graph)


@dataclass
class TGBSplit(_ViewSplit):
    """TGB's official split. `split_bounds` has `(low, high)` for "train", "val" and "test".

    A part has the edges and node events with `low <= t <= high`, and the labels with
    `low - 1 <= t < high`.
    """

    split_bounds: Mapping[str, Sequence[int]]

    def __post_init__(self) -> None:
        if any(len(self.split_bounds.get(name, ())) != 2 for name in _PARTS):
            raise ArgumentError(
                f"split_bounds needs (low, high) for each of {_PARTS}, not {self.split_bounds!r}."
            )
        self.split_bounds = {name: tuple(map(int, self.split_bounds[name])) for name in _PARTS}

    def _parts(self, graph: EventView) -> list[EventView]:
        parts = [
            graph._part((low, low, low - 1), (high + 1, high + 1, high))
            for low, high in (self.split_bounds[name] for name in _PARTS)
        ]
        if (dropped := graph.num_node_labels - sum(part.num_node_labels for part in parts)) > 0:
            warnings.warn(f"{dropped} node labels lie in no part of {self}.", stacklevel=4)
        return parts


_BY_NAME: dict[str, Any] = {
    each.__name__: each for each in (TemporalSplit, TemporalRatioSplit, EventRatioSplit, TGBSplit)
}


def chosen_strategy(attached: SplitStrategy | None, given: SplitStrategy | None) -> SplitStrategy:
    if given is None:
        return attached or TemporalRatioSplit()
    if not callable(getattr(given, "apply", None)) or isinstance(given, type):
        raise ArgumentTypeError(f"split takes a strategy such as EventRatioSplit(), not {given!r}.")
    if isinstance(attached, TGBSplit) and given != attached:
        raise ArgumentError("TGB data has an official split. Call split() without a strategy.")
    return given


def strategy_to_json(strategy: Any, unit: TimeDeltaDG) -> dict[str, Any] | None:
    if strategy is None:
        return None
    if _BY_NAME.get(type(strategy).__name__) is not type(strategy):
        raise ArgumentError(f"Only these splits can be saved: {', '.join(_BY_NAME)}.")
    if isinstance(strategy, TemporalSplit):
        strategy = TemporalSplit(*strategy._ticks(unit))
    return {"strategy": type(strategy).__name__, "arguments": asdict(strategy)}


def stored_strategy(stored: Mapping[str, Any] | None) -> SplitStrategy | None:
    return None if stored is None else _BY_NAME[stored["strategy"]](**stored["arguments"])


def _view_of(data: EventView | GraphSource) -> EventView:
    return data._graph() if isinstance(data, GraphSource) else data


def _endpoints(view: EventView) -> np.ndarray:
    engine, rows = view._engine, view._rows(EDGES)
    return np.union1d(*(engine.distinct(end, *rows) for end in (engine.own.src, engine.own.dst)))


def _cut(graph: EventView, val_time: int, test_time: int) -> list[EventView]:
    kinds = len(EVENT_TABLES)
    times = pairwise((EARLIEST, val_time, test_time, LATEST + 1))
    return [graph._part([low] * kinds, [high] * kinds) for low, high in times]
