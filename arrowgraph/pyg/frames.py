"""Node features as pytorch-frame's `TensorFrame`s, and the statistics that its encoders take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from arrowgraph._optional import require
from arrowgraph.core import DGraph
from arrowgraph.core.graph import pinned
from arrowgraph.core.lookups import dataset_meta, graph_identity
from arrowgraph.core.neighbors import time_after
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.index.columns import NODE_EVENTS, NODES, Column
from arrowgraph.pyg.statistics import Kind, Summary, kind_of, summarize
from arrowgraph.storage import chosen
from arrowgraph.storage.computed import feature_column
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.meta import Feature, Meta
from arrowgraph.storage.sql import quote_name
from arrowgraph.timedelta import Moment, to_ticks

_CONSTANT = "__const__"
_KINDS: tuple[Kind, ...] = ("numerical", "categorical", "timestamp", "embedding")


@dataclass
class _Block:
    """The columns of one kind in one type's frames, by name, and their places in a row of `x`."""

    names: list[str] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=lambda: [0])
    summaries: list[Summary] = field(default_factory=list)


class TensorFrames:
    """With `frames=`, a PyG loader gives each node type a `tf` in place of `x`.

    `columns` maps a node type to its columns or SQL expressions, as `ds.graph(node_features=...)`
    does, and may have dates and timestamps too. A type that it leaves out has its features in `dg`
    and its creation time; one without any has a constant. A vector, such as an embedding of a text,
    becomes an `embedding` column. Values from node events are as of each seed's time.

    `col_names_dict` and `col_stats_dict` have, for each node type, what the encoders are built
    from. The statistics are of the nodes and events up to and with `until`, or to the end of `dg`.
    A category that did not occur by then counts as missing. A date before the first year among
    them is given that year, since the encoders fail on an earlier one.
    """

    def __init__(
        self,
        dg: DGraph,
        columns: Mapping[str, Sequence[str]] | None = None,
        *,
        until: Moment | None = None,
    ) -> None:
        torch_frame = require("torch_frame", "TensorFrames", "pytorch-frame")
        if not isinstance(dg, DGraph) or not isinstance(columns, Mapping | None):
            raise ArgumentTypeError("TensorFrames takes a DGraph, and columns by node type.")
        meta = dataset_meta(dg := pinned(dg))
        if until is not None and not meta.temporal:
            raise ArgumentError("This graph has no times, so until= cannot apply to it.")
        last = time_after(dg) - 1 if until is None else to_ticks(until, dg.time_delta)
        self._dataset, self._features = graph_identity(dg), _features(dg, columns or {})
        self._blocks: dict[str, dict[Kind, _Block]] = {}
        self.col_names_dict: dict[str, dict[Any, list[str]]] = {}
        self.col_stats_dict: dict[str, dict[str, dict[Any, Any]]] = {}
        stat_type = torch_frame.data.StatType
        for number, name in enumerate(meta.node_types):
            blocks = self._blocks[name] = _blocks(dg, self._columns(meta), number, last)
            self.col_names_dict[name] = {
                torch_frame.stype(kind): list(block.names) for kind, block in blocks.items()
            }
            self.col_stats_dict[name] = {
                column: {stat_type(stat): value for stat, value in summary.stats.items()}
                for block in blocks.values()
                for column, summary in zip(block.names, block.summaries, strict=True)
            }

    def _graph(self, dg: DGraph) -> DGraph:
        """`dg`, with the frames' columns as its node features. It may be of a later version."""
        if graph_identity(dg) != self._dataset:
            raise ArgumentError("These frames were made for another dataset.")
        static, timed = self._columns(dataset_meta(dg))
        events = {name: each for name, each in dg._fields.events.items() if name != "node_x"}
        events |= {} if timed is None else {"node_x": timed}
        choice = {**dg._fields.choice, "node_features": {}}  # chosen, and so as of a time
        return dg._with(_fields=replace(dg._fields, node_x=static, events=events, choice=choice))

    def _columns(self, meta: Meta) -> list[Column | None]:
        return [
            feature_column(meta, table, self._features.get(table, ()), float("nan"))
            for table in (NODES, NODE_EVENTS)
        ]

    def _frame(self, type: str | None, x: Tensor) -> Any:
        """From rows of `_graph`. A graph of one node type need not name it."""
        from torch_frame import TensorFrame, stype
        from torch_frame.data import MultiEmbeddingTensor

        name = next(iter(self._blocks)) if type is None else type
        blocks = self._blocks.get(name) or _constant()  # a type that came later has no columns
        parts: dict[Any, Any] = {}
        for kind, block in blocks.items():
            values: Any = x[:, block.places] if block.places else x.new_ones(len(x), 1)
            if kind == "categorical":
                ranks = (each.ranks.to(x.device) for each in block.summaries)
                codes = zip(ranks, values.long().T, strict=True)
                values = torch.stack([own[each.clamp(max=len(own) - 1)] for own, each in codes], 1)
            elif kind == "timestamp":
                values = values.reshape(len(x), len(block.names), 7)
                firsts = [each.stats["YEAR_RANGE"][0] for each in block.summaries]
                values[..., 0].clamp_(min=values.new_tensor(firsts))
                values = values.nan_to_num(-1).long()
            elif kind == "embedding":
                offsets = torch.tensor(block.offsets, device=x.device)
                values = MultiEmbeddingTensor(
                    len(x), len(block.names), values.nan_to_num(), offsets
                )
            parts[stype(kind)] = values
        return TensorFrame(parts, {stype(kind): list(each.names) for kind, each in blocks.items()})


