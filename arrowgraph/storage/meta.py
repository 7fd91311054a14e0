"""What meta.json says about a dataset, as frozen values. docs/format.md specifies the file."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

import pyarrow as pa

from arrowgraph.storage import graph_schema
from arrowgraph.storage.graph_schema import NodeSchema, Relation
from arrowgraph.timedelta import TimeDeltaDG

FORMAT_VERSION = 2

# Each type costs a file in each binary partition.
MAX_TYPES = 65_536
MAX_FEATURE_WIDTH = 1 << 20

# The time of a timeless edge in arrays, where it sorts first. Parquet and SQL have a null.
ALWAYS = -(2**63)

FeatureKind = Literal["dense", "category", "ragged", "text", "bytes", "sparse", "versioned"]


@dataclass(frozen=True)
class DataFile:
    """One immutable file. `path` is relative to the dataset; `rows` counts dead rows too.

    `version` is the commit that brought its rows, so a rewrite without some of them keeps it.
    `replaces` marks an event file whose `eid`s were first given in earlier commits. In format 1,
    it marks a nodes file whose rows take the place of undeclared ones, without tombstones.
    `timeless` rows have no time, and count for neither `min_time` nor `max_time`.
    """

    path: str
    size: int
    checksum: str
    version: int
    rows: int | None = None
    min_time: int | None = None
    max_time: int | None = None
    replaces: bool = False
    timeless: int = 0

    @property
    def extent(self) -> tuple[int, int]:
        """The first and last time in event order, with `ALWAYS` for a row that has none."""
        first = ALWAYS if self.timeless or self.min_time is None else self.min_time
        return first, ALWAYS if self.max_time is None else self.max_time


_FILE_DEFAULTS = {f.name: f.default for f in fields(DataFile) if f.default is not MISSING}


class StoredFiles(Sequence[DataFile]):
    """Files as meta.json lists them, made when first used. Each append adds a dozen binaries."""

    def __init__(self, stored: Sequence[Mapping[str, Any]]) -> None:
        self._stored = stored
        required = itemgetter("path", "size", "checksum", "version")  # damage must show now
        self.paths: list[str] = [each[0] for each in map(required, stored)]

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, place: Any) -> Any:
        return self._files[place]

    def __iter__(self) -> Iterator[DataFile]:
        return iter(self._files)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._files == tuple(other)

    @cached_property
    def _files(self) -> tuple[DataFile, ...]:
        return _files(self._stored)


@dataclass(frozen=True)
class Feature:
    """A column that fills binary slot `slot` for the rows of `types` (None: of every type).

    `width` counts the numbers that it adds to a feature tensor: 1 for a scalar or a category's
    code, the length for a dense list, and 0 for the other kinds.
    """

    column: str
    slot: int
    kind: FeatureKind
    width: int
    types: tuple[int, ...] | None = None


@dataclass(frozen=True)
class RowKey:
    """How the rows of `types` are told apart: edges by `column`, and nodes (None) by their key.

    `source` names the input table: its edge, source and destination type, or its node type.
    `sequence` is the column that ordered the last feed. The files `deleted` hold the `key` and
    `sequence` of the deletes that change feeds brought.
    """

    source: tuple[str | None, ...]
    column: str | None
    sequence: str | None = None
    types: tuple[int, ...] = ()
    deleted: tuple[DataFile, ...] = ()


@dataclass(frozen=True)
class TableMeta:
    """One Parquet table. Older files may lack columns of `schema`, which then read as null.

    `widths` has the length of each numeric list column whose non-empty cells are all equally long.
    `categories` lists each categorical column's values as text; a value's position is its code.
    `deletes` are the files of tombstones; each names one dead row of `files`. `next_eid` and
    `live_span` are None as long as `files` tell them.
    """

    schema: pa.Schema
    files: tuple[DataFile, ...] = ()
    features: tuple[Feature, ...] = ()
    labels: tuple[Feature, ...] = ()
    widths: Mapping[str, int] = field(default_factory=dict)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    deletes: tuple[DataFile, ...] = ()
    row_keys: tuple[RowKey, ...] = ()
    next_eid: int | None = None
    live_span: tuple[int, int] | None = None

    @property
    def rows(self) -> int:
        """The live rows."""
        return count_rows(self.files) - count_rows(self.deletes) - count_rows(self.declaring)

    @property
    def number(self) -> str:
        """The column that numbers the rows: `eid`, or `id` for nodes."""
        return str(self.schema.field(0).name)

    @property
    def eids_used(self) -> int:
        """The next new row's `eid`."""
        return self.rows if self.next_eid is None else self.next_eid

    @property
    def declaring(self) -> list[DataFile]:
        """Format 1's nodes files that replace undeclared rows. There are then no `deletes`."""
        return [file for file in self.files if file.replaces] if self.number == "id" else []

    @property
    def time_span(self) -> tuple[int, int] | None:
        """The first and last time of a live row."""
        return self.live_span or span_of(self.files)

    @property
    def all_files(self) -> list[DataFile]:
        deleted = (file for key in self.row_keys for file in key.deleted)
        return [*self.files, *self.deletes, *deleted]

    def to_json(self) -> dict[str, Any]:
        changes = {
            "deletes": list(map(asdict, self.deletes)),
            "row_keys": list(map(asdict, self.row_keys)),
            "next_eid": self.next_eid,
            "live_span": self.live_span,
        }
        return {
            "columns": [{"name": column.name, "type": str(column.type)} for column in self.schema],
            "arrow_schema": base64.b64encode(self.schema.serialize()).decode(),
            "features": [dict(vars(feature)) for feature in self.features],
            "labels": [dict(vars(label)) for label in self.labels],
            "widths": dict(self.widths),
            "categories": dict(self.categories),
            "files": list(map(_file_to_json, self.files)),
            **{name: value for name, value in changes.items() if value not in (None, [])},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TableMeta:
        return cls(
            schema=pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["arrow_schema"]))),
            files=_files(stored["files"]),
            features=tuple(map(_feature, stored["features"])),
            labels=tuple(map(_feature, stored["labels"])),
            widths=stored["widths"],
            categories={name: tuple(values) for name, values in stored["categories"].items()},
            deletes=_files(stored.get("deletes", ())),
            row_keys=tuple(map(_row_key, stored.get("row_keys", ()))),
            next_eid=stored.get("next_eid"),
            live_span=tuple(stored["live_span"]) if stored.get("live_span") else None,
        )


