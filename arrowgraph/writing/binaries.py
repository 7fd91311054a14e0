"""DeepGNN's binaries: a dataset's rows as records, sorted by node and written in partitions."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary.encoding import encode_slots
from arrowgraph.binary.layout import (
    ALIAS_ROW,
    KINDS,
    NEVER,
    NODE,
    RECORDS,
    PartitionFiles,
    partition_of,
)
from arrowgraph.binary.partition import PartitionStats, PartitionWriter, RecordBlock, deepgnn_keys
from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.features import MISSING_CATEGORY, category_codes, features_by_type
from arrowgraph.storage.files import checksum, start_writeback
from arrowgraph.storage.meta import DataFile, Meta, TableMeta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch
from arrowgraph.writing.job import Job, file_groups, in_threads
from arrowgraph.writing.sorting import Cut, Part, Run, plan_parts, remove_runs, write_runs

_NEEDED = {
    "nodes": ("id", "type", "weight", "declared"),
    "edges": ("src", "dst", "type", "weight", "time", "removed_at"),
}
# A slot's size takes 8 bytes even where its value takes one, or none.
_SLOTS_AT_ONCE = 1 << 20
_UNUSED_TYPES_WORTH_A_NOTICE = 100
_FEW_TYPES = 32
_SMALL_TAIL_BYTES = 8 << 20


@dataclass(frozen=True)
class RecordSorter:
    """The task that turns rows of the tables `nodes` and `edges` into sorted runs of records."""

    tables: Mapping[str, TableMeta]
    temporal: bool
    partitions: int
    scratch: Scratch
    run_bytes: int

    @classmethod
    def of(cls, job: Job, tables: Mapping[str, TableMeta], temporal: bool) -> "RecordSorter":
        settings = job.settings
        return cls(tables, temporal, settings.partitions or 1, job.scratch, settings.part_bytes)

    @property
    def keys(self) -> list[str]:
        # A node goes before its edges. The sort is stable, so timed ones stay in time order.
        return ["partition", "src", "rank", *([] if self.temporal else ["dst"])]

    def of_rows(self, table: str, rows: pa.Table) -> list[Run]:
        stored = self.tables[table]
        batches = rows.select(_columns(table, stored)).to_batches()
        return self._runs(_as_records(batches, table, stored))

    def of_files(
        self, work: Transaction, meta: Meta, chosen: tuple[str, Sequence[DataFile]]
    ) -> list[Run]:
        table, files = chosen
        return self._runs(
            records
            for file in files
            for records in binary_records(
                Snapshot(work.staged if (work.staged / file.path).exists() else work.folder, meta),
                table,
                [file],
            )
        )

    def _runs(self, tables: Iterable[pa.Table]) -> list[Run]:
        return write_runs(map(self._keyed, tables), self.keys, self.scratch, self.run_bytes)

    def _keyed(self, records: pa.Table) -> pa.Table:
        partition = np.zeros(len(records), np.int16)
        if self.partitions > 1:
            partition[:] = records["src"].to_numpy() % self.partitions
        rank = np.where(records["dst"].to_numpy() == NODE, -1, records["type"].to_numpy())
        return records.append_column("partition", [partition]).append_column("rank", [rank])


def with_binaries(job: Job, meta: Meta, *, extend: bool, runs: Sequence[Run] | None = None) -> Meta:
    """`meta` with newly staged binaries.

    With `extend`, they hold this commit's rows and follow the partitions that `meta` has.
    Otherwise they hold all rows and take those partitions' place. `runs` are those rows from a
    `RecordSorter`; left out, they are read from the Parquet.
    """
    work, sorter = job.work, RecordSorter.of(job, meta.tables, meta.temporal)
    _notice_unused_types(job, meta)
    offered, since = {file.path: file for file in meta.binary_files}, meta.version
    if extend and (shorter := _without_small_tail(meta)):
        remove_runs(runs or ())
        (meta, since), runs = shorter, None
    if runs is None:
        inputs = [
            (table, group)
            for table in _NEEDED
            for group in file_groups(
                file for file in meta.tables[table].files if not extend or file.version >= since
            )
        ]
        made = job.run("Sorting by node", partial(sorter.of_files, work, meta), inputs)
        runs = [run for some in made for run in some]
    parts: list[list[Part]] = [[] for _ in range(sorter.partitions)]
    borders = [Cut((number,)) for number in range(1, sorter.partitions)]
    size = job.settings.part_bytes_for(sum(run.cost for run in runs))
    for part in plan_parts(runs, sorter.keys, size, borders):
        parts[part.start.key[0] if part.start else 0].append(part)

    earlier = meta.deepgnn if extend else None
    first = len(earlier["partitions"]) if earlier else 0
    watermark = max(0, (meta.time_span or (0, 0))[1]) if meta.temporal else None
    write = partial(_write_partition, work, watermark, max(1, job.settings.threads // len(parts)))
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
    for place, file in enumerate(files):
        old = offered.get(file.path) if extend else None
        if old and not (old.size or file.size) and file.path.endswith(".alias"):
            files[place] = old
            paths[place].unlink()
    kept = meta.binary_files if extend else ()
    return replace(meta, binary_files=(*kept, *files), deepgnn=deepgnn)


def withdrawn(job: Job, meta: Meta) -> Meta:
    """`meta` without binaries, since its own would show rows that are gone."""
    if meta.options["binary"]:
        job.reporter.notice(
            "The DeepGNN binaries are withdrawn, because a change of rows means writing them anew. "
            "`arrowgraph compact` (ds.compact()) brings them back. SQL and loaders do without."
        )
    return meta.without_binaries()


def outdates_binaries(before: Meta, after: Mapping[str, TableMeta]) -> bool:
    """Whether a stored row's slots would now hold other bytes than the earlier binaries do."""
    for table, counts in (("nodes", before.node_counts), ("edges", before.edge_counts)):
        old, new = before.tables[table], after[table]
        if any(old.schema.field(f.column) != new.schema.field(f.column) for f in old.features):
            return True
        stored = set(old.schema.names)
        had, has = features_by_type(old.features), features_by_type(new.features)
        for number in (number for number, count in enumerate(counts) if count):
            gained = {feature.column for feature in has.get(number, has[None])} - {
                feature.column for feature in had.get(number, had[None])
            }
            if gained & stored:
                return True
    return False


