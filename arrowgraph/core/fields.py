"""Which columns a graph's batches carry, and reading them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from arrowgraph.core.batch import DGBatch
from arrowgraph.core.cuts import Cut
from arrowgraph.core.engine import Engine
from arrowgraph.exceptions import ArgumentError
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
from arrowgraph.storage.columns import (
    as_names,
    inputs_and_labels,
    label_column,
    matrix_column,
    value_column,
)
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
    cache: Cache[tuple[str, torch.device], Tensor] = field(default_factory=Cache, init=False)


def choose_fields(
    meta: Meta,
    features: str | Sequence[str] | None = None,
    label: str | Sequence[str] | None = None,
    columns: str | Sequence[str] = (),
) -> Fields:
    """The stored features and labels, unless others are named. A label is never a feature."""
    own, edges, nodes = OwnColumns(meta), meta.tables[EDGES], meta.tables[NODES]
    inputs, labels = inputs_and_labels(edges, features, label)
    events = {
        "edge_src": own.src,
        "edge_dst": own.dst,
        "edge_time": own.time[EDGES],
        "edge_x": matrix_column(meta, EDGES, inputs),
        "edge_type": None if is_untyped(meta.edge_types) else own.type[EDGES],
        "eid": own.eid[EDGES],
        "edge_y": label_column(meta, EDGES, labels),
    }
    for table, name in ((NODE_EVENTS, "node_x"), (NODE_LABELS, "node_y")):
        if table in meta.tables:
            events[f"{name}_time"], events[f"{name}_nids"] = own.time[table], own.id[table]
            events[name] = matrix_column(meta, table, meta.tables[table].features)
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
        matrix_column(meta, NODES, nodes.features),
        None if is_untyped(meta.node_types) else own.type[NODES],
        label_column(meta, NODES, nodes.labels),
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
