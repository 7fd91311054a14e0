"""Any hook as a `HookContract`. All guessing about hooks in TGM's style is here."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.exceptions import BadHookProtocolError
from arrowgraph.hooks.base import BaseDGHook
from arrowgraph.hooks.contract import DGHook, HookContract

_HARMLESS_OVERRIDES = ("__init__", "__post_init__", "__repr__")
_NOTHING_DECLARED = HookContract()


def contract_of(hook: DGHook) -> HookContract:
    """What the hook declares now, less what a subclass has made void, and with TGM's habits."""
    contract = _declared(hook)
    if contract.ranks == "share" and getattr(hook, "whole_step", False):
        contract = replace(contract, ranks="step")
    if contract.stage == "ordinary" and "Deduplication" in type(hook).__name__:
        contract = replace(contract, stage="deduplication")
    return contract


def uses_global_rng(hook: DGHook) -> bool:
    """Whether a loader seeds the global generators for it. A stateful hook follows the caller's."""
    return not hook.has_state and getattr(hook, "uses_global_rng", not _declared(hook).pure)


def optional_inputs(hook: DGHook) -> tuple[str, ...]:
    """Neighbour hooks take negatives as seeds if there are any, without requiring them."""
    return ("neg", "neg_time") if any(name.startswith("nbr_nids") for name in hook.produces) else ()


def hook_name(hook: DGHook) -> str:
    return BaseDGHook.__repr__(hook) if isinstance(hook, BaseDGHook) else type(hook).__name__


def run_hook(hook: DGHook, dg: DGraph, batch: DGBatch) -> DGBatch:
    if (batch := hook(dg, batch)) is None:
        raise BadHookProtocolError(f"{hook_name(hook)} returned None; return the batch")
    return batch


def check_protocol(hook: Any) -> None:
    if isinstance(hook, type):
        raise BadHookProtocolError(f"Register an instance, {hook.__name__}(...), not the class")
    faults = [
        f"`{name}` must be a set of attribute names"
        for name in ("requires", "produces")
        if not is_names(getattr(hook, name, None))
    ]
    if not hasattr(hook, "has_state"):
        faults.append("`has_state` is missing")
    if not callable(getattr(hook, "reset_state", None)):
        faults.append("`reset_state()` is missing")
    if not callable(hook) or type(hook).__call__ is BaseDGHook.__call__:
        faults.append("`__call__(dg, batch)` is missing")
    if faults:
        raise BadHookProtocolError(
            f"{type(hook).__name__} is not a hook: {'; '.join(faults)}. "
            "StatelessHook and StatefulHook supply all but __call__."
        )


def is_names(value: object) -> bool:
    return (
        isinstance(value, Collection)
        and not isinstance(value, str)
        and all(isinstance(name, str) for name in value)
    )


def declares_its_state(hook: DGHook) -> bool:
    """Whether its contract's `state` is all that it has. A subclass may have added some."""
    author = _author(hook)
    return author is not None and _behaves_as(author, hook) and _declared(hook).state is not None


def _author(hook: Any) -> type | None:
    # On the class, so that a wrapper which forwards attributes does not borrow a contract.
    return next((cls for cls in type(hook).__mro__ if "__hook_contract__" in vars(cls)), None)


def _declared(hook: Any) -> HookContract:
    if (author := _author(hook)) is None:
        return _NOTHING_DECLARED
    if not isinstance(contract := hook.__hook_contract__(), HookContract):
        raise BadHookProtocolError(
            f"{hook_name(hook)}.__hook_contract__() must return a HookContract, not {contract!r}"
        )
    if contract.seeded and not hasattr(hook, "seed"):
        raise BadHookProtocolError(f"{hook_name(hook)} says seeded=True, so give it an int `seed`")
    if _behaves_as(author, hook):
        return contract
    ranks = "apart" if contract.ranks == "edges" else contract.ranks
    return replace(contract, pure=False, call_block=None, ranks=ranks)


def _behaves_as(author: type, hook: Any) -> bool:
    """A class vouches for its own code. A subclass that replaces any of it may do anything."""
    if hook.has_state and not getattr(author, "has_state", True):
        return False
    if not hook.has_state and getattr(hook, "uses_global_rng", False):
        return False
    classes = type(hook).__mro__
    return not any(
        isinstance(member, property)  # it may stand in for an attribute
        or name == "state_dict"
        or (callable(member) and hasattr(author, name) and name not in _HARMLESS_OVERRIDES)
        for subclass in classes[: classes.index(author)]
        for name, member in vars(subclass).items()
    )
