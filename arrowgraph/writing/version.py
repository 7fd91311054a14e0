"""From staged rows to the files and metadata of a new version."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.checked import REJECTS
from arrowgraph.reading.rows.ticks import ORDER_ONLY, finest
from arrowgraph.storage.meta import Meta, TableMeta
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.spill import Spill
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.assembly import Assembled, Assembler, PlacedRows, count_types, write_table
from arrowgraph.writing.binaries import RecordSorter, outdates_binaries, with_binaries
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.job import Job, groups
from arrowgraph.writing.key_map import Ids, KeptKeys, KeyMap, mapped_keys
from arrowgraph.writing.layout import Layout
from arrowgraph.writing.schema import check_widening
from arrowgraph.writing.sorting import Run, sorting_cost
from arrowgraph.writing.staging import Staged, StagedRows

_OWN_TYPES = {"type": pa.int32(), "weight": pa.float64(), "declared": pa.bool_()}
_OWN_BYTES_A_ROW = 24  # what ids and defaults add to a staged row


def write_version(job: Job, catalog: Catalog, staged: Staged) -> Meta:
    """Write the files for `staged`, added to the catalog's base version if there is one."""
    if staged.from_records:
        catalog.from_records = True
        catalog.declared_spaces.add(0)
    return _VersionWriter(job, catalog, staged).write()


