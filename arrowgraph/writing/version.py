"""From staged rows to the files and metadata of a new version."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.checked import REJECTS
from arrowgraph.reading.rows.ticks import ORDER_ONLY, finest
from arrowgraph.storage.connection import Database
from arrowgraph.storage.meta import Meta, TableMeta
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.spill import unspill
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.assembly import Assembled, Assembler, PlacedRows, count_types
from arrowgraph.writing.binaries import with_binaries
from arrowgraph.writing.key_map import Ids, KeyMap
from arrowgraph.writing.layout import Layout
from arrowgraph.writing.sorting import sorting_cost
from arrowgraph.writing.staging import StagedRows
from arrowgraph.writing.tables import write_table
from arrowgraph.writing.tasks import Job, groups
from arrowgraph.writing.type_names import TypeNames
from arrowgraph.writing.widening import check_widening, outdates_binaries

_OWN_TYPES = {"type": pa.int32(), "weight": pa.float64(), "declared": pa.bool_()}
_OWN_BYTES_A_ROW = 40  # what ids and keys add to a staged row


@dataclass
class Intake:
    """All that was read, in the order that gives ids and `eid`s.

    `declared_spaces` are the key spaces in which only declared nodes count as declared.
    """

    node_types: TypeNames
    edge_types: TypeNames
    typed_keys: bool = False
    from_records: bool = False
    declared_spaces: set[int] = field(default_factory=set)
    rows: list[StagedRows] = field(default_factory=list)
    rejects: list[Path] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    sources: list[Mapping[str, Any]] = field(default_factory=list)
    split: Mapping[str, Any] | None = None


def write_version(job: Job, intake: Intake, base: Meta | None) -> Meta:
    """Stage the files for `intake`, added to `base` if there is one."""
    meta = _VersionWriter(job, intake, base).write()
    if not job.settings.binary:
        return meta
    outdated = base is not None and outdates_binaries(base, meta)
    if outdated:
        job.reporter.notice("A feature is new or has widened, so all binaries are written again.")
    return with_binaries(job, meta, extend=not outdated)


class _VersionWriter:
    def __init__(self, job: Job, intake: Intake, base: Meta | None) -> None:
        self.job, self.intake, self.base = job, intake, base
        self.earlier: Mapping[str, TableMeta] = base.tables if base else {}
        self.temporal = _is_temporal(intake.rows, base)
        self.time_unit = _time_unit(intake.rows, base) if self.temporal else ORDER_ONLY
        self.counts = {
            "nodes": Counter(dict(enumerate(base.node_counts if base else ()))),
            "edges": Counter(dict(enumerate(base.edge_counts if base else ()))),
        }

    def write(self) -> Meta:
        job, intake, base = self.job, self.intake, self.base
        job.reporter.stage("Mapping keys")
        rule = job.settings.ids or ("if possible" if intake.from_records else None)
        scratch, memory = job.work.scratch, job.settings.database_bytes
        with Database(memory_limit=memory, spill_folder=scratch) as database:
            previous = job.work.previous if base else None
            keys = KeyMap(
                database.cursor(), intake.rows, previous, rule, intake.typed_keys, scratch, memory
            )
            placed, tables = self._place(keys, keys.write_ids(scratch / "ids"))
            if previous is not None:
                check_widening(previous, tables)
            undeclared = self._undeclared_nodes(keys, tables["nodes"].schema)
            self.counts["nodes"].subtract(dict(keys.replaced_types()))
            max_id = keys.max_id
        for table, stored in tables.items():
            done = undeclared if table == "nodes" else Assembled()
            tables[table] = self._write_table(table, stored, placed[table], done)
        if rejects := self._write_rejects():
            tables["rejects"] = rejects
        return Meta(
            dataset_id=base.dataset_id if base else uuid.uuid4().hex,
            version=job.work.version,
            base_version=base.base_version if base else job.work.version,
            temporal=self.temporal,
            time_unit=self.time_unit,
            ids=keys.ids,
            key_type=keys.key_type,
            typed_keys=intake.typed_keys,
            max_node_id=max_id,
            node_types=tuple(intake.node_types.names),
            edge_types=tuple(intake.edge_types.names),
            node_counts=tuple(self.counts["nodes"][n] for n in range(len(intake.node_types.names))),
            edge_counts=tuple(self.counts["edges"][n] for n in range(len(intake.edge_types.names))),
            tables=tables,
            options=intake.options,
            sources=tuple(intake.sources),
            split=intake.split,
            binary_files=base.binary_files if base else (),
            deepgnn=base.deepgnn if base else None,
        )

    def _place(
        self, keys: KeyMap, ids: Sequence[Ids | None]
    ) -> tuple[dict[str, list[PlacedRows]], dict[str, TableMeta]]:
        """Settle each table's layout, and each chunk's place in it."""
        intake = self.intake
        wanted = ("edges", "nodes", *self.earlier, *(rows.table for rows in intake.rows))
        placed: dict[str, list[PlacedRows]] = {name: [] for name in wanted if name != "rejects"}
        # Node events and labels have the types of nodes.
        in_use = {kind: set(+counts) for kind, counts in self.counts.items()}
        types = {table: in_use["edges" if table == "edges" else "nodes"] for table in placed}
        layouts = {
            table: Layout(table, self.earlier.get(table), types[table], self.job.reporter.notice)
            for table in placed
        }
        next_eid = Counter({table: stored.rows for table, stored in self.earlier.items()})
        for rows, own_ids in zip(intake.rows, ids, strict=True):
            names = intake.edge_types if rows.table == "edges" else intake.node_types
            numbers = [names.number(label, rows.origin) for label in rows.type_labels]
            columns = layouts[rows.table].add(rows, numbers)
            placed[rows.table].append(
                PlacedRows(rows, columns, numbers, next_eid[rows.table], own_ids)
            )
            next_eid[rows.table] += rows.count
            types[rows.table].update(numbers)
            in_use["nodes"].update(rows.spaces if intake.typed_keys else ())
        return placed, {
            table: layout.meta(self._own_fields(table, keys), types[table])
            for table, layout in layouts.items()
        }

    def _own_fields(self, table: str, keys: KeyMap) -> list[pa.Field]:
        dense = keys.ids == "dense"
        if table == "edges":
            removals = any(rows.has_removals for rows in self.intake.rows) or (
                self.base is not None and "removed_at" in self.earlier[table].schema.names
            )
            names = ["eid", "src", "dst", *["src_key", "dst_key"] * dense, "type", "weight"]
            names += ["time"] * self.temporal + ["removed_at"] * removals
        elif table == "nodes":
            names = ["id", *["key"] * dense, "type", "weight", "declared"]
        else:
            names = ["eid", "id", "type", "time"]
        key = pa.type_for_alias(keys.key_type)
        return [
            pa.field(name, key if "key" in name else _OWN_TYPES.get(name, pa.int64()))
            for name in names
        ]

    def _undeclared_nodes(self, keys: KeyMap, schema: pa.Schema) -> Assembled:
        intake, result = self.intake, Assembled()

        def tables() -> Iterator[pa.Table]:
            for batch in keys.undeclared(max(1024, self.job.settings.chunk_bytes // 64)):
                spaces = batch["space"].to_numpy()
                types = spaces
                if not intake.typed_keys:
                    number = -1 if intake.from_records else intake.node_types.default()
                    types = np.full(len(spaces), number, np.int32)
                result.counts += count_types(types)
                declared = ~np.isin(spaces, list(intake.declared_spaces))
                yield pa.table(
                    [batch["id"], batch["key"], types, np.ones(len(types)), declared],
                    ["id", "key", "type", "weight", "declared"],
                )

        result.runs = self._assembler("nodes", schema).runs(tables())
        return result

    def _assembler(self, table: str, schema: pa.Schema) -> Assembler:
        return Assembler(table, schema, self.time_unit, self.job.work.scratch, self.job.settings)

    def _write_table(
        self, table: str, stored: TableMeta, chunks: Sequence[PlacedRows], done: Assembled
    ) -> TableMeta:
        job = self.job
        grouped = groups(chunks, _cost, job.settings.part_bytes_for(sum(map(_cost, chunks))))
        assembled = job.map(self._assembler(table, stored.schema), grouped)
        tracked = job.reporter.track(f"Sorting {table}", assembled, len(grouped)) if grouped else ()
        for more, group in zip(tracked, grouped, strict=True):
            done.add(more)
            for chunk in group:
                chunk.staged.path.unlink()
                chunk.staged.mentions_path.unlink()
        self.intake.rejects += done.rejects
        self.counts.setdefault(table, Counter()).update(done.counts)
        files = [
            *(self.earlier[table].files if table in self.earlier else ()),
            *write_table(job, table, stored.schema, done.runs),
            *write_table(job, table, stored.schema, done.replacing, replaces=True),
        ]
        stored_columns = self.earlier[table].schema if table in self.earlier else None
        if not (done.runs or done.replacing) and stored.schema != stored_columns:
            files.append(
                write_parquet(job.work, table, 0, stored.schema, [])
            )  # SQL needs the columns
        return replace(stored, files=tuple(files))

    def _write_rejects(self) -> TableMeta | None:
        earlier = self.earlier.get("rejects")
        if not self.intake.rejects:
            return earlier
        file = write_parquet(
            self.job.work, "rejects", 0, REJECTS, map(unspill, self.intake.rejects)
        )
        self.job.reporter.notice(
            f"{file.rows:,} bad {'row was' if file.rows == 1 else 'rows were'} skipped. To see "
            "where and why: SELECT * FROM rejects"
        )
        return TableMeta(REJECTS, (*(earlier.files if earlier else ()), file))


def _cost(chunk: PlacedRows) -> int:
    return sorting_cost(
        chunk.staged.size + _OWN_BYTES_A_ROW * chunk.staged.count, chunk.staged.count
    )


def _is_temporal(rows: Sequence[StagedRows], base: Meta | None) -> bool:
    timed = next((each.origin for each in rows if each.timed), None)
    static = next((each.origin for each in rows if each.timed is False), None)
    if base is not None:
        timed, static = ("the dataset", static) if base.temporal else (timed, "the dataset")
    if timed and static:
        raise InputError(
            f"There are times in {timed} but none in {static}. Either every edge table has a time "
            "column (a constant will do), or no table has one."
        )
    return timed is not None


def _time_unit(rows: Sequence[StagedRows], base: Meta | None) -> TimeDeltaDG:
    if base is not None:
        return base.time_unit
    return finest({each.time_unit for each in rows if each.time_unit is not None})
