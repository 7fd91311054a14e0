"""The known hook classes, and advice from them for an attribute that no hook produces."""

import re
from collections.abc import Set
from difflib import get_close_matches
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


def advice(attribute: str, available: Set[str]) -> str:
    """One or two sentences on how to get `attribute`, given the names that a batch will have."""
    makers = _makers(attribute)
    if makers:
        return f"Register a hook that produces it: {makers}."
    known = set(available).union(*map(_products, list_hooks()))
    for near in get_close_matches(attribute, known, n=1):
        source = "" if near in available else f" It comes from {_makers(near)}."
        return f"Did you mean {near!r}?{source}"
    word = re.compile(rf"\b{re.escape(attribute)}\b", re.IGNORECASE)
    mentions = [cls.__name__ for cls in list_hooks() if word.search(cls.__doc__ or "")]
    if mentions:
        return f"These hooks mention it: {', '.join(mentions)}."
    return (
        "Check the spelling in `requires` and `produces`. If it is a column of the graph, "
        f"declare it with add_batch_fields([{attribute!r}])."
    )


def _makers(attribute: str) -> str:
    return ", ".join(cls.__name__ for cls in list_hooks() if attribute in _products(cls))


def _products(cls: type) -> set[str]:
    declared = getattr(cls, "produces", None)
    return set(declared) if isinstance(declared, set | frozenset) else set()
