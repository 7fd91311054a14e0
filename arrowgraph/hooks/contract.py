"""What a hook is, and what it may tell a loader about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args, runtime_checkable

import torch

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.exceptions import ArgumentError

Division = Literal["share", "step", "edges", "apart"]
Stage = Literal["ordinary", "deduplication", "pinning", "transfer"]
BlockCall = Callable[[Sequence[DGraph], Sequence[DGBatch]], Iterable[DGBatch]]

STAGES: tuple[Stage, ...] = get_args(Stage)


@runtime_checkable
class DGHook(Protocol):
    """A step that a loader applies to each batch. Inheriting from it is optional.

    `requires` and `produces` name batch attributes, and decide the order in which hooks run.
    `has_state` says that a call depends on earlier calls.

    Optional: `state_dict()` and `load_state_dict(state)` put its state into checkpoints, and
    `__hook_contract__()` returns a `HookContract`.
    """

    requires: set[str]
    produces: set[str]
    has_state: bool

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """Return the batch with `produces` set on it. `dg` is the batch's slice of the graph."""

    def reset_state(self) -> None:
        """Forget earlier calls."""


@dataclass(frozen=True, kw_only=True)
class HookContract:
    """What a hook tells loaders about itself, from a method `__hook_contract__(self)`.

    - `pure`: a call depends only on `dg`, the batch and the hook's attributes, changes none of
      those attributes, and uses no global generator. It may then be made ahead, anywhere.
    - `prepare(view)` runs in the main process before batches of the loader's view are made.
    - `call_block(views, batches)`, of a pure hook, does the shared work of many calls at once.
      Its result yields the batches that it was given, in order, each once it is finished.
    - `watch()`: what was made ahead is dropped when this changes, as it is when an attribute of
      a pure hook is assigned.
    - `ranks`: `dg` is the rank's `"share"` or the whole `"step"`. With `"edges"` the hook runs on
      the whole step's edges, and a rank keeps the rows of its own. With `"apart"`, `dg` is the
      step, and its context gives each rank another key.
    - `stage`: among hooks whose requirements are met, those of an earlier stage run first.
      Pinning and transfer never run in a worker. `device` is where a transfer leads.
    - `settings` must be equal for a checkpoint to load. With `seeded`, it holds the hook's int
      `seed`, and ranks take rank 0's. It also holds `state`, an object with `state_dict` and
      `load_state_dict`, whatever methods of those names a subclass has.
    """

    pure: bool = False
    prepare: Callable[[DGraph], object] | None = None
    call_block: BlockCall | None = None
    watch: Callable[[], object] | None = None
    ranks: Division = "share"
    stage: Stage = "ordinary"
    device: torch.device | None = None
    settings: Mapping[str, Any] | None = None
    seeded: bool = False
    state: Any = None

    def __post_init__(self) -> None:
        for name, allowed in (("ranks", get_args(Division)), ("stage", STAGES)):
            if (value := getattr(self, name)) not in allowed:
                raise ArgumentError(f"{name} must be one of {allowed}, not {value!r}.")
        if self.call_block is not None and not self.pure:
            raise ArgumentError("call_block needs pure=True, since blocks are made ahead.")
        if not (self.settings is None or isinstance(self.settings, Mapping)):
            raise ArgumentError(f"settings must be a dict, not {self.settings!r}.")
        methods = ("state_dict", "load_state_dict")
        if self.state is not None and not all(hasattr(self.state, name) for name in methods):
            raise ArgumentError(
                "state must have the methods state_dict() and load_state_dict(state), which a "
                f"{type(self.state).__name__} lacks."
            )
