"""The hook classes that error messages may suggest."""

from typing import TypeVar

__all__ = ["hook", "list_hooks"]

HookClass = TypeVar("HookClass", bound=type)

_classes: list[type] = []


def hook(cls: HookClass) -> HookClass:
    """Class decorator: record the class, so that an unmet requirement can point to it."""
    if cls not in _classes:
        _classes.append(cls)
    return cls


def list_hooks() -> list[type]:
    """The recorded classes, built-in ones included."""
    return list(_classes)
