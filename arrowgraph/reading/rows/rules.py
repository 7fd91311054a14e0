"""How chunks become checked rows: from a user's table, or from DeepGNN's records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import with_nulls
from arrowgraph.reading.records import RecordChunk, slot_of
from arrowgraph.reading.rows.changes import (
    AFTER,
    BEFORE,
    as_row_key,
    as_sequence,
    column_of_deletes,
    split_deletes,
)
from arrowgraph.reading.rows.checked import CheckedChunk, Keyed, Rows, Screen, TypeLabel, is_null
from arrowgraph.reading.rows.roles import EDGE_ROLES, NODE_ROLES, read_column
from arrowgraph.reading.rows.ticks import (
    TimeColumn,
    column_to_unit,
    finest,
    lifetime_notices,
    never_as_null,
)
from arrowgraph.reading.rows.values import (
    as_categories,
    as_feature,
    as_foreign_keys,
    check_storable,
    clean_keys,
    plain,
    read_types,
    read_weights,
    union_as_text,
)
from arrowgraph.reading.source import Chunk
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.storage.feature_types import is_text
from arrowgraph.storage.graph_schema import CREATED_AT, Named
from arrowgraph.timedelta import TimeDeltaDG

# Where the views have a role's column, if not under the role's own name.
_SHOWN_AS = {"src": "src_key", "dst": "dst_key", "type": "type_name"}


@dataclass(frozen=True)
class TableRules:
    """How the chunks of one table become rows.

    `spec` has its roles resolved. `spaces` has the key space of the source and the destination,
    or of the key. `type_label` is the type of a row that has no type column. The `ignored`
    columns are not stored. `timeless`: the user said that these edges have no time. With a
    `refusal`, that is the error for any row but a delete. `text_key`: the stored row keys are text.
    """

    spec: Edges | Nodes
    spaces: Sequence[int]
    type_label: TypeLabel
    times: Mapping[str, TimeColumn]
    ignored: Sequence[str] = ()
    timeless: bool = False
    refusal: str = ""
    text_key: bool = False

    def __call__(self, chunk: Chunk) -> CheckedChunk:
        if nulls := self.spec.null_values:  # a text file's reader has done so, to find its types
            columns = [with_nulls(column, nulls) for column in chunk.table.columns]
            chunk = replace(chunk, table=pa.table(columns, chunk.table.schema.names))
        if not self.spec.deleted:
            return self._check(chunk)
        kept, deleted = split_deletes(chunk, self.spec.deleted)
        if self.refusal and len(kept.rows):
            raise InputError(self.refusal)
        screen = Screen(chunk.origin, chunk.unit, deleted.rows)
        deletes = [self._deletes(deleted, screen)] if len(deleted.rows) else []
        if len(kept.rows):
            checked = self._check(kept)
        else:
            unread = Screen(chunk.origin, chunk.unit, kept.rows, chunk.rejects).rejects
            checked = CheckedChunk([], chunk.origin, chunk.unit, unread, progress=chunk.progress)
        rejects = pa.concat_tables([checked.rejects, screen.rejects])
        return replace(checked, rows=[*checked.rows, *deletes], rejects=rejects)

    @property
    def _keyed(self) -> Keyed | None:
        spec, sequence = self.spec, str(self.spec.sequence) if self.spec.sequence else None
        if isinstance(spec, Nodes):
            return Keyed((spec.node_type,), None, sequence) if sequence or spec.deleted else None
        assert isinstance(spec, Edges)
        source = (spec.edge_type, spec.src_type, spec.dst_type)
        return Keyed(source, str(spec.row_key), sequence) if spec.row_key else None

    @property
    def _links(self) -> dict[str, str]:
        return {str(name): to for name, to in (getattr(self.spec, "links", None) or {}).items()}

    def _named(self, chunk: Chunk, values: pa.Table, roles: Sequence[str]) -> list[Named]:
        """The columns in the source's order. A nested one that has a role comes after them."""
        named = {each.name: Named(each.name, "", str(each.type)) for each in values.schema}
        given = {each.name.casefold(): each.type for each in chunk.table.schema}
        for role in roles:
            if name := str(getattr(self.spec, role) or ""):
                kind = given.get(name.casefold(), pa.null())
                own = self.times[role].given_type(kind) if role in self.times else str(kind)
                if role in ("key", "src", "dst") or name not in named:
                    twice = role == "dst" and name == getattr(self.spec, "src", None)
                    named[role if twice else name] = Named(name, _SHOWN_AS.get(role, role), own)
        places = {name: place for place, name in enumerate(given)}
        return sorted(named.values(), key=lambda each: places.get(each.name.casefold(), len(given)))

    def _keyed_columns(
        self, read: Callable[[str], pa.Array], screen: Screen
    ) -> dict[str, pa.Array]:
        keyed = self._keyed
        roles = [(keyed.key, as_row_key), (keyed.sequence, as_sequence)] if keyed else []
        columns = {name: check(read(name), name, screen) for name, check in roles if name}
        if self.text_key and keyed and keyed.key:
            columns[keyed.key] = columns[keyed.key].cast(pa.string())
        return columns

    def _deletes(self, chunk: Chunk, screen: Screen) -> Rows:
        read, keys = partial(column_of_deletes, chunk), []
        if isinstance(self.spec, Nodes):
            name = str(self.spec.key)
            keys = [(self.spaces[0], clean_keys(read(name), name, screen))]
        return Rows(
            "nodes" if keys else "edges",
            pa.table({"row": chunk.rows, "type": np.zeros(len(chunk.rows), np.int32)}),
            keys,
            [self.type_label],
            pa.table(self._keyed_columns(read, screen)),
            keyed=self._keyed,
            is_deletes=True,
        ).only(screen.good)

    def _check(self, chunk: Chunk) -> CheckedChunk:
        screen = Screen(chunk.origin, chunk.unit, chunk.rows, chunk.rejects)
        notices: list[str] = []
        own = {"row": chunk.rows, "type": np.zeros(len(chunk.rows), np.int32)}
        if weight := self.spec.weight:
            own["weight"] = read_weights(
                read_column(chunk, str(weight)), str(weight), screen, notices
            )
        if isinstance(self.spec, Edges):
            rows = self._edges(self.spec, chunk, own, screen)
            notices += lifetime_notices(rows[-1])
        else:
            rows = self._nodes(self.spec, chunk, own, screen)
        from_records = isinstance(self.spec, Edges) and len(rows) > 1
        return CheckedChunk(
            rows, chunk.origin, chunk.unit, screen.rejects, from_records, notices, chunk.progress
        )

    def _edges(self, spec: Edges, chunk: Chunk, own: dict, screen: Screen) -> list[Rows]:
        keys = self._keys(chunk, (spec.src, spec.dst), screen)
        labels = [self.type_label]
        if spec.type:
            own["type"], labels = read_types(
                read_column(chunk, str(spec.type)), str(spec.type), screen
            )
        is_node = np.zeros(len(chunk.rows), bool)
        if spec.type and spec.weight and spec.src_type is None and spec.node_rows is not False:
            dst = keys[1][1]
            is_node = np.asarray(pc.equal(dst, "-1" if is_text(dst.type) else -1))
        roles = [spec.src, spec.dst, spec.type, spec.weight]
        times, unit = self._times(chunk, screen, ~is_node)
        values = self._values(chunk, screen, [*roles, spec.time, spec.removed_at], spec.features)
        edges = Rows(
            "edges",
            pa.table(own | times),
            keys,
            labels,
            values,
            unit,
            features=_names(spec.features),
            categorical=_names(spec.categorical),
            keyed=self._keyed,
            timeless=self.timeless,
            named=self._named(chunk, values, EDGE_ROLES),
        )
        if not is_node.any():
            return [edges.only(screen.good)]
        # A node has no time of its own, so its record's stays as an ordinary column.
        values = self._values(chunk, screen, roles, spec.features)
        nodes = replace(
            edges, table="nodes", own=pa.table(own), keys=keys[:1], values=values, time_unit=None
        )
        nodes = replace(nodes, keyed=None, named=None)
        return [nodes.only(screen.good & is_node), edges.only(screen.good & ~is_node)]

    def _nodes(self, spec: Nodes, chunk: Chunk, own: dict, screen: Screen) -> list[Rows]:
        keys = self._keys(chunk, [spec.key], screen)
        times, unit = self._times(chunk, screen, np.ones(len(chunk.rows), bool))
        features, labels = _names(spec.features), _names(spec.label)
        roles = [spec.key, spec.time, spec.created_at, False if spec.time else spec.weight]
        values = self._values(chunk, screen, roles, [*features, *labels], labels)
        classes = [name for name in labels if is_text(values[name].type)]
        categorical = list(dict.fromkeys([*_names(spec.categorical), *classes]))
        rows = Rows(
            "nodes",
            pa.table(own | times),
            keys,
            [self.type_label],
            values,
            unit,
            features=features,
            labels=labels,
            categorical=categorical,
            keyed=self._keyed,
        )
        if not spec.time:
            rows = replace(rows, links=self._links, named=self._named(chunk, values, NODE_ROLES))
            return [rows.only(screen.good)]
        events = replace(rows, table="node_events", labels=())
        labelled = replace(rows, table="node_labels", features=labels, labels=())
        if not labels:
            return [events.only(screen.good)]
        has_label = ~np.all([is_null(values[name]) for name in labels], axis=0)
        if not features:  # in a tensor, a missing label would pass for 0
            screen.refuse(~has_label, f"the label column {labels[0]!r} is empty")
            return [labelled.only(screen.good)]
        only_labels = [name for name in labels if name not in features]
        return [
            replace(events, values=values.drop_columns(only_labels)).only(screen.good),
            replace(labelled, values=values.select(labels)).only(screen.good & has_label),
        ]

    def _keys(
        self, chunk: Chunk, names: Iterable[object], screen: Screen
    ) -> list[tuple[int, pa.Array]]:
        return [
            (space, clean_keys(read_column(chunk, name), name, screen))
            for space, name in zip(self.spaces, map(str, names), strict=True)
        ]

    def _times(
        self, chunk: Chunk, screen: Screen, timed: np.ndarray
    ) -> tuple[dict[str, pa.Array], TimeDeltaDG | None]:
        """Each time role's ticks, for the rows where `timed` is true, and their common unit."""
        read = {}
        for role, reader in self.times.items():
            is_needed = role in ("time", CREATED_AT)
            column = union_as_text(read_column(chunk, reader.name, required=is_needed))
            if is_needed:
                screen.refuse(is_null(column) & timed, f"the time column {reader.name!r} is empty")
            else:
                column = never_as_null(column)
            if not timed.all():
                column = pc.if_else(timed, column, pa.scalar(None, column.type))
            read[role] = reader.read(column, screen)
        if not (units := {unit for _, unit in read.values() if unit is not None}):
            return {role: ticks for role, (ticks, _) in read.items()}, None
        common = finest(units)
        return {role: column_to_unit(*each, common, screen) for role, each in read.items()}, common

    def _values(
        self,
        chunk: Chunk,
        screen: Screen,
        roles: Sequence[object],
        features: Iterable[object],
        labels: Sequence[str] = (),
    ) -> pa.Table:
        """The columns that have no role, and the features, links, row key and sequence too."""
        chosen = [*map(str, features), *_names(self.spec.categorical)]
        keyed = self._keyed_columns(partial(read_column, chunk), screen)
        stored = {name: None for name in chunk.table.schema.names if name not in self.ignored}
        key = self.spec.key if isinstance(self.spec, Nodes) else next(iter(keyed), "")
        if self.spec.deleted and str(key).startswith(AFTER):  # it is the row that this one replaces
            stored.pop(BEFORE.rstrip("."), None)
        links = self._links
        spelled = {
            each.casefold(): each for each in (*chosen, *keyed, *links) if each not in stored
        }
        taken = {str(name).casefold() for name in roles if name and name not in stored}
        names = [
            spelled.get(name.casefold(), name)
            for name in stored
            if name not in roles and name.casefold() not in taken
        ]
        categorical, is_label = set(self.spec.categorical), set(labels).__contains__
        columns = {name: read_column(chunk, name, required=False) for name in (*names, *chosen)}
        columns |= keyed
        for name in links:
            columns[name] = as_foreign_keys(read_column(chunk, name), name, screen)
        for name, column in columns.items():
            check_storable(pa.field(name, column.type), chunk.origin)
        for name in dict.fromkeys(chosen):
            if name in categorical:
                columns[name] = as_categories(columns[name], name, chunk.origin)
            else:
                columns[name] = as_feature(
                    columns[name],
                    name,
                    chunk.origin,
                    has_role=name in roles,
                    is_label=is_label(name),
                )
        return pa.table(columns)


