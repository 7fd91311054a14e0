"""Rewriting a dataset as if one conversion had made it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from arrowgraph.storage.live_rows import LiveRows
from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import DataFile, TableMeta
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch
from arrowgraph.storage.versions import vacuum_after_commit
from arrowgraph.writing.assembly import rewrite_table, sort_keys
from arrowgraph.writing.binaries import with_binaries
from arrowgraph.writing.job import Job, changing_job, file_groups
from arrowgraph.writing.row_keys import merged_deletes
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sorting import Run, write_runs


def compact(
    folder: Location, partitions: int | None, settings: Settings, *, progress: bool
) -> Snapshot:
    """Merge each table's live rows and the binaries, then vacuum. Ids, `eid`s and codes stay."""
    compacted = _merge(folder, replace(settings, partitions=partitions), progress)
    vacuum_after_commit(compacted)
    return compacted


def _merge(folder: Location, settings: Settings, progress: bool) -> Snapshot:
    with changing_job(folder, settings, progress=progress) as (job, old):
        options = {**old.meta.options, "partitions": job.settings.partitions}
        is_whole = old.meta.version == old.meta.base_version and options == old.meta.options
        if old.meta.is_blank or (is_whole and (old.meta.deepgnn or not job.settings.binary)):
            job.reporter.notice("The dataset is compact already.")
            return old
        tables = {name: _rewrite(job, old, name) for name in old.meta.tables}
        version = job.work.version
        meta = replace(
            old.meta, version=version, base_version=version, tables=tables, options=options
        )
        if job.settings.binary:
            meta = with_binaries(job, meta, extend=False)
        return job.work.commit(meta)


def _rewrite(job: Job, old: Snapshot, table: str) -> TableMeta:
    stored = old.meta.tables[table]
    old.check_contents(table)  # or the damage would get a new checksum
    if table == "rejects":
        rows = map(pa.table, old.scan(table))
        return replace(stored, files=(write_parquet(job.work, table, 0, stored.schema, rows),))
    keys = sort_keys(table, stored.schema, any(file.replaces for file in stored.files))
    task = partial(_runs, LiveRows(old, table), keys, job.scratch, job.settings.part_bytes)
    runs = [
        run for made in job.run(f"Sorting {table}", task, file_groups(stored.files)) for run in made
    ]
    return replace(
        stored,
        files=tuple(rewrite_table(job, table, stored.schema, keys, runs)),
        deletes=(),
        live_span=None,
        row_keys=tuple(merged_deletes(job, old, table)),
    )


def _runs(
    live: LiveRows, keys: Sequence[str], scratch: Scratch, run_bytes: int, files: Sequence[DataFile]
) -> list[Run]:
    return write_runs(map(pa.table, live.scan(files=files)), keys, scratch, run_bytes)
