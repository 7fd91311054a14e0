"""TGM's ways to declare what a hook requires and produces, and to give its products a suffix."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from arrowgraph.core import DGBatch


class _Derived:
    """A default that, unlike a property, a subclass or an instance may simply assign over."""

    def __init__(self, on_class: str, on_instance: Callable[[Any], set[str]]) -> None:
        self._on_class = on_class
        self._on_instance = on_instance

    def __get__(self, hook: Declarations | None, owner: type) -> set[str]:
        if hook is None:
            return set(getattr(owner, self._on_class))
        hook._merge_declarations()
        return self._on_instance(hook)


class Declarations:
    """`BaseDGHook` describes them."""

    _cls_requires: set[str] = set()
    _cls_produces: set[str] = set()
    _id: str | None = None

    requires: Any = _Derived("_cls_requires", lambda hook: hook._requires)
    produces: Any = _Derived("_cls_produces", lambda hook: hook._suffixed_products())

    def __post_init__(self) -> None:
        self._merge_declarations()

    def __repr__(self) -> str:
        return self._suffixed(type(self).__name__)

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