def _names(columns: object) -> list[str]:
    assert isinstance(columns, tuple)
    return list(map(str, columns))


@dataclass(frozen=True)
class RecordRules:
    """How chunks of records, whose times are ticks of `time_unit`, become rows."""

    time_unit: TimeDeltaDG

    def __call__(self, chunk: RecordChunk) -> CheckedChunk:
        rows, rejects, notices = [], [], list[str]()
        for table, records, unread in (
            ("nodes", chunk.nodes, chunk.rejects),
            ("edges", chunk.edges, ()),
        ):
            screen = Screen(chunk.origin, chunk.unit, records["row"].to_numpy(), unread)
            rows.append(self._rows(table, records, screen, notices).only(screen.good))
            rejects.append(screen.rejects)
        notices += lifetime_notices(rows[-1])
        return CheckedChunk(
            rows, chunk.origin, chunk.unit, pa.concat_tables(rejects), True, notices, chunk.progress
        )

    def _rows(self, table: str, records: pa.Table, screen: Screen, notices: list[str]) -> Rows:
        types, labels = read_types(plain(records["type"]), "type", screen)
        weights = read_weights(plain(records["weight"]), "weight", screen, notices)
        own = {"row": screen.places, "type": types, "weight": weights}
        slots = [index for index, each in enumerate(records.schema) if slot_of(each) is not None]
        ends = ("src", "dst") if table == "edges" else ("src",)
        keys = [(0, plain(records[end])) for end in ends]
        if table == "nodes":
            for name in ("created_at", "removed_at"):
                if records[name].null_count < records.num_rows:
                    slots.append(records.schema.names.index(name))
            return Rows(table, pa.table(own), keys, labels, records.select(slots))
        own["time"] = records["created_at"].fill_null(0)
        own["removed_at"] = records["removed_at"]
        values = records.select(slots)
        return Rows(table, pa.table(own), keys, labels, values, self.time_unit, time_optional=True)
