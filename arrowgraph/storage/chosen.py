"""The features that a user asks for by name or by expression, as features of the tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.storage.columns import as_names
from arrowgraph.storage.computed import CALENDAR_WIDTH, Derived, sources_of, values_sql
from arrowgraph.storage.expressions import Parsed, database, parse
from arrowgraph.storage.feature_types import is_number, is_number_list
from arrowgraph.storage.features import features_named
from arrowgraph.storage.meta import Feature, Meta
from arrowgraph.storage.scopes import Scope
from arrowgraph.storage.sql import quote_name

Names = str | Sequence[str]
Choice = Names | Mapping[Any, Names]  # for all types, or for some by name or number

_NODES, _EVENTS = "nodes", "node_events"


def inputs_and_labels(
    meta: Meta, features: Choice | None, label: Names | None
) -> tuple[tuple[Feature, ...], tuple[Feature, ...]]:
    """The edges' stored features and labels, unless others are named. No label is in a feature."""
    edges = meta.tables["edges"]
    labels = edges.labels if label is None else features_named(edges, as_names(label))
    answers = {each.column for each in labels}
    if features is None:
        return tuple(each for each in edges.features if each.column not in answers), labels
    asked, kept = _chosen(meta, ("edges",), meta.edge_types, features, "features")
    used = {name for each in asked["edges"] for name in sources_of(each)}
    if label is not None and answers & used:
        raise ArgumentError(
            f"{min(answers & used)!r} is both the label and a feature, so a model would be shown "
            "its answer. Take it out of features=."
        )
    inputs = *asked["edges"], *(each for each in kept["edges"] if each.column not in answers)
    return inputs, tuple(each for each in labels if each.column not in used)


def node_features(
    meta: Meta, choice: Choice, *, moments: bool = False
) -> dict[str, tuple[Feature, ...]]:
    """Those of `nodes` and, if there are any, of `node_events`. `moments` admits timestamps."""
    tables = tuple(table for table in (_NODES, _EVENTS) if table in meta.tables)
    asked, kept = _chosen(meta, tables, meta.node_types, choice, "node_features", moments)
    labels = meta.tables[_NODES].labels
    for feature in asked[_NODES]:
        for label in (each for each in labels if each.column in sources_of(feature)):
            if not (label.types and feature.types) or set(label.types) & set(feature.types):
                raise ArgumentError(
                    f"{label.column!r} is the nodes' label, so a model with the feature "
                    f"{feature.column!r} would be shown its answer. Take it out of node_features=."
                )
    return {table: (*asked[table], *kept[table]) for table in tables}


def _chosen(
    meta: Meta,
    tables: Sequence[str],
    type_names: Sequence[str],
    choice: Choice,
    argument: str,
    moments: bool = False,
) -> tuple[dict[str, list[Feature]], dict[str, list[Feature]]]:
    """For each table: the features asked for, and the stored ones of the types left out."""
    by_type: dict[int | None, Names] = {}
    if isinstance(choice, Mapping):
        for key, names in choice.items():
            by_type |= dict.fromkeys(_type_numbers(key, type_names, argument), names)
    else:
        by_type[0 if len(type_names) == 1 else None] = choice
    features: dict[str, list[Feature]] = {table: [] for table in tables}
    for number, names in by_type.items():
        scopes = [Scope(meta, table, number) for table in tables]
        scopes = [each for each in scopes if each.table != _EVENTS or each.has_features]
        types = (number,) if number is not None and len(type_names) > 1 else None
        for slot, text in enumerate(_texts(names, argument)):
            table, feature = _feature(scopes, text, moments)
            features[table].append(replace(feature, slot=slot, types=types))
    others = () if None in by_type else [n for n in range(len(type_names)) if n not in by_type]
    kept: dict[str, list[Feature]] = {table: [] for table in tables}
    for table in tables:
        for stored in meta.tables[table].features:
            if left := tuple(n for n in others if stored.types is None or n in stored.types):
                kept[table].append(replace(stored, types=left))
    return features, kept


def _type_numbers(key: Any, names: Sequence[str], argument: str) -> list[int]:
    if isinstance(key, Integral) and 0 <= int(key) < len(names):
        return [int(key)]
    if key not in names:
        raise ArgumentError(
            f"{argument} names the type {key!r}. The types are: {', '.join(names)}."
        )
    return [number for number, name in enumerate(names) if name == key]