def _features(dg: DGraph, columns: Mapping[str, Sequence[str]]) -> dict[str, list[Feature]]:
    """Of both node tables, each for one type."""
    meta, others = dataset_meta(dg), []
    if isinstance(dg._fields.node_x, Tensor):
        raise ArgumentError("This graph's node features are a tensor, and have no columns.")
    given = chosen.node_features(meta, columns, moments=True)
    for number, name in enumerate(meta.node_types):
        others += [] if name in columns or number in columns else [number]
    times = {}
    for number in meta.timed_node_types.intersection(others):
        named = meta.node_schema(number).columns or ()
        own = [each for each in named if each.stored == CREATED_AT]
        times[number] = [quote_name(each.name) for each in own]
    created = chosen.node_features(meta, times, moments=True)[NODES]
    features: dict[str, list[Feature]] = {table: [] for table in given}
    for table, in_graph in (
        (NODES, dg._fields.node_x),
        (NODE_EVENTS, dg._fields.events.get("node_x")),
    ):
        for number in range(len(meta.node_types)) if table in given else ():
            found = _of_type(given[table], number)
            if number in others:
                found = list(in_graph.features_of(number)) if in_graph else []
                found += _of_type(created, number) if table == NODES and number in times else []
            features[table] += [
                replace(each, slot=slot, types=(number,)) for slot, each in enumerate(found)
            ]
    return features


def _of_type(features: Sequence[Feature], number: int) -> list[Feature]:
    return [each for each in features if each.types is None or number in each.types]


def _blocks(
    dg: DGraph, columns: Sequence[Column | None], type: int, last: int
) -> dict[Kind, _Block]:
    found: dict[str, tuple[Kind, range, Summary]] = {}
    start = 0
    for column in filter(None, columns):
        features = column.features_of(type)
        summaries = summarize(dg._engine.store, column, type, last)
        for feature, summary in zip(features, summaries, strict=True):
            name = feature.column
            while name in found:
                name = f"event_{name}"
            found[name] = kind_of(feature), range(start, start := start + feature.width), summary
    if not found:
        return _constant()
    blocks = {kind: _Block() for kind in _KINDS}
    for name in sorted(found):
        kind, places, summary = found[name]
        block = blocks[kind]
        block.names.append(name)
        block.places += places
        block.offsets.append(len(block.places))
        block.summaries.append(summary)
    return {kind: block for kind, block in blocks.items() if block.names}


def _constant() -> dict[Kind, _Block]:
    summary = Summary({"MEAN": 1.0, "STD": 0.0, "QUANTILES": [1.0] * 5})
    return {"numerical": _Block([_CONSTANT], summaries=[summary])}
