"""A few rows as an `Addition`, without the milliseconds that checking a source takes.

A shortcut is learnt from rows that `take_in` has accepted, and serves later rows that have the same
arguments, columns and types. It refuses nothing: whatever is new or doubtful goes the long way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from datetime import date
from fractions import Fraction
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArrowGraphError, InputError
from arrowgraph.reading.memory import as_table
from arrowgraph.reading.rows.checked import CORRECT_OR_SKIP, Screen
from arrowgraph.reading.rows.rules import TableRules
from arrowgraph.reading.rows.ticks import TimeColumn, column_to_unit
from arrowgraph.reading.rows.values import plain
from arrowgraph.reading.specs import Edges, Nodes, TableSpec
from arrowgraph.storage.feature_types import is_number, is_number_list
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.key_index import Key
from arrowgraph.storage.meta import ALWAYS, Meta
from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG, as_time_delta
from arrowgraph.writing.pending.intake import Taken, take_in
from arrowgraph.writing.pending.keys import Node
from arrowgraph.writing.pending.state import (
    FORM_BITS,
    MARK,
    Addition,
    Pending,
    as_key,
    batch_of,
    counted,
)
from arrowgraph.writing.staging import StagedColumn

MOST_ROWS = 256
_MOST_SHORTCUTS = 64
_HEAVIEST = float(np.finfo(np.float32).max)
_INT64 = pa.int64()


class _LongWay(Exception):
    """These rows are not plainly like those that the shortcut was learnt from."""


class Intake:
    """Turns sources into additions to `pending`, by a shortcut where it has one."""

    def __init__(self, pending: Pending) -> None:
        self._pending = pending
        self._shortcuts: list[_Shortcut] = []
        self._taken: tuple[Taken, Hashable, pa.RecordBatch | None] | None = None

    def addition(self, source: Any, arguments: Mapping[str, Any]) -> Addition | None:
        """`arguments` are those of `Edges`, and `decoder`."""
        self._taken = None
        if isinstance(source, list | tuple) and not source:
            return None
        if "decoder" not in arguments:
            source = _as_rows(source)
        name, rows = _small(source, arguments)
        if rows is not None and (shortcut := self._find(name, rows.schema)):
            try:
                return shortcut.addition(rows, self._pending)
            except (_LongWay, pa.ArrowException, ArrowGraphError, OverflowError):
                pass
        columns = {key: value for key, value in arguments.items() if key != "decoder"}
        try:
            taken = take_in(self._pending, Edges(source, **columns), arguments.get("decoder"))
        except InputError as error:  # an add cannot skip rows
            error.args = (str(error).replace(CORRECT_OR_SKIP, "None of these rows was added."),)
            raise
        if taken is None:
            return None
        self._taken = taken, name, rows
        return taken.addition

    def learn(self) -> None:
        """Call it once the last addition is accepted."""
        if self._taken is None:
            return
        (taken, name, rows), self._taken = self._taken, None
        if not taken.addition.is_alike:
            self._shortcuts = []
        if rows is None:
            return
        try:
            shortcut = _Shortcut(name, rows, taken)
        except (_LongWay, ArrowGraphError):  # such as ticks that have no length to scale by
            return
        if known := self._find(name, rows.schema):
            self._shortcuts.remove(known)
            shortcut.types |= known.types
        self._shortcuts = [shortcut, *self._shortcuts[:_MOST_SHORTCUTS]]

    def _find(self, name: Hashable, schema: pa.Schema) -> _Shortcut | None:
        found = (s for s in self._shortcuts if s.name == name and s.schema.equals(schema))
        return next(found, None)


def _as_rows(source: Any) -> Any:
    """One row may be given as a mapping of its values."""
    if isinstance(source, TableSpec):
        rows = _as_rows(source.source)
        return source if rows is source.source else replace(source, source=rows)
    is_row = isinstance(source, Mapping) and any(
        isinstance(each, str | int | float | Number | date) for each in source.values()
    )
    return [source] if is_row else source


def _small(source: Any, arguments: Mapping[str, Any]) -> tuple[Hashable, pa.RecordBatch | None]:
    """What tells one kind of call from another, and the rows if they are few and in memory."""
    if isinstance(source, list) and len(source) == 1 and isinstance(source[0], TableSpec):
        [source] = source
    name = repr(arguments) if arguments else ""
    if isinstance(source, TableSpec):
        given = {key: value for key, value in vars(source).items() if key != "source"}
        name, source = repr((name, type(source), given, source._emptied())), source.source
    try:
        if "decoder" in arguments or not 0 < len(source) <= MOST_ROWS:
            return name, None
        if isinstance(source, dict):
            if len(next(iter(source.values()))) > MOST_ROWS:
                return name, None
            return name, pa.RecordBatch.from_pydict(source)
        if isinstance(source, list) and len(source) == 1 and isinstance(source[0], dict):
            return name, pa.RecordBatch.from_pydict({k: [v] for k, v in source[0].items()})
        table = as_table(source)
        batches = [] if table is None else table.combine_chunks().to_batches()
        return name, batches[0] if len(batches) == 1 and len(batches[0]) <= MOST_ROWS else None
    except (pa.ArrowException, ArrowGraphError, OverflowError, TypeError, ValueError):
        return name, None  # `take_in` says what is wrong


def _require(condition: object) -> None:
    if not condition:
        raise _LongWay


class _Shortcut:
    """How the columns of `schema` become one table's. `types` has the types that it has seen."""

    def __init__(self, name: Hashable, rows: pa.RecordBatch, taken: Taken) -> None:
        _require(len(taken.streams) == len(taken.chunks) == 1)
        rules, [(placed, self._form)] = taken.streams[0].check, taken.chunks
        _require(isinstance(rules, TableRules))
        assert isinstance(rules, TableRules)
        spec, staged, meta = rules.spec, placed.staged, taken.addition.meta
        _require(not (spec.null_values or spec.names or spec.deleted or staged.from_records))
        # Events with labels go to two tables, and labels alone have a check of their own.
        _require(not (spec.time and getattr(spec, "label", None)) and not placed.lacks_time)
        self.name, self.schema, self._table = name, rows.schema, staged.table
        stored = meta.tables[self._table]
        self._stored = stored.schema.append(MARK)
        self._nodes = meta.tables["nodes"].schema.append(MARK)
        ends = [spec.key] if isinstance(spec, Nodes) else [spec.src, spec.dst]
        self._ends = [
            (self._keys(end, meta), space) for end, space in zip(ends, staged.spaces, strict=True)
        ]
        self.types = dict(zip(staged.type_labels, placed.types, strict=True))
        self._type = self._place(spec.type) if isinstance(spec, Edges) and spec.type else None
        if self._type is not None:
            _require(_is_key(self.schema.field(self._type).type))
        self._weight = self._place(spec.weight) if spec.weight else None
        if self._weight is not None:
            _require(is_number(self.schema.field(self._weight).type))
        _require(self._table != "edges" or meta.temporal == ("time" in rules.times))
        self._times = {
            role: self._ticks(each, role, spec, meta) for role, each in rules.times.items()
        }
        self._values = {
            final: self._value(column, final, rows, meta)
            for column, final in zip(staged.columns, placed.names, strict=True)
        }
        self._row_key: tuple[int, int] | None = None
        if staged.keyed is not None:
            _require(self._table == "edges")
            place, key = taken.addition.row_keys[0][0], staged.keyed.key
            _require(not (staged.keyed.sequence and stored.row_keys[place].deleted))
            self._row_key = place, self._place(key)
            _require(_is_key(self.schema.field(self._row_key[1]).type))
        sequence = staged.keyed and staged.keyed.sequence
        self._sequence = self._place(sequence) if sequence else None
        self._declared = set(meta.options["declared_spaces"])
        self._numbered = {each.type for each in meta.node_schemas if each.integer_keys}
        self._untyped = -1 if meta.options["from_records"] else 0

    def addition(self, rows: pa.RecordBatch, pending: Pending) -> Addition:
        meta, count, given = pending.meta, len(rows), rows.columns
        first, stored = pending.arrivals, meta.tables[self._table]
        columns: dict[str, Any] = {name: read(given) for name, read in self._values.items()}
        columns |= {role: read(given) for role, read in self._times.items()}
        if any(end is not None for end in columns.get("removed_at", ())):
            _require("removed_at" in self._stored.names)
            lifetimes = zip(columns["time"], columns["removed_at"], strict=True)
            _require(all(end is None or (end >= start and end != -1) for start, end in lifetimes))
        columns["weight"] = [1.0] * count
        if self._weight is not None:
            columns["weight"] = weights = given[self._weight].to_pylist()
            _require(None not in weights and all(0 <= each <= _HEAVIEST for each in weights))
            columns["weight"] = list(map(float, weights))
        types = [next(iter(self.types.values()))] * count
        if self._type is not None:
            types = [self.types.get(label, -1) for label in given[self._type].to_pylist()]
            _require(-1 not in types)
        keys = [read(given) for read, _ in self._ends]
        ids, nodes = self._ids(keys, pending)
        columns["type"] = types
        columns[MARK.name] = [(first + row) << FORM_BITS | self._form for row in range(count)]
        changes: dict[str, Any] = {"version": pending.base.meta.version + 1}
        if self._table == "edges":
            columns |= {"src": ids[0], "dst": ids[1], "src_key": keys[0], "dst_key": keys[1]}
            changes["edge_counts"] = counted(meta.edge_counts, types)
        else:
            columns |= {"id": ids[0], "id_key": keys[0]}
        if self._table == "nodes":
            _require(len(nodes) == count)
            columns |= {"key": keys[0], "declared": [True] * count}
            since = columns[CREATED_AT] if CREATED_AT in self._times else [ALWAYS] * count
            nodes = list(map(Node, keys[0], ids[0], types, columns["declared"], since))
        else:
            columns["eid"] = list(range(eid := stored.eids_used, eid + count))
            changes["tables"] = {**meta.tables, self._table: replace(stored, next_eid=eid + count)}
        batches = {self._table: batch_of(columns, self._stored, count)}
        if nodes:
            own = dict(zip(Node._fields[:4], map(list, zip(*nodes, strict=True)), strict=False))
            changes["node_counts"] = counted(meta.node_counts, own["type"])
            changes["max_node_id"] = max(meta.max_node_id, *own["id"])
            if self._table != "nodes":
                own["weight"] = [1.0] * len(nodes)
                batches["nodes"] = batch_of(own, self._nodes, len(nodes))
        row_keys = self._new_row_keys(given, pending)
        pending.arrivals += count
        return Addition(replace(meta, **changes), batches, nodes, row_keys, count, True)

    def _ids(self, keys: list[list[Key]], pending: Pending) -> tuple[list[list[int]], list[Node]]:
        meta, known = pending.meta, pending.keys
        ids: list[list[int]] = [[] for _ in keys]
        new: dict[Any, Node] = {}
        for row in zip(*keys, strict=True):
            for key, (_, space), output in zip(row, self._ends, ids, strict=True):
                types = (space,) if meta.typed_keys else None
                if (found := known.find_one(key, types)) is not None:
                    output.append(found[0])
                    continue
                name = key if meta.ids == "keep" else (space, key)
                type = space if meta.typed_keys else self._untyped
                if name not in new:
                    id = meta.max_node_id + 1 + len(new)
                    if meta.ids == "keep":
                        _require((id := int(key)) >= 0 and not known.find_one(key))
                    _require(space not in self._numbered or as_key(key, False) is not None)
                    new[name] = Node(key, id, type, space not in self._declared)
                _require(new[name].type == type and (type < 0 or meta.node_counts[type]))
                output.append(new[name].id)
        return ids, list(new.values())

    def _new_row_keys(self, given: list[pa.Array], pending: Pending) -> list[tuple[int, Key]]:
        if self._row_key is None:
            return []
        place, keys = self._row_key[0], given[self._row_key[1]].to_pylist()
        _require(None not in keys and "" not in keys and len(set(keys)) == len(keys))
        _require(not any(pending.has_row_key(place, key) for key in keys))
        if self._sequence is not None:
            _require(
                all(each is not None and each == each for each in given[self._sequence].to_pylist())
            )
        return [(place, key) for key in keys]

    def _place(self, name: object) -> int:
        _require((place := self.schema.get_field_index(str(name))) >= 0)
        return int(place)

    def _keys(self, name: object, meta: Meta) -> Callable[[list[pa.Array]], list[Key]]:
        kind = self.schema.field(place := self._place(name)).type
        are_numbers = pa.types.is_signed_integer(kind)
        _require(_is_key(kind) and (are_numbers or meta.key_type == "string"))
        spelled = are_numbers and meta.key_type == "string"

        def read(given: list[pa.Array]) -> list[Key]:
            keys = given[place].to_pylist()
            # -1 may mark a node's record.
            _require(not any(each in keys for each in (None, "", -1, "-1")))
            return list(map(str, keys)) if spelled else keys

        return read

    def _ticks(
        self, reader: TimeColumn, role: str, spec: TableSpec, meta: Meta
    ) -> Callable[[list[pa.Array]], Any]:
        kind = self.schema.field(place := self._place(reader.name)).type
        unit, scale = meta.time_unit, None
        if kind == pa.null():
            _require(role == "removed_at")
            return lambda given: [None] * len(given[place])
        if pa.types.is_signed_integer(kind) and reader.format is None:
            scale = _scale(as_time_delta(spec.time_unit or "r"), unit)
        elif pa.types.is_timestamp(kind) and (kind.tz or not spec.time_zone):
            scale = Fraction(UNIT_NANOSECONDS[kind.unit], unit.nanoseconds)
        if scale is None:
            # Text whose spelling was a guess must be guessed anew.
            _require(role != "removed_at" and (reader.format or not _is_key(kind)))
            return lambda given: _parsed(reader, given[place], unit)
        _require(role != "removed_at" or kind == _INT64 or pa.types.is_timestamp(kind))
        up, down = scale.numerator, scale.denominator

        def read(given: list[pa.Array]) -> list[int | None]:
            column = given[place]
            times = (column.view(_INT64) if kind.bit_width == 64 else column).to_pylist()
            _require(role == "removed_at" or None not in times)
            _require(all(each is None or abs(each) < 2**62 for each in times))
            if up == down:
                return times
            _require(-1 not in times and not any(each and each * up % down for each in times))
            return [each and each * up // down for each in times]

        return read

    def _value(
        self, described: StagedColumn, name: str, rows: pa.RecordBatch, meta: Meta
    ) -> Callable[[list[pa.Array]], pa.Array]:
        staged = described.field
        place, stored = self._place(staged.name), meta.tables[self._table]
        kind = stored.schema.field(name).type
        _require(plain(rows.column(place)).type in (staged.type, pa.null()))
        is_stored = self.schema.field(place).type == kind
        categories = {None, *stored.categories[name]} if name in stored.categories else None
        lengths = None
        if is_number_list(staged.type) and self.schema.field(place).type != pa.null():
            lengths = {len(each) for each in rows.column(place).to_pylist() if each}
            _require(len(lengths) == 1)

        def read(given: list[pa.Array]) -> pa.Array:
            column = given[place] if is_stored else plain(given[place]).cast(kind)
            if categories is not None:
                texts = column if kind == pa.string() else column.cast(pa.string())
                _require(categories.issuperset(texts.to_pylist()))
            if described.is_link:
                _require("" not in column.to_pylist())
            if lengths is not None:
                _require(all(not cell.is_valid or len(cell) in lengths for cell in column))
            return pa.concat_arrays([column])  # a copy, since the caller may reuse its memory

        return read


def _is_key(kind: pa.DataType) -> bool:
    return pa.types.is_signed_integer(kind) or kind in (pa.string(), pa.large_string())


def _scale(given: TimeDeltaDG, unit: TimeDeltaDG) -> Fraction:
    return Fraction(1) if given == unit else Fraction(given.nanoseconds, unit.nanoseconds)


def _parsed(reader: TimeColumn, column: pa.Array, unit: TimeDeltaDG) -> list[int]:
    _require(not column.null_count)
    screen = Screen("", "row", np.arange(len(column)))
    ticks = column_to_unit(*reader.read(plain(column), screen), unit, screen)
    _require(screen.good.all())
    return list(ticks.to_pylist())
