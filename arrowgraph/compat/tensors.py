"""Checks of the tensors that make a `DGData`, putting its events in order, and thinning them."""

from __future__ import annotations

import logging
import warnings
from fractions import Fraction
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    EmptyGraphError,
    InvalidDiscretizationError,
    InvalidNodeIDError,
)
from arrowgraph.index.store import query_errors
from arrowgraph.storage.connection import Database
from arrowgraph.timedelta import TimeDeltaDG, as_time_delta

# For each kind of event, in the order that ties take: its positions in `time`, then its rows.
KINDS = (
    ("edge_mask", "edge_index", "edge_x", "edge_type"),
    ("node_x_mask", "node_x_nids", "node_x"),
    ("node_y_mask", "node_y_nids", "node_y"),
)

_logger = logging.getLogger(__name__)


def checked_fields(data: Any) -> dict[str, Tensor | None]:
    """A `DGData`'s tensors, validated, in their standard dtypes and in event order."""
    fields: dict[str, Any] = {"time": integers(data.time, "time", (None,)).long()}
    for mask_name, ids_name, values_name, *_ in KINDS:
        mask, ids, values = (getattr(data, name) for name in (mask_name, ids_name, values_name))
        if mask is None and mask_name != "edge_mask":
            if ids is not None or values is not None:
                raise ArgumentError(f"{values_name} and {ids_name} need {values_name}_time.")
        else:
            mask = integers(mask, mask_name, (None,))
            if not len(mask) and mask_name == "edge_mask":
                raise EmptyGraphError("A graph needs at least one edge.")
            if not len(mask):
                raise ArgumentError(
                    f"{ids_name} has no events. Pass None instead of empty tensors."
                )
            if ids is None and mask_name != "edge_mask":
                raise ArgumentError(f"{values_name}_time needs the nodes' ids, {ids_name}.")
            ids = _ids(ids, ids_name, (len(mask), 2) if mask_name == "edge_mask" else (len(mask),))
            values = None if values is None else features(values, values_name, len(mask))
        fields |= {mask_name: mask, ids_name: ids, values_name: values}
    fields["edge_type"] = _types(data.edge_type, "edge_type", len(fields["edge_mask"]))
    # A part of a split may label a node whose edges are all in other parts.
    known = 0 if data._view is None else data._view._engine.store.meta.max_node_id + 1
    num_nodes = _unify_ids(fields, known)
    fields |= checked_static_fields(data.static_node_x, data.node_type, num_nodes)
    _put_in_order(fields)
    return fields


def checked_static_fields(x: Any, types: Any, num_nodes: int) -> dict[str, Tensor | None]:
    fields = {
        "static_node_x": None if x is None else features(x, "static_node_x", None),
        "node_type": _types(types, "node_type", None, lowest=-1),
    }
    for name, value in fields.items():
        if value is not None and len(value) < num_nodes:
            raise ArgumentError(
                f"{name} has {len(value)} rows, but needs one for each id up to {num_nodes - 1}."
            )
    return fields


def discretized(data: Any, unit: TimeDeltaDG, reduce_op: str) -> dict[str, Any]:
    """The data's fields with just the first event of each pair or node in each bucket."""
    scale = Fraction(as_time_delta(data.time_delta).nanoseconds, unit.nanoseconds)
    if scale > 1:
        raise InvalidDiscretizationError(
            f"Cannot discretize {data.time_delta} to {unit}, which is finer."
        )
    if reduce_op != "first":
        raise ArgumentError(f"reduce_op must be 'first', not {reduce_op!r}.")
    fields: dict[str, Any] = checked_fields(data)
    static, times = ("static_node_x", "node_type"), []
    kept = fields | {name: fields[name].clone() for name in static if fields[name] is not None}
    # In 128 bits, so that nothing is rounded; `//` alone would round negative times up.
    scaled = f'("time"::HUGEINT * {scale.numerator})'
    bucket = (
        f"({scaled} // {scale.denominator} - ({scaled} % {scale.denominator} < 0)::INT)::BIGINT"
    )
    with query_errors(), Database() as database, database.cursor() as cursor:
        for mask_name, *row_names in KINDS:
            if (mask := fields[mask_name]) is None:
                continue
            ids = fields[row_names[0]].reshape(len(mask), -1).numpy()
            events = {
                "place": torch.arange(len(mask)).numpy(),
                "time": fields["time"][mask].numpy(),
            }
            cursor.register("events", pa.table(events | {"a": ids[:, 0], "b": ids[:, -1]}))
            firsts = cursor.sql(
                f"SELECT min(place) AS place, {bucket} AS bucket FROM events "
                "GROUP BY bucket, a, b ORDER BY 1"
            ).fetchnumpy()
            rows = torch.tensor(firsts["place"])
            times.append(torch.tensor(firsts["bucket"]))
            kept[mask_name] = torch.arange(-len(rows), 0) + sum(map(len, times))
            kept |= {name: fields[name][rows] for name in row_names if fields[name] is not None}
    return kept | {"time": torch.cat(times)}