def binary_records(snapshot: Snapshot, table: str, files: Sequence[DataFile]) -> Iterator[pa.Table]:
    """The edges or declared nodes of `files`, in file order, as tables of `RECORDS`.

    A version with binaries has no tombstones for those.
    """
    stored = snapshot.meta.tables[table]
    return _as_records(snapshot.scan(table, _columns(table, stored), files), table, stored)


def _without_small_tail(meta: Meta) -> tuple[Meta, int] | None:
    """`meta` without its newest partitions, and the first version whose rows those held.

    DeepGNN's samplers abort unless each partition has an alias file for every type. So with many
    types, an append writes small partitions again, with its own rows, rather than add some.
    """
    keys, files = meta.deepgnn, {file.path: file for file in meta.binary_files}
    if keys is None or keys["node_type_count"] + keys["edge_type_count"] <= _FEW_TYPES:
        return None
    partitions = [PartitionFiles(Path(), number) for number in range(len(keys["partitions"]))]
    written = [files[each.neighbors.name].version for each in partitions]
    first = written.index(written[-1])
    tail = {name: file for name, file in files.items() if partition_of(name) >= first}
    if sum(file.size for file in tail.values()) > _SMALL_TAIL_BYTES:
        return None
    earlier = {**keys, "partitions": {str(n): keys["partitions"][str(n)] for n in range(first)}}
    for kind in KINDS:
        earlier[f"{kind}_count_per_type"] = [
            count
            - sum(tail[each.alias(kind, number).name].size for each in partitions[first:])
            // ALIAS_ROW[kind].itemsize
            for number, count in enumerate(keys[f"{kind}_count_per_type"])
        ]
    kept = tuple(file for name, file in files.items() if name not in tail)
    shorter = replace(meta, binary_files=kept, deepgnn=earlier if first else None)
    return shorter, written[first - 1] + 1 if first else 0