def _texts(names: Any, argument: str) -> Sequence[str]:
    texts = [names] if isinstance(names, str) or not hasattr(names, "__iter__") else list(names)
    if not all(isinstance(each, str) for each in texts):
        raise ArgumentTypeError(
            f"{argument} takes columns or SQL expressions, such as ['ln(amount)'], not {names!r}."
        )
    return texts


def _feature(scopes: Sequence[Scope], text: str, moments: bool) -> tuple[str, Feature]:
    """A column's name comes first, however much it looks like an expression."""
    if any(text.casefold() in each.inputs for each in scopes):
        parsed, sql = Parsed(frozenset([text.casefold()]), None, (text,)), quote_name(text)
    else:
        try:
            parsed, sql = parse(text), text
        except duckdb.Error as error:
            raise _unknown(scopes, text, error) from None
    scope = _scope_of(scopes, text, parsed)
    bare = parsed.column[-1] if parsed.column and parsed.column[:-1] in ((), (scope.table,)) else ""
    if (column := scope.column(bare)) is not None:
        kind = scope.stored.schema.field(column).type
        if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
            [feature] = features_named(scope.stored, [column])
            if parsed.alias is None and column.casefold() == bare.casefold():
                return scope.table, feature
            own, values = (scope.inputs[bare.casefold()],), scope.stored.categories.get(column)
            named = Derived(parsed.alias or bare, 0, feature.kind, feature.width, None, sql, own)
            return scope.table, replace(named, values=tuple(values or ()))
    inputs = tuple(each for name, each in scope.inputs.items() if name in parsed.words)
    feature = Derived(parsed.alias or bare or text, 0, "dense", 1, None, sql, inputs)
    if not inputs and parsed.alias is None:  # a typo, more likely than a constant
        raise _unknown(scopes, text, None)
    try:
        return scope.table, _typed(feature, scope, moments)
    except duckdb.Error as error:
        raise _unknown(scopes, text, error) from None


def _scope_of(scopes: Sequence[Scope], text: str, parsed: Parsed) -> Scope:
    """The table that has all the columns. Of two, the one that has them as this type's features."""
    if len(named := [each for each in scopes if each.table in parsed.words]) == 1:
        return named[0]
    used = {word for word in parsed.words if any(word in each.inputs for each in scopes)}
    fitting = [each for each in scopes if used <= each.inputs.keys()]
    if not fitting or named:
        raise ArgumentError(
            f"The feature {text!r} uses columns of both nodes and node_events, which change at "
            "different times. Make a feature of each, and combine them in the model."
        )
    users = {word for word in used if any(word in each.users for each in scopes)}
    if len(fitting) > 1 and users:
        fitting = [each for each in fitting if users & each.in_use]
        if len(fitting) != 1:
            raise ArgumentError(
                f"Both nodes and node_events have the columns of the feature {text!r}. Write "
                f"nodes.{min(users)} for the static value, or node_events.{min(users)} for the one "
                "as of a time."
            )
    return fitting[0]


def _typed(feature: Derived, scope: Scope, moments: bool) -> Derived:
    """With the kind and width of the expression's type. No row is read."""
    with database.cursor() as cursor:
        cursor.register("arrowgraph_rows", scope.stored.schema.empty_table())
        values = values_sql(scope.table, [feature], "arrowgraph_rows")
        kind = cursor.sql(values).to_arrow_table().schema.field(0).type
        if pa.types.is_dictionary(kind):
            query = f"SELECT enum_range(any_value(c0))::VARCHAR[] {values}"
            return replace(
                feature, kind="category", values=tuple(cursor.sql(query).fetchall()[0][0])
            )
    if is_number(kind):
        return feature
    if is_number_list(kind) and pa.types.is_fixed_size_list(kind):
        return replace(feature, width=kind.list_size)
    advice = "Choose numbers, equally long lists of them, or categories: x::ENUM('a', 'b')"
    if is_number_list(kind):
        advice = "Give its length, as in (...)::FLOAT[3]"
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        if moments:
            return replace(feature, width=CALENDAR_WIDTH, is_moment=True)
        advice = "Take numbers from it, with hour(), year() or date_diff()"
    raise ArgumentError(
        f"The feature {feature.column!r} holds {kind}, which cannot go into a tensor. {advice}."
    )


def _unknown(scopes: Sequence[Scope], text: str, error: Exception | None) -> ArgumentError:
    columns = dict.fromkeys(own.name for each in scopes for own in each.inputs.values())
    cause = f", and as an expression it fails ({str(error).splitlines()[0]})" if error else ""
    return ArgumentError(
        f"There is no column {text!r}{cause}. The columns are: {', '.join(columns)}."
    )