class _VersionWriter:
    def __init__(self, job: Job, catalog: Catalog, staged: Staged) -> None:
        base = catalog.base
        self.job, self.catalog, self.staged, self.base = job, catalog, staged, base
        self.record_runs: list[Run] = []
        self.earlier: Mapping[str, TableMeta] = base.tables if base else {}
        self.temporal = _is_temporal(staged.rows, base)
        self.time_unit = _time_unit(staged.rows, base) if self.temporal else ORDER_ONLY
        self.counts = {
            "nodes": Counter(dict(enumerate(base.node_counts if base else ()))),
            "edges": Counter(dict(enumerate(base.edge_counts if base else ()))),
        }

    def write(self) -> Meta:
        job, catalog, base = self.job, self.catalog, self.base
        job.reporter.stage("Mapping keys")
        rule = job.settings.ids or ("if possible" if catalog.from_records else None)
        previous = job.work.previous if base else None
        with mapped_keys(job, self.staged.rows, previous, rule, catalog.typed_keys) as keys:
            placed, tables = self._place(keys, keys.write_ids(job.scratch.new_path()))
            if previous is not None:
                check_widening(previous, tables)
            undeclared = self._undeclared_nodes(keys, tables["nodes"].schema)
            self.counts["nodes"].subtract(dict(keys.replaced_types()))
            max_id = keys.max_id
        outdated = base is not None and outdates_binaries(base, tables)
        sorter = RecordSorter.of(job, dict(tables), self.temporal)
        for table, stored in tables.items():
            has_records = job.settings.binary and not outdated and table in ("nodes", "edges")
            resort = partial(sorter.of_rows, table) if has_records else None
            done = undeclared if table == "nodes" else Assembled()
            tables[table] = self._write_table(table, stored, placed[table], done, resort)
        if rejects := self._write_rejects():
            tables["rejects"] = rejects
        meta = Meta(
            dataset_id=base.dataset_id if base else uuid.uuid4().hex,
            version=job.work.version,
            base_version=base.base_version if base else job.work.version,
            temporal=self.temporal,
            time_unit=self.time_unit,
            ids=keys.ids,
            key_type=keys.key_type,
            typed_keys=catalog.typed_keys,
            max_node_id=max_id,
            node_types=tuple(catalog.node_types.names),
            edge_types=tuple(catalog.edge_types.names),
            node_counts=tuple(
                self.counts["nodes"][n] for n in range(len(catalog.node_types.names))
            ),
            edge_counts=tuple(
                self.counts["edges"][n] for n in range(len(catalog.edge_types.names))
            ),
            tables=tables,
            options=catalog.stored_options(),
            sources=tuple(catalog.sources),
            split=catalog.split,
            binary_files=base.binary_files if base else (),
            deepgnn=base.deepgnn if base else None,
        )
        if not job.settings.binary:
            return meta
        if outdated:
            job.reporter.notice(
                "A feature is new or has widened, so all binaries are written again."
            )
            return with_binaries(job, meta, extend=False)
        return with_binaries(job, meta, extend=True, runs=self.record_runs)

    def _place(
        self, keys: KeptKeys | KeyMap, ids: Sequence[Ids | None]
    ) -> tuple[dict[str, list[PlacedRows]], dict[str, TableMeta]]:
        """Settle each table's layout, and each chunk's place in it."""
        catalog = self.catalog
        names = ("edges", "nodes", *self.earlier, *(rows.table for rows in self.staged.rows))
        placed: dict[str, list[PlacedRows]] = {name: [] for name in names if name != "rejects"}
        # Node events and labels have the types of nodes.
        in_use = {kind: set(+counts) for kind, counts in self.counts.items()}
        types = {table: in_use["edges" if table == "edges" else "nodes"] for table in placed}
        layouts = {
            table: Layout(table, self.earlier.get(table), types[table], self.job.reporter.notice)
            for table in placed
        }
        next_eid = Counter({table: stored.rows for table, stored in self.earlier.items()})
        for rows, own_ids in zip(self.staged.rows, ids, strict=True):
            known = catalog.edge_types if rows.table == "edges" else catalog.node_types
            numbers = [known.number(label, rows.origin) for label in rows.type_labels]
            columns = layouts[rows.table].add(rows, numbers)
            placed[rows.table].append(
                PlacedRows(rows, columns, numbers, next_eid[rows.table], own_ids)
            )
            next_eid[rows.table] += rows.count
            types[rows.table].update(numbers)
            in_use["nodes"].update(rows.spaces if catalog.typed_keys else ())
        return placed, {
            table: layout.meta(self._own_fields(table, keys), types[table])
            for table, layout in layouts.items()
        }

    def _own_fields(self, table: str, keys: KeptKeys | KeyMap) -> list[pa.Field]:
        dense = keys.ids == "dense"
        if table == "edges":
            removals = any(rows.has_removals for rows in self.staged.rows) or (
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

    def _undeclared_nodes(self, keys: KeptKeys | KeyMap, schema: pa.Schema) -> Assembled:
        catalog, result = self.catalog, Assembled()

        def tables() -> Iterator[pa.Table]:
            for batch in keys.undeclared(max(1024, self.job.settings.chunk_bytes // 64)):
                spaces = batch["space"].to_numpy()
                types = spaces
                if not catalog.typed_keys:
                    number = -1 if catalog.from_records else catalog.node_types.default()
                    types = np.full(len(spaces), number, np.int32)
                result.counts += count_types(types)
                declared = ~np.isin(spaces, list(catalog.declared_spaces))
                yield pa.table(
                    [batch["id"], batch["key"], types, np.ones(len(types)), declared],
                    ["id", "key", "type", "weight", "declared"],
                )

        result.runs = self._assembler("nodes", schema).runs(tables())
        return result

    def _assembler(self, table: str, schema: pa.Schema) -> Assembler:
        return Assembler(table, schema, self.time_unit, self.job.scratch, self.job.settings)

    def _write_table(
        self,
        table: str,
        stored: TableMeta,
        chunks: Sequence[PlacedRows],
        done: Assembled,
        resort: Callable[[pa.Table], list[Run]] | None,
    ) -> TableMeta:
        job = self.job
        grouped = groups(chunks, _cost, job.settings.part_bytes_for(sum(map(_cost, chunks))))
        assembled = job.map(self._assembler(table, stored.schema), grouped)
        tracked = job.reporter.track(f"Sorting {table}", assembled, len(grouped)) if grouped else ()
        for more, group in zip(tracked, grouped, strict=True):
            done.add(more)
            for chunk in group:
                chunk.discard()
        self.staged.rejects += done.rejects
        self.counts.setdefault(table, Counter()).update(done.counts)
        files = list(self.earlier[table].files if table in self.earlier else ())
        for replaces, runs in ((False, done.runs), (True, done.replacing)):
            new, records = write_table(
                job, table, stored.schema, runs, replaces=replaces, resort=resort
            )
            files += new
            self.record_runs += records
        stored_columns = self.earlier[table].schema if table in self.earlier else None
        if not (done.runs or done.replacing) and stored.schema != stored_columns:
            # SQL takes the columns from the files.
            files.append(write_parquet(job.work, table, 0, stored.schema, []))
        return replace(stored, files=tuple(files))

    def _write_rejects(self) -> TableMeta | None:
        earlier = self.earlier.get("rejects")
        if not self.staged.rejects:
            return earlier
        file = write_parquet(
            self.job.work, "rejects", 0, REJECTS, map(Spill.read, self.staged.rejects)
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
