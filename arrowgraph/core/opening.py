"""A dataset as a graph, and its index ahead of a job."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgraph.core.engine import Engine
from arrowgraph.core.fields import choose_fields
from arrowgraph.core.graph import DGraph
from arrowgraph.core.index_engine import IndexEngine
from arrowgraph.core.sql_engine import SqlEngine
from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.columns import Column
from arrowgraph.index.reads import Mode
from arrowgraph.index.store import DiskStore
from arrowgraph.storage.chosen import Choice
from arrowgraph.storage.snapshot import Snapshot

_ENGINES: dict[str, type[Engine]] = {"index": IndexEngine, "sql": SqlEngine}


def open_graph(
    snapshot: Snapshot,
    *,
    features: Choice | None = None,
    label: str | Sequence[str] | None = None,
    columns: str | Sequence[str] = (),
    node_features: Choice | None = None,
    missing: float = 0.0,
    engine: str = "index",
    reads: Mode = "auto",
    progress: bool | None = None,
) -> DGraph:
    """Reads no rows. The `memory_limit` in the snapshot's options bounds builds and queries."""
    if engine not in _ENGINES:
        raise ArgumentError(f"engine must be 'index' or 'sql', not {engine!r}.")
    snapshot.check_current()
    fields = choose_fields(snapshot.meta, features, label, columns, node_features, missing)
    return DGraph._of(_ENGINES[engine](DiskStore(snapshot, reads, progress)), fields)


def build_index(graph: DGraph, *, relations: bool, pairs: bool, weighted: bool) -> None:
    """Build what a loader of `graph` needs for its batches, neighbours and node features.

    The flags add what it takes to sample by direction or type, to look up edges by both of their
    ends, and to sample by weight.
    """
    engine, fields, nobody = graph._engine, graph._fields, np.empty(0, np.int64)
    for each in fields.events.values():
        engine.reader(each)
    choices: list[dict[str, Any]] = [{}, {"directed": True}, {"edge_types": [0]}]
    for choice in choices if relations else choices[:1]:
        graph.neighbors(nobody, 0, 1, **choice)
        if weighted:
            graph.neighbors(nobody, 0, 1, strategy="weighted", seed=0, **choice)
    if pairs:
        engine.count_edges(nobody, nobody, 0, 0)
    types = range(len(engine.store.meta.node_types))
    for column in (fields.node_x, fields.node_type, fields.node_label):
        if isinstance(column, Column):
            ids = nobody
            if column.features and "type" in column.sources:  # each type has its own matrix
                ids = np.concatenate([engine.node_ids(type)[:1] for type in types], dtype=np.int64)
            engine.node_values(column, ids)
    if "node_x" in fields.events:
        engine.latest_events(fields.events["node_x"], nobody, nobody, 0)
