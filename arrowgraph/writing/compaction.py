"""Rewriting a dataset as if one conversion had made it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch
from arrowgraph.writing.assembly import rewrite_table, sort_keys
from arrowgraph.writing.binaries import with_binaries
from arrowgraph.writing.job import Job, file_groups, writing_job
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sorting import Run, write_runs


def compact(folder: Location, settings: Settings, *, progress: bool) -> Snapshot:
    """Merge each table's files, and the binary partitions. Ids, `eid`s and codes stay."""
    Snapshot.open(folder)  # an append would create a missing dataset; this must not
    with writing_job(folder, replace(settings, mode="append"), progress=progress) as job:
        old = job.work.previous
        assert old is not None
        options = {**old.meta.options, "partitions": job.settings.partitions}
        if old.meta.version == old.meta.base_version and options == old.meta.options:
            job.reporter.notice("The dataset is compact already.")
            return old
        tables = {
            name: replace(table, files=tuple(_rewrite(job, old, name)))
            for name, table in old.meta.tables.items()
        }
        version = job.work.version
        meta = replace(
            old.meta, version=version, base_version=version, tables=tables, options=options
        )
        if job.settings.binary:
            meta = with_binaries(job, meta, extend=False)
        return job.work.commit(meta)


def _rewrite(job: Job, old: Snapshot, table: str) -> list[DataFile]:
    stored = old.meta.tables[table]
    old.check_contents(table)  # or the damage would get a new checksum
    if table == "rejects":
        rows = (pa.Table.from_batches([batch]) for batch in old.scan(table))
        return [write_parquet(job.work, table, 0, stored.schema, rows)]
    replacing = [file for file in stored.files if file.replaces]
    replaced = (
        [batch["id"].to_numpy() for batch in old.scan(table, ["id"], replacing)]
        if replacing
        else []
    )
    task = partial(_runs, old, table, replaced, job.scratch, job.settings.part_bytes)
    runs = [
        run for made in job.run(f"Sorting {table}", task, file_groups(stored.files)) for run in made
    ]
    # Each commit's `eid`s lie above the last one's, so the files' order settles ties in time.
    return rewrite_table(job, table, stored.schema, runs)


def _runs(
    old: Snapshot,
    table: str,
    replaced: Sequence[np.ndarray],
    scratch: Scratch,
    run_bytes: int,
    files: Sequence[DataFile],
) -> list[Run]:
    def current() -> Iterator[pa.Table]:
        for batch in old.scan(table, files=files):
            if replaced:
                outdated = np.isin(batch["id"].to_numpy(), np.concatenate(replaced))
                batch = batch.filter(np.asarray(batch["declared"]) | ~outdated)
            yield pa.Table.from_batches([batch])

    return write_runs(
        current(), sort_keys(table, old.meta.tables[table].schema), scratch, run_bytes
    )