def integers(value: Any, name: str, shape: tuple[int | None, ...]) -> Tensor:
    _check_tensor(value, name)
    if value.is_floating_point() and value.isnan().any():
        raise ArgumentError(f"{name} holds NaN.")
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise ArgumentTypeError(f"{name} must hold integers, not {value.dtype}.")
    _check_shape(value, name, shape)
    return value.cpu()


def features(value: Any, name: str, rows: int | None) -> Tensor:
    _check_tensor(value, name)
    _check_shape(value, name, (rows, None))
    if value.is_floating_point() and value.isnan().any():
        raise ArgumentError(f"{name} holds NaN, first in row {int(value.isnan().nonzero()[0, 0])}.")
    if value.dtype == torch.float64:
        warnings.warn(f"{name} is narrowed from float64 to float32.", stacklevel=2)
    return value.float()


def _check_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}.")


def _check_shape(value: Tensor, name: str, shape: tuple[int | None, ...]) -> None:
    sizes = zip(shape, value.shape, strict=False)
    if value.dim() != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ArgumentError(f"{name} must have shape [{wanted}], not {list(value.shape)}.")


def _ids(value: Any, name: str, shape: tuple[int, ...]) -> Tensor:
    ids = integers(value, name, shape).long()
    if ids.min() < 0:
        raise InvalidNodeIDError(f"{name} holds the id {int(ids.min())}. Ids cannot be negative.")
    return ids


def _types(value: Any, name: str, rows: int | None, lowest: int = 0) -> Tensor | None:
    if value is None:
        return None
    types = integers(value, name, (rows,))
    if len(types) and not lowest <= int(types.min()) <= int(types.max()) < 2**20:
        raise ArgumentError(
            f"{name} runs from {int(types.min())} to {int(types.max())}. "
            f"Types are numbers from 0 to {2**20 - 1}."
        )
    return types


def _unify_ids(fields: dict[str, Any], known_nodes: int) -> int:
    """Give all ids one dtype, and return the highest id of an edge or node event, plus 1."""
    highest = {kind[1]: int(fields[kind[1]].max()) for kind in KINDS if fields[kind[1]] is not None}
    num_nodes = 1 + max(highest["edge_index"], highest.get("node_x_nids", -1))
    if highest.get("node_y_nids", -1) >= max(num_nodes, known_nodes):
        raise InvalidNodeIDError(
            f"node_y_nids labels node {highest['node_y_nids']}, but the highest id of an edge or "
            f"a node event is {num_nodes - 1}."
        )
    for name in highest:
        fields[name] = fields[name].int() if max(highest.values()) < 2**31 else fields[name]
    return num_nodes


def _put_in_order(fields: dict[str, Any]) -> None:
    kinds = [kind for kind in KINDS if fields[kind[0]] is not None]
    positions, count = torch.cat([fields[kind[0]].long() for kind in kinds]), len(fields["time"])
    in_range = len(positions) == count and positions.min() >= 0 and positions.max() < count
    if not in_range or not torch.bincount(positions, minlength=count).all():
        raise ArgumentError(f"The masks must name each of the {count} positions in time once.")
    fields["time"], order = fields["time"][positions].sort(stable=True)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(count))
    sizes = [len(fields[kind[0]]) for kind in kinds]
    for (mask_name, *row_names), mask in zip(kinds, places.split(sizes), strict=True):
        if (mask.diff() < 0).any():
            _logger.info("Sorting %s by time.", row_names[0])
            mask, rows = mask.sort()
            fields |= {name: fields[name][rows] for name in row_names if fields[name] is not None}
        fields[mask_name] = mask.int() if count <= 2**31 else mask
