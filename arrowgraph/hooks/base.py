"""Bases that supply a hook's defaults, and what the built-in hooks share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph.compat.declarations import Declarations
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.util.settings import plain

# The seed is saved as state, and a device or a folder may differ between machines.
_NO_SETTINGS = ("self", "__class__", "seed", "device", "root")


class BaseDGHook(Declarations):
    """Defaults for every part of a hook but `__call__`.

    A subclass sets `requires` and `produces`, on the class or the instance. Or it sets
    `_cls_requires` and `_cls_produces` on the class, and may add to `self._requires` and
    `self._produces`; then `self._id = "a"` gives every produced name the suffix `_a`, so that two
    hooks of one class can share a batch. Calling `super().__init__()` and `__post_init__()` is
    optional.
    """

    _arguments: Mapping[str, Any] = {}
    has_state: bool = False

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """Return the batch with `produces` set on it. Every subclass defines this."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(dg, batch)")

    def reset_state(self) -> None:
        """Forget earlier calls. There is nothing to forget unless a subclass says so."""


class StatelessHook(BaseDGHook):
    """A hook whose output depends only on the graph and the batch. It may run in a worker."""


class StatefulHook(BaseDGHook):
    """A hook that remembers earlier batches. It runs in order, in the main process."""

    has_state = True


class SeedableHook(BaseDGHook):
    """A hook that also requires the batch attributes named in its `seed_keys`."""

    seed_keys: Sequence[str] | None = None

    def _merge_declarations(self) -> None:
        super()._merge_declarations()
        self._requires.update(self.seed_keys or ())


def as_settings(arguments: Mapping[str, Any], **implied: Any) -> dict[str, Any]:
    """Of a constructor's `locals()`, before it has others, those that a checkpoint must match.

    Older checkpoints lack the `implied` arguments, so they are left out when they have that value.
    """
    given = {name: plain(value) for name, value in arguments.items() if name not in _NO_SETTINGS}
    return {name: value for name, value in given.items() if (name, value) not in implied.items()}


def as_array(tensor: Tensor | None) -> np.ndarray:
    """A view where that is possible. A field that the batch lacks reads as no ids."""
    return np.empty(0, np.int32) if tensor is None else tensor.numpy(force=True)


def as_tensor(array: np.ndarray, batch: DGBatch) -> Tensor:
    """`array` on the device of the batch's edges."""
    tensor = torch.from_numpy(array)
    return tensor if batch.edge_src.is_cpu else tensor.to(batch.edge_src.device)
