"""What makes a graph the same one in another process."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
import xxhash

from arrowgraph.core.context import through
from arrowgraph.core.graph import DGraph
from arrowgraph.index.columns import EVENT_TABLES, Column
from arrowgraph.index.store import MemoryStore
from arrowgraph.storage.computed import Computed, described

_digests: WeakKeyDictionary[MemoryStore, str] = WeakKeyDictionary()


def source_settings(dg: DGraph) -> dict[str, Any]:
    """Equal for all slices of a graph. One in memory has no lasting id, so it is hashed, once."""
    store, columns = dg._engine.store, dict(dg._fields.events)
    is_chosen = dg._fields.choice.get("node_features") is not None
    if isinstance(static := dg._fields.node_x, Column) and (
        is_chosen or isinstance(static, Computed)
    ):
        columns["static_node_x"] = static
    return {
        "dataset": _digest(store) if isinstance(store, MemoryStore) else store.meta.dataset_id,
        "dataset_version": store.meta.version,
        "where": dg._engine.predicate,
        "columns": {name: described(column) for name, column in columns.items()},
    }


def view_settings(dg: DGraph) -> dict[str, Any]:
    events = zip(EVENT_TABLES, dg._start, dg._stop, strict=True)
    bounds = {table: [int(start), int(stop)] for table, start, stop in events}
    times = [None if time is None else int(time) for time in dg._times]
    settings = {**source_settings(dg), **bounds, "times": times, "time_unit": str(dg.time_delta)}
    if dg._history is not None:
        settings["history"] = view_settings(dg._history)
        del settings["history"]["dataset"]  # it is the view's own
    return settings


def view_identity(dg: DGraph) -> Hashable:
    """Equal for equal views of one dataset, and quick even for one in memory."""
    return dg._engine.store.meta.version, dg._engine.predicate, dg._start, dg._stop


def saved_end(view: DGraph) -> dict[str, Any]:
    """The graph and where the view ends, as plain values."""
    return {"graph": source_settings(view), "stop": list(map(int, view._stop))}


def up_to_saved_end(dg: DGraph, saved: dict[str, Any]) -> DGraph:
    return through(dg._with(_stop=tuple(saved["stop"])))


def covers(view: DGraph, other: DGraph) -> bool:
    """Whether `view` reads the same events as `other`, and ends no earlier."""
    return view._engine is other._engine and view._stop >= other._stop


def _digest(store: MemoryStore) -> str:
    if store not in _digests:
        digest = xxhash.xxh3_64()
        for table in filter(store.tables.__contains__, EVENT_TABLES):
            for chunk in (each for column in store.tables[table] for each in column.chunks):
                values = chunk.flatten() if pa.types.is_nested(chunk.type) else chunk
                digest.update(values.to_numpy(zero_copy_only=False))
        _digests[store] = f"in memory, with digest {digest.hexdigest()}"
    return _digests[store]
