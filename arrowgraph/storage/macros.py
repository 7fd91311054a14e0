"""Graph words in SQL: the `degrees` view and the table macros.

DuckDB pastes a macro's arguments into its body, where a caller's `time` or `key` would come to
mean our column of that name. So each body reads its arguments only in `_given`, which has no FROM
clause, and qualifies every column that is named like a parameter. The user's own columns may have
any name, so `_EDGES` and `NODES` keep them out of sight.
"""

import re

from arrowgraph.storage import macro_arguments as arguments
from arrowgraph.storage import nodes_at
from arrowgraph.storage.graph_macros import graph_macros
from arrowgraph.storage.macro_arguments import NODES, OF_TYPE, SEED
from arrowgraph.storage.meta import Meta, span_of
from arrowgraph.storage.neighbor_sql import Direction, candidates_sql, recent_neighbors_sql
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import text_list
from arrowgraph.storage.typed_views import SCHEMAS
from arrowgraph.storage.views import timestamp_sql

_OPTIONS = "type := NULL, direction := 'both', node_type := NULL"
_EDGES = '(SELECT e.src, e.dst, e.type, e.weight, e."time" FROM edges e) e'

_DEGREES = f"""
    SELECT n.id, n."key", n.type, n.type_name,
        coalesce(leaving.edges, 0) AS out_degree, coalesce(arriving.edges, 0) AS in_degree,
        out_degree + in_degree AS degree
    FROM {NODES}
    LEFT JOIN (SELECT src, count(*) AS edges FROM edges GROUP BY src) leaving ON src = n.id
    LEFT JOIN (SELECT dst, count(*) AS edges FROM edges GROUP BY dst) arriving ON dst = n.id"""

_NEIGHBORS = f"""
    WITH {SEED},
    _met AS (
        SELECT CASE WHEN e.src = _id THEN e.dst ELSE e.src END AS id, count(*) AS edges,
            min(e."time") AS first_time, max(e."time") AS last_time
        FROM {_EDGES}, _seed
        WHERE {OF_TYPE} AND CASE WHEN e.src = _id AND _direction != 'in' THEN true
            ELSE e.dst = _id AND _direction != 'out' END
        GROUP BY 1)
    SELECT n.id, n."key", n.type, n.type_name, m.edges, m.first_time, m.last_time
    FROM _met m JOIN {NODES} ON n.id = m.id
    ORDER BY m.edges DESC, n.id"""


def all_statements(snapshot: Snapshot, *, temporary: bool = False) -> list[str]:
    """The statements that give a DuckDB connection the dataset's views and macros."""
    views = snapshot.view_statements(temporary=temporary)
    macros = macro_statements(snapshot.meta, temporary=temporary)
    return [*views, *macros, nodes_at.nodes_at_statement(snapshot, temporary=temporary)]


def macro_statements(meta: Meta, *, temporary: bool = False) -> list[str]:
    """The `degrees` view and the table macros, over the views `edges` and `nodes`."""
    create = "CREATE OR REPLACE TEMPORARY" if temporary else "CREATE OR REPLACE"
    tables = {
        **arguments.deferred("neighbors", f"node, {_OPTIONS}", arguments.of_seed(meta), _NEIGHBORS),
        f"recent_neighbors(node, before, k, {_OPTIONS})": _recent_neighbors(meta),
        "snapshot(t, type := NULL)": _snapshot(meta),
        "activity(width, type := NULL)": _activity(meta),
        **graph_macros(meta),
    }
    helpers = arguments.helper_macros(meta)
    return [
        f"{create} VIEW degrees AS {_DEGREES}",
        *(f"{create} MACRO {signature} AS {body}" for signature, body in helpers.items()),
        *(f"{create} MACRO {signature} AS TABLE {body}" for signature, body in tables.items()),
    ]


def tables_read(meta: Meta, *queries: str | None) -> list[str]:
    """The tables that users' SQL may read, by the views and macros that it names."""
    words = set(re.findall(r"\w+", " ".join(filter(None, queries)).casefold()))
    macros = re.findall(r"REPLACE (?:VIEW|MACRO) (\w+)", " ".join(macro_statements(meta)))
    if words.intersection(macros):
        words |= {"edges", "nodes"}
    words |= {table for schema, table in SCHEMAS.items() if schema in words}
    if nodes_at.NAME in words:
        words |= {"nodes", "node_events"}
    return [table for table in meta.tables if table in words]