def _notice_unused_types(job: Job, meta: Meta) -> None:
    for kind, counts in (("node", meta.node_counts), ("edge", meta.edge_counts)):
        if (unused := counts.count(0)) >= _UNUSED_TYPES_WORTH_A_NOTICE:
            job.reporter.notice(
                f"The {kind} types go up to {len(counts) - 1:,}, and {unused:,} of those numbers "
                "have no rows. DeepGNN's engine needs a file for each number in each partition. "
                "To do without them, use --no-binary (binary=False). For dense codes, give the "
                "types as names, which are numbered from 0, or keep the column as an ordinary one "
                "with --no-type --categorical COLUMN (type=False, categorical=[...])."
            )


def _write_partition(
    work: Transaction, watermark: int | None, threads: int, numbered: tuple[int, Sequence[Part]]
) -> PartitionStats:
    number, parts = numbered
    draft = work.scratch / uuid.uuid4().hex
    draft.mkdir()
    writer = PartitionWriter(draft, number, watermark=watermark)

    def prepare(part: Part) -> RecordBlock | None:
        for path in writer.appended_files:
            start_writeback(path)
        return RecordBlock(records) if len(records := part.read()) else None

    for block in filter(None, in_threads(prepare, parts, threads)):
        writer.append(block)
    stats = writer.close()
    for path in list(draft.iterdir()):
        start_writeback(path)
        os.replace(path, work.staged / path.name)
    return stats


def _columns(table: str, stored: TableMeta) -> list[str]:
    needed = {*_NEEDED[table], *(feature.column for feature in stored.features)}
    return [name for name in stored.schema.names if name in needed]


def _as_records(
    batches: Iterable[pa.RecordBatch], table: str, stored: TableMeta
) -> Iterator[pa.Table]:
    step = max(1, _SLOTS_AT_ONCE // max(1, len(stored.features)))
    for rows in batches:
        if table == "nodes" and rows["declared"].false_count:
            rows = rows.filter(rows["declared"])
        for start in range(0, rows.num_rows, step):
            yield _records(rows.slice(start, step), table, stored)


def _records(rows: pa.RecordBatch, table: str, stored: TableMeta) -> pa.Table:
    def own(name: str, default: int) -> pa.Array:
        if name in _NEEDED[table] and name in rows.schema.names:
            return rows[name].fill_null(default)
        return pa.array(np.full(rows.num_rows, default, np.int64))

    slot_sizes, payload = encode_slots(_slots(rows, stored), rows.num_rows)
    src = rows["src" if table == "edges" else "id"]
    lifetime = own("time", 0), own("removed_at", NEVER)
    columns = [src, own("dst", NODE), rows["type"], rows["weight"], *lifetime, slot_sizes, payload]
    return pa.table(columns, schema=RECORDS)


def _slots(rows: pa.RecordBatch, stored: TableMeta) -> list[list[pa.Array]]:
    count = max((feature.slot + 1 for feature in stored.features), default=0)
    slots: list[list[pa.Array]] = [[] for _ in range(count)]
    for feature in stored.features:
        column = rows[feature.column]
        if column.null_count == len(column):
            continue
        absent = np.zeros(len(column), bool)
        if feature.types is not None:
            absent = ~np.isin(rows["type"].to_numpy(), feature.types)
        if feature.kind == "category":
            column = category_codes(column, stored.categories[feature.column])
            absent |= np.asarray(pc.equal(column, MISSING_CATEGORY))
        if absent.any():
            column = column.take(pa.array(np.arange(len(column)), mask=absent))
        slots[feature.slot].append(column)
    return slots
