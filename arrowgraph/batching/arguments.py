"""Checks and defaults that every loader's arguments share."""

from numbers import Integral
from typing import Any

import torch

from arrowgraph.exceptions import ArgumentError


def check_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an int of at least {least}, not {value!r}.")
    return int(value)


def default_seed(generator: torch.Generator | None = None) -> int:
    """A draw from torch's global generator, so that `torch.manual_seed` decides it."""
    return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))
