"""How far a loader has come, and which part of each step belongs to this process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from arrowgraph.exceptions import ArgumentError, UsageError
from arrowgraph.util.settings import Settings, check_state, check_whole, differences, new_state

Value = TypeVar("Value")


@dataclass
class Place:
    """`step` batches of `epoch` have been handed out. A stream notes their rows in `checksum`."""

    epoch: int
    step: int = 0
    checksum: int = 0


class Progress:
    """A seed that the user chose is a setting. One that was drawn for them is state.

    With a `fixed_epoch`, every pass is that one.
    """

    fixed_epoch: int | None = None
    is_told = False  # whether anyone has set an epoch or loaded a place
    waiting: Place | None = None  # of a pass that has begun, but was not asked for a batch yet
    _redirected: Place | None = None

    def __init__(self, owner: str, seed: int, *, chosen: bool) -> None:
        self.seed = int(seed)
        self._owner = owner
        self._chosen = chosen
        self._next = Place(0)
        self._current: Place | None = None

    def set_epoch(self, epoch: int) -> None:
        """A restored place in that same epoch is kept: loops call this after loading."""
        epoch = check_whole("epoch", epoch, least=0)
        if (epoch := epoch if self.fixed_epoch is None else self.fixed_epoch) != self._next.epoch:
            self._next = Place(epoch)
        self._current = self.waiting = None
        self.is_told = True

    def redirect(self, epoch: int) -> None:
        """`set_epoch` that also reaches a waiting pass, which a trainer begins before it knows."""
        if self.waiting is not None:
            self._next = self._redirected = self.waiting
        self.set_epoch(epoch)

    @property
    def epoch(self) -> int:
        return (self._current or self._next).epoch

    def begin(self) -> Place:
        """Where a new pass starts. The pass counts its batches in it."""
        self._current = self.waiting = place = self._next
        self._next = Place(place.epoch + (self.fixed_epoch is None))
        self._redirected = None
        return place

    def start(self, place: Place) -> Place:
        """Where the pass that began at `place` really starts, now that a batch is asked for."""
        place = self.begin() if self._redirected is place else place
        self.waiting = None
        return place

    def end(self, place: Place) -> None:
        """The pass has run out. One that was only left stays the place to resume from."""
        if self._current is place:
            self._current = None

    def state(self, settings: Settings) -> dict[str, Any]:
        place = self._current or self._next
        return new_state(self._owner, {**settings, "seed": self.seed}, **vars(place))

    def check(self, state: Mapping[str, Any], settings: Settings) -> None:
        saved = state.get("settings", {}) if isinstance(state, Mapping) else {}
        seed = self.seed if self._chosen else saved.get("seed")
        check_state(state, self._owner, {**settings, "seed": seed})
        for name in vars(self._next):
            check_whole(f"The state's {name}", state.get(name), least=0)

    def load(self, state: Mapping[str, Any]) -> None:
        """From a state that has passed `check`."""
        self.seed = state["settings"]["seed"]
        self._next = Place(**{name: state[name] for name in vars(self._next)})
        self._current = self.waiting = None
        self.is_told = True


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
