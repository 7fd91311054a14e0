"""From staged rows to the files and metadata of a new version."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.checked import REJECTS
from arrowgraph.reading.rows.ticks import ORDER_ONLY, finest
from arrowgraph.storage.connection import Database
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.live_rows import LiveRows
from arrowgraph.storage.meta import DataFile, Meta, TableMeta, span_of
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Spill
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.assembly import (
    Assembled,
    Assembler,
    PlacedRows,
    count_types,
    merged_nodes,
    write_table,
)
from arrowgraph.writing.binaries import RecordSorter, outdates_binaries, with_binaries, withdrawn
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.deleted_nodes import DeletedNodes
from arrowgraph.writing.job import Job, groups
from arrowgraph.writing.key_map import Ids, KeptKeys, KeyMap, mapped_keys
from arrowgraph.writing.key_spaces import check_key_names
from arrowgraph.writing.layout import Layout
from arrowgraph.writing.links import Linker
from arrowgraph.writing.removal import Removal, joined
from arrowgraph.writing.row_keys import settle_keys
from arrowgraph.writing.schema import check_widening
from arrowgraph.writing.sorting import Run, remove_runs, sorting_cost
from arrowgraph.writing.staging import Staged, StagedRows
from arrowgraph.writing.type_schemas import TypeSchemas

_OWN_TYPES = {"type": pa.int32(), "weight": pa.float64(), "declared": pa.bool_()}
_OWN_BYTES_A_ROW = 24  # what ids and defaults add to a staged row


def write_version(job: Job, catalog: Catalog, staged: Staged) -> Meta | None:
    """Write the files for `staged` on top of the catalog's base version. None: nothing changes."""
    settle_roles(catalog, staged)
    with job.database() as database:
        previous = job.work.previous if catalog.base and not catalog.base.is_blank else None
        removal = None if previous is None else Removal(job, previous, database)
        writer = VersionWriter(job, catalog, staged, previous, removal)
        writer.deleted = settle_keys(job, catalog, staged, database, removal)
        meta = writer.write(database)
    return None if _is_same(meta, catalog.base) else writer.with_binaries(meta)


