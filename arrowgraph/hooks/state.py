"""What a checkpoint holds of one hook."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import torch

from arrowgraph.exceptions import UsageError
from arrowgraph.hooks.base import DGHook, is_built_in
from arrowgraph.hooks.ordering import hook_name
from arrowgraph.hooks.visited_graphs import VisitedGraphs


def settings_of(hook: DGHook) -> dict[str, Any]:
    """The arguments of a built-in hook. Of a user's, only the name is known."""
    return {"class": hook_name(hook), **getattr(hook, "_arguments", {})}


def seed_of(hook: DGHook) -> int | None:
    """The seed of a built-in hook that draws."""
    return int(vars(hook)["seed"]) if getattr(hook, "_takes_seed", False) else None


def set_seed(hook: DGHook, seed: int | None) -> None:
    if seed is not None:
        vars(hook)["seed"] = seed


def save_hook(hook: DGHook) -> dict[str, Any]:
    """A copy, which later calls of the hook do not change."""
    state: dict[str, Any] = {"seed": seed_of(hook)}
    state["graphs"] = [visited.state() for visited in _visited_graphs(hook)]
    if _saves_itself(hook):
        state["own"] = _safe_copy(hook, hook.state_dict())  # type: ignore[attr-defined]
    return state


def check_hook(hook: DGHook, state: Mapping[str, Any]) -> None:
    if _saves_itself(hook) != ("own" in state):
        then, now = ("had", "has none") if "own" in state else ("had no", "has one")
        raise UsageError(
            f"{hook_name(hook)} {then} state_dict() when this state was saved, and now {now}."
        )


def load_hook(hook: DGHook, state: Mapping[str, Any]) -> None:
    set_seed(hook, state["seed"])
    for visited, saved in zip(_visited_graphs(hook), state["graphs"], strict=True):
        visited.load(saved)
    if "own" in state:
        hook.load_state_dict(_safe_copy(hook, state["own"]))  # type: ignore[attr-defined]


def _visited_graphs(hook: DGHook) -> list[VisitedGraphs]:
    attributes = getattr(hook, "__dict__", {}).values()
    return [value for value in attributes if isinstance(value, VisitedGraphs)]


def _saves_itself(hook: DGHook) -> bool:
    """Raises for a hook whose state would be lost. A subclass may have added some."""
    if all(callable(getattr(hook, name, None)) for name in ("state_dict", "load_state_dict")):
        return True
    if hook.has_state and not is_built_in(type(hook)):
        raise UsageError(
            f"{hook_name(hook)} has state, which a resume would lose. Give it the methods "
            "state_dict() and load_state_dict(state); if it has nothing to save, return {}."
        )
    return False


def _safe_copy(hook: DGHook, state: Any) -> Any:
    """Through torch's safe loader, so that a bad value is found now and not after a crash."""
    file = io.BytesIO()
    try:
        torch.save(state, file)
        file.seek(0)
        return torch.load(file, weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise UsageError(
            f"The state_dict() of {hook_name(hook)} cannot be read by "
            "torch.load(weights_only=True). Use only tensors, numbers, strings, None, and lists, "
            "tuples and dicts of them; convert NumPy arrays with torch.from_numpy."
        ) from error
