"""Sorted runs as Parquet files."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.writing.assembly import sort_keys
from arrowgraph.writing.sorting import Part, Run, plan_parts, remove_runs
from arrowgraph.writing.tasks import Job


def write_table(
    job: Job, table: str, schema: pa.Schema, runs: Sequence[Run], *, replaces: bool = False
) -> list[DataFile]:
    """One staged file for each part of the sorted rows, in order. The runs are used up."""
    size = job.settings.part_bytes_for(sum(run.cost for run in runs))
    parts = plan_parts(runs, sort_keys(table, schema), size)
    task = partial(_write_part, job.work, table, schema, replaces)
    files = job.run(f"Writing {table}", task, list(enumerate(parts)))
    remove_runs(runs)
    return files


def _write_part(
    work: Transaction, table: str, schema: pa.Schema, replaces: bool, numbered: tuple[int, Part]
) -> DataFile:
    number, part = numbered
    return write_parquet(work, table, number, schema, [part.read()], replaces=replaces)
