"""The views `node.<type>` and `edge.<relation>`, which give the user's own tables back."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import duckdb

from arrowgraph.storage.graph_schema import (
    CREATED_AT,
    FORWARD,
    REVERSE,
    Named,
    Relation,
    ticks_type,
)
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sql import quote_name, quote_text
from arrowgraph.storage.views import OWN_COLUMNS, timestamp_sql

SCHEMAS = {"node": "nodes", "edge": "edges"}
MOST_TYPES = 1000  # every connection defines them all
# Binding a view opens the table's files, and most connections never use these.
UNBOUND = " WITH (defer_binding)"

_MARK = "arrowgraph"  # an empty schema, by which a later `attach` knows a database of ours
_TIMES = ("time", "removed_at", CREATED_AT)
# A column that several types share has the widest of their types.
_SQL_TYPES = {
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "uint8": "UTINYINT",
    "uint16": "USMALLINT",
    "uint32": "UINTEGER",
    "float": "FLOAT",
    "bool": "BOOLEAN",
    "date32[day]": "DATE",
}


def typed_view_statements(meta: Meta) -> list[str]:
    """For a database that has the views `nodes` and `edges` in its schema `main`."""
    return [
        ";\n".join([f"CREATE SCHEMA IF NOT EXISTS {schema}", *_views(meta, schema, "main")])
        for schema in SCHEMAS
    ]


def attach_typed_views(connection: duckdb.DuckDBPyConnection, meta: Meta) -> None:
    """Over a user's temporary views. No schema is temporary, so each is a database in memory."""
    for schema in SCHEMAS:
        ((is_taken,),) = connection.sql(f"""
            SELECT count(*) FILTER ('{schema}' IN (lower(database_name), lower(schema_name)))
                > 2 * count(*) FILTER (database_name = '{schema}' AND schema_name = '{_MARK}')
            FROM duckdb_schemas()""").fetchall()
        if is_taken:
            warnings.warn(
                f"This connection has a schema or database {schema!r} of its own, so it gets no "
                f"views {schema}.<type>.",
                stacklevel=4,
            )
            continue
        connection.execute(f"""
            DETACH DATABASE IF EXISTS {schema}; ATTACH ':memory:' AS {schema} (READ_WRITE);
            CREATE SCHEMA {schema}.{_MARK}; {";".join(_views(meta, schema, "temp.main"))}""")


def _views(meta: Meta, schema: str, home: str) -> Iterator[str]:
    """A CREATE VIEW for each, over the `nodes` and `edges` that are in the schema `home`."""
    queries = _node_queries(meta, home) if schema == "node" else _edge_queries(meta, home)
    names = _distinct(name for name, _ in queries)
    for name, (_, query) in zip(names, queries, strict=True):
        yield f"CREATE OR REPLACE VIEW {schema}.{quote_name(name)}{UNBOUND} AS {query}"


def _node_queries(meta: Meta, home: str) -> list[tuple[str, str]]:
    queries = []
    for number, name in enumerate(meta.node_types[:MOST_TYPES]):
        columns = meta.node_schema(number).columns
        if not columns:  # only edges name its nodes, or its tables are not on record
            columns = (Named("key", "key"), *(_all_of(meta, "nodes") if columns is None else ()))
        selected = _selected(meta, "nodes", columns, {"key": number})
        queries.append((name, f"SELECT {selected} FROM {home}.nodes t WHERE t.type = {number}"))
    return queries


def _edge_queries(meta: Meta, home: str) -> list[tuple[str, str]]:
    """A name that several relations have gives them all, and `src__name__dst` each alone."""
    of_type: dict[int, list[Relation | None]] = defaultdict(list)
    by_name = defaultdict(list)
    for each in meta.relations:
        of_type[each.type].append(each)
    for number, name in enumerate(meta.edge_types[:MOST_TYPES]):
        for relation in of_type[number] or [None]:
            by_name[name].append(
                (relation, _edge_query(meta, home, number, relation, len(of_type[number]) > 1))
            )
    queries, single = [], []
    for name, parts in by_name.items():
        union = []
        for relation, query in parts:
            if relation is not None and len(parts) > 1:
                src, _, dst = meta.triple(relation)
                single.append((f"{src}__{name}__{dst}", query))
                ends = f"{quote_text(src)} AS src_type, {quote_text(dst)} AS dst_type"
                query = f"SELECT {ends}, * FROM ({query})"
            union.append(query)
        queries.append((name, " UNION ALL BY NAME ".join(union)))
    return queries + single


