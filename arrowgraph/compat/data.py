"""TGM's container of tensors, which may also stand for a dataset on disk."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from arrowgraph.compat import frames, tables
from arrowgraph.compat.tensors import (
    KINDS,
    checked_fields,
    checked_static_fields,
    discretized,
    integers,
)
from arrowgraph.compat.tgb import load_tgb
from arrowgraph.core.graph import DGraph
from arrowgraph.core.opening import open_graph
from arrowgraph.core.splits import SplitStrategy, chosen_strategy, strategy_to_json
from arrowgraph.core.view import GraphSource
from arrowgraph.exceptions import ArgumentError, MissingAttributeError
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.timedelta import TimeDeltaDG, as_time_delta
from arrowgraph.util.settings import plain

Path = str | os.PathLike[str]

_EVENT_FIELDS = ("time", *(name for kind in KINDS for name in kind))
_STATIC_FIELDS = {"static_node_x": "node_x", "node_type": "node_type"}  # and their names in Fields


def _none() -> None:
    """A plain default would be a class attribute, which would hide its field from __getattr__."""


@dataclass(repr=False, eq=False)
class DGData(GraphSource):
    """Edges, node events (`node_x`) and node labels (`node_y`) on one sorted timeline.

    `time` has every event's time, and each mask the positions of one kind in it. Ties are edges
    first, then node events, then labels, each in input order. Ids are int32 unless one needs int64.

    Fields may be assigned or changed in any way; graphs and splits made afterwards see that, since
    making one compares a digest of each field in memory. The parts of a split and the result of
    `load` read a field only when it is asked for.
    """

    time_delta: TimeDeltaDG
    time: Tensor
    edge_mask: Tensor
    edge_index: Tensor
    edge_x: Tensor | None = field(default_factory=_none)
    node_x_mask: Tensor | None = field(default_factory=_none)
    node_x_nids: Tensor | None = field(default_factory=_none)
    node_x: Tensor | None = field(default_factory=_none)
    node_y_mask: Tensor | None = field(default_factory=_none)
    node_y_nids: Tensor | None = field(default_factory=_none)
    node_y: Tensor | None = field(default_factory=_none)
    static_node_x: Tensor | None = field(default_factory=_none)
    edge_type: Tensor | None = field(default_factory=_none)
    node_type: Tensor | None = field(default_factory=_none)

    def __post_init__(self) -> None:
        self.time_delta = as_time_delta(self.time_delta)
        self._split_strategy: SplitStrategy | None = None
        self._view: DGraph | None = None
        # Each tensor that `_view` stands for, with a digest of its values at that time.
        self._seen: dict[str, tuple[Tensor | None, object]] = {}
        vars(self).update(checked_fields(self))

    @classmethod
    def from_raw(
        cls,
        edge_time: Tensor,
        edge_index: Tensor,
        edge_x: Tensor | None = None,
        node_x_time: Tensor | None = None,
        node_x_nids: Tensor | None = None,
        node_x: Tensor | None = None,
        node_y_time: Tensor | None = None,
        node_y_nids: Tensor | None = None,
        node_y: Tensor | None = None,
        static_node_x: Tensor | None = None,
        time_delta: TimeDeltaDG | str = "r",
        edge_type: Tensor | None = None,
        node_type: Tensor | None = None,
    ) -> DGData:
        """From tensors in any order: times and ids `[n]`, edges `[E, 2]`, values `[n, D]`."""
        times = [integers(edge_time, "edge_time", (None,)).long()]
        masks: list[Any] = [torch.arange(len(edge_time))]
        for name, given in (("node_x_time", node_x_time), ("node_y_time", node_y_time)):
            first = sum(map(len, times))
            times += [] if given is None else [integers(given, name, (None,)).long()]
            masks.append(None if given is None else torch.arange(first, first + len(given)))
        return cls(
            *(as_time_delta(time_delta), torch.cat(times), masks[0], edge_index, edge_x),
            *(masks[1], node_x_nids, node_x, masks[2], node_y_nids, node_y),
            *(static_node_x, edge_type, node_type),
        )

    @classmethod
    def from_csv(
        cls,
        edge_file_path: Path,
        edge_src_col: str,
        edge_dst_col: str,
        edge_time_col: str,
        edge_x_col: Sequence[str] | None = None,
        node_x_file_path: Path | None = None,
        node_x_nids_col: str | None = None,
        node_x_time_col: str | None = None,
        node_x_col: Sequence[str] | None = None,
        node_y_file_path: Path | None = None,
        node_y_nids_col: str | None = None,
        node_y_time_col: str | None = None,
        node_y_col: Sequence[str] | None = None,
        static_node_x_file_path: Path | None = None,
        static_node_x_col: Sequence[str] | None = None,
        time_delta: TimeDeltaDG | str = "r",
        edge_type_col: str | None = None,
        node_type_col: str | None = None,
    ) -> DGData:
        """From CSV files with a header and integer ids and times. Static row i is node i.

        The files are read into memory. `arrowgraph.convert` streams them, and takes text keys.
        """
        tensors = frames.read_tensors(
            frames.CsvFrame,
            (edge_file_path, edge_src_col, edge_dst_col, edge_time_col, edge_x_col, edge_type_col),
            (node_x_file_path, node_x_nids_col, node_x_time_col, node_x_col),
            (node_y_file_path, node_y_nids_col, node_y_time_col, node_y_col),
            (static_node_x_file_path, static_node_x_col, node_type_col),
        )
        return cls.from_raw(**tensors, time_delta=time_delta)

    @classmethod
    def from_pandas(
        cls,
        edge_df: Any,
        edge_src_col: str,
        edge_dst_col: str,
        edge_time_col: str,
        edge_x_col: str | Sequence[str] | None = None,
        node_x_df: Any = None,
        node_x_nids_col: str | None = None,
        node_x_time_col: str | None = None,
        node_x_col: str | Sequence[str] | None = None,
        node_y_df: Any = None,
        node_y_nids_col: str | None = None,
        node_y_time_col: str | None = None,
        node_y_col: str | Sequence[str] | None = None,
        static_node_x_df: Any = None,
        static_node_x_col: str | Sequence[str] | None = None,
        time_delta: TimeDeltaDG | str = "r",
        edge_type_col: str | None = None,
        node_type_col: str | None = None,
    ) -> DGData:
        """As `from_csv`, from DataFrames. Features are one column of lists, or several columns."""
        tensors = frames.read_tensors(
            frames.PandasFrame,
            (edge_df, edge_src_col, edge_dst_col, edge_time_col, edge_x_col, edge_type_col),
            (node_x_df, node_x_nids_col, node_x_time_col, node_x_col),
            (node_y_df, node_y_nids_col, node_y_time_col, node_y_col),
            (static_node_x_df, static_node_x_col, node_type_col),
        )
        return cls.from_raw(**tensors, time_delta=time_delta)

    @classmethod
    def from_tgb(cls, name: str, **kwargs: Any) -> DGData:
        """A TGB dataset with its official split. `kwargs` go to py-tgb's dataset class."""
        tensors, split = load_tgb(name, kwargs)
        data = cls.from_raw(**tensors)
        data._split_strategy = split
        return data

    @classmethod
    def load(cls, path: Path) -> DGData:
        """A dataset folder, with the split that was saved in it. No rows are read yet."""
        return cls._like(open_graph(Snapshot.open(path)))

    def save(self, dest: Path, *, mode: Literal["create", "overwrite"] = "create") -> None:
        """Write a dataset folder that keeps the ids and the attached split."""
        from arrowgraph.writing.conversion import write_graph  # slow to import

        if mode not in ("create", "overwrite"):
            raise ArgumentError(f"mode must be 'create' or 'overwrite', not {mode!r}.")
        tensors, unit = checked_fields(self), as_time_delta(self.time_delta)
        saved = tables.event_tables(tensors)
        saved["nodes"] = tables.node_table(tensors, with_features=True)
        write_graph(
            dest,
            saved,
            features={name: tables.vector_names(table) for name, table in saved.items()},
            time_unit=unit,
            temporal=self._view is None or self._view._engine.store.meta.temporal,
            split=strategy_to_json(self._split_strategy, unit),
            mode=mode,
        )

    @property
    def num_nodes(self) -> int:
        """The highest id among edges and node events, plus 1."""
        if self._view is not None and not self._changed(("edge_index", "node_x_nids")):
            return self._view.num_nodes
        return 1 + max(
            int(ids.max()) for ids in (self.edge_index, self.node_x_nids) if ids is not None
        )

    def split(self, strategy: SplitStrategy | None = None) -> tuple[DGData, ...]:
        """Train, validation and test parts. Later parts see earlier ones as neighbour history.

        The default is the attached split, else `TemporalRatioSplit()`.
        """
        return chosen_strategy(self._split_strategy, strategy).apply(self)

    def discretize(self, time_delta: TimeDeltaDG | str | None, reduce_op: str = "first") -> DGData:
        """In a coarser unit. A bucket keeps the first event of each node or ordered pair."""
        if time_delta is None or as_time_delta(time_delta) == self.time_delta:
            return self.clone()
        unit = as_time_delta(time_delta)
        data = copy.copy(self)
        vars(data).update(discretized(self, unit, reduce_op), time_delta=unit, _split_strategy=None)
        vars(data).update(checked_fields(data))
        return data

    def clone(self) -> DGData:
        """A copy that shares no tensor with this one."""
        graph = self._graph()
        static = {name: getattr(graph._fields, name) for name in _STATIC_FIELDS.values()}
        copies: Any = {name: x.clone() for name, x in static.items() if isinstance(x, Tensor)}
        return self._like(graph._with(_fields=replace(graph._fields, **copies)))

    def __repr__(self) -> str:
        return repr(self._graph()).replace("DGraph", "DGData", 1).replace(", device=cpu", "")

    @classmethod
    def _like(cls, view: DGraph) -> DGData:
        """Data that reads its fields from `view`."""
        data = object.__new__(cls)
        data.time_delta, data._split_strategy = view.time_delta, view._split_strategy
        data._view, data._seen = view, {}
        return data

    def _graph(self) -> DGraph:
        """The graph that the fields describe now."""
        view = self._events()
        if assigned := self._changed(_STATIC_FIELDS):
            x, types = map(assigned.get, _STATIC_FIELDS)
            checked = checked_static_fields(x, types, view.num_nodes)
            changes: dict[str, Any] = {_STATIC_FIELDS[name]: checked[name] for name in assigned}
            view = view._with(_fields=replace(view._fields, **changes))
        return view._with(_split_strategy=self._split_strategy)

    def _events(self) -> DGraph:
        """The view of the events. It is built anew, apart from any parent, once one has changed."""
        if self._view is None or not self._is_current():
            self.time_delta = as_time_delta(self.time_delta)
            tensors = checked_fields(self)
            self._view = tables.memory_graph(tensors, self.time_delta)
            self._seen = {name: _state(vars(self)[name]) for name in _EVENT_FIELDS}
        return self._view

    def _is_current(self) -> bool:
        same_unit = self._view is not None and self.time_delta == self._view.time_delta
        return same_unit and not self._changed(_EVENT_FIELDS)

    def _changed(self, names: Iterable[str]) -> dict[str, Any]:
        """The fields that were assigned, or changed in place, since `_view` stood for them."""
        changed = {}
        for name in vars(self).keys() & names:
            value, seen = vars(self)[name], self._seen.get(name)
            if seen is None or seen[0] is not value or seen[1] != _state(value)[1]:
                changed[name] = value
        return changed

    def __getstate__(self) -> dict[str, Any]:
        # What the view can give is left to it.
        kept = self._changed(_STATIC_FIELDS)
        dropped = (*_EVENT_FIELDS, *_STATIC_FIELDS) if self._is_current() else ()
        state = {name: value for name, value in vars(self).items() if name not in dropped}
        return state | kept | {"_seen": {}}

    def __getattr__(self, name: str) -> Any:
        view = vars(self).get("_view")
        if view is None or name not in (*_EVENT_FIELDS, *_STATIC_FIELDS):
            raise MissingAttributeError(f"DGData has no attribute {name!r}.")
        if name in _STATIC_FIELDS:
            values = {name: getattr(view, name)}
        elif name == "time" or name.endswith("_mask"):
            values = tables.timeline_of(view)
        elif name == "edge_index":
            values = {name: torch.stack([view.edge_src, view.edge_dst], dim=1)}
        else:
            values = {name: view._optional(name)}
        for each in values.keys() - vars(self).keys():
            vars(self)[each], self._seen[each] = values[each], _state(values[each])
        return values[name]


def _state(value: Tensor | None) -> tuple[Tensor | None, object]:
    """Not torch's count of changes, which misses writes through `.numpy()` and `.data`."""
    return value, None if value is None else (value.shape, value.dtype, plain(value))
