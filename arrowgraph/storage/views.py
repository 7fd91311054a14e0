"""The SQL views that users see, over the raw tables."""

from collections.abc import Iterator, Mapping, Sequence

from arrowgraph.storage.feature_types import is_text
from arrowgraph.storage.meta import Meta, TableMeta, span_of
from arrowgraph.storage.sql import quote_name, text_list
from arrowgraph.timedelta import TimeDeltaDG

_FARTHEST_TIMESTAMP = 9 * 10**18
_EVENT_COLUMNS = ("eid", "id", "id_key", "type", "time")
# The names that each table or its view takes for itself.
OWN_COLUMNS = {
    "edges": (
        *("eid", "src", "dst", "src_key", "dst_key", "type", "type_name", "weight"),
        *("time", "timestamp", "removed_at"),
    ),
    "nodes": ("id", "key", "type", "type_name", "weight", "declared"),
    "node_events": _EVENT_COLUMNS,
    "node_labels": _EVENT_COLUMNS,
    "rejects": (),
}


def view_statements(
    meta: Meta, sources: Mapping[str, str], *, temporary: bool = False
) -> list[str]:
    """A CREATE VIEW for each table in `sources`, which maps its name to a FROM expression."""
    kind = "TEMPORARY VIEW" if temporary else "VIEW"
    return [
        f"CREATE OR REPLACE {kind} {table} AS {view_query(meta, table, sources[table])}"
        for table in sorted(sources, key=lambda table: table != "nodes")  # events may join it
    ]


def view_query(meta: Meta, table: str, source: str, *more: str) -> str:
    """`more` are further columns, over the raw ones in `stored`."""
    columns = [*_own_columns(meta, table), *_user_columns(table, meta.tables[table])]
    if OWN_COLUMNS[table] == _EVENT_COLUMNS:
        return _event_query(meta, table, source, columns, more)
    columns += more
    # Columns are qualified, or DuckDB would refuse a macro with a parameter of the same name.
    return f"SELECT {', '.join(columns)} FROM {source} AS stored"


def view_schema(meta: Meta, table: str) -> dict[str, str]:
    """The view's columns in order, with their Arrow types as text. It runs no query."""
    stored = {column.name: str(column.type) for column in meta.tables[table].schema}
    key: str = meta.key_type if meta.ids == "dense" else "int64"
    own = {"src_key": key, "dst_key": key, "key": key, "type_name": "string", "time": "int64"}
    if meta.temporal and meta.time_unit.is_time_ordered:
        own["timestamp"] = f"timestamp[{'ns' if meta.time_unit.nanoseconds % 1000 else 'us'}]"
    known = own | stored
    shown = ("id", "time") if OWN_COLUMNS[table] == _EVENT_COLUMNS else OWN_COLUMNS[table]
    users = [name for name in stored if name not in OWN_COLUMNS[table]]
    gained = _gained_by_events(meta, table) if OWN_COLUMNS[table] == _EVENT_COLUMNS else ()
    return {name: known[name] for name in (*shown, *users, *gained) if name in known}


def timestamp_sql(ticks: str, unit: TimeDeltaDG, span: tuple[int, int] | None = None) -> str:
    """The UTC moment of the SQL expression `ticks`; NULL where a timestamp cannot hold it.

    Give the `span` of the ticks if it is known: only then can a filter on the moment skip row
    groups, because DuckDB does not look through the `try` that far-off times need.
    """
    function, factor = _maker(unit)
    moment = f"{function}({ticks} * {factor})"
    return moment if span is not None and fits_timestamps(span, unit) else f"try({moment})"


def fits_timestamps(span: tuple[int, int], unit: TimeDeltaDG) -> bool:
    return max(map(abs, span)) * _maker(unit)[1] < _FARTHEST_TIMESTAMP


def _maker(unit: TimeDeltaDG) -> tuple[str, int]:
    """The function that makes a timestamp, and how many of its own units one tick is."""
    if unit.nanoseconds % 1000:
        return "make_timestamp_ns", unit.nanoseconds
    return "make_timestamp", unit.nanoseconds // 1000


def _gained_by_events(meta: Meta, table: str) -> list[str]:
    """The last columns of the view. One of the user's by such a name takes its place."""
    taken = {name.casefold() for name in meta.tables[table].schema.names}
    names = ["key", "type_name", *["timestamp"] * meta.time_unit.is_time_ordered]
    return [name for name in names if name not in taken]


def _event_query(
    meta: Meta, table: str, source: str, columns: Sequence[str], more: Sequence[str]
) -> str:
    key = "stored.id" if meta.ids == "keep" else "stored.id_key"
    values = {"key": key, "type_name": _type_name(meta.node_types)}
    if meta.time_unit.is_time_ordered:
        values["timestamp"] = timestamp_sql(
            'stored."time"', meta.time_unit, span_of(meta.parquet_files)
        )
    # Format 1 stored no keys here, and graph records give a node its type in `nodes` alone.
    lacks_keys = meta.ids == "dense" and "id_key" not in meta.tables[table].schema.names
    joined = ""
    if lacks_keys or (len(meta.node_types) > 1 and not meta.typed_keys):
        values |= {"key": 'n."key"', "type_name": "n.type_name"}
        joined = """
            LEFT JOIN (SELECT n.id, n."key", n.type_name FROM nodes n) n ON n.id = stored.id
            ORDER BY stored."time", stored.eid"""
    gained = (f'{values[name]} AS "{name}"' for name in _gained_by_events(meta, table))
    return f"SELECT {', '.join([*columns, *gained, *more])} FROM {source} AS stored{joined}"


def _own_columns(meta: Meta, table: str) -> Iterator[str]:
    kept = meta.ids == "keep"
    if table == "edges":
        yield "eid, src, dst"
        yield "src AS src_key, dst AS dst_key" if kept else "src_key, dst_key"
        yield f"stored.type, {_type_name(meta.edge_types)} AS type_name, weight"
        yield '"time"' if meta.temporal else 'NULL::BIGINT AS "time"'
        if meta.temporal and meta.time_unit.is_time_ordered:
            span = span_of(meta.parquet_files)
            yield timestamp_sql('"time"', meta.time_unit, span) + ' AS "timestamp"'
        if "removed_at" in meta.tables[table].schema.names:
            yield "removed_at"
    elif table == "nodes":
        yield 'id, id AS "key"' if kept else 'id, "key"'
        yield f"stored.type, {_type_name(meta.node_types)} AS type_name, weight, declared"
    elif table != "rejects":
        yield 'stored.id, stored."time"'


def _type_name(names: tuple[str, ...]) -> str:
    return f"({text_list(names)}::VARCHAR[])[stored.type + 1]"


def _user_columns(name: str, table: TableMeta) -> Iterator[str]:
    for column in table.schema:
        if column.name in OWN_COLUMNS[name]:
            continue
        quoted = quote_name(column.name)
        categories = table.categories.get(column.name)
        if categories and is_text(column.type):
            # An ENUM reaches Arrow as a dictionary whose indices are the dataset's codes.
            yield f"stored.{quoted}::ENUM({text_list(categories)[1:-1]}) AS {quoted}"
        else:
            yield f"stored.{quoted}"
