"""Which columns a graph's batches carry, and reading them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from arrowgraph.core.batch import DGBatch
from arrowgraph.core.cuts import Cut
from arrowgraph.core.engine import Engine
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.index.arrays import Cache
from arrowgraph.index.columns import (
    EDGES,
    EVENT_TABLES,
    NODE_EVENTS,
    NODE_LABELS,
    NODES,
    Column,
    OwnColumns,
)
from arrowgraph.inspection.wording import is_untyped
from arrowgraph.storage import chosen
from arrowgraph.storage.chosen import Choice, Names
from arrowgraph.storage.columns import (
    as_names,
    label_column,
    value_column,
)
from arrowgraph.storage.computed import feature_column
from arrowgraph.storage.meta import Meta

_ALWAYS = ("edge_src", "edge_dst", "edge_time")
_NO_FIELDS: dict[str, Any] = dict.fromkeys(DGBatch.__dataclass_fields__)
_STRUCTURE = (*_ALWAYS, "edge_type", "eid")


@dataclass(frozen=True)
class Fields:
    """`events` has the column of each batch attribute; `extra` names those that the user added.

    Static node features and types are columns of the store, or tensors that a script assigned.
    """

    events: Mapping[str, Column]
    extra: tuple[str, ...] = ()
    node_x: Column | Tensor | None = None
    node_type: Column | Tensor | None = None
    node_label: Column | None = None
    choice: Mapping[str, Any] = field(default_factory=dict)  # the arguments of `choose_fields`
    cache: Cache[tuple[str, torch.device], Tensor] = field(default_factory=Cache, init=False)

    def chosen_again(self, meta: Meta, **changes: Any) -> Fields:
        """For another version of the dataset, or with other arguments."""
        return choose_fields(meta, **{**self.choice, **changes})


def choose_fields(
    meta: Meta,
    features: Choice | None = None,
    label: Names | None = None,
    columns: Names = (),
    node_features: Choice | None = None,
    missing: float = 0.0,
) -> Fields:
    """The stored features and labels, unless others are named. A label is never a feature."""
    choice = deepcopy({name: value for name, value in locals().items() if name != "meta"})
    if not isinstance(missing, Real):
        raise ArgumentTypeError(f"missing must be a number, such as float('nan'), not {missing!r}.")
    own, nodes, missing = OwnColumns(meta), meta.tables[NODES], float(missing)
    inputs, labels = chosen.inputs_and_labels(meta, features, label)
    by_table = {name: table.features for name, table in meta.tables.items()}
    if node_features is not None:
        by_table |= chosen.node_features(meta, node_features)
    events = {
        "edge_src": own.src,
        "edge_dst": own.dst,
        "edge_time": own.time[EDGES],
        "edge_x": feature_column(meta, EDGES, inputs, missing),
        "edge_type": None if is_untyped(meta.edge_types) else own.type[EDGES],
        "eid": own.eid[EDGES],
        "edge_y": label_column(meta, EDGES, labels),
    }
    for table, name in ((NODE_EVENTS, "node_x"), (NODE_LABELS, "node_y")):
        if table in meta.tables:
            events[f"{name}_time"], events[f"{name}_nids"] = own.time[table], own.id[table]
            null = missing if table == NODE_EVENTS else 0
            events[name] = feature_column(meta, table, by_table[table], null)
    # Every batch has these already, under the same names.
    extra = tuple(name for name in as_names(columns) if name not in ("eid", "src", "dst", "time"))
    for name in extra:
        if hasattr(DGBatch, name) or name in events:
            raise ArgumentError(
                f"Column {name!r} cannot go on a batch, which uses that name itself. "
                "Pass it as features= or label=."
            )
    events.update({name: value_column(meta, EDGES, name) for name in extra})
    return Fields(
        {name: column for name, column in events.items() if column is not None},
        extra,
        feature_column(meta, NODES, by_table[NODES], missing),
        None if is_untyped(meta.node_types) else own.type[NODES],
        label_column(meta, NODES, nodes.labels),
        choice,
    )


class BatchReader:
    """Makes the batch between two cuts. With `one_pass`, neighbouring batches share a map."""

    def __init__(
        self,
        engine: Engine,
        fields: Fields,
        device: torch.device,
        *,
        one_pass: bool = False,
        features: bool = True,
    ) -> None:
        self._device = None if device.type == "cpu" else device
        always = {*_ALWAYS, "eid", *fields.extra}
        self._readers = [
            (
                name,
                EVENT_TABLES.index(column.table),
                engine.reader(column) if one_pass else partial(engine.read, column),
                name in always,
            )
            for name, column in fields.events.items()
            if features or name in _STRUCTURE
        ]

    def __call__(self, start: Cut, stop: Cut, within: tuple[Cut, Cut] | None = None) -> DGBatch:
        """It has every field that the slice `within` has, if only empty."""
        first, end = within or (start, stop)
        batch = object.__new__(DGBatch)  # its constructor would cost as much as the reads
        batch.__dict__ = tensors = _NO_FIELDS.copy()
        for name, kind, read, even_if_empty in self._readers:
            if even_if_empty or first[kind] < end[kind]:
                tensors[name] = torch.from_numpy(read(start[kind], stop[kind]))
        return batch if self._device is None else batch.to(self._device)
