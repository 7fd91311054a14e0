"""The names that a feature may use: the columns of its table's view, and its type's own names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from arrowgraph.storage.computed import Input
from arrowgraph.storage.features import features_by_type
from arrowgraph.storage.graph_schema import CREATED_AT, Named
from arrowgraph.storage.meta import ALWAYS, Meta
from arrowgraph.storage.sql import quote_name, text_list
from arrowgraph.storage.views import OWN_COLUMNS, timestamp_sql


class Scope:
    """For the rows of one type in `table`, or with None for all. Names are in lower case.

    `users` are the user's columns, and `in_use` those that this type may have values in.
    """

    def __init__(self, meta: Meta, table: str, type: int | None) -> None:
        self.table, self.stored = table, meta.tables[table]
        shown = {each.name.casefold(): each for each in reversed(list(_shown(meta, table)))}
        ours = {*OWN_COLUMNS[table], *[CREATED_AT] * (table == "nodes" and meta.has_created_at)}
        by_type = features_by_type(self.stored.features)
        features = self.stored.features if type is None else by_type.get(type, by_type[None])
        self.inputs = dict(reversed(shown.items()))
        self.users = {name.casefold() for name in self.stored.schema.names} - ours
        self.has_features = bool(features)
        others = {each.column.casefold() for each in self.stored.features}
        self.in_use = (self.users - others) | {each.column.casefold() for each in features}
        if type is None or not (named := _named(meta, table, type)):
            return
        own = {
            each.name.casefold(): _as_given(meta, shown[each.stored.casefold()], each)
            for each in named
            if each.stored.casefold() in shown
        }
        if len(meta.node_types if table == "nodes" else meta.edge_types) > 1:
            self.inputs = {name: each for name, each in self.inputs.items() if name in ours}
        # An edge's `time` and `weight` are what they are in `where`.
        self.inputs = self.inputs | own if table == "nodes" else own | self.inputs
        self.users = self.in_use = set(own)

    def column(self, name: str) -> str | None:
        """The stored column that this name stands for, as it is."""
        found = self.inputs.get(name.casefold())
        is_plain = found and found.sql == f"stored.{quote_name(found.source)}"
        return found.source if found and is_plain else None


def _shown(meta: Meta, table: str) -> Iterator[Input]:
    """The raw columns, and then those that the table's view makes of its own row."""
    types = {each.name: str(each.type) for each in meta.tables[table].schema}
    raw = {name: Input(name, f"stored.{quote_name(name)}", name, types[name]) for name in types}
    if table == "edges" and meta.timeless_edges:  # a scan has ALWAYS for a null
        raw["time"] = raw["time"]._replace(sql=f"nullif({raw['time'].sql}, {ALWAYS})")
    yield from raw.values()
    names = meta.edge_types if table == "edges" else meta.node_types
    yield Input("type_name", f"({text_list(names)}::VARCHAR[])[stored.type + 1]", "type", "int32")
    if "time" in raw and table != "nodes" and meta.time_unit.is_time_ordered:
        moment = timestamp_sql(raw["time"].sql, meta.time_unit)
        yield raw["time"]._replace(name="timestamp", sql=moment)
    if meta.ids == "keep":
        ends = {"src_key": "src", "dst_key": "dst"} if table == "edges" else {"key": "id"}
        yield from (raw[source]._replace(name=name) for name, source in ends.items())


def _named(meta: Meta, table: str, type: int) -> Sequence[Named]:
    """The type's columns; none if they are not on record."""
    if table == "nodes":
        return meta.node_schema(type).columns or ()
    relations = meta.relations if table == "edges" else ()
    return [column for each in relations if each.type == type for column in each.columns]


def _as_given(meta: Meta, shown: Input, column: Named) -> Input:
    """A time that came as a date is a timestamp again, and one that came as a number is ticks."""
    is_time = column.stored in ("time", "removed_at", CREATED_AT) and shown.type == "int64"
    is_moment = (column.type or "").startswith(("timestamp", "date"))
    if is_time and is_moment and meta.time_unit.is_time_ordered:
        shown = shown._replace(sql=timestamp_sql(shown.sql, meta.time_unit))
    return shown._replace(name=column.name)
