"""What meta.json says about a dataset, as frozen values. docs/format.md specifies the file."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

import pyarrow as pa

from arrowgraph.timedelta import TimeDeltaDG

FORMAT_VERSION = 1

# Each type costs a file in each binary partition.
MAX_TYPES = 65_536
MAX_FEATURE_WIDTH = 1 << 20

FeatureKind = Literal["dense", "category", "ragged", "text", "bytes", "sparse", "versioned"]


@dataclass(frozen=True)
class DataFile:
    """One immutable file. `path` is relative to the dataset; `version` is the commit that added it.

    `replaces` marks a nodes file whose rows take the place of earlier, undeclared ones.
    """

    path: str
    size: int
    checksum: str
    version: int
    rows: int | None = None
    min_time: int | None = None
    max_time: int | None = None
    replaces: bool = False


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
class TableMeta:
    """One Parquet table. Older files may lack columns of `schema`, which then read as null.

    `widths` has the length of each numeric list column whose non-empty cells are all equally long.
    `categories` lists each categorical column's values as text; a value's position is its code.
    """

    schema: pa.Schema
    files: tuple[DataFile, ...] = ()
    features: tuple[Feature, ...] = ()
    labels: tuple[Feature, ...] = ()
    widths: Mapping[str, int] = field(default_factory=dict)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(file.rows or 0 for file in self.files if not file.replaces)

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [{"name": column.name, "type": str(column.type)} for column in self.schema],
            "arrow_schema": base64.b64encode(self.schema.serialize()).decode(),
            "features": [dict(vars(feature)) for feature in self.features],
            "labels": [dict(vars(label)) for label in self.labels],
            "widths": dict(self.widths),
            "categories": dict(self.categories),
            "files": [dict(vars(file)) for file in self.files],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TableMeta:
        return cls(
            schema=pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["arrow_schema"]))),
            files=tuple(DataFile(**file) for file in stored["files"]),
            features=tuple(map(_feature, stored["features"])),
            labels=tuple(map(_feature, stored["labels"])),
            widths=stored["widths"],
            categories={name: tuple(values) for name, values in stored["categories"].items()},
        )


@dataclass(frozen=True)
class Meta:
    """One version of a dataset.

    `tables` always has `edges` and `nodes`, and may have `node_events`, `node_labels` and
    `rejects`. A type's number is its position in `node_types` or `edge_types`; a type that was
    given as a number is named by that number. `base_version` is the last version that removed
    files, so every version from there on is still readable. `deepgnn` holds DeepGNN's own keys,
    or None without binaries.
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
    binary_files: tuple[DataFile, ...] = ()
    deepgnn: Mapping[str, Any] | None = None

    @property
    def files(self) -> list[DataFile]:
        """Every file of this version, Parquet and binary."""
        parquet = [file for table in self.tables.values() for file in table.files]
        return [*parquet, *self.binary_files]

    @property
    def time_span(self) -> tuple[int, int] | None:
        """The first and last time of any event, both inclusive."""
        return span_of(self.files)

    def without_binaries(self) -> Meta:
        return replace(self, binary_files=(), deepgnn=None)

    def to_json(self) -> dict[str, Any]:
        ours = {item.name: getattr(self, item.name) for item in fields(self)}
        deepgnn = ours.pop("deepgnn") or {}
        ours.update(
            time_unit=asdict(self.time_unit),
            tables={name: table.to_json() for name, table in self.tables.items()},
            binary_files=[dict(vars(file)) for file in self.binary_files],
        )
        return {**deepgnn, "arrowgraph": {"format_version": FORMAT_VERSION, **ours}}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Meta:
        deepgnn = dict(document)
        ours = dict(deepgnn.pop("arrowgraph"))
        del ours["format_version"]
        for name in ("node_types", "edge_types", "node_counts", "edge_counts", "sources"):
            ours[name] = tuple(ours[name])
        ours.update(
            time_unit=TimeDeltaDG(**ours["time_unit"]),
            tables={name: TableMeta.from_json(table) for name, table in ours["tables"].items()},
            binary_files=tuple(DataFile(**file) for file in ours["binary_files"]),
        )
        return cls(**ours, deepgnn=deepgnn or None)


def span_of(files: Sequence[DataFile]) -> tuple[int, int] | None:
    """The first and last time in `files`, if they have any."""
    times = [time for file in files for time in (file.min_time, file.max_time) if time is not None]
    return (min(times), max(times)) if times else None


def _feature(stored: Mapping[str, Any]) -> Feature:
    types = stored["types"]
    return Feature(**{**stored, "types": None if types is None else tuple(types)})
