"""Advice for an attribute that no hook produces."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from arrowgraph.hooks.registry import list_hooks


def advice(attribute: str, available: Iterable[str]) -> str:
    """One or two sentences on how to get `attribute`, given the names that a batch will have."""
    makers = _makers(attribute)
    if makers:
        return f"Register a hook that produces it: {makers}."
    near = get_close_matches(attribute, sorted(available), n=1)
    if near:
        return f"Did you mean {near[0]!r}?"
    known = {name for cls in list_hooks() for name in _products(cls)}
    near = get_close_matches(attribute, sorted(known), n=1)
    if near:
        return f"Did you mean {near[0]!r}? It comes from {_makers(near[0])}."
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
