"""The condition of a `where`, as text that any query can hold."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import Any

import duckdb

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.index.store import query_errors

_PLACE = re.compile(r"\?|\$(\w+)")


def checked_predicate(text: str, params: Sequence[Any] | Mapping[str, Any] | None) -> str:
    """One expression in brackets, with `params` as literals in its `?` or `$name` places."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"where takes SQL text such as 'rating > 0', not {text!r}.")
    if params is not None:
        text = _bound(text, _by_name(params))
    with query_errors():
        duckdb.SQLExpression(text)  # one expression, so that it stays in its brackets
    return f"({text}\n)"


def _by_name(params: Any) -> Mapping[str, Any]:
    if isinstance(params, list | tuple):
        return {str(number): value for number, value in enumerate(params, 1)}
    if not isinstance(params, Mapping):
        raise ArgumentTypeError(f"params must be a list or a dict, not {type(params).__name__}.")
    return params


def _bound(text: str, values: Mapping[str, Any]) -> str:
    """DuckDB's tokens tell a place from the same characters in a string, a name or a comment."""
    encoded, pieces, done, marks, used = text.encode(), [], 0, 0, set()
    for offset, kind in duckdb.tokenize(text):
        start = len(encoded[:offset].decode())
        if kind != duckdb.token_type.operator or not (place := _PLACE.match(text, start)):
            continue
        marks += place[1] is None
        if (name := place[1] or str(marks)) not in values:
            raise ArgumentError(f"params has no value for ${name} in {text!r}.")
        literal = _literal(name, values[name])
        if literal.startswith("[") and re.search(r"\bIN\s*$", text[:start], re.IGNORECASE):
            literal = f"SELECT unnest({literal})"  # a join, not a scan of the list for each edge
        pieces += [text[done:start], f"({literal})"]
        done = place.end()
        used.add(name)
    if unused := values.keys() - used:
        raise ArgumentError(f"{text!r} has no place for the parameter ${min(unused)}.")
    return "".join(pieces) + text[done:]


def _literal(name: str, value: Any) -> str:
    if str(getattr(value, "dtype", "")).startswith("datetime64"):
        value = value.astype("datetime64[us]")  # finer ones would become plain numbers
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif isinstance(value, Set | range | tuple):
        value = sorted(value) if isinstance(value, Set) else list(value)
    try:
        return str(duckdb.ConstantExpression(value))
    except (TypeError, duckdb.Error):
        raise ArgumentTypeError(f"The parameter ${name} is no SQL value: {value!r:.80}") from None
