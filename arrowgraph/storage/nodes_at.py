"""The table macro `nodes_at`: the nodes with their values as of a time.

As in `macros`, only `_given` reads the arguments, and every other column is qualified.
"""

from arrowgraph.storage import macro_arguments as arguments
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name
from arrowgraph.storage.views import OWN_COLUMNS, view_query, view_schema

NAME = "nodes_at"
_EVENTS = "node_events"


def nodes_at_statement(snapshot: Snapshot, *, temporary: bool = False) -> str:
    """The nodes created before `t`, with the time and values of their last event before it."""
    meta, columns, joined = snapshot.meta, ["n.*"], ""
    if _EVENTS in meta.tables:
        source = snapshot.table_sql(_EVENTS)
        columns += [f"e.{quote_name(own)} AS {quote_name(name)}" for own, name in _names(meta)]
        joined = f"""LEFT JOIN (
            FROM ({view_query(meta, _EVENTS, source, "stored.eid")}) v WHERE v.eid IN (
                SELECT arg_max(s.eid, (s."time", s.eid)) FROM {source} s
                WHERE s."time" <= (SELECT _last FROM _given) GROUP BY s.id)
            ) e ON e.id = n.id"""
    conditions = ["coalesce(n.type = (SELECT _node_type FROM _given), true)"]
    if meta.has_created_at:
        conditions.append("coalesce(n.created_at <= (SELECT _last FROM _given), true)")
    return f"""
    CREATE OR REPLACE {"TEMPORARY " * temporary}MACRO
        {NAME}(t, node_type := NULL, inclusive := false) AS TABLE
    WITH _given AS (
        SELECT CASE WHEN t IS NULL THEN error('nodes_at() needs a time, not NULL.')
                WHEN inclusive THEN arrowgraph_ticks(t, false)
                ELSE arrowgraph_ticks(t, true)::HUGEINT - 1 END AS _last,
            {arguments.named_node_type(meta)} AS _node_type)
    SELECT {", ".join(columns)} FROM nodes n {joined}
    WHERE {" AND ".join(conditions)}"""


def _names(meta: Meta) -> list[tuple[str, str]]:
    """Each column of an event, and its name here: with `event_` before it if `nodes` has it too."""
    users = [name for name in meta.tables[_EVENTS].schema.names if name not in OWN_COLUMNS[_EVENTS]]
    static = {name.casefold() for name in view_schema(meta, "nodes")}
    taken, names = static | {name.casefold() for name in users}, []
    for own in ("time", *users):
        name = own
        if own == "time" or own.casefold() in static:
            while (name := f"event_{name}").casefold() in taken:
                pass
            taken.add(name.casefold())
        names.append((own, name))
    return names
