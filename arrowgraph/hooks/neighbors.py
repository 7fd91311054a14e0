"""What the neighbour hooks share: finding the seeds on a batch, and putting the result on it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.neighbors import NeighborSampler, time_after
from arrowgraph.core.step import SeedKeys, Step, step_of
from arrowgraph.core.view import CPU
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import SeedableHook

_ENDPOINTS: SeedKeys = (("edge_src", "edge_time"), ("edge_dst", "edge_time"))
_NEGATIVES: SeedKeys = (("neg", "neg_time"),)


class NeighborHook(SeedableHook):
    whole_step = True
    _cls_produces = {
        *("seed_nids", "seed_times", "seed_node_nbr_mask"),
        *("nbr_nids", "nbr_edge_time", "nbr_edge_x", "nbr_eids"),
    }

    def __init__(
        self,
        sampler: NeighborSampler,
        nodes_keys: Sequence[str] | None,
        times_keys: Sequence[str | None] | None,
        include_batch: bool,
        id: str | None,
    ) -> None:
        self._sampler = sampler
        self._keys = _paired(nodes_keys, times_keys)
        self._include_batch = include_batch
        self._id = id
        self._warned = False
        self.seed_keys = nodes_keys

    @property
    def num_nbrs(self) -> list[int]:
        """How many neighbours a seed gets, for each hop."""
        return self._sampler.num_nbrs

    def _prepare(self, view: DGraph) -> None:
        """Build the index before a pass, so that workers share it."""
        nothing = np.empty(0, np.int64)
        self._sampler.sample(view.to("cpu"), 0, nothing, nothing)

    def _add_neighbors(
        self, dg: DGraph, batch: DGBatch, key: int = 0, earlier: Sequence[DGraph] = ()
    ) -> DGBatch:
        step = step_of(dg)
        nodes, times, rows = self._seeds(dg, step, batch)
        end_edge = step.view._stop[0] if self._include_batch else step.history[0]
        found = self._sampler.sample(dg, end_edge, nodes, times, key, earlier)
        # In TGM, a batch without seeds has flat empty tensors. A rank's share keeps its shape.
        flat = not len(nodes) and step.end is None
        for name, hops in vars(found).items():
            self.add_batch_attribute(batch, name, list(map(_flat, hops)) if flat else hops)
        if dg._device != CPU:
            rows = {name: each.to(dg._device) for name, each in rows.items()}
        self.add_batch_attribute(batch, "seed_node_nbr_mask", rows)
        return batch

    def _seeds(
        self, dg: DGraph, step: Step, batch: DGBatch
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Tensor]]:
        """All seeds' ids and times, and each key's rows among them."""
        keys = self._keys or step.seeds
        if keys is None:
            keys = _ENDPOINTS + _NEGATIVES if vars(batch).get("neg") is not None else _ENDPOINTS
        nodes, times, rows, count = [], [], {}, 0
        for nodes_key, times_key in keys:
            if (ids := _integers(batch, nodes_key)) is None:
                self._warn_once(nodes_key)
                continue
            has_time = times_key is not None and (self._keys or times_key in vars(batch))
            moments = _integers(batch, times_key) if times_key and has_time else None
            if moments is None:
                moments = np.full(len(ids), time_after(dg))
            elif len(moments) != len(ids):
                raise ArgumentError(
                    f"batch.{nodes_key} has {len(ids)} seeds, but batch.{times_key} has "
                    f"{len(moments)} times."
                )
            nodes.append(ids)
            times.append(moments)
            rows[nodes_key] = torch.from_numpy(np.arange(count, count + len(ids)))
            count += len(ids)
        joined = np.concatenate(nodes or [np.empty(0, np.int64)], dtype=np.int64)
        return joined, np.concatenate(times or [joined], dtype=np.int64), rows

    def _warn_once(self, key: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"batch.{key} is None, so {self!r} takes no seeds from it.", stacklevel=2)


def _paired(
    nodes_keys: Sequence[str] | None, times_keys: Sequence[str | None] | None
) -> SeedKeys | None:
    if isinstance(nodes_keys, str) or isinstance(times_keys, str):
        raise ArgumentError("seed_nodes_keys and seed_times_keys must be lists of attribute names.")
    if nodes_keys is None and times_keys is None:
        return None
    if times_keys is None:
        known = dict(
            (*_ENDPOINTS, *_NEGATIVES), node_x_nids="node_x_time", node_y_nids="node_y_time"
        )
        times_keys = [known.get(key) for key in nodes_keys or ()]
    if not nodes_keys or len(nodes_keys) != len(times_keys):
        raise ArgumentError(
            f"seed_nodes_keys {nodes_keys} and seed_times_keys {times_keys} must name batch "
            "attributes in pairs, and at least one."
        )
    return tuple(zip(nodes_keys, times_keys, strict=True))


def _integers(batch: DGBatch, name: str) -> np.ndarray | None:
    try:
        value = getattr(batch, name)
    except AttributeError as error:
        raise ArgumentError(f"Cannot take seeds from {name!r}. {error}") from None
    if value is None:
        return None
    if not isinstance(value, Tensor):
        found = type(value).__name__
        raise ArgumentError(f"The seed attribute {name!r} must be a 1-D tensor, not {found}.")
    try:
        array = value.numpy()
    except (TypeError, RuntimeError):  # on another device; asking first would cost every batch
        array = value.numpy(force=True)
    if array.ndim != 1:
        raise ArgumentError(f"The seed attribute {name!r} must be a 1-D tensor, not {array.shape}.")
    if array.dtype.kind not in "iu":
        if len(array):
            raise ArgumentError(
                f"The seed attribute {name!r} must hold integers, not {value.dtype}."
            )
        return array.astype(np.int64)
    return array


def _flat(empty: Tensor) -> Tensor:
    return empty.flatten(0, 1) if empty.dim() > 1 else empty