def _edge_query(meta: Meta, home: str, number: int, relation: Relation | None, shared: bool) -> str:
    """`shared`: other relations have this type number too."""
    condition, keys = f"t.type = {number}", {}
    if relation is None:
        stored = meta.tables["edges"].schema.names
        own = ("src_key", "dst_key", "weight", *(name for name in _TIMES[:2] if name in stored))
        columns = [*(Named(name, name) for name in own), *_all_of(meta, "edges")]
    else:
        columns = _link_columns(meta, relation) if relation.link else list(relation.columns)
        keys = {"src_key": relation.src, "dst_key": relation.dst}
        for end, type in (("src", relation.src), ("dst", relation.dst)) if shared else ():
            condition += f" AND t.{end} IN (SELECT n.id FROM {home}.nodes n WHERE n.type = {type})"
    return f"SELECT {_selected(meta, 'edges', columns, keys)} FROM {home}.edges t WHERE {condition}"


def _link_columns(meta: Meta, link: Relation) -> list[Named]:
    """The child's key and its foreign key, the source first; then the edge's time, if any."""
    own = meta.node_schema(link.dst if link.reverse else link.src).columns or ()
    ends = [
        next((each.name for each in own if each.stored == "key"), "key"),
        meta.edge_types[link.type].removeprefix(REVERSE if link.reverse else FORWARD),
    ]
    src, dst = ends[::-1] if link.reverse else ends
    times = [Named("time", "time")] if meta.timed_node_types & {link.src, link.dst} else []
    return [Named(src, "src_key"), Named(dst, "dst_key"), *times]


def _all_of(meta: Meta, table: str) -> list[Named]:
    names = meta.tables[table].schema.names
    return [Named(name, name) for name in names if name not in OWN_COLUMNS[table]]


def _selected(meta: Meta, table: str, columns: Sequence[Named], keys: Mapping[str, int]) -> str:
    """`keys` has the node type of each column of keys."""
    selected = []
    for name, column in zip(_distinct(each.name for each in columns), columns, strict=True):
        if column.stored in keys:
            are_integers = meta.node_schema(keys[column.stored]).integer_keys
            column = replace(column, type="int64" if are_integers else None)
        selected.append(f"{_value(meta, table, column)} AS {quote_name(name)}")
    return ", ".join(selected)


def _value(meta: Meta, table: str, column: Named) -> str:
    stored, value, unit = meta.tables[table], f"t.{quote_name(column.stored)}", meta.time_unit
    own_times = _TIMES[:2] if table == "edges" else _TIMES[2:] * meta.has_created_at
    if column.stored in own_times:
        if column.stored not in stored.schema.names:  # a removed_at that no row has filled
            value = "NULL::BIGINT"
        if unit.is_event_ordered or column.type == ticks_type(unit.nanoseconds):
            return value
        moment = 't."timestamp"' if column.stored == "time" else timestamp_sql(value, unit)
        return f"{moment}::DATE" if (column.type or "").startswith("date") else moment
    place = stored.schema.get_field_index(column.stored)
    is_as_stored = place < 0 or str(stored.schema.field(place).type) == column.type
    if is_as_stored or column.type not in _SQL_TYPES or column.stored in stored.categories:
        return value
    # A filter on it may run before the one on the type, and so on other types' values.
    return f"TRY_CAST({value} AS {_SQL_TYPES[column.type]})"


def _distinct(names: Iterable[str]) -> list[str]:
    """SQL ignores case, so a later name that differs only in it gets a number."""
    found: dict[str, str] = {}
    for name in names:
        free, number = name, 1
        while free.casefold() in found:
            free = f"{name}_{(number := number + 1)}"
        found[free.casefold()] = free
    return list(found.values())
