"""A dataset as a graph."""

from collections.abc import Sequence

from arrowgraph.core.engine import Engine
from arrowgraph.core.fields import choose_fields
from arrowgraph.core.graph import DGraph
from arrowgraph.core.index_engine import IndexEngine
from arrowgraph.core.sql_engine import SqlEngine
from arrowgraph.exceptions import ArgumentError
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
) -> DGraph:
    """Reads no rows. The `memory_limit` in the snapshot's options bounds builds and queries."""
    if engine not in _ENGINES:
        raise ArgumentError(f"engine must be 'index' or 'sql', not {engine!r}.")
    snapshot.check_current()
    fields = choose_fields(snapshot.meta, features, label, columns)
    return DGraph._of(_ENGINES[engine](DiskStore(snapshot)), fields)
