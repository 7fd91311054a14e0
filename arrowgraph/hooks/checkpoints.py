"""What a checkpoint holds of one hook."""

import io
import pickle
import re
from collections.abc import Mapping
from typing import Any

import torch

from arrowgraph.exceptions import UsageError
from arrowgraph.hooks.adapter import contract_of, declares_its_state, hook_name
from arrowgraph.hooks.contract import DGHook
from arrowgraph.util.settings import plain

_DECLARED = "graphs"  # the key, as released checkpoints spell it, of a contract's `state`


def settings_of(hook: DGHook) -> dict[str, Any]:
    return {"class": hook_name(hook), **plain(contract_of(hook).settings or {}, _as_text)}


def _as_text(value: Any) -> str:
    """Tells two dtypes, paths, enums or functions apart, and is the same in every process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def seed_of(hook: Any) -> int | None:
    return int(hook.seed) if contract_of(hook).seeded else None


def set_seed(hook: Any, seed: int | None) -> None:
    if seed is not None and contract_of(hook).seeded:
        hook.seed = seed


def save_hook(hook: Any) -> dict[str, Any]:
    """A copy, which later calls of the hook do not change."""
    state: dict[str, Any] = {"seed": seed_of(hook)}
    state[_DECLARED] = [_safe_copy(hook, part.state_dict()) for part in _declared_state(hook)]
    if _saves_itself(hook):
        state["own"] = _safe_copy(hook, hook.state_dict())
    return state


def check_hook(hook: DGHook, state: Mapping[str, Any]) -> None:
    if _saves_itself(hook) != ("own" in state):
        then, now = ("had", "has none") if "own" in state else ("had no", "has one")
        raise UsageError(
            f"{hook_name(hook)} {then} state_dict() when this state was saved, and now {now}."
        )
    if len(state[_DECLARED]) != len(_declared_state(hook)):
        raise UsageError(f"{hook_name(hook)} declared other state when this state was saved.")


def load_hook(hook: Any, state: Mapping[str, Any]) -> None:
    set_seed(hook, state["seed"])
    for part, saved in zip(_declared_state(hook), state[_DECLARED], strict=True):
        part.load_state_dict(_safe_copy(hook, saved))
    if "own" in state:
        hook.load_state_dict(_safe_copy(hook, state["own"]))


def _declared_state(hook: DGHook) -> list[Any]:
    state = contract_of(hook).state
    return [] if state is None else [state]


def _saves_itself(hook: DGHook) -> bool:
    """Raises for a hook whose state would be lost. A subclass may have added some."""
    if all(callable(getattr(hook, name, None)) for name in ("state_dict", "load_state_dict")):
        return True
    if hook.has_state and not (contract_of(hook).pure or declares_its_state(hook)):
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
