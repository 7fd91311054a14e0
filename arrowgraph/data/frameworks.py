"""What trainers such as Lightning look for on a `DataLoader`: a dataset and a sampler.

To predict, and to shard, they call the loader's constructor again with torch's arguments. These
two objects come back among those, and tell the new loader which one it stands for.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch.distributed as dist
from torch.utils.data import Dataset, DistributedSampler, SequentialSampler

from arrowgraph.data.ranks import Progress, Ranks
from arrowgraph.exceptions import UsageError

_INJECTED = ("dataset", "sampler", "batch_sampler")


class Steps(Dataset[Any]):
    """It has a copy of the loader's `attributes`, not the loader, which would then never be freed
    at once.
    """

    def __init__(self, count: int, attributes: Mapping[str, Any]) -> None:
        self.count = count
        self.attributes = {
            name: value
            for name, value in attributes.items()
            if name not in ("dataset", "sampler") and not name.startswith("__")  # the trainer's
        }

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> Any:
        raise UsageError("A graph loader's batches cannot be indexed. Iterate over the loader.")


class EpochSampler(SequentialSampler):
    """Passes the trainer's epoch on."""

    def __init__(self, steps: Steps, progress: Progress) -> None:
        super().__init__(steps)
        self._progress = progress

    def set_epoch(self, epoch: int) -> None:
        self._progress.redirect(epoch)


def is_rebuild(options: Mapping[str, Any]) -> bool:
    return "sampler" in options and options.get("batch_sampler", True) is None


def original_steps(options: Mapping[str, Any]) -> Steps | None:
    """None if the trainer repeats the original's own arguments instead."""
    candidates = options.get("dataset"), getattr(options.get("sampler"), "dataset", None)
    return next((each for each in candidates if isinstance(each, Steps)), None)


def injected_ranks(options: Mapping[str, Any], own: Ranks) -> Ranks:
    """Those of a sampler that the trainer made, unless the loader was given some."""
    sampler = options.get("sampler")
    if own.world_size > 1 or not isinstance(sampler, DistributedSampler):
        return own
    in_group = dist.is_initialized() and dist.get_world_size() == sampler.num_replicas
    return Ranks(sampler.rank, sampler.num_replicas, in_group)


def without_injected(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _INJECTED}
