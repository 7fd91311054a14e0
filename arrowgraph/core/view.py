"""The events between two cuts: what a `DGraph` says about its own slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.core import cuts
from arrowgraph.core.batch import DGBatch
from arrowgraph.core.cuts import Cut
from arrowgraph.core.engine import SORTED_IN_MEMORY, Engine
from arrowgraph.core.fields import BatchReader, Fields
from arrowgraph.exceptions import UsageError
from arrowgraph.index.columns import EDGES, EVENT_TABLES, NODE_EVENTS, NODE_LABELS, Column
from arrowgraph.timedelta import TimeDeltaDG

Times = tuple[int | None, int | None]

CPU = torch.device("cpu")
NO_TIMES: Times = (None, None)


class EventView:
    """Every tensor is read when it is asked for, is on `device`, and is the caller's to change."""

    _engine: Engine
    _fields: Fields
    _unfiltered: Engine
    _base: tuple[Cut, Cut]  # the events, in `_unfiltered`, that slice_events counts
    _start: Cut
    _stop: Cut
    _times = NO_TIMES  # the inclusive bounds that slice_time was given
    _device = CPU
    _context: Any = None  # the BatchContext, if a loader made this view
    _history: Any = None  # the view that neighbours come from, if it is another

    def _with(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        view.__dict__ = self.__dict__ | changes
        return view

    def materialize(self, materialize_features: bool = True) -> DGBatch:
        """The whole view as one batch. Without features it has the edges' ids, times and types."""
        read = BatchReader(self._engine, self._fields, self._device, features=materialize_features)
        return read(self._start, self._stop)

    def to(self, device: str | torch.device) -> Self:
        """The same view, whose tensors arrive on `device`."""
        return self._with(_device=torch.device(device))

    @property
    def device(self) -> torch.device:
        """Where this view's tensors arrive."""
        return self._device

    @property
    def time_delta(self) -> TimeDeltaDG:
        """The length of one tick."""
        return self._engine.store.meta.time_unit

    @property
    def start_time(self) -> int | None:
        """The lower bound given to `slice_time`, else the first event's time, else None."""
        return self._time_bound(0)

    @property
    def end_time(self) -> int | None:
        """Inclusive: one less than the upper bound given to `slice_time`, else the last time."""
        return self._time_bound(1)

    @property
    def num_events(self) -> int:
        """Edges, node events and labels together."""
        return sum(self._stop) - sum(self._start)

    @property
    def num_edge_events(self) -> int:
        """The number of edges, E."""
        return self._stop[0] - self._start[0]

    @property
    def num_node_events(self) -> int:
        """The number of node events, n."""
        return self._stop[1] - self._start[1]

    @property
    def num_node_labels(self) -> int:
        """The number of labels, m."""
        return self._stop[2] - self._start[2]

    @property
    def num_nodes(self) -> int:
        """The highest id among the view's edges and node events, and any timeless edges, plus 1."""
        own, remembered = self._engine.own, self._remembered()
        if "num_nodes" not in remembered:
            remembered["num_nodes"] = 1 + max(
                map(self._highest, (own.src, own.dst, own.id[NODE_EVENTS]))
            )
        return remembered["num_nodes"]

    @property
    def num_timestamps(self) -> int:
        """The number of distinct times."""
        remembered = self._remembered()
        if "num_timestamps" not in remembered:
            remembered["num_timestamps"] = self._count_times()
        return remembered["num_timestamps"]

    def __len__(self) -> int:
        """`num_timestamps`, as in TGM."""
        return self.num_timestamps

    def __bool__(self) -> bool:
        return self.num_events > 0

    @property
    def edge_src(self) -> Tensor:
        """`[E]` int32, or int64 if an id of the graph needs it."""
        return self._read(self._engine.own.src)

    @property
    def edge_dst(self) -> Tensor:
        """As `edge_src`, for destinations."""
        return self._read(self._engine.own.dst)

    @property
    def edge_time(self) -> Tensor:
        """`[E]` int64, ascending; zeros in a static graph."""
        return self._read(self._engine.own.time[EDGES])

    @property
    def eid(self) -> Tensor:
        """`[E]` int64: each edge's `eid` in the `edges` view."""
        return self._read(self._engine.own.eid[EDGES])

    @property
    def edge_x(self) -> Tensor | None:
        """float32 `[E, D]`. Like `edge_y` and `edge_type`, None if absent or if E is 0."""
        return self._optional("edge_x")

    @property
    def edge_y(self) -> Tensor | None:
        """`[E, ...]`: the edges' labels."""
        return self._optional("edge_y")

    @property
    def edge_type(self) -> Tensor | None:
        """`[E]`: the edges' type numbers."""
        return self._optional("edge_type")

    @property
    def node_x_nids(self) -> Tensor:
        """`[n]`: each node event's node."""
        return self._read(self._engine.own.id[NODE_EVENTS])

    @property
    def node_x_time(self) -> Tensor:
        """`[n]` int64."""
        return self._read(self._engine.own.time[NODE_EVENTS])

    @property
    def node_y_nids(self) -> Tensor:
        """`[m]`: each label's node."""
        return self._read(self._engine.own.id[NODE_LABELS])

    @property
    def node_y_time(self) -> Tensor:
        """`[m]` int64."""
        return self._read(self._engine.own.time[NODE_LABELS])

    @property
    def node_x(self) -> Tensor | None:
        """Sparse `[end_time + 1, highest id + 1, D]`. `materialize()` has the rows, dense."""
        return self._sparse("node_x", self.node_x_time, self.node_x_nids)

    @property
    def node_y(self) -> Tensor | None:
        """As `node_x`, for labels."""
        return self._sparse("node_y", self.node_y_time, self.node_y_nids)

    @property
    def edge_x_dim(self) -> int | None:
        """The width of `edge_x`; None if the graph has none."""
        return self._width("edge_x")

    @property
    def node_x_dim(self) -> int | None:
        """The width of `node_x`; None if the graph has none."""
        return self._width("node_x")

    @property
    def node_y_dim(self) -> int | None:
        """The width of `node_y`; None if the graph has none."""
        return self._width("node_y")

    def _narrowed(self, start: Cut, stop: Cut) -> Self:
        stop = cuts.clamp(stop, self._start, self._stop)
        return self._with(_start=cuts.clamp(start, self._start, stop), _stop=stop)

    def _where(self, condition: str) -> Self:
        """Without the edges that fail a condition in brackets, in its history too."""
        conditions = filter(None, (self._engine.predicate, condition))
        engine = self._engine.filtered(" AND ".join(conditions))
        engine.store.query(f"{engine.rows_sql(EDGES)} LIMIT 0")
        start, stop = (
            cuts.translate(cut, self._engine, engine) for cut in (self._start, self._stop)
        )
        history = None if self._history is None else self._history._where(condition)
        return self._with(_engine=engine, _start=start, _stop=stop, _context=None, _history=history)

    def _part(self, start_times: Sequence[int], end_times: Sequence[int]) -> Self:
        """One part of a split, which has a half-open range of times for each kind of event."""
        start, stop = (cuts.at_times(self._engine, times) for times in (start_times, end_times))
        part = self._narrowed(start, stop)
        base = part._start, part._stop
        if self._engine is not self._unfiltered:
            start, stop = (
                cuts.at_times(self._unfiltered, each) for each in (start_times, end_times)
            )
            base = cuts.clamp(start, *self._base), cuts.clamp(stop, *self._base)
        return part._with(_base=base, _times=NO_TIMES, _split_strategy=None)

    def _rows(self, table: str) -> tuple[int, int]:
        kind = EVENT_TABLES.index(table)
        return self._start[kind], self._stop[kind]

    def _query_events(self, query: str) -> pa.Table:
        """Run `query` over `events`: each event's `time` and `kind`, its table's place in a cut."""
        engine, selects = self._engine, []
        tables: dict[str, Any] = {}
        for kind, table in enumerate(EVENT_TABLES):
            if table in engine.store.meta.tables:
                times, needed = engine.values_sql(engine.own.time[table], *self._rows(table))
                selects.append(f'SELECT value AS "time", {kind} AS kind FROM ({times})')
                tables |= needed
        events = " UNION ALL ".join(selects)
        return engine.store.query(f"WITH events AS NOT MATERIALIZED ({events}) {query}", **tables)

    def _read(self, column: Column) -> Tensor:
        values = self._engine.read(column, *self._rows(column.table))
        return torch.from_numpy(values).to(self._device)

    def _optional(self, name: str) -> Tensor | None:
        column = self._fields.events.get(name)
        return self._read(column) if column and range(*self._rows(column.table)) else None

    def _width(self, name: str) -> int | None:
        column = self._fields.events.get(name)
        return column.row_shape[0] if column else None

    def _time_bound(self, side: int) -> int | None:
        if self._times[side] is not None:
            return self._times[side]
        span = cuts.time_span(self._engine, self._start, self._stop)
        return span[side] if span else None

    def _remembered(self) -> dict[str, Any]:
        """Room for results that took a scan. A small view, such as a batch, gets none to keep."""
        if self.num_events < 4096:
            return {}
        return self._engine.cache.setdefault((self._start, self._stop), {})

    def _highest(self, ids: Column) -> int:
        engine = self._engine
        chunks = engine.chunks(ids, *self._rows(ids.table))
        highest = max((int(chunk.max()) for chunk in chunks), default=-1)
        if ids.table != EDGES or not engine.timeless():
            return highest
        if (key := ("highest timeless", ids.name)) not in engine.cache:
            engine.cache[key] = max(int(c.max()) for c in engine.chunks(ids, 0, engine.timeless()))
        return max(highest, engine.cache[key])

    def _count_times(self) -> int:
        if self.num_events > SORTED_IN_MEMORY:
            return self._query_events('SELECT count(DISTINCT "time") FROM events')[0][0].as_py()
        own = self._engine.own
        times = [self._engine.read(own.time[table], *self._rows(table)) for table in EVENT_TABLES]
        return len(np.unique(np.concatenate(times)))

    def _sparse(self, name: str, times: Tensor, ids: Tensor) -> Tensor | None:
        if (values := self._optional(name)) is None:
            return None
        end_time = self.end_time or 0
        shape = (end_time + 1, max(self.num_nodes, int(ids.max()) + 1), values.shape[1])
        if times[0] < 0 or shape[0] * shape[1] * shape[2] >= 2**63:
            raise UsageError(
                f"No sparse tensor of shape {list(shape)} can hold times from {int(times[0])}. "
                f"Use dg.materialize().{name}, which has one dense row for each event."
            )
        indices = torch.stack([times, ids.long()])
        return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)


class GraphSource:
    """What `DGraph(data)` and the splits take in place of a view: a `DGData`."""

    def _graph(self) -> EventView:
        """The graph that it stands for now."""
        raise NotImplementedError

    @classmethod
    def _like(cls, view: Any) -> Self:
        """One that stands for `view`."""
        raise NotImplementedError
