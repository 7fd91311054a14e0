"""A conversion from end to end: open the sources, stage their rows, write a version, commit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, ArrowGraphError, InputError
from arrowgraph.reading.columnar import in_chunks
from arrowgraph.reading.rows.checked import CheckedChunk, Rows, Screen
from arrowgraph.reading.rows.values import plain, read_types
from arrowgraph.reading.source import Chunk
from arrowgraph.reading.specs import Edges
from arrowgraph.reading.streams import RowStream
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.views import OWN_COLUMNS
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.job import Destination, writing_job
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sources import Sources, listed_tables
from arrowgraph.writing.staging import stage
from arrowgraph.writing.version import write_version


def convert_source(
    spec: Edges, dest: Destination, settings: Settings, *, progress: bool
) -> Snapshot:
    """`spec.source` is any source of `convert`, and the rest of `spec` its column arguments."""
    tables = listed_tables(spec)
    if settings.decoder is not None and (tables or settings.dtypes):
        raise ArgumentError(
            "A decoder reads files or records, so it goes without Edges, Nodes and dtypes."
        )
    return _convert(
        lambda sources: sources.streams(spec, tables, settings.decoder), dest, settings, progress
    )


def write_graph(
    dest: Destination,
    tables: Mapping[str, pa.Table],
    *,
    features: Mapping[str, Sequence[str]],
    time_unit: TimeDeltaDG,
    temporal: bool = True,
    split: Mapping[str, Any] | None = None,
    mode: str = "create",
) -> Snapshot:
    """Save tables that have the dataset's own columns, keeping their ids and type numbers.

    `features` names each table's feature columns. Row order gives the `eid`s.
    """
    settings = Settings(mode=mode, ids="keep")
    streams = [
        RowStream(
            _OwnColumns(name, features.get(name, ()), time_unit if temporal else None),
            partial(_own_chunks, name, table, settings.chunk_bytes),
        )
        for name, table in tables.items()
    ]
    return _convert(lambda sources: streams, dest, settings, progress=False, split=split)


def _convert(
    streams_of: Callable[[Sources], Iterable[RowStream]],
    dest: Destination,
    settings: Settings,
    progress: bool,
    split: Mapping[str, Any] | None = None,
) -> Snapshot:
    with writing_job(dest, settings, progress=progress) as job:
        previous = job.work.previous if settings.continues else None
        catalog = Catalog(previous.meta if previous else None, job.settings.stored())
        catalog.split = split or catalog.split
        sources = Sources(job, catalog)
        try:
            staged = stage(job, streams_of(sources), sources.mirror)
        except ArrowGraphError as error:
            error.args = (sources.mirror.reword(str(error)),)
            raise
        if staged.rows or staged.deletes:
            if meta := write_version(job, catalog, staged):
                sources.check_units(meta := sources.with_split(meta))
                job.reporter.stage("Committing")
                upserts = settings.mode == "upsert" and previous is not None
                return job.work.commit(meta, operation="upsert" if upserts else None)
        elif staged.rejects:
            file, row, reason = staged.rejects[0].read().slice(0, 1).to_pylist()[0].values()
            raise InputError(
                f"Every row is bad, so nothing was written. The first is in {file}, at {row}: "
                + reason
            )
        if previous is None:
            paths = [entry["path"] for entry in catalog.sources] or ["the source"]
            others = " or the other files" if paths[1:] else ""
            raise InputError(f"There are no rows in {paths[0]}{others}, so nothing was written.")
        job.reporter.notice(f"There is nothing new to {settings.mode}.")
        return previous


def _own_chunks(name: str, table: pa.Table, size: int, notify: object) -> Iterator[Chunk]:
    for part, rows in in_chunks(table.to_reader(), table.schema, size):
        yield Chunk(part, f"the graph's {name}", rows)


@dataclass(frozen=True)
class _OwnColumns:
    """How chunks of the dataset's table `table` become rows. A static graph has no `time_unit`."""

    table: str
    features: Sequence[str]
    time_unit: TimeDeltaDG | None

    def __call__(self, chunk: Chunk) -> CheckedChunk:
        columns = {name: plain(chunk.table[name]) for name in chunk.table.schema.names}
        screen = Screen(chunk.origin, chunk.unit, chunk.rows)
        types = columns.get("type", pa.array(np.zeros(len(screen.places), np.int32)))
        codes, labels = read_types(types, "type", screen)
        own = {"row": screen.places, "type": codes}
        timed = ["time", "removed_at"] if self.time_unit else []
        for name in {"weight", *timed} & columns.keys() & {*OWN_COLUMNS[self.table]}:
            own[name] = columns[name].cast(pa.float64() if name == "weight" else pa.int64())
        ends = ("src", "dst") if self.table == "edges" else ("id",)
        rows = Rows(
            self.table,
            pa.table(own),
            [(0, columns[end].cast(pa.int64())) for end in ends],
            labels,
            pa.table(
                {name: columns[name] for name in columns if name not in OWN_COLUMNS[self.table]}
            ),
            self.time_unit,
            features=self.features,
        )
        return CheckedChunk([rows.only(screen.good)], screen.origin, screen.unit, screen.rejects)
