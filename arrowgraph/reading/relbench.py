"""A RelBench database as `Nodes`: version 3's manifest, or the Parquet metadata of earlier ones."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arrowgraph.exceptions import InputError, NotFoundError
from arrowgraph.reading.columnar import ParquetSource
from arrowgraph.reading.source import Chunk, ColumnRequest, ReadOptions, Source, counted
from arrowgraph.reading.specs import SHARED_ARGUMENTS, Edges, Nodes
from arrowgraph.storage.feature_types import is_number
from arrowgraph.timedelta import TimeDeltaDG, to_ticks

_MANIFEST = "manifest.yaml"
_CUT_OFFS = ("val_timestamp", "test_timestamp")
# A manifest's keys for a table, and what the Parquet metadata calls them.
_METADATA = {"pkey": b"pkey_col", "time_col": b"time_col", "fkeys": b"fkey_col_to_pkey_table"}


@dataclass(frozen=True)
class RelBench:
    """`cut_offs` are the last nanoseconds of training and of validation, if the folder has them."""

    tables: list[Nodes]
    cut_offs: tuple[int, ...] = ()

    def split(self, unit: TimeDeltaDG) -> dict[str, Any] | None:
        """As meta.json has it. Our parts end before their bounds, and RelBench's with them."""
        if not (self.cut_offs and unit.is_time_ordered):
            return None
        val, test = (each // unit.nanoseconds + 1 for each in self.cut_offs)
        return {"strategy": "TemporalSplit", "arguments": {"val_time": val, "test_time": test}}


@dataclass(frozen=True)
class TableFile:
    """A source whose rows are numbered in the new column `numbers`, and which need a `time`."""

    path: Path
    numbers: str | None
    time: str | None

    def open(self, options: ReadOptions) -> Source:
        return _TableSource(self, ParquetSource([self.path], options))


class _TableSource(Source):
    def __init__(self, table: TableFile, inner: Source) -> None:
        self._table, self._inner = table, inner
        self.name, self.files, self.schema = inner.name, inner.files, inner.schema
        if table.numbers:
            self.schema = self.schema.insert(0, pa.field(table.numbers, pa.int64()))

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        numbers, time, untimed = self._table.numbers, self._table.time, 0
        for chunk in self._inner.chunks(request):
            table, rows = chunk.table, chunk.rows
            if numbers:
                table = table.add_column(0, numbers, [rows - 1])
            if time in table.schema.names and table[time].null_count:
                untimed += table[time].null_count
                timed = np.asarray(table[time].is_valid())
                table, rows = table.filter(timed), rows[timed]
            yield replace(chunk, table=table, rows=rows)
        if untimed:
            request.notify(
                f"{self.name}: {counted(untimed, 'row')} left out, as in RelBench, because "
                f"{time!r} is empty."
            )


def read_relbench(spec: Edges, notify: Callable[[str], None]) -> RelBench | None:
    """The database, if `spec.source` is such a folder and `spec` names no columns."""
    source, shared = spec.source, spec._given()
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if not isinstance(source, str | os.PathLike) or shared.keys() - set(SHARED_ARGUMENTS):
        return None
    if not os.path.isdir(folder := Path(source).expanduser()):
        return None
    files = folder / "db" if os.path.isdir(folder / "db") else folder
    manifest = _manifest(folder) or (_manifest(folder.resolve().parent) if _is_db(folder) else None)
    described = manifest["tables"] if manifest else _from_metadata(files)
    if not described:
        return None
    tables = [_nodes(files, name, roles, shared) for name, roles in described.items()]
    for name, roles in described.items():
        if unknown := (roles or {}).keys() - _METADATA.keys():  # a misspelt time_col would leak
            notify(
                f"The manifest's table {name!r} has {', '.join(sorted(map(repr, unknown)))}, which "
                f"is not read. A table has {', '.join(_METADATA)}."
            )
    return RelBench(tables, _cut_offs(manifest, folder) if manifest else ())


def _is_db(folder: Path) -> bool:
    return folder.resolve().name == "db"


def _manifest(folder: Path) -> dict[str, Any] | None:
    """None if there is none, or if it is something else's."""
    if not (os.path.isfile(path := folder / _MANIFEST) and os.path.isdir(folder / "db")):
        return None
    import yaml

    try:
        manifest = yaml.safe_load(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from None
    if manifest is None:
        raise InputError(f"{path} is empty. Restore it.")
    if not (isinstance(manifest, dict) and manifest.keys() & {"tables", *_CUT_OFFS}):
        return None
    if (version := manifest.get("manifest_version", 1)) not in (1, "1"):
        raise InputError(f"{path} has manifest_version {version!r}, and this arrowgraph reads 1.")
    if not (isinstance(manifest.get("tables"), dict) and manifest["tables"]):
        raise InputError(f"{path} needs `tables`, with each table's pkey, time_col and fkeys.")
    return manifest


def _cut_offs(manifest: Mapping[str, Any], folder: Path) -> tuple[int, ...]:
    moments = list(map(manifest.get, _CUT_OFFS))
    with suppress(ValueError):
        ticks = [to_ticks(at, TimeDeltaDG("ns")) for at in moments if isinstance(at, str | date)]
        if len(ticks) == 2 and ticks[0] <= ticks[1]:
            return tuple(ticks)
    raise InputError(
        f"{folder / _MANIFEST} needs a val_timestamp and then a test_timestamp, like 2005-01-01. "
        f"They are {moments[0]} and {moments[1]}."
    )


def _from_metadata(folder: Path) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    paths = sorted(each for each in folder.glob("*.parquet") if not each.name.startswith("."))
    for path in paths:
        try:
            metadata = pq.read_schema(path).metadata or {}
            tables[path.stem] = {name: json.loads(metadata[key]) for name, key in _METADATA.items()}
        except (KeyError, OSError, ValueError) as error:
            if not tables:
                return {}
            raise InputError(
                f"{path} lacks the RelBench metadata that {paths[0].name} beside it has "
                f"({type(error).__name__}: {error}). Move it out of the folder."
            ) from None
    return tables


def _nodes(folder: Path, name: Any, roles: Any, shared: Mapping[str, Any]) -> Nodes:
    key, time, links = _roles(folder, name, roles)
    if not (path := folder / f"{name}.parquet").is_file():
        raise NotFoundError(f"The manifest lists the table {name!r}, but there is no {path}.")
    schema = ParquetSource([path], ReadOptions()).schema
    numbers = None
    if key is None:
        numbers = "row_number"
        while numbers in map(str.casefold, schema.names):
            numbers += "_"
    taken = {key, time, *links}
    return Nodes(
        TableFile(path, numbers, time),
        key=key or str(numbers),
        node_type=name,
        created_at=time,
        links=links,
        features=[each.name for each in schema if is_number(each.type) and each.name not in taken],
        **{"time_unit": "s", **shared},
    )


def _roles(folder: Path, name: Any, roles: Any) -> tuple[str | None, str | None, dict[Any, str]]:
    if isinstance(name, str) and Path(name).name == name and isinstance(roles or {}, dict):
        key, time, links = map((roles or {}).get, _METADATA)
        if isinstance(links := links or {}, dict):
            given = [each for each in (key, time) if each is not None]
            if all(isinstance(each, str) for each in (*given, *links, *links.values())):
                return key, time, links
    raise InputError(
        f"{folder}: the table {name!r} is described as {roles!r}. It needs a file's name, a column "
        "or null for pkey and time_col, and a table for each column of fkeys. In YAML, quote a "
        "name like 'no' or '2020'."
    )