@dataclass(frozen=True)
class Meta:
    """One version of a dataset.

    `tables` always has `edges` and `nodes`, and may have `node_events`, `node_labels` and
    `rejects`. A type's number is its position in `node_types` or `edge_types`; a type that was
    given as a number is named by that number. `base_version` is the last version that was
    written whole. `deepgnn` holds DeepGNN's own keys, or None without binaries. `node_schemas` and
    `relations` leave out the types that are not on record, such as those of graph records.
    """

    dataset_id: str
    version: int
    base_version: int
    temporal: bool
    time_unit: TimeDeltaDG
    ids: Literal["keep", "dense"]
    key_type: Literal["int64", "string"]
    typed_keys: bool  # each node type has its own key space
    max_node_id: int
    node_types: tuple[str, ...]
    edge_types: tuple[str, ...]
    node_counts: tuple[int, ...]
    edge_counts: tuple[int, ...]
    tables: Mapping[str, TableMeta]
    options: Mapping[str, Any] = field(default_factory=dict)
    sources: tuple[Mapping[str, Any], ...] = ()
    split: Mapping[str, Any] | None = None
    binary_files: Sequence[DataFile] = ()
    deepgnn: Mapping[str, Any] | None = None
    node_schemas: tuple[NodeSchema, ...] = ()
    relations: tuple[Relation, ...] = ()

    @property
    def files(self) -> list[DataFile]:
        """Every file of this version, Parquet and binary."""
        return [*self.parquet_files, *self.binary_files]

    @property
    def parquet_files(self) -> list[DataFile]:
        return [file for table in self.tables.values() for file in table.all_files]

    @property
    def time_span(self) -> tuple[int, int] | None:
        """The first and last time of any live event, both inclusive."""
        times = [time for table in self.tables.values() for time in table.time_span or ()]
        return (min(times), max(times)) if times else None

    @cached_property
    def timeless_edges(self) -> int:
        """The live edges of a temporal graph that have no time. They come first in event order."""
        edges = self.tables["edges"]
        stored, dead = (sum(f.timeless for f in files) for files in (edges.files, edges.deletes))
        return stored - dead

    @cached_property
    def timed_node_types(self) -> frozenset[int]:
        """Those whose nodes have a `created_at`."""
        return frozenset(each.type for each in self.node_schemas if each.timed)

    @property
    def has_created_at(self) -> bool:
        """Otherwise a column of `nodes` by that name is one of the user's."""
        return bool(self.timed_node_types)

    @cached_property
    def knows_relations(self) -> bool:
        """Whether `relations` covers every edge."""
        used = {number for number, count in enumerate(self.edge_counts) if count}
        return used <= {each.type for each in self.relations}

    def node_schema(self, number: int) -> NodeSchema:
        return next((each for each in self.node_schemas if each.type == number), NodeSchema(number))

    def triple(self, relation: Relation) -> tuple[str, str, str]:
        """The names of the source type, the relation and the destination type."""
        src, dst = (self.node_types[end] for end in (relation.src, relation.dst))
        return src, self.edge_types[relation.type], dst

    def edge_types_named(self, name: str) -> tuple[int, ...]:
        """There are several where tables have foreign keys of one name."""
        return tuple(number for number, each in enumerate(self.edge_types) if each == name)

    @property
    def is_blank(self) -> bool:
        """Whether only deletes have arrived so far, so that keys and times are not settled."""
        return self.max_node_id < 0 and not self.tables["edges"].eids_used

    def without_binaries(self) -> Meta:
        return replace(self, binary_files=(), deepgnn=None)

    def restored(self, newest: Meta) -> Meta:
        """This version's rows as the one after `newest`, whose ids and `eid`s stay used."""
        tables = {
            name: replace(table, next_eid=max(table.eids_used, newest.tables[name].eids_used))
            if table.number == "eid" and name in newest.tables
            else table
            for name, table in self.tables.items()
        }
        numbered = self.ids == "dense" and not self.is_blank
        highest = max(self.max_node_id, newest.max_node_id) if numbered else self.max_node_id
        return replace(self, version=newest.version + 1, max_node_id=highest, tables=tables)

    def to_json(self) -> dict[str, Any]:
        ours = {item.name: getattr(self, item.name) for item in fields(self)}
        deepgnn = ours.pop("deepgnn") or {}
        ours.update(
            time_unit=asdict(self.time_unit),
            tables={name: table.to_json() for name, table in self.tables.items()},
            binary_files=list(map(_file_to_json, self.binary_files)),
            node_schemas=graph_schema.nodes_to_json(self.node_schemas),
            relations=graph_schema.relations_to_json(self.relations),
        )
        return {**deepgnn, "arrowgraph": {"format_version": FORMAT_VERSION, **ours}}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Meta:
        deepgnn = dict(document)
        ours = _known(cls, deepgnn.pop("arrowgraph"))
        for name in ("node_types", "edge_types", "node_counts", "edge_counts", "sources"):
            ours[name] = tuple(ours[name])
        ours.update(
            time_unit=TimeDeltaDG(**ours["time_unit"]),
            tables={name: TableMeta.from_json(table) for name, table in ours["tables"].items()},
            binary_files=StoredFiles(ours["binary_files"]),
            node_schemas=graph_schema.nodes_from_json(ours.get("node_schemas", ())),
            relations=graph_schema.relations_from_json(ours.get("relations", ())),
        )
        return cls(**ours, deepgnn=deepgnn or None)


