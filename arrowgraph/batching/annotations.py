"""What a class's annotations ask for, where a batch is built without items."""

from __future__ import annotations

import sys
import types
import typing
from dataclasses import dataclass
from typing import Any

from arrowgraph.batching.batchable import Batchable, DFRow, declared_fields


@dataclass(frozen=True)
class Annotation:
    """An annotation, taken apart. The default asks for nothing."""

    kind: type = object
    arguments: tuple[Any, ...] = ()
    optional: bool = False

    @classmethod
    def of(cls, annotation: Any) -> Annotation:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            return cls.of(arguments[0])
        if origin in (typing.Union, types.UnionType):
            others = [each for each in arguments if each is not type(None)]
            inner = cls.of(others[0]) if len(others) == 1 else cls()
            return cls(inner.kind, inner.arguments, len(others) < len(arguments))
        kind = origin or annotation
        return cls(kind, arguments) if isinstance(kind, type) and kind is not Any else cls()

    def is_a(self, kind: Any) -> bool:
        return issubclass(self.kind, kind)

    def argument(self, position: int) -> Annotation:
        """What `list[X]`, `Batch[X]` or `Graph[X, Y]` asks of its contents."""
        return (
            Annotation.of(self.arguments[position])
            if position < len(self.arguments)
            else Annotation()
        )

    def item_type(self) -> type[Batchable]:
        return self.kind if issubclass(self.kind, Batchable) else DFRow


def field_annotations(cls: type) -> dict[str, Annotation]:
    """Each annotated field of `cls`, in order."""
    return {
        field.name: Annotation.of(_evaluated(cls, field.name, field.type))
        for field in declared_fields(cls)
    }


def _evaluated(cls: type, name: str, annotation: Any) -> Any:
    owner = next(base for base in cls.__mro__ if name in getattr(base, "__annotations__", ()))
    holder = types.SimpleNamespace(__annotations__={name: annotation})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        return typing.get_type_hints(holder, module, _classes_beside(owner))[name]
    except (NameError, TypeError):  # such as a name that is imported only for type checks
        return object


def _classes_beside(owner: type) -> dict[str, type]:
    """The `Batchable`s of the function or class that defined `owner`, which its module lacks."""
    scope = owner.__qualname__.removesuffix(owner.__name__)
    found: dict[str, type] = {}
    pending: list[type] = [Batchable] if scope else []
    while pending:
        each = pending.pop(0)
        if (each.__module__, each.__qualname__) == (owner.__module__, scope + each.__name__):
            found[each.__name__] = each
        pending.extend(each.__subclasses__())
    return found | {owner.__name__: owner}
