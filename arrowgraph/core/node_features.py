"""Node features for loaders and hooks: the static ones, then those as of a time."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core.arguments import as_int64
from arrowgraph.core.context import visible_node_events
from arrowgraph.core.view import EventView
from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.columns import LATEST, NODES, Column
from arrowgraph.index.nodes import check_found
from arrowgraph.index.rows import Reader
from arrowgraph.sampling import buffers
from arrowgraph.sampling.sorted_rows import distinct
from arrowgraph.storage.computed import Computed

NodeFeatures = bool | Literal["as_of"]


def node_width(dg: EventView, type: int | None = None, as_of: bool = False) -> int:
    """The numbers in a row of `node_reader`; 0 if there are none."""
    static, timed = dg._fields.node_x, dg._fields.events.get("node_x")
    return _width(static, type) + (_width(timed, type) if as_of else 0)


def node_reader(
    dg: EventView,
    ids: np.ndarray,
    type: int | None = None,
    times: np.ndarray | None = None,
    inclusive: bool = False,
) -> Reader:
    """float32 `[stop - start, D]` for ranges of the 1-D int64 `ids`, with zeros for -1.

    A row has the static features and, given a time for each id, those of the node's last event
    before it or, if `inclusive`, at it. Events past the end of `dg` are not seen. `type` gives the
    width, and is not checked. Within a span all rows are read now, in file order.
    """
    source, column = dg._fields.node_x, dg._fields.events.get("node_x")
    width, timed_width = _width(source, type), _width(column, type)
    static = _static_reader(dg, source, ids, width)
    if times is None or column is None or not timed_width:
        return static
    before = np.minimum(times, LATEST - 1) + 1 if inclusive else np.array(times, np.int64)
    found, timed = dg._engine.latest_events(column, ids, before, visible_node_events(dg))

    def read(start: int, stop: int) -> np.ndarray:
        values = buffers.empty((stop - start, width + timed_width), column.dtype)
        values[:, :width] = static(start, stop)
        values[:, width:] = timed(start, stop)[:, :timed_width]
        if isinstance(column, Computed) and column.null != 0:
            own = ids[start:stop]
            if len(absent := np.flatnonzero(~found[start:stop] & (own != -1))):
                values[absent, width:] = _blanks(dg, column, own[absent], type)[..., :timed_width]
        return values

    return read


def node_tensor(dg: EventView, ids: Any, type: int | None = None, times: Any = None) -> Tensor:
    """All of `node_reader`, `[*ids.shape, D]`. `times` are ticks that broadcast to `ids`."""
    wanted = as_int64(ids, "ids")
    if times is not None:
        times = np.broadcast_to(times, wanted.shape).reshape(-1)
    values = node_reader(dg, wanted.reshape(-1), type, times)(0, wanted.size)
    return torch.from_numpy(values.reshape(*wanted.shape, values.shape[1]))


def checked_choice(node_features: Any) -> NodeFeatures:
    """The `node_features` of a loader or a hook."""
    if not isinstance(node_features, str):
        return bool(node_features)
    if node_features != "as_of":
        raise ArgumentError(
            f"node_features must be True, False or 'as_of', not {node_features!r}. Columns are "
            "chosen by ds.graph(node_features=...)."
        )
    return "as_of"


def is_as_of(dg: EventView, choice: NodeFeatures) -> bool:
    """Whether a loader or hook with this `node_features` reads node events.

    Programs from before it could do so keep their shapes. They never chose a graph's node features.
    """
    is_asked = choice == "as_of" or (choice and dg._fields.choice.get("node_features") is not None)
    return bool(is_asked) and "node_x" in dg._fields.events


def _width(source: Column | Tensor | None, type: int | None) -> int:
    if not isinstance(source, Column):
        return 0 if source is None else source.shape[1]
    return source.width_of(type)


def _blanks(dg: EventView, column: Computed, ids: np.ndarray, type: int | None) -> np.ndarray:
    """For nodes without an event: rows in which all is missing."""
    if type is not None:
        return column.blank(type)
    types = dg._engine.node_values(dg._engine.own.type[NODES], ids)
    present = distinct(types)
    return np.stack(list(map(column.blank, present.tolist())))[present.searchsorted(types)]


def _static_reader(
    dg: EventView, source: Column | Tensor | None, ids: np.ndarray, width: int
) -> Reader:
    if source is None or not width:
        return lambda start, stop: np.empty((stop - start, 0), np.float32)
    if isinstance(source, Column):
        return dg._engine.node_reader(source, ids, width)
    check_found(ids, (ids >= 0) & (ids < len(source)))

    def read(start: int, stop: int) -> np.ndarray:
        values = source[torch.tensor(ids[start:stop], device=source.device)].float()
        return np.where(ids[start:stop, None] < 0, 0, values.numpy(force=True))

    return read
