"""A conversion, from its arguments to its commit."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, ArrowGraphError, InputError, WriteError
from arrowgraph.reading.columnar import in_chunks
from arrowgraph.reading.feeds import Feed
from arrowgraph.reading.rows.rules import RawRules
from arrowgraph.reading.source import Chunk
from arrowgraph.reading.specs import SHARED_ARGUMENTS, Edges, Nodes, TableSpec, read_spec_file
from arrowgraph.storage.commit import transaction
from arrowgraph.storage.location import Remote, locate
from arrowgraph.storage.meta_file import META_NAME, is_dataset
from arrowgraph.storage.remote_commit import remote_transaction
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import unspill
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.cluster import connected
from arrowgraph.writing.intake import Reading
from arrowgraph.writing.reporting import Reporter
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.tasks import Job
from arrowgraph.writing.version import write_version

Destination = str | os.PathLike[str] | Remote
Table = TypeVar("Table", bound=TableSpec)


def convert_source(
    spec: Edges, dest: Destination, settings: Settings, *, progress: bool
) -> Snapshot:
    """`spec.source` is any source of `convert`, and the rest of `spec` its column arguments."""
    tables = _tables(spec)
    if settings.decoder is not None and (tables or settings.dtypes):
        raise ArgumentError(
            "A decoder reads files or records, so it goes without Edges, Nodes and dtypes."
        )

    def read(reading: Reading) -> None:
        def local(table: Table) -> Table:
            return replace(table, source=reading.mirror.localize(table.source))

        if settings.decoder is not None:
            reading.read_decoded(spec, settings.decoder)
            return
        plain = spec if tables else local(spec)
        folder, stored = _graph_folder(plain.source), reading.intake.options.get("decoder")
        if folder is not None:
            reading.read_binaries(spec, folder)
        elif settings.dtypes:
            raise ArgumentError("dtypes describes a DeepGNN folder, and the source is none.")
        elif tables:
            reading.read_tables([local(table) for table in tables], plain=False)
        elif stored and not spec._given().keys() & {"src", "dst"}:
            # A name in meta.json is never imported: opening data must not run code.
            raise ArgumentError(
                f"The dataset was made with the decoder {stored}. Give it again with --decoder "
                "(decoder=), or name the columns of a plain table with --src and --dst."
            )
        else:
            reading.read_tables([plain], plain=True)

    return _convert(read, dest, settings, progress)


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

    def read(reading: Reading) -> None:
        reading.intake.split = split
        for name, table in tables.items():
            rules = RawRules(name, features.get(name, ()), time_unit if temporal else None)
            reading.stage(rules, Feed(partial(_raw_chunks, name, table, settings.chunk_bytes)))

    return _convert(read, dest, settings, progress=False)


@contextmanager
def writing_job(dest: Destination, settings: Settings, *, progress: bool) -> Iterator[Job]:
    """Lock `dest`. In an append, the job's settings continue the dataset's."""
    place, may_exist = locate(dest), settings.mode != "create"
    with (
        transaction(place, may_exist=may_exist)
        if isinstance(place, Path)
        else remote_transaction(place, may_exist=may_exist) as work,
        connected(settings.executor, work.scratch) as cluster,
        Reporter(progress) as reporter,
    ):
        settings = replace(settings, executor=None, decoder=None)  # tasks carry the settings
        if settings.mode == "append" and work.previous is not None:
            work.previous.check_files(work.previous.meta.files)
            settings = settings.continuing(work.previous.meta)
        try:
            yield Job(work, settings, reporter, cluster)
        except (duckdb.OutOfMemoryException, MemoryError) as error:
            raise WriteError(
                f"Writing {work.folder} ran out of memory ({str(error).partition(chr(10))[0]}). "
                "Set --memory-limit (memory_limit=) to about what the machine has free."
            ) from error


def _convert(
    read: Callable[[Reading], None], dest: Destination, settings: Settings, progress: bool
) -> Snapshot:
    with writing_job(dest, settings, progress=progress) as job:
        previous = job.work.previous if settings.mode == "append" else None
        base = previous.meta if previous else None
        reading = Reading(job, base)
        try:
            read(reading)
        except ArrowGraphError as error:
            error.args = (reading.mirror.reword(str(error)),)
            raise
        if reading.intake.rows:
            meta = write_version(job, reading.intake, base)
            reading.check_units(meta)
            job.reporter.stage("Committing")
            return job.work.commit(meta)
        if reading.intake.rejects:
            file, row, reason = (
                unspill(reading.intake.rejects[0]).slice(0, 1).to_pylist()[0].values()
            )
            raise InputError(
                f"Every row is bad, so nothing was written. The first is in {file}, at {row}: "
                + reason
            )
        if previous is None:
            paths = [entry["path"] for entry in reading.intake.sources] or ["the source"]
            others = " or the other files" if paths[1:] else ""
            raise InputError(f"There are no rows in {paths[0]}{others}, so nothing was written.")
        job.reporter.notice("There is nothing new to append.")
        return previous


def _raw_chunks(name: str, table: pa.Table, size: int, notify: object) -> Iterator[Chunk]:
    for part, rows in in_chunks(table.to_reader(), table.schema, size):
        yield Chunk(part, f"the graph's {name}", rows)


def _tables(spec: Edges) -> list[Edges | Nodes]:
    """The `Edges` and `Nodes` that the source is or lists, if any."""
    entries = spec.source if isinstance(spec.source, list | tuple) else [spec.source]
    tables: list[Edges | Nodes] = []
    for entry in entries:
        if isinstance(entry, Edges | Nodes):
            tables.append(entry)
        elif isinstance(entry, str | os.PathLike) and os.fspath(entry).lower().endswith(".toml"):
            tables += read_spec_file(locate(entry))
        elif tables or any(isinstance(each, Edges | Nodes) for each in entries):
            raise ArgumentError(
                "Beside Edges, Nodes or a TOML file, each source must be one of those too."
            )
        else:
            return []
    shared = spec._given()
    if tables and (own := sorted(shared.keys() - set(SHARED_ARGUMENTS))):
        raise ArgumentError(
            f"Give {', '.join(own)} to each Edges or Nodes, not to the whole conversion."
        )
    return [replace(table, **shared | table._given()) for table in tables]


def _graph_folder(source: Any) -> Path | None:
    """The source as a folder of DeepGNN binaries, if it is one."""
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(
        folder := Path(source).expanduser()
    ):
        return None
    if not ((folder / META_NAME).exists() or any(folder.glob("neighbors_*.index"))):
        return None
    from arrowgraph.reading.deepgnn_folder import is_deepgnn_folder

    if is_deepgnn_folder(folder):
        return folder
    if is_dataset(folder):
        raise ArgumentError(
            f"{folder} is a dataset already. To copy it or a part of it, use `arrowgraph export`."
        )
    return None
