"""A dataset as a graph, and its index ahead of a job."""

from collections.abc import Sequence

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
from arrowgraph.storage.snapshot import Snapshot

_ENGINES: dict[str, type[Engine]] = {"index": IndexEngine, "sql": SqlEngine}


def open_graph(
    snapshot: Snapshot,
    *,
    features: str | Sequence[str] | None = None,
    label: str | Sequence[str] | None = None,
    columns: str | Sequence[str] = (),
    engine: str = "index",
    reads: Mode = "auto",
    progress: bool | None = None,
) -> DGraph:
    """Reads no rows. The `memory_limit` in the snapshot's options bounds builds and queries."""
    if engine not in _ENGINES:
        raise ArgumentError(f"engine must be 'index' or 'sql', not {engine!r}.")
    snapshot.check_current()
    fields = choose_fields(snapshot.meta, features, label, columns)
    return DGraph._of(_ENGINES[engine](DiskStore(snapshot, reads, progress)), fields)


def build_index(graph: DGraph, *, relations: bool, weighted: bool) -> None:
    """Build what a loader of `graph` needs for its batches, neighbours and node features.

    `relations` and `weighted` add what sampling by direction or type, and by weight, needs.
    """
    engine, fields = graph._engine, graph._fields
    for column in fields.events.values():
        engine.reader(column)
    for directed in (False, True)[: 1 + relations]:
        for strategy in ("recent", "weighted")[: 1 + weighted]:
            graph.neighbors([], 0, 1, strategy=strategy, directed=directed, seed=0)
    for column in (fields.node_x, fields.node_type, fields.node_label):
        if isinstance(column, Column):
            for number in range(len(engine.store.meta.node_types)):  # each has its own matrix
                engine.node_values(column, engine.node_ids(number)[:1].astype(np.int64))
