"""DeepGNN's binaries, from a dataset's Parquet."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from arrowgraph.binary.layout import NODE, RECORDS
from arrowgraph.binary.metadata import deepgnn_keys
from arrowgraph.binary.partition import PartitionStats, PartitionWriter
from arrowgraph.storage.checksums import checksum
from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.meta import DataFile, Meta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.writeback import start_writeback
from arrowgraph.writing.binary_records import binary_records
from arrowgraph.writing.sorting import Cut, Part, Run, plan_parts, remove_runs, write_runs
from arrowgraph.writing.tasks import Job, file_groups, in_threads


def with_binaries(job: Job, meta: Meta, *, extend: bool) -> Meta:
    """`meta` with newly staged binaries.

    With `extend`, they hold this commit's rows and follow the partitions that `meta` has.
    Otherwise they hold all rows and take those partitions' place.
    """
    work, count = job.work, job.settings.partitions or 1
    # A node goes before its edges. The sort is stable, so a temporal graph's stay in time order.
    keys = ["partition", "src", "rank", *([] if meta.temporal else ["dst"])]
    task = partial(_record_runs, work, meta, keys, count, job.settings.part_bytes)
    inputs = [
        (table, group)
        for table in ("nodes", "edges")
        for group in file_groups(
            file for file in meta.tables[table].files if not extend or file.version == meta.version
        )
    ]
    runs = [run for made in job.run("Sorting by node", task, inputs) for run in made]
    parts: list[list[Part]] = [[] for _ in range(count)]
    borders = [Cut((number,)) for number in range(1, count)]
    size = job.settings.part_bytes_for(sum(run.cost for run in runs))
    for part in plan_parts(runs, keys, size, borders):
        parts[part.start.key[0] if part.start else 0].append(part)

    earlier = meta.deepgnn if extend else None
    first = len(earlier["partitions"]) if earlier else 0
    watermark = max(0, (meta.time_span or (0, 0))[1]) if meta.temporal else None
    write = partial(_write_partition, work, watermark)
    stats = job.run("Writing binaries", write, list(enumerate(parts, first)))
    remove_runs(runs)
    deepgnn = deepgnn_keys(
        work.staged, dict(enumerate(stats, first)), watermark=watermark, previous=earlier
    )
    paths = sorted(path for path in work.staged.iterdir() if path.is_file())
    files = [
        DataFile(path.name, path.stat().st_size, digest, meta.version)
        for path, digest in zip(paths, job.map_here(checksum, paths), strict=True)
    ]
    kept = meta.binary_files if extend else ()
    return replace(meta, binary_files=(*kept, *files), deepgnn=deepgnn)


def _record_runs(
    work: Transaction,
    meta: Meta,
    keys: Sequence[str],
    partitions: int,
    run_bytes: int,
    chosen: tuple[str, Sequence[DataFile]],
) -> list[Run]:
    table, files = chosen

    def keyed() -> Iterator[pa.Table]:
        for file in files:
            folder = work.staged if file.version == meta.version else work.folder
            for records in binary_records(Snapshot(folder, meta), table, [file]):
                partition = (records["src"].to_numpy() % partitions).astype(np.int16)
                rank = np.where(records["dst"].to_numpy() == NODE, -1, records["type"].to_numpy())
                yield records.append_column("partition", [partition]).append_column("rank", [rank])

    return write_runs(keyed(), keys, work.scratch, run_bytes)


def _write_partition(
    work: Transaction, watermark: int | None, numbered: tuple[int, Sequence[Part]]
) -> PartitionStats:
    number, parts = numbered
    draft = work.scratch / uuid.uuid4().hex
    draft.mkdir()
    writer = PartitionWriter(draft, number, watermark=watermark)
    for records in in_threads(Part.read, parts, 1):  # the next part is sorted meanwhile
        writer.write(records.select(RECORDS.names))
        for path in draft.glob("*_features_*.data"):  # the bulk, and never written again
            start_writeback(path)
    stats = writer.close()
    for path in list(draft.iterdir()):
        os.replace(path, work.staged / path.name)
    return stats
