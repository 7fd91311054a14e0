"""What a `DGraph` says about nodes. Only features as of a time depend on its slice."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core.arguments import as_int64, seed_ticks, type_number
from arrowgraph.core.layout import FeatureLayout, layout_of
from arrowgraph.core.node_features import node_tensor
from arrowgraph.core.view import EventView
from arrowgraph.exceptions import ArgumentError, UsageError
from arrowgraph.index.columns import NODES, Column
from arrowgraph.index.nodes import check_found
from arrowgraph.storage.columns import matrix_column
from arrowgraph.storage.meta import Feature

_MOST_PADDING = 4 << 30  # bytes


class NodeView(EventView):
    """The members of `DGraph` that look nodes up by id."""

    @property
    def static_node_x(self) -> Tensor | None:
        """float32 `[highest id + 1, D]`, shared by all views. See also `node_features`."""
        return self._node_table("static_node_x", self._fields.node_x)

    @property
    def node_type(self) -> Tensor | None:
        """`[highest id + 1]`, shared by all views; -1 where no node has that id."""
        return self._node_table("node_type", self._fields.node_type)

    @property
    def static_node_x_dim(self) -> int | None:
        """The width of `static_node_x`; None if the graph has none."""
        source = self._fields.node_x
        if source is None:
            return None
        return source.shape[1] if isinstance(source, Tensor) else source.row_shape[0]

    def node_ids(self, type: str | int | None = None) -> Tensor:
        """The ids of all nodes, or of one type by name or number, ascending."""
        number = None if type is None else self._node_type_number(type)
        assigned = self._fields.node_type
        if number is not None and isinstance(assigned, Tensor):
            ids = np.flatnonzero(assigned.cpu().numpy() == number).astype(self._engine.own.id_dtype)
        else:
            ids = self._engine.node_ids(number)
        return torch.from_numpy(ids).to(self._device)

    def node_features(
        self, ids: Any, type: str | int | None = None, *, times: Any = None
    ) -> Tensor:
        """float32 `[*ids.shape, D]`: the static features of just these nodes; zeros for id -1.

        Given `times`, one for each id or one for all, the features of each node's last event
        strictly before its time follow: zeros if it has none, or what `missing=` says.
        Events past the view's end are not seen, and those before its start are.

        With `type`, all must be of that type and D is its width. Otherwise both parts are as wide
        as the widest type's, and narrower ones end in zeros.
        """
        wanted, source, number = as_int64(ids, "ids"), self._fields.node_x, None
        if type is not None:
            number = self._node_type_number(type)
            if len(others := wanted[(self._node_types(wanted) != number) & (wanted != -1)]):
                raise ArgumentError(f"Node {others[0]} is not of type {type!r}.")
        if times is not None:
            times = seed_ticks(times, self._engine.store.meta)
            if not _broadcasts(times.shape, wanted.shape):
                raise ArgumentError(
                    f"ids has shape {list(wanted.shape)}, but times has {list(times.shape)}. Give "
                    "a time for each id, or one for all."
                )
            if type is None and source is None:  # nothing else would notice an unknown id
                self._engine.node_values(self._engine.own.type[NODES], wanted.reshape(-1))
        elif isinstance(source, Tensor):  # which keeps its dtype and its gradient
            return self._node_values(source, wanted, 0).to(self._device)
        return node_tensor(self, wanted, number, times).to(self._device)

    def feature_layout(
        self, type: str | int | None = None, *, as_of: bool = False, edges: bool = False
    ) -> FeatureLayout:
        """The names and vocabularies of one node type's features, and `split` for integer codes.

        `as_of` is for rows that go on with the values as of a time. With `edges`, it is the layout
        of `edge_x` for an edge type. `type` may be left out where all types have the same.
        """
        fields, meta = self._fields, self._engine.store.meta
        if edges:
            sources = [fields.events.get("edge_x")]
            number = None if type is None else type_number(type, meta.edge_types, "edge")
        else:
            static = fields.node_x
            if isinstance(static, Tensor):
                features = (Feature("static_node_x", 0, "dense", static.shape[1]),)
                static = matrix_column(meta, NODES, features)
            sources = [static, fields.events.get("node_x") if as_of else None]
            number = None if type is None else self._node_type_number(type)
        return layout_of([each for each in sources if each is not None], number)

    def node_labels(self, ids: Any) -> Tensor | None:
        """The static labels of these nodes; None if the graph has none.

        One column gives `[*ids.shape]`: int64 for integers and categories (missing: -1), else
        float32 (missing: NaN). Several, or a list, give float32 `[*ids.shape, L]`.
        """
        if self._fields.node_label is None:
            return None
        return self._node_values(self._fields.node_label, as_int64(ids, "ids"), -1).to(self._device)

    def _node_types(self, ids: np.ndarray) -> np.ndarray:
        if self._fields.node_type is None:
            return np.where(ids == -1, -1, 0).astype(np.int32)
        return self._node_values(self._fields.node_type, ids, -1).cpu().numpy().astype(np.int32)

    def _node_type_number(self, type: str | int) -> int:
        assigned = isinstance(self._fields.node_type, Tensor)
        if assigned and isinstance(type, Integral):
            return int(type)
        return type_number(type, self._engine.store.meta.node_types, "node")

    def _node_values(self, source: Column | Tensor, ids: np.ndarray, padding: int) -> Tensor:
        if isinstance(source, Column):
            values = self._engine.node_values(source, ids.reshape(-1))
            return torch.from_numpy(values.reshape(ids.shape + values.shape[1:]))
        check_found(ids, (ids >= 0) & (ids < len(source)))
        rows = torch.tensor(ids, device=source.device)
        is_padding = (rows == -1).reshape(*ids.shape, *[1] * (source.dim() - 1))
        return source[rows].masked_fill(is_padding, padding)

    def _node_table(self, name: str, source: Column | Tensor | None) -> Tensor | None:
        if not isinstance(source, Column):
            return None if source is None else source.to(self._device)
        if (name, self._device) not in self._fields.cache:
            self._check_table_fits(name, source)
            table = torch.from_numpy(self._engine.node_table(source))
            self._fields.cache[name, self._device] = table.to(self._device)
        return self._fields.cache[name, self._device]

    def _check_table_fits(self, name: str, column: Column) -> None:
        meta = self._engine.store.meta
        unused_ids = meta.max_node_id + 1 - meta.tables[column.table].rows
        if unused_ids * column.dtype.itemsize * max(column.row_shape, default=1) > _MOST_PADDING:
            raise UsageError(
                f"{name} has a row for every id up to {meta.max_node_id:,}, and most ids are not "
                "in use. Use dg.node_features(ids) and dg.node_ids(type), or convert with "
                "ids='dense'."
            )


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Unlike in NumPy, `[S]` never goes with `[S, k]`: it would be read along k where k is S."""
    if len(shape) != len(target):
        return not shape
    return all(size in (1, wanted) for size, wanted in zip(shape, target, strict=True))
