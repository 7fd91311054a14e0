"""A query's rows in an order that another rank, or a later run, gets too."""

import json
from collections.abc import Mapping, Set
from typing import Any

import duckdb

from arrowgraph.exceptions import ArgumentError

_SORTS = {"ORDER_BY", "TOP_N"}
_KEEP_ORDER = {
    *("PROJECTION", "FILTER", "LIMIT", "STREAMING_LIMIT", "LIMIT_PERCENT"),
    *("UNION", "UNNEST", "STREAMING_WINDOW"),
}


def in_fixed_order(
    cursor: duckdb.DuckDBPyConnection, query: str, params: Any = None, *, sort_joins: bool = True
) -> duckdb.DuckDBPyRelation:
    """The query, sorted by all columns if DuckDB's threads would otherwise decide the order.

    Scans and queries with an ORDER BY stay as they are. Without `sort_joins` so do joins, which
    then stream, and usually but not always come in the order of their larger side.
    """
    query = _without_semicolon(query)
    if (relation := cursor.sql(query, params=params)) is None:
        raise ArgumentError(f"The query must give rows, and {query!r} gives none.")
    if [each.type for each in cursor.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        return relation
    ((_, plan),) = cursor.execute(f"EXPLAIN (FORMAT json) {query}", params).fetchall()
    harmless = _KEEP_ORDER if sort_joins else _KEEP_ORDER | {"HASH_JOIN"}
    return relation if _is_ordered(json.loads(plan)[0], harmless) else relation.order("ALL")


def _is_ordered(operator: Mapping[str, Any], harmless: Set[str]) -> bool:
    name, inputs = operator["name"].strip(), operator["children"]
    if name in _SORTS or not inputs:
        return True
    if name == "CTE":  # its definition, then the query; an ORDER BY in that settles it
        return _is_sorted(inputs[1], harmless) or all(_is_ordered(one, harmless) for one in inputs)
    if name == "HASH_JOIN":
        inputs = inputs[:1]
    return name in harmless and all(_is_ordered(one, harmless) for one in inputs)


def _is_sorted(operator: Mapping[str, Any], harmless: Set[str]) -> bool:
    name, inputs = operator["name"].strip(), operator["children"]
    if name == "CTE" or (name in harmless and len(inputs) == 1):
        return _is_sorted(inputs[-1], harmless)
    return name in _SORTS


def _without_semicolon(query: str) -> str:
    """A relation that ends in one cannot be sorted."""
    text = query.encode()
    for start, _ in reversed(duckdb.tokenize(query)):
        if not text.startswith((b";", b"--", b"/*"), start):
            break
        text = text[:start]
    return text.decode()