class VersionWriter:
    def __init__(
        self,
        job: Job,
        catalog: Catalog,
        staged: Staged,
        previous: Snapshot | None,
        removal: Removal | None,
    ) -> None:
        base = previous.meta if previous else None
        self.previous, self.removal = previous, removal
        self.withdraws = self.outdated = False
        self.deleted: DeletedNodes | None = None
        self.job, self.catalog, self.staged, self.base = job, catalog, staged, base
        self.record_runs: list[Run] = []
        self.next_eid = Counter[str]()
        self.schemas = TypeSchemas(catalog, base)
        self.earlier: Mapping[str, TableMeta] = base.tables if base else {}
        # Nodes alone do not say whether a graph has times.
        timed = base if base and (base.temporal or _has_static_edges(base)) else None
        self.temporal = _is_temporal(staged.rows, timed)
        self.time_unit = _time_unit(staged.rows, timed) if self.temporal else ORDER_ONLY
        self.counts = {
            "nodes": Counter(dict(enumerate(base.node_counts if base else ()))),
            "edges": Counter(dict(enumerate(base.edge_counts if base else ()))),
        }

    def write(self, database: Database) -> Meta:
        job, catalog, base = self.job, self.catalog, self.base
        job.reporter.stage("Mapping keys")
        previous, removal = self.previous, self.removal
        keys = self._mapped_keys(database)
        placed, tables = self._place(keys, keys.write_ids(job.scratch.new_path()))
        self._note_new_node_types()
        undeclared = self._undeclared_nodes(keys, tables["nodes"].schema)
        max_id = keys.max_id
        if previous is not None and removal is not None:
            check_widening(previous, tables)
            if replaced := keys.replaced_ids():
                removal.mark("nodes", f"id IN ({replaced})")
            self.outdated = outdates_binaries(previous.meta, tables) or (
                self.temporal != previous.meta.temporal
            )
        self._write_tables(database, tables, placed, undeclared)
        if rejects := self._write_rejects():
            tables["rejects"] = rejects
        meta = Meta(
            dataset_id=catalog.base.dataset_id if catalog.base else uuid.uuid4().hex,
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
            node_schemas=self.schemas.nodes(),
            relations=self.schemas.relations(),
        )
        meta = removal.applied(meta) if removal else meta
        return _now_timeless(meta) if base and self.temporal and not base.temporal else meta

    def _write_tables(
        self,
        database: Database,
        tables: dict[str, TableMeta],
        placed: Mapping[str, Sequence[PlacedRows]],
        undeclared: Assembled,
    ) -> None:
        """Give each of `tables` its files. The nodes go first, since their links add edges."""
        job, previous, removal = self.job, self.previous, self.removal
        sorter = RecordSorter.of(job, dict(tables), self.temporal)
        for table in sorted(tables, key=lambda name: name != "nodes"):
            linked = self._linked(database, tables) if table == "edges" else Assembled()
            if previous is not None and removal is not None:
                self.withdraws = previous.meta.deepgnn is None or removal.outdates_binaries
            if not (removal and any(map(removal.is_marked, tables))):
                database.close()  # sorting needs the memory
            extends = job.settings.binary and not (self.withdraws or self.outdated)
            has_records = extends and table in ("nodes", "edges")
            resort = partial(sorter.of_rows, table) if has_records else None
            done = undeclared if table == "nodes" else Assembled()
            done = self._assembled(table, tables[table], placed[table], done)
            done.add(linked)
            tables[table] = self._write_table(table, tables[table], done, resort)

    def _linked(self, database: Database, tables: Mapping[str, TableMeta]) -> Assembled:
        if not self.catalog.edge_types.links:
            return Assembled()
        linker = Linker(
            self.job,
            self.catalog,
            database,
            tables["nodes"],
            self.previous,
            self.removal,
            self.next_eid["edges"],
        )
        assembler = self._assembler("edges", tables["edges"].schema)
        linked = linker.edges(self.schemas.relations(), assembler)
        self.next_eid["edges"] = linker.next_eid
        return linked

    def with_binaries(self, meta: Meta) -> Meta:
        job = self.job
        if not job.settings.binary or meta.is_blank:
            return meta
        if self.withdraws:
            return withdrawn(job, meta)
        if self.outdated:
            job.reporter.notice(
                "A feature is new or has widened, or times are new, so all binaries are written "
                "again."
            )
            return with_binaries(job, meta, extend=False)
        return with_binaries(job, meta, extend=True, runs=self.record_runs)

    def _note_new_node_types(self) -> None:
        """A misspelt type would leave the rows that an upsert was meant for as they are."""
        known = self.base.node_types if self.base and self.base.typed_keys else ()
        new = self.catalog.node_types.names[len(known) :]
        if known and new and self.job.settings.mode == "upsert":
            self.job.reporter.notice(
                f"The node type {', '.join(map(repr, new))} is new, so its rows replace none. If "
                f"you meant one of {', '.join(map(repr, known[:30]))}, restore version "
                f"{self.job.work.version - 1} and correct the name."
            )

    def _mapped_keys(self, database: Database) -> KeptKeys | KeyMap:
        catalog, rows = self.catalog, self.staged.rows
        rule = self.job.settings.ids or ("if possible" if catalog.from_records else None)
        if len(catalog.node_types.names) > 1 and any(each.links for each in rows):
            rule = rule or "dense"  # the parents may come later, with the same keys
        return mapped_keys(self.job, database, rows, self.previous, rule, catalog.typed_keys)

    def _place(
        self, keys: KeptKeys | KeyMap, ids: Sequence[Ids | None]
    ) -> tuple[dict[str, list[PlacedRows]], dict[str, TableMeta]]:
        """Settle each table's layout, and each chunk's place in it."""
        catalog, notify = self.catalog, self.job.reporter.notice
        names = ("edges", "nodes", *self.earlier, *(rows.table for rows in self.staged.rows))
        placed: dict[str, list[PlacedRows]] = {name: [] for name in names if name != "rejects"}
        # Node events and labels have the types of nodes.
        in_use = {kind: set(+counts) for kind, counts in self.counts.items()}
        types = {table: in_use["edges" if table == "edges" else "nodes"] for table in placed}
        layouts = {
            table: Layout(table, self.earlier.get(table), types[table], catalog, notify)
            for table in placed
        }
        next_eid = Counter({table: stored.eids_used for table, stored in self.earlier.items()})
        for rows, own_ids in zip(self.staged.rows, ids, strict=True):
            known = catalog.edge_types if rows.table == "edges" else catalog.node_types
            numbers = [known.number(label, rows.origin) for label in rows.type_labels]
            merges = rows.table == "nodes" and self.job.settings.mode == "upsert"
            columns = layouts[rows.table].add(rows, numbers, merges=merges)
            if merges and not (catalog.typed_keys or rows.from_records):  # they keep their types
                for number in sorted(in_use["nodes"] - {*numbers}):
                    layouts["nodes"].add(rows, [number], merges=True)
            check_key_names(rows, columns, catalog)
            self.schemas.add(rows, numbers, columns)
            placed[rows.table].append(
                PlacedRows(rows, columns, numbers, next_eid[rows.table], own_ids)
            )
            next_eid[rows.table] += rows.count - rows.unnumbered
            types[rows.table].update(numbers)
            in_use["nodes"].update(rows.spaces if catalog.typed_keys else ())
        self.next_eid = next_eid
        for text in self.schemas.untimed_notices() if self.temporal else ():
            notify(text)
        types["edges"].update(each.type for each in self.schemas.relations() if each.link)
        placed["nodes"] = [
            replace(each, lacks_time=not each.staged.has_created_at)
            if any(map(self.schemas.is_timed, each.types))
            else each
            for each in placed["nodes"]
        ]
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
            names += [CREATED_AT] * self.catalog.has_created_at
        else:
            earlier = self.earlier.get(table)
            keyed = dense and (earlier is None or "id_key" in earlier.schema.names)
            names = ["eid", "id", *["id_key"] * keyed, "type", "time"]
        key = pa.type_for_alias(keys.key_type)
        return [
            pa.field(name, key if "key" in name else _OWN_TYPES.get(name, pa.int64()))
            for name in names
        ]

    def _undeclared_nodes(self, keys: KeptKeys | KeyMap, schema: pa.Schema) -> Assembled:
        catalog, result = self.catalog, Assembled()

        def tables() -> Iterator[pa.Table]:
            new = keys.undeclared(max(1024, self.job.settings.chunk_bytes // 64))
            bare = self.deleted.bare_nodes(new) if self.deleted else zip(new, repeat(False))
            for batch, is_deleted in bare:
                spaces = batch["space"].to_numpy()
                types = spaces
                if not catalog.typed_keys:
                    number = -1 if catalog.from_records else catalog.node_types.default()
                    types = np.full(len(spaces), number, np.int32)
                result.counts += count_types(types)
                declared = ~np.isin(spaces, list(catalog.declared_spaces)) & (not is_deleted)
                yield pa.table(
                    [batch["id"], batch["key"], types, np.ones(len(types)), declared],
                    ["id", "key", "type", "weight", "declared"],
                )

        result.runs = self._assembler("nodes", schema).runs(tables())
        return result

    def _assembler(self, table: str, schema: pa.Schema) -> Assembler:
        return Assembler(table, schema, self.time_unit, self.job.scratch, self.job.settings)

    def _assembled(
        self, table: str, stored: TableMeta, chunks: Sequence[PlacedRows], done: Assembled
    ) -> Assembled:
        job = self.job
        grouped = groups(chunks, _cost, job.settings.part_bytes_for(sum(map(_cost, chunks))))
        assembled = job.map(self._assembler(table, stored.schema), grouped)
        tracked = job.reporter.track(f"Sorting {table}", assembled, len(grouped)) if grouped else ()
        for more, group in zip(tracked, grouped, strict=True):
            done.add(more)
            for chunk in group:
                chunk.discard()
        return done

    def _write_table(
        self,
        table: str,
        stored: TableMeta,
        done: Assembled,
        resort: Callable[[pa.Table], list[Run]] | None,
    ) -> TableMeta:
        job = self.job
        self.staged.rejects += done.rejects
        replacing = [run for runs in done.replacing.values() for run in runs]
        if table == "nodes" and replacing:
            done.runs += self._assembler(table, stored.schema).runs(self._merged(stored, done))
            remove_runs(replacing)
            replacing = []
        self.counts.setdefault(table, Counter()).update(done.counts)
        earlier = self.earlier.get(table, TableMeta(pa.schema([])))
        files: list[DataFile] = []
        for replaces, runs in ((True, replacing), (False, done.runs)):
            new, records = write_table(
                job, table, stored.schema, runs, replaces=replaces, resort=resort
            )
            files += new
            self.record_runs += records
        if not files and stored.schema != earlier.schema:  # SQL takes the columns from the files
            files.append(write_parquet(job.work, table, 0, stored.schema, []))
        counted = earlier.next_eid is not None or replacing
        return replace(
            stored,
            files=(*earlier.files, *files),
            deletes=earlier.deletes,
            row_keys=tuple(self.catalog.row_keys.get(table, ())),
            next_eid=self.next_eid[table] if counted else None,
            live_span=earlier.live_span and joined(earlier.live_span, span_of(files)),
        )

    def _merged(self, stored: TableMeta, done: Assembled) -> Iterator[pa.Table]:
        assert self.previous is not None and self.removal is not None
        old = LiveRows(self.previous, "nodes").scan(files=self.removal.files("nodes"))
        for rows in merged_nodes(old, stored.schema, done.replacing):
            done.counts += count_types(rows["type"].to_numpy())
            yield rows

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


def _is_same(meta: Meta, base: Meta | None) -> bool:
    if base is not None and meta.is_blank:  # its empty files are new each time
        return all(
            table.row_keys == base.tables[name].row_keys for name, table in meta.tables.items()
        )
    return base is not None and meta.tables == base.tables


def _cost(chunk: PlacedRows) -> int:
    return sorting_cost(
        chunk.staged.size + _OWN_BYTES_A_ROW * chunk.staged.count, chunk.staged.count
    )


def settle_roles(catalog: Catalog, staged: Staged) -> None:
    """Note that the dataset has graph records or creation times, if these rows bring them."""
    if staged.from_records:
        catalog.from_records = True
        catalog.declared_spaces.add(0)
    timed = next((rows for rows in staged.rows if rows.has_created_at), None)
    if timed is None or catalog.has_created_at:
        return
    stored = catalog.base.tables["nodes"].schema.names if catalog.base else ()
    if CREATED_AT in map(str.casefold, stored):
        raise InputError(
            f"{timed.origin}: the dataset's nodes have an ordinary column {CREATED_AT!r}, so they "
            "cannot get that role now. Convert all the tables again with --overwrite."
        )
    catalog.has_created_at = True


def _has_static_edges(base: Meta) -> bool:
    """Whether there are edges that nobody has called timeless."""
    are_timeless = base.knows_relations and all(r.link or r.timeless for r in base.relations)
    return bool(base.tables["edges"].eids_used) and not are_timeless


def _now_timeless(meta: Meta) -> Meta:
    """The files from before the graph had times lack that column, so they stay as they are."""

    def marked(files: Sequence[DataFile]) -> tuple[DataFile, ...]:
        return tuple(replace(f, timeless=f.rows or 0) if f.min_time is None else f for f in files)

    edges = meta.tables["edges"]
    edges = replace(edges, files=marked(edges.files), deletes=marked(edges.deletes))
    return replace(meta, tables={**meta.tables, "edges": edges})


def _is_temporal(rows: Sequence[StagedRows], base: Meta | None) -> bool:
    def named(each: StagedRows) -> str:
        types = [label for label in each.type_labels if isinstance(label, str)]
        return each.origin + (f" (type {types[0]!r})" if types else "")

    timed = next((named(each) for each in rows if each.timed), None)
    static = next((named(each) for each in rows if each.timed is False), None)
    if base is not None:
        timed, static = ("the dataset", static) if base.temporal else (timed, "the dataset")
    if timed and static:
        raise InputError(
            f"There are times in {timed} but none in {static}. Name each edge table's time column "
            "or, for edges that are always there, convert it with time=False."
        )
    return timed is not None


def _time_unit(rows: Sequence[StagedRows], base: Meta | None) -> TimeDeltaDG:
    if base is not None:
        return base.time_unit
    return finest({each.time_unit for each in rows if each.time_unit is not None})
