"""Named sets of hooks, of which one at a time is applied to batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.graph import pinned
from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    BadEncoderProtocolError,
    UnknownKeyError,
    UnresolvableHookDependenciesError,
    UsageError,
)
from arrowgraph.hooks.adapter import check_protocol, hook_name, is_names, run_hook
from arrowgraph.hooks.checkpoints import check_hook, load_hook, save_hook, settings_of
from arrowgraph.hooks.contract import DGHook
from arrowgraph.hooks.ordering import available_names, running_order
from arrowgraph.hooks.registry import advice
from arrowgraph.util.settings import check_state, new_state

__all__ = ["HookManager"]

_BATCH_FIELDS = frozenset(
    {"src", "dst", "eid", "node_type"}
    | {"edge_src", "edge_dst", "edge_time", "edge_type", "edge_x", "edge_y"}
    | {"node_x", "node_x_nids", "node_x_time", "node_y", "node_y_nids", "node_y_time"}
)


class HookManager:
    """Holds hooks under keys such as "train" and "val", and runs those of the active key.

    A key's hooks are the shared ones and its own. They are ordered by `requires` and `produces`
    when the key is first activated, and again after the next registration.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        if isinstance(keys, str):
            raise ArgumentTypeError(f"keys must be a list of names, such as [{keys!r}]")
        self._keyed: dict[str, list[DGHook]] = {key: [] for key in keys}
        if not self._keyed:
            raise ArgumentError("A HookManager needs at least one key, such as keys=['train']")
        self._shared: list[DGHook] = []
        self._resolved: dict[str, tuple[DGHook, ...]] = {}
        self._fields = _BATCH_FIELDS
        self._active_key: str | None = None
        self._active_hooks: tuple[DGHook, ...] = ()

    @property
    def keys(self) -> list[str]:
        """The keys, in the order given."""
        return list(self._keyed)

    @property
    def active_hooks(self) -> tuple[DGHook, ...]:
        """The active key's hooks in running order; empty if no key is active."""
        return self._active_hooks

    def register(self, key: str, hook: DGHook) -> None:
        """Add a hook to one key."""
        self._check_key(key)
        self._add(self._keyed[key], hook)
        self._resolved.pop(key, None)

    def register_shared(self, hook: DGHook) -> None:
        """Add one hook instance to every key."""
        self._add(self._shared, hook)
        self._resolved.clear()

    def add_batch_fields(self, names: Iterable[str]) -> None:
        """Let hooks require more columns of the graph. A loader declares those of its graph."""
        self._fields = self._fields.union([names] if isinstance(names, str) else names)

    @contextmanager
    def activate(self, key: str) -> Iterator[None]:
        """Make `key` the active key inside a `with` block."""
        previous = self._active_key
        self.set_active_hooks(key)
        try:
            yield
        finally:
            self.set_active_hooks(previous)

    def set_active_hooks(self, key: str | None) -> None:
        """Make `key` the active key until further notice. With None, no hooks run."""
        self._active_hooks = () if key is None else self._running_order(key)
        self._active_key = key

    def execute_active_hooks(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        """Run the active key's hooks on `batch`, as a loader does, and give the result."""
        dg = pinned(dg)
        for hook in self._active_hooks:
            batch = run_hook(hook, dg, batch)
        return batch

    def resolve_hooks(self, key: str | None = None) -> None:
        """Order one key's hooks, or every key's; an unmet requirement or a cycle raises."""
        for each in self._selected(key):
            self._running_order(each)

    def reset_state(self, key: str | None = None) -> None:
        """Reset the shared hooks, and those of one key or of every key."""
        keyed = [hook for each in self._selected(key) for hook in self._keyed[each]]
        for hook in {id(hook): hook for hook in (*self._shared, *keyed)}.values():
            hook.reset_state()
        self._void_work_ahead()

    def state_dict(self) -> dict[str, Any]:
        """Every hook's seed and state, as a copy that `torch.load(weights_only=True)` can read.

        A hook of the user's takes part through its own `state_dict` and `load_state_dict`; one
        that has state and lacks them raises. Which key is active is not saved.
        """
        hooks = {place: save_hook(hook) for place, hook in self._by_place().items()}
        return new_state("HookManager", self._settings(), hooks=hooks)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`. One of other hooks or arguments raises before any change."""
        check_state(state, "HookManager", self._settings())
        for apply in (check_hook, load_hook):
            for place, hook in self._by_place().items():
                apply(hook, state["hooks"][place])
        self._void_work_ahead()

    def validate_requirement(self, module: Any, key: str | None = None) -> None:
        """Check that batches of one key, or of every key, will have all of `module.requires`."""
        name = type(module).__name__
        if not callable(module) or not is_names(getattr(module, "requires", None)):
            raise BadEncoderProtocolError(
                f"{name} must be callable and have `requires`, a set of batch attribute names"
            )
        unmet = []
        for each in self._selected(key):
            available = available_names((*self._shared, *self._keyed[each]), self._fields)
            unmet += [
                f"{name} requires {attribute!r}, which no hook of key {each!r} produces. "
                + advice(attribute, available)
                for attribute in sorted(set(module.requires) - available)
            ]
        if unmet:
            raise UnresolvableHookDependenciesError("\n".join(unmet))

    def __str__(self) -> str:
        lines = ["HookManager:", "  Shared hooks:", *map(_describe, self._shared)]
        lines += [f"  Active key: {self._active_key}", "  Keyed hooks:"]
        for key, own in self._keyed.items():
            lines += [f"    {key}:", *map(_describe, self._resolved.get(key, own))]
        return "\n".join(lines)

    def _void_work_ahead(self) -> None:
        """Loaders drop what they made ahead once `active_hooks` is another tuple."""
        self._resolved = {key: (*hooks,) for key, hooks in self._resolved.items()}
        self.set_active_hooks(self._active_key)

    def _by_place(self) -> dict[str, DGHook]:
        groups = {f"hooks[{key!r}]": hooks for key, hooks in self._keyed.items()}
        return {
            f"{group}[{number}]": hook
            for group, hooks in {"shared_hooks": self._shared, **groups}.items()
            for number, hook in enumerate(hooks)
        }

    def _settings(self) -> dict[str, Any]:
        return {place: settings_of(hook) for place, hook in self._by_place().items()}

    def _running_order(self, key: str) -> tuple[DGHook, ...]:
        self._check_key(key)
        if key not in self._resolved:
            hooks = (*self._shared, *self._keyed[key])
            self._resolved[key] = running_order(hooks, self._fields, key)
        return self._resolved[key]

    def _add(self, hooks: list[DGHook], hook: DGHook) -> None:
        check_protocol(hook)
        if self._active_key is not None:
            raise UsageError(
                f"Cannot register a hook while key {self._active_key!r} is active. "
                "Register hooks first, or call set_active_hooks(None)."
            )
        hooks.append(hook)

    def _selected(self, key: str | None) -> list[str]:
        if key is None:
            return self.keys
        self._check_key(key)
        return [key]

    def _check_key(self, key: str) -> None:
        if key not in self._keyed:
            raise UnknownKeyError(f"Unknown hook key {key!r}; this manager has {self.keys}")


def hooks_by_place(manager: HookManager) -> dict[str, DGHook]:
    """Every hook, under a name that is the same in every process."""
    return manager._by_place()  # noqa: SLF001


def hooks_of_key(manager: HookManager, key: str) -> tuple[DGHook, ...]:
    """What `active_hooks` would be with this key active."""
    return manager._running_order(key)  # noqa: SLF001


def _describe(hook: DGHook) -> str:
    requires, produces = _set_text(hook.requires), _set_text(hook.produces)
    return f"    - {hook_name(hook)} (requires={requires}, produces={produces})"


def _set_text(names: Iterable[str]) -> str:
    """A set's repr, but in the same order in every process."""
    listed = ", ".join(map(repr, sorted(names)))
    return f"{{{listed}}}" if listed else "set()"