def _seed(meta: Meta, *more: str) -> str:
    return f"_given AS (SELECT {', '.join([*arguments.of_seed(meta), *more])}), {SEED}"


def _recent_neighbors(meta: Meta) -> str:
    given = ("arrowgraph_ticks(before, true) AS _before", f"{arguments.whole_number('k', 0)} AS _k")
    sides: dict[Direction, str] = {"out": "in", "in": "out"}
    candidates = " UNION ALL ".join(
        candidates_sql(
            f"(FROM edges e WHERE {OF_TYPE})",
            f"(SELECT 0 AS seed, _id AS node, _before AS before FROM _seed "
            f"WHERE _direction != '{opposite}')",
            direction=side,
            temporal=meta.temporal,
            timeless=bool(meta.timeless_edges),
            removals=_has_removals(meta),
        )
        for side, opposite in sides.items()
    )
    moment = ""
    if meta.temporal and meta.time_unit.is_time_ordered:
        moment = timestamp_sql('r."time"', meta.time_unit) + ' AS "timestamp",'
    return f"""
    WITH {_seed(meta, *given)}
    SELECT n.id, n."key", n.type, n.type_name, r.recency, r.eid, r."time", {moment}
        ({text_list(meta.edge_types)}::VARCHAR[])[r.type + 1] AS edge_type, r.weight
    FROM ({recent_neighbors_sql(candidates, "SELECT _k FROM _given")}) r
    JOIN {NODES} ON n.id = r.neighbor
    ORDER BY r.recency"""


def _has_removals(meta: Meta) -> bool:
    return "removed_at" in meta.tables["edges"].schema.names


def _snapshot(meta: Meta) -> str:
    alive = [OF_TYPE]
    if meta.temporal:
        timeless = ' OR e."time" IS NULL' * bool(meta.timeless_edges)
        alive.append(f'(e."time" <= (SELECT _t FROM _given){timeless})')
        if _has_removals(meta):
            alive.append("(e.removed_at IS NULL OR e.removed_at > (SELECT _t FROM _given))")
    return f"""
    WITH _given AS (
        SELECT arrowgraph_ticks(t, false) AS _t, {arguments.edge_types(meta)} AS _edge_types)
    SELECT * FROM edges e WHERE {" AND ".join(alive)}"""


def _activity(meta: Meta) -> str:
    if not meta.temporal:
        return "SELECT error('activity() needs times, and this graph is static.') AS edges"
    in_ticks = arguments.is_number("width")
    start = arguments.rounded_down('e."time"', "_ticks")
    starts, otherwise = '_start AS "time"', arguments.no_unit("width", "width")
    if meta.time_unit.is_time_ordered:
        otherwise = "NULL"
        # Buckets are keyed by ticks or by a moment, whichever the width is in.
        tick = meta.time_unit.nanoseconds
        moment = timestamp_sql('e."time"', meta.time_unit, span_of(meta.parquet_files))
        if tick % 1000:  # a cast from nanoseconds would round, perhaps into the next bucket
            nanoseconds = arguments.rounded_down(f"epoch_ns({moment})", "1000")
            moment = f"make_timestamp({nanoseconds} // 1000)"
        moment = f"time_bucket(_interval, {moment})"
        start = f"CASE WHEN _ticks IS NULL THEN epoch_us({moment}) ELSE {start} END"
        first = arguments.rounded_down(f"(_start * 1000::HUGEINT + {tick} - 1)", str(tick))
        starts = f"""
            CASE WHEN {in_ticks} THEN _start ELSE ({first} // {tick})::BIGINT END AS "time",
            CASE WHEN {in_ticks} THEN {timestamp_sql("_start", meta.time_unit)}
                ELSE make_timestamp(_start) END AS "timestamp" """
    return f"""
    WITH _given AS (
        SELECT {arguments.edge_types(meta)} AS _edge_types,
            CASE WHEN {in_ticks} THEN {arguments.whole_number("width", 1)}
                ELSE {otherwise} END AS _ticks,
            CASE WHEN NOT {in_ticks} THEN {arguments.interval("width")} END AS _interval)
    SELECT {starts}, edges, weight
    FROM (
        SELECT {start} AS _start, count(*) AS edges, sum(e.weight) AS weight
        FROM {_EDGES}, _given WHERE {OF_TYPE} AND e."time" IS NOT NULL GROUP BY 1)
    ORDER BY _start"""
