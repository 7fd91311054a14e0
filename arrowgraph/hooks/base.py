"""The hook protocol, and bases that supply its defaults."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from arrowgraph.util.settings import plain

if TYPE_CHECKING:
    from arrowgraph.core import DGBatch, DGraph


@runtime_checkable
class DGHook(Protocol):
    """A step that a loader applies to each batch. Inheriting from it is optional.

    `requires` and `produces` name batch attributes, and decide the order in which hooks run.
    `has_state` says that a call depends on earlier calls; such a hook never runs in a worker.

    Optional: `state_dict()` and `load_state_dict(state)` put its state into checkpoints. With
    `whole_step = True` its `dg` is all ranks' slice, while `batch` is still this rank's share.
    `uses_global_rng = False` spares a stateless hook the seeding of the global generators.
    """

    requires: set[str]
    produces: set[str]
    has_state: bool

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """Return the batch with `produces` set on it. `dg` is the batch's slice of the graph."""

    def reset_state(self) -> None:
        """Forget earlier calls."""


class Stage(IntEnum):
    """Among the hooks whose requirements are met, those of the lowest stage run first."""

    ORDINARY = 0
    DEDUPLICATION = 1
    PINNING = 2
    TRANSFER = 3


def stage_of(hook: DGHook) -> Stage:
    named = Stage.DEDUPLICATION if "Deduplication" in type(hook).__name__ else Stage.ORDINARY
    return getattr(hook, "_stage", named)


def needs_main_process(hook: DGHook) -> bool:
    """Whether a worker would get it wrong: state is not shared, nor are pinned or GPU memory."""
    return bool(hook.has_state) or stage_of(hook) >= Stage.PINNING


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("arrowgraph.")


def built_in_attribute(hook: DGHook, name: str) -> Any:
    """What a built-in base of the hook declares, or None. A user's own may mean anything."""
    bases = (cls for cls in type(hook).__mro__ if is_built_in(cls) and name in vars(cls))
    return next((vars(cls)[name] for cls in bases), None)


def _noting_arguments(init: Callable[..., None]) -> Callable[..., None]:
    """Keeps a constructor's arguments, which a checkpoint must match, in `_arguments`."""
    signature = inspect.signature(init)

    @wraps(init)
    def noting(hook: Any, *args: Any, **kwargs: Any) -> None:
        init(hook, *args, **kwargs)
        bound = signature.bind(hook, *args, **kwargs)
        bound.apply_defaults()
        # The seed is saved as state, and a device or a folder may differ between machines.
        names = [name for name in bound.arguments if name not in ("self", "seed", "device", "root")]
        hook._arguments = {name: plain(bound.arguments[name]) for name in names}
        hook._takes_seed = "seed" in bound.arguments

    return noting


class _Derived:
    """A default that, unlike a property, a subclass or an instance may simply assign over."""

    def __init__(self, on_class: str, on_instance: Callable[[Any], set[str]]) -> None:
        self._on_class = on_class
        self._on_instance = on_instance

    def __get__(self, hook: BaseDGHook | None, owner: type) -> set[str]:
        if hook is None:
            return set(getattr(owner, self._on_class))
        hook._merge_declarations()
        return self._on_instance(hook)


class BaseDGHook:
    """Defaults for every part of a hook but `__call__`.

    A subclass sets `requires` and `produces`, on the class or the instance. Or it sets
    `_cls_requires` and `_cls_produces` on the class, and may add to `self._requires` and
    `self._produces`; then `self._id = "a"` gives every produced name the suffix `_a`, so that two
    hooks of one class can share a batch. Calling `super().__init__()` and `__post_init__()` is
    optional.
    """

    _cls_requires: set[str] = set()
    _cls_produces: set[str] = set()
    _id: str | None = None

    has_state: bool = False
    requires: Any = _Derived("_cls_requires", lambda hook: hook._requires)
    produces: Any = _Derived("_cls_produces", lambda hook: hook._suffixed_products())

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_built_in(cls) and "__init__" in vars(cls):
            cls.__init__ = _noting_arguments(cls.__init__)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        self._merge_declarations()

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """Return the batch with `produces` set on it. Every subclass defines this."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(dg, batch)")

    def __repr__(self) -> str:
        return self._suffixed(type(self).__name__)

    def reset_state(self) -> None:
        """Forget earlier calls. There is nothing to forget unless a subclass says so."""

    def add_batch_attribute(self, batch: DGBatch, name: str, value: object) -> None:
        """Set `name` on the batch, with this hook's suffix."""
        setattr(batch, f"{name}_{self._id}" if self._id else name, value)

    @cached_property
    def _requires(self) -> set[str]:
        return set()

    @cached_property
    def _produces(self) -> set[str]:
        return set()

    def _merge_declarations(self) -> None:
        self._requires.update(self._cls_requires)
        self._produces.update(self._cls_produces)

    def _suffixed(self, name: str) -> str:
        return f"{name}_{self._id}" if self._id else name

    def _suffixed_products(self) -> set[str]:
        return set(map(self._suffixed, self._produces)) if self._id else self._produces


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
