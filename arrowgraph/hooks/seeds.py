"""Finding the nodes and times on a batch from which a hook samples."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import SeedKeys, seed_keys
from arrowgraph.core.neighbors import time_after
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import SeedableHook

_ENDPOINTS: SeedKeys = (("edge_src", "edge_time"), ("edge_dst", "edge_time"))
_WITH_NEGATIVES: SeedKeys = (*_ENDPOINTS, ("neg", "neg_time"))
_NO_SEEDS = np.empty(0, np.int64)


class BlockSeeds:
    """The seeds of one batch after another. `rows` has each attribute's among its batch's.

    Where only the distinct ones are kept, `inverses` has each given seed's place among them.
    """

    def __init__(self) -> None:
        self.nodes, self.times = [_NO_SEEDS], [_NO_SEEDS]
        self.bounds = [0]
        self.rows: list[dict[str, tuple[int, int]]] = []
        self.inverses: list[np.ndarray | None] = []

    def joined(self) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.concatenate(self.nodes, dtype=np.int64)
        return nodes, np.concatenate(self.times, dtype=np.int64)


class SeedingHook(SeedableHook):
    """Takes its seeds from the named attributes, or else from those that the loader fills."""

    def __init__(
        self, nodes_keys: Sequence[str] | None, times_keys: Sequence[str | None] | None
    ) -> None:
        self._keys = _paired(nodes_keys, times_keys)
        self._warned: set[str] = set()  # not a flag, whose assignment would void work made ahead
        self.seed_keys = nodes_keys

    def _seeds(self, views: Sequence[DGraph], batches: Sequence[DGBatch]) -> BlockSeeds:
        seeds, given = BlockSeeds(), self._keys or seed_keys(views[0])
        for dg, batch in zip(views, batches, strict=True):
            attributes, rows, count = vars(batch), {}, 0
            keys = given or (_ENDPOINTS if attributes.get("neg") is None else _WITH_NEGATIVES)
            for nodes_key, times_key in keys:
                if (ids := _integers(batch, nodes_key)) is None:
                    self._warn_once(nodes_key)
                    continue
                has_time = self._keys or times_key in attributes
                times = _integers(batch, times_key) if times_key and has_time else None
                if times is None:
                    times = np.full(len(ids), time_after(dg))
                elif len(times) != len(ids):
                    raise ArgumentError(
                        f"batch.{nodes_key} has {len(ids)} seeds, but batch.{times_key} has "
                        f"{len(times)} times."
                    )
                seeds.nodes.append(ids)
                seeds.times.append(times)
                rows[nodes_key] = count, (count := count + len(ids))
            seeds.rows.append(rows)
            seeds.inverses.append(None)
            seeds.bounds.append(seeds.bounds[-1] + count)
        return seeds

    def _warn_once(self, key: str) -> None:
        if not self._warned:
            self._warned.add(key)
            warnings.warn(f"batch.{key} is None, so {self!r} takes no seeds from it.", stacklevel=2)


def _paired(
    nodes_keys: Sequence[str] | None, times_keys: Sequence[str | None] | None
) -> SeedKeys | None:
    if isinstance(nodes_keys, str) or isinstance(times_keys, str):
        raise ArgumentError("seed_nodes_keys and seed_times_keys must be lists of attribute names.")
    if nodes_keys is None and times_keys is None:
        return None
    if times_keys is None:
        known = dict(_WITH_NEGATIVES, node_x_nids="node_x_time", node_y_nids="node_y_time")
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
