"""How batches print."""

import textwrap
from collections.abc import Mapping
from typing import Any

from torch import Tensor

_INDENT = "   "


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"Tensor(shape={value.shape}, dtype={value.dtype})"
    return repr(value)


def block(title: str, fields: Mapping[str, Any]) -> str:
    """`title(`, an indented line for each field, and `)`."""
    lines = "".join(f"{name}={describe(value)}\n" for name, value in fields.items())
    return f"{title}(\n{textwrap.indent(lines, _INDENT)})"