def span_of(files: Sequence[DataFile]) -> tuple[int, int] | None:
    """The first and last time in `files`, if they have any."""
    times = [time for file in files for time in (file.min_time, file.max_time) if time is not None]
    return (min(times), max(times)) if times else None


def count_rows(files: Iterable[DataFile]) -> int:
    return sum(file.rows or 0 for file in files)


def _file_to_json(file: DataFile) -> dict[str, Any]:
    stored = dict(vars(file))
    if not file.timeless:
        del stored["timeless"]
    return stored


def _files(stored: Iterable[Mapping[str, Any]]) -> tuple[DataFile, ...]:
    return tuple(map(_file, stored))


def _file(stored: Any) -> DataFile:
    if (values := _FILE_DEFAULTS | stored).keys() != DataFile.__dataclass_fields__.keys():
        return DataFile(**_known(DataFile, stored))
    file = object.__new__(DataFile)  # there may be thousands, and a frozen `__init__` is slow
    object.__setattr__(file, "__dict__", values)
    return file


def _known(cls: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A later release may add optional keys."""
    return {key: value for key, value in stored.items() if key in cls.__dataclass_fields__}


def _row_key(stored: Mapping[str, Any]) -> RowKey:
    source, types = tuple(stored["source"]), tuple(stored["types"])
    return RowKey(source, stored["column"], stored["sequence"], types, _files(stored["deleted"]))


def _feature(stored: Mapping[str, Any]) -> Feature:
    types = stored["types"]
    feature = Feature(**_known(Feature, stored))
    return replace(feature, types=None if types is None else tuple(types))
