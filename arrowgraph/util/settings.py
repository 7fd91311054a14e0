"""The settings of loaders and hooks: checked, and as plain values for a checkpoint to hold."""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from datetime import date, timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
import xxhash

from arrowgraph.exceptions import ArgumentError
from arrowgraph.timedelta import TimeDeltaDG

Settings = Mapping[str, Any]

_LISTED = 32  # longer sequences become a digest
_FORMAT = 1


def plain(value: Any, unknown: Callable[[Any], str] = lambda each: type(each).__name__) -> Any:
    """Small, and made of built-in types. Any other kind of object goes through `unknown`."""
    if isinstance(value, torch.Tensor):
        value = value.double() if value.dtype == torch.bfloat16 else value
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray | np.generic):
        if value.size <= _LISTED or value.dtype.hasobject:
            return plain(value.tolist(), unknown)
        return _digest(value.size, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and value == value:
        return float(value)
    if isinstance(value, Real | str | bytes | date | timedelta | TimeDeltaDG):
        return str(value)
    if isinstance(value, Mapping):
        return {str(name): plain(each, unknown) for name, each in value.items()}
    if isinstance(value, Set):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | range):
        items = [plain(each, unknown) for each in value]
        return items if len(items) <= _LISTED else _digest(len(items), repr(items).encode())
    return unknown(value)


def new_state(owner: str, settings: Settings, **values: Any) -> dict[str, Any]:
    return {"of": owner, "format": _FORMAT, "settings": settings, **values}


def check_state(state: Any, owner: str, settings: Settings) -> None:
    """Refuse anything but a `new_state` of such an owner with these settings."""
    if not isinstance(state, Mapping) or not {"of", "format", "settings"} <= state.keys():
        given = f"has the keys {list(state)}" if isinstance(state, Mapping) else f"is {state!r:.80}"
        raise ArgumentError(f"Expected the result of a {owner}'s state_dict(), but this {given}.")
    current = {"of": owner, "format": _FORMAT}
    found = list(differences({name: state[name] for name in current}, current, "saved", "now"))
    if found := found or list(differences(state["settings"], settings, "saved", "now")):
        raise ArgumentError(
            f"This state does not fit this {owner}, so it would not give the same batches:\n"
            + "\n".join(found)
            + "\nUse the saved settings and data, or begin a new epoch with set_epoch()."
            + _version_hint(found)
        )


def _version_hint(found: list[str]) -> str:
    text = "\n".join(found)
    saved = re.search(r"[ .]dataset_version: saved (\d+)", text)
    if saved is None or re.search(r"[ .]dataset: saved", text):
        return ""
    return f" To get that data, open the dataset with arrowgraph.open(path, version={saved[1]})."


def differences(
    first: Settings, second: Settings, first_name: str, second_name: str, path: str = ""
) -> Iterator[str]:
    """A line with both values for each setting that differs, at any depth."""
    for name in {**first, **second}:
        one, other = first.get(name), second.get(name)
        if isinstance(one, Mapping) and isinstance(other, Mapping):
            yield from differences(one, other, first_name, second_name, f"{path}{name}.")
        elif one != other:
            yield f"  {path}{name}: {first_name} {one!r}, {second_name} {other!r}"


def _digest(length: int, data: bytes | memoryview) -> str:
    return f"{length} values with digest {xxhash.xxh3_64_hexdigest(data)}"


def check_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an int of at least {least}, not {value!r}.")
    return int(value)


def default_seed(generator: torch.Generator | None = None) -> int:
    """A draw from torch's global generator, so that `torch.manual_seed` decides it."""
    return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))
