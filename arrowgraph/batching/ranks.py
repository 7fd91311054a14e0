"""Which part of each step belongs to this process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from arrowgraph.batching.arguments import check_whole
from arrowgraph.batching.progress import Progress
from arrowgraph.batching.settings import Settings, differences
from arrowgraph.exceptions import ArgumentError, UsageError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """`in_group` says that they are those of torch's default process group, and so can talk."""

    rank: int = 0
    world_size: int = 1
    in_group: bool = False

    @classmethod
    def of(cls, rank: int | None, world_size: int | None, distributed: bool) -> Ranks:
        """From a loader's arguments."""
        if distributed:
            if rank is not None or world_size is not None:
                raise ArgumentError("Pass distributed=True, or rank and world_size, not both.")
            if not (dist.is_available() and dist.is_initialized()):
                raise UsageError(
                    "distributed=True needs a process group. Call "
                    "torch.distributed.init_process_group() first, or pass rank and world_size."
                )
            return cls(dist.get_rank(), dist.get_world_size(), in_group=True)
        if rank is None and world_size is None:
            return cls()
        if rank is None or world_size is None:
            raise ArgumentError("Pass both rank and world_size, or neither.")
        if check_whole("world_size", world_size, least=1) <= check_whole("rank", rank, least=0):
            raise ArgumentError(f"rank must be below world_size ({world_size}), not {rank}.")
        return cls(int(rank), int(world_size))

    def share(self, start: int, stop: int) -> tuple[int, int]:
        """This rank's run of a step's rows. Runs are in rank order, and differ by one at most."""
        size, extra = divmod(stop - start, self.world_size)
        first = start + self.rank * size + min(self.rank, extra)
        return first, first + size + (self.rank < extra)

    def progress(self, owner: str, seed: int | None, draw: Callable[[], int]) -> Progress:
        """Ranks that cannot talk draw no default seed, since their generators may differ."""
        if seed is not None:
            return Progress(owner, seed, chosen=True)
        drawn = draw()
        return Progress(owner, drawn if self.world_size == 1 or self.in_group else 0, chosen=False)

    def agree(self, settings: Settings, proposal: Value) -> Value:
        """Rank 0's `proposal`. Every rank must call this, and all raise if `settings` differ."""
        # Each host may have converted a copy of its own, which has another id.
        settings = {name: value for name, value in settings.items() if name != "dataset"}
        everyone: list[Any] = [None] * self.world_size
        dist.all_gather_object(everyone, (settings, proposal))
        for rank, (theirs, _) in enumerate(everyone):
            if found := list(differences(everyone[0][0], theirs, "rank 0", f"rank {rank}")):
                raise ArgumentError(
                    "The ranks' loaders differ, so they cannot share steps:\n"
                    + "\n".join(found)
                    + "\nGive every rank the same data and arguments."
                )
        return everyone[0][1]
