"""A user's SQL expression, checked to be a function of one row and of nothing else.

Features are computed a piece of a table at a time, and kept. So a window or an aggregate would see
an arbitrary piece, later rows included, and the clock or a random draw would be frozen unseen.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import duckdb

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.connection import Database

# For queries on Arrow tables, which each cursor brings.
database = Database()

_OTHER_ROWS = (
    "looks at other rows, later ones too. Compute it in the query that you convert, with a window "
    "that ends before each row's time"
)
_VARIES = (
    "does not depend on its row alone, so the index would keep one outcome for good. Write the "
    "value in its place, or add it to the batches in a hook"
)
_SEVERAL = "is not one value for each row. List the columns one by one"
_BY_CLASS = {
    "SUBQUERY": ("a subquery", _OTHER_ROWS),
    "WINDOW": ("a window", _OTHER_ROWS),
    "STAR": ("* or COLUMNS", _SEVERAL),
    "POSITIONAL_REFERENCE": ("a column's position", _VARIES),
}
# DuckDB gives these the same stability as hour(), which depends only on our fixed time zone.
_CLOCKS = re.compile(
    r"current_\w+|get_current_\w+|localtime(stamp)?|now|today|transaction_timestamp|txid_current"
    r"|getvariable|getenv|in_search_path|version"
)
_RANGES = ("range", "generate_series", "unnest")
_CLOCK_WORDS = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?")


@dataclass(frozen=True)
class Parsed:
    """`words` has every name that may be a column's, in lower case. `column` is set if the whole
    expression is one name, with its qualifier.
    """

    words: frozenset[str]
    alias: str | None
    column: tuple[str, ...] | None


@lru_cache(maxsize=1024)
def parse(text: str) -> Parsed:
    """Raises DuckDB's error unless `text` is one expression, with or without `AS name`."""
    duckdb.SQLExpression(text)
    [node] = _select_list(text)
    if (alias := node.get("alias")) and not re.search(
        rf"""\bAS\s*["']?{re.escape(alias)}["']?\s*$""", text.replace('""', '"'), re.IGNORECASE
    ):
        raise duckdb.ParserException("a name needs AS before it")  # more likely a column's typo
    if (fault := next(_faults(node, set()), None)) is not None:
        raise ArgumentError(f"The feature {text!r} uses {fault[0]}, which {fault[1]}.")
    words = {
        word.casefold()
        for each in _nodes(node)
        for word in each.get("column_names") or each.get("qualified_name", {}).get("path", ())[:-1]
    }
    column = tuple(node["column_names"]) if node["class"] == "COLUMN_REF" else None
    return Parsed(frozenset(words), alias or None, column)


def beyond_its_row(text: str) -> str | None:
    """What the expression uses besides the values of one row, such as "a subquery"."""
    return next((what for what, _ in _faults(_select_list(text), set())), None)


def reads_only_typed_views(query: str) -> bool:
    """Whether all its rows come from `node.<type>` and `edge.<relation>`, and from ranges."""
    with database.cursor() as cursor:
        [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    parts = list(_parts(json.loads(tree)))
    named = {each["key"] for part in parts for each in part.get("cte_map", {}).get("map", ())}
    sources = set()
    for part in parts:
        if (kind := part.get("type")) == "BASE_TABLE":
            if part["schema_name"] or part["table_name"] not in named:
                sources.add(part["schema_name"].casefold())
        elif kind == "TABLE_FUNCTION" and part["function"].get("function_name") not in _RANGES:
            return False
    return bool(sources) and sources <= {"node", "edge"}


def _select_list(text: str) -> list[Any]:
    with database.cursor() as cursor:
        [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchall()
    if (parsed := json.loads(tree))["error"]:
        raise duckdb.ParserException(parsed["error_message"])
    return list(parsed["statements"][0]["node"]["select_list"])


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    return (part for part in _parts(tree) if "class" in part)


def _parts(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for each in tree if isinstance(tree, list) else ():
        yield from _parts(each)


def _faults(tree: Any, expanded: set[str]) -> Iterator[tuple[str, str]]:
    """What is not a function of the row, and why. Macros count as what they stand for."""
    for node in _nodes(tree):
        if node["class"] in _BY_CLASS:
            yield _BY_CLASS[node["class"]]
        names = node.get("column_names", ())
        if len(names) == 1 and _CLOCK_WORDS.fullmatch(names[0].casefold()):
            yield names[0], _VARIES
        if node["class"] != "FUNCTION":
            continue
        name = node["function_name"].casefold()
        kinds, volatile, bodies = _functions().get(name, ((), False, ()))
        operands = len(node.get("arguments", ())) + bool(node.get("schema"))
        if name in ("unnest", "unlist"):
            yield f"{name}()", _SEVERAL
        elif "aggregate" in kinds and "scalar" not in kinds:
            yield f"{name}()", _OTHER_ROWS
        elif (volatile and name != "error") or _CLOCKS.fullmatch(name):
            yield f"{name}()", _VARIES
        elif name == "age" and operands == 1:
            yield "age() up to today", _VARIES
        for body in () if name in expanded else bodies:
            for _, why in _faults(_select_list(body), expanded | {name}):
                yield f"{name}()", why


@cache
def _functions() -> dict[str, tuple[list[str], bool, list[str]]]:
    """Each function's kinds, whether it is volatile, and its bodies if it is a macro."""
    with database.cursor() as cursor:
        rows = cursor.sql(
            """SELECT lower(function_name), list(function_type), bool_or(stability = 'VOLATILE'),
                list(macro_definition) FILTER (function_type = 'macro')
            FROM duckdb_functions() GROUP BY 1"""
        ).fetchall()
    return {name: (kinds, bool(volatile), bodies or []) for name, kinds, volatile, bodies in rows}
