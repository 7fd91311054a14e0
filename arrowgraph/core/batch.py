"""The batch that loaders yield and hooks add to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from arrowgraph.batching.transfer import TensorHolder
from arrowgraph.exceptions import ArgumentTypeError, MissingAttributeError

__all__ = ["DGBatch"]

_REQUIRED: Any = object()


def _alias(target: str) -> Any:
    return property(
        lambda batch: getattr(batch, target),
        lambda batch, value: setattr(batch, target, value),
        doc=f"Another name for `{target}`.",
    )


@dataclass(init=False, repr=False, eq=False)
class DGBatch(TensorHolder):
    """The events of one batch, as tensors. Any further attribute may be set.

    For E edges, n node events and m labels:

    - `edge_src`, `edge_dst` `[E]` (int32, or int64 if an id needs it), `edge_time` `[E]` int64.
    - `edge_x` `[E, D]` float32, `edge_type` `[E]`, `eid` `[E]` int64 and `edge_y` `[E, ...]`.
    - `node_x_time` `[n]`, `node_x_nids` `[n]`, `node_x` `[n, D]`; `node_y_*` likewise for m.

    All but the first three are None where the batch has none. `src`, `dst` and `time` are short
    for the first three. Writing to a tensor in place changes this batch only.
    """

    edge_src: Tensor
    edge_dst: Tensor
    edge_time: Tensor
    edge_x: Tensor | None = None
    edge_type: Tensor | None = None
    node_x_time: Tensor | None = None
    node_x_nids: Tensor | None = None
    node_x: Tensor | None = None
    node_y_time: Tensor | None = None
    node_y_nids: Tensor | None = None
    node_y: Tensor | None = None
    eid: Tensor | None = None
    edge_y: Tensor | None = None

    src = _alias("edge_src")
    dst = _alias("edge_dst")
    time = _alias("edge_time")

    def __init__(
        self,
        edge_src: Tensor = _REQUIRED,
        edge_dst: Tensor = _REQUIRED,
        edge_time: Tensor = _REQUIRED,
        edge_x: Tensor | None = None,
        edge_type: Tensor | None = None,
        node_x_time: Tensor | None = None,
        node_x_nids: Tensor | None = None,
        node_x: Tensor | None = None,
        node_y_time: Tensor | None = None,
        node_y_nids: Tensor | None = None,
        node_y: Tensor | None = None,
        eid: Tensor | None = None,
        edge_y: Tensor | None = None,
        **attributes: Any,
    ) -> None:
        self.edge_src = edge_src
        self.edge_dst = edge_dst
        self.edge_time = edge_time
        self.edge_x = edge_x
        self.edge_type = edge_type
        self.node_x_time = node_x_time
        self.node_x_nids = node_x_nids
        self.node_x = node_x
        self.node_y_time = node_y_time
        self.node_y_nids = node_y_nids
        self.node_y = node_y
        self.eid = eid
        self.edge_y = edge_y
        for name, value in attributes.items():
            setattr(self, name, value)
        if self.edge_src is _REQUIRED or self.edge_dst is _REQUIRED or self.edge_time is _REQUIRED:
            raise ArgumentTypeError("DGBatch needs edge_src, edge_dst and edge_time.")

    def __getattr__(self, name: str) -> Any:
        present = ", ".join(each for each, value in vars(self).items() if value is not None)
        raise MissingAttributeError(
            f"The batch has no attribute {name!r}. It has: {present}. If a hook makes {name!r}, "
            "check that the hook is registered under the active key."
        )

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...

    def __repr__(self) -> str:
        shown = ", ".join(f"{name} = {_describe(value)}" for name, value in vars(self).items())
        return f"DGBatch({shown})"


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return str(list(value.shape))
    if isinstance(value, list | tuple | set | dict):
        kinds = "|".join(sorted(set(map(_describe, value))))
        return f"{type(value).__name__}({kinds} x{len(value)})"
    return value if isinstance(value, str) else type(value).__name__
