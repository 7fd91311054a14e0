"""What is known about the rows that wait for a commit. The rows themselves are the caller's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import UsageError
from arrowgraph.storage.graph_schema import Relation
from arrowgraph.storage.key_index import Key, KeyIndex
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sizes import format_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.util.progress import Reporter
from arrowgraph.writing.pending.keys import Node, PendingKeys
from arrowgraph.writing.staging import StagedRows

# The last column of pending rows: the number of their arrival, above that of their `Form`. It is
# null for a row that others imply.
MARK = pa.field("arrowgraph_mark", pa.int64())
FORM_BITS = 20

# Of the keys' dictionaries, and for a row's share of the index.
_BYTES_A_KEY, _BYTES_A_ROW = 400, 160


@dataclass(frozen=True)
class Form:
    """What it takes to stage pending rows again, for another version.

    `chunk` is the first that had this form, without its rows. `own` names the columns of its
    `Rows.own`, and `stored` the user's, as the pending rows have them.
    """

    chunk: StagedRows
    own: Sequence[str]
    stored: Sequence[str]


@dataclass(frozen=True)
class Addition:
    """Checked rows by table, with the columns of `meta`'s and the `MARK`, in order of arrival.

    `meta` counts them, but lists no files for them. `is_alike`: it has the columns, features and
    types that the one before it had. `row_keys` has each edge's key after its `RowKey`'s place.
    `waiting` has each child whose parent is not declared, after its link's type and its key.
    """

    meta: Meta
    rows: Mapping[str, pa.RecordBatch]
    nodes: Sequence[Node]
    row_keys: Sequence[tuple[int, Key]]
    count: int
    is_alike: bool
    waiting: Sequence[tuple[tuple[int, str], Node]] = ()

    @property
    def size(self) -> int:
        """The bytes that it will take, with its share of the index and of a merge."""
        size = _BYTES_A_KEY * (len(self.nodes) + len(self.row_keys) + len(self.waiting))
        for table, rows in self.rows.items():
            width = sum(each.width for each in self.meta.tables[table].features)
            size += 2 * rows.get_total_buffer_size() + len(rows) * (_BYTES_A_ROW + 4 * width)
        return size


@dataclass
class Pending:
    """The additions to the version `base` so far. One thread at a time may use it."""

    base: Snapshot
    keys: PendingKeys
    memory_limit: int
    size: int = 0
    arrivals: int = 0
    forms: list[Form] = field(default_factory=list)
    reporter: Reporter = field(default_factory=lambda: Reporter(False))
    _form_numbers: dict[str, int] = field(default_factory=dict)
    _row_keys: set[tuple[int, str]] = field(default_factory=set)
    _waiting: dict[tuple[int, str], dict[int, Node]] = field(default_factory=dict)
    _indexes: dict[tuple[str, str], KeyIndex] = field(default_factory=dict)

    @classmethod
    def on(cls, base: Snapshot, memory_limit: int) -> Pending:
        if base.meta.is_blank:
            raise UsageError(f"{base.path} has no rows yet. Commit some, and then make it live.")
        pending = cls(base, PendingKeys(KeyIndex(base), base.meta), memory_limit)
        pending.keys.stored.build()
        wanted = [("edges", key.column) for key in base.meta.tables["edges"].row_keys]
        wanted += [("nodes", r.link) for r in base.meta.relations if _may_dangle(r, base.meta)]
        for index in filter(None, (pending._index(table, str(name)) for table, name in wanted)):
            index.build()
        return pending

    @property
    def meta(self) -> Meta:
        return self.keys.meta

    def form_number(self, chunk: StagedRows, own: Sequence[str], stored: Sequence[str]) -> int:
        columns = [replace(c, lengths={}, categories=c.categories and ()) for c in chunk.columns]
        blank = dict.fromkeys(["spill", "count", "size", "key_range", "text_key", "type_labels"])
        form = Form(replace(chunk, **blank, columns=columns), own, stored)  # type: ignore[arg-type]
        name = repr(replace(form, chunk=replace(form.chunk, origin="")))
        if name not in self._form_numbers:
            self._form_numbers[name] = len(self.forms)
            self.forms.append(form)
        return self._form_numbers[name]

    def has_row_key(self, place: int, key: Key) -> bool:
        """Whether a stored or pending edge has it, among those of one `RowKey` of `meta`."""
        if (place, str(key)) in self._row_keys:
            return True
        row_key = self.meta.tables["edges"].row_keys[place]
        index = self._index("edges", str(row_key.column))
        return bool(index and index.find_one(str(key) if index.is_text else key, row_key.types))

    def has_row_keys(
        self, place: int, column: str, types: Sequence[int], keys: pa.Array
    ) -> np.ndarray:
        """As `has_row_key`, for a `RowKey` that may be new."""
        texts = keys.cast(pa.string()).to_pylist()
        found = np.array([(place, text) in self._row_keys for text in texts], bool)
        index = self._index("edges", column)
        if index is not None and (index.is_text or pa.types.is_integer(keys.type)):
            found |= index.find(keys, types).ids >= 0
        return found

    def children(self, link: Relation, key: Key, *, only_dangling: bool) -> Iterator[Node]:
        """Those that name a parent which is not declared. `only_dangling`: it is unknown too."""
        yield from self._waiting.get((link.type, str(key)), {}).values()
        stored = self.keys.stored
        if link.type >= len(stored.meta.edge_types):
            return
        if only_dangling and not _may_dangle(link, stored.meta):
            return
        index = self._index("nodes", str(link.link))
        if index is not None and (given := as_key(key, index.is_text)) is not None:
            for id, type, _ in index.find_all(given, (link.src,)):
                yield Node(cast(Key, stored.key_of(id)), id, type, True, stored.created_at(id))

    def check_room(self, size: int) -> None:
        if self.size + size > self.memory_limit:
            raise UsageError(
                f"These rows were not added: the live graph holds {format_size(self.size)}, and "
                f"they would take it past its limit of {format_size(self.memory_limit)}. Append "
                "its rows to the dataset and call refresh(), or give live() a higher memory_limit."
            )

    def accept(self, addition: Addition, keys: PendingKeys, size: int) -> None:
        """`keys` follow the present ones. If this is interrupted, nothing has changed."""
        row_keys = [(place, str(key)) for place, key in addition.row_keys]
        try:
            keys.enter(addition.nodes)
            self._row_keys.update(row_keys)
            for name, child in addition.waiting:
                self._waiting.setdefault(name, {})[child.id] = child
            self.keys, self.size = keys, self.size + size
        except BaseException:
            keys.withdraw(addition.nodes)
            self._row_keys.difference_update(row_keys)
            for name, child in addition.waiting:
                self._waiting.get(name, {}).pop(child.id, None)
            raise

    def _index(self, table: str, column: str) -> KeyIndex | None:
        stored = self.base.meta.tables[table].schema
        if (table, column) not in self._indexes and column in stored.names:
            self._indexes[table, column] = KeyIndex(self.base, table, column)
        return self._indexes.get((table, column))


def as_key(key: Key, is_text: bool) -> Key | None:
    """As text, or as the integer of which it is the one plain spelling."""
    if is_text or isinstance(key, int):
        return str(key) if is_text else key
    is_plain = len(key) <= 20 and key.removeprefix("-").isdecimal() and str(int(key)) == key
    return int(key) if is_plain else None


def batch_of(
    columns: Mapping[str, Any], schema: pa.Schema, count: int, after: pa.RecordBatch | None = None
) -> pa.RecordBatch:
    """Those of the lists or arrays `columns` that `schema` has, and nulls for its others."""
    arrays = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        values = columns.get(name)
        if isinstance(values, list):
            values = pa.array(values, kind)
        arrays.append(pa.nulls(count, kind) if values is None else values)
    batch = pa.RecordBatch.from_arrays(arrays, schema=schema)
    return batch if after is None else pa.concat_batches([after, batch])


def counted(counts: tuple[int, ...], types: Iterable[int]) -> tuple[int, ...]:
    """With one more for each of `types`."""
    more = list(counts)
    for type in types:
        more[type] += type >= 0
    return tuple(more)


def _may_dangle(link: Relation, meta: Meta) -> bool:
    """Whether some child has no edge over this foreign key."""
    is_forward = bool(link.link) and not link.reverse
    return is_forward and meta.edge_counts[link.type] < meta.node_counts[link.src]
