"""How far a loader has come. With its settings, this is all that a resume needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arrowgraph.batching.arguments import check_whole
from arrowgraph.batching.settings import Settings, check_state, new_state


@dataclass
class Place:
    """`step` batches of `epoch` have been handed out. A stream notes their rows in `checksum`."""

    epoch: int
    step: int = 0
    checksum: int = 0


class Progress:
    """A seed that the user chose is a setting. One that was drawn for them is state."""

    def __init__(self, owner: str, seed: int, *, chosen: bool) -> None:
        self.seed = int(seed)
        self._owner = owner
        self._chosen = chosen
        self._next = Place(0)
        self._current: Place | None = None

    def set_epoch(self, epoch: int) -> None:
        """A restored place in that same epoch is kept: loops call this after loading."""
        if check_whole("epoch", epoch, least=0) != self._next.epoch:
            self._next = Place(int(epoch))
        self._current = None

    def begin(self) -> Place:
        """Where a new pass starts. The pass counts its batches in it."""
        self._current = place = self._next
        self._next = Place(place.epoch + 1)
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
        self._current = None
