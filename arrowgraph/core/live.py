"""What changes in a live graph: it replaces one unchanging view by the next."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from arrowgraph.core.engine import Engine
from arrowgraph.core.fields import Fields
from arrowgraph.core.index_engine import IndexEngine
from arrowgraph.core.live_engine import LiveEngine
from arrowgraph.core.view import EventView
from arrowgraph.exceptions import ArgumentTypeError, UsageError
from arrowgraph.index.columns import NODES
from arrowgraph.index.live import FULL_ROWS, LiveStore
from arrowgraph.index.store import DiskStore
from arrowgraph.reading.specs import Edges
from arrowgraph.storage.computed import Computed
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.writing.pending.links import linked
from arrowgraph.writing.pending.replay import replayed
from arrowgraph.writing.pending.shortcuts import Intake
from arrowgraph.writing.pending.state import Addition, Pending

View = TypeVar("View", bound=EventView)

_ARGUMENTS = {"decoder", *(each.name for each in dataclass_fields(Edges)[1:])}
_HIGHEST_INT32 = np.iinfo(np.int32).max


class Updates(Generic[View]):
    """`view` has all that has been added. Readers take it without a lock; writers take turns."""

    view: View

    def __init__(self, graph: View, memory_limit: int | str | None) -> None:
        engine, store = graph._engine, graph._engine.store
        if isinstance(store, LiveStore):
            raise UsageError("This graph is live already, or a view of one that is.")
        if not isinstance(base := store, DiskStore):
            raise UsageError("live() needs a dataset to follow. Save this graph, and open that.")
        # Not `graph` itself, which would keep its version's files open for good.
        self._make, self._device = type(graph)._of, graph._device  # type: ignore[attr-defined]
        self._engine_class = type(engine)
        whole = self._view_of(graph._unfiltered, graph._fields)
        narrowed = (graph._start, graph._stop, graph._times) != (
            whole._start,
            whole._stop,
            whole._times,
        )
        if narrowed or engine.predicate is not None:
            raise UsageError(
                "live() follows a whole dataset, so call it on ds.graph() itself. Slices and "
                "filters can be taken of the live graph."
            )
        self._limit = base.reads.memory_limit if memory_limit is None else parse_size(memory_limit)
        self._writing, self._refreshing = threading.Lock(), threading.Lock()
        self._pending = Pending.on(base.snapshot, self._limit)
        self._intake = Intake(self._pending)
        self.view = self._first_view(base, self._pending, graph._fields)

    def add(self, rows: Any, arguments: Mapping[str, Any]) -> int:
        if arguments and (unknown := arguments.keys() - _ARGUMENTS):
            raise ArgumentTypeError(
                f"add() has no argument {min(unknown)!r}. It takes those of Edges, and decoder."
            )
        with self._writing:
            if (addition := self._intake.addition(rows, arguments)) is None:
                return 0
            self.view = self._with(addition, self.view, self._pending)
            self._intake.learn()
            return addition.count

    def refresh(self) -> None:
        with self._refreshing:
            old = _store_of(self.view).base
            snapshot = Snapshot.open(old.snapshot.path)
            if (snapshot.meta.dataset_id, snapshot.meta.version) == (
                old.meta.dataset_id,
                old.meta.version,
            ):
                return
            # Indexing the new version takes longest, and holds up neither readers nor adds.
            base = DiskStore(snapshot.with_memory_limit(old.reads.memory_limit), old.reads.mode)
            pending = Pending.on(base.snapshot, self._limit)
            view = self._first_view(base, pending, self.view._fields)
            self._prepare(view)
            with self._writing:
                addition = replayed(self._pending, _store_of(self.view).pending_rows(), pending)
                if addition is not None:
                    view = self._with(addition, view, pending, is_replay=True)
                self._pending, self._intake, self.view = pending, Intake(pending), view

    def _first_view(self, base: DiskStore, pending: Pending, like: Fields) -> View:
        store = LiveStore(base, pending.keys, {})
        if issubclass(self._engine_class, IndexEngine):
            return self._view_of(LiveEngine(store, IndexEngine(base)), like.chosen_again(base.meta))
        return self._view_of(self._engine_class(store), like.chosen_again(base.meta))

    def _with(
        self, addition: Addition, view: View, pending: Pending, is_replay: bool = False
    ) -> View:
        """`view` with the addition, which `pending` then has too."""
        addition = linked(addition, pending)
        size, engine, fields = addition.size, view._engine, view._fields
        if not is_replay:  # rows that are in already are never refused
            pending.check_room(size)
        store = _store_of(view).extended(addition)
        widens = engine.store.meta.max_node_id <= _HIGHEST_INT32 < store.meta.max_node_id
        if widens or not addition.is_alike:
            fields = fields.chosen_again(store.meta)
        elif NODES in addition.rows:
            fields = replace(fields)  # without the whole columns of nodes that it has kept
        if not isinstance(engine, LiveEngine):
            engine = self._engine_class(store)
        elif widens or not addition.is_alike:
            engine = LiveEngine(store, engine.stored)
        else:
            engine = engine.following(store, addition)
        view = self._view_of(engine, fields)
        _compute_features(view, addition)
        if any(store.pending[table][-1].rows > 2 * FULL_ROWS for table in addition.rows):
            self._prepare(view)
        pending.accept(addition, store.keys, size)
        return view

    def _prepare(self, view: View) -> None:
        if isinstance(view._engine, LiveEngine) and isinstance(self.view._engine, LiveEngine):
            view._engine.prepare(view._fields, self.view._engine)

    def _view_of(self, engine: Engine, fields: Fields) -> View:
        view: View = self._make(engine, fields)
        view._device = self._device
        return view


def _compute_features(view: EventView, addition: Addition) -> None:
    """A row on which an expression fails must be refused now, or it would fail every reader."""
    engine, fields = view._engine, view._fields
    for column in (*fields.events.values(), fields.node_x, fields.node_label):
        if isinstance(column, Computed) and column.table in addition.rows:
            if isinstance(engine, LiveEngine):
                engine.build(column)
            else:
                column.extract(addition.rows[column.table])


def _store_of(view: EventView) -> LiveStore:
    assert isinstance(view._engine.store, LiveStore)
    return view._engine.store
