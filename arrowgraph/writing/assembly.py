"""Staged rows in their final form: as sorted runs, and those as Parquet files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.checked import Screen
from arrowgraph.reading.rows.ticks import column_to_unit
from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.features import single_array, take_rows
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.live_rows import among
from arrowgraph.storage.meta import ALWAYS, DataFile
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.snapshot import conform
from arrowgraph.storage.spill import Scratch, Spill
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.job import Job
from arrowgraph.writing.key_map import Ids
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sorting import Part, Run, plan_parts, remove_runs, write_runs
from arrowgraph.writing.staging import NEW, OUTDATED, StagedRows, stage_rejects

Given = frozenset[str]

_ENDS = {"edges": [("src", "src_key"), ("dst", "dst_key")], "nodes": [("id", "key")]}


@dataclass(frozen=True)
class PlacedRows:
    """A staged chunk, with its final column names, type numbers, first `eid` and ids.

    `lacks_time`: they are nodes without the `created_at` that their type has.
    """

    staged: StagedRows
    names: Sequence[str]
    types: Sequence[int]
    first_eid: int
    ids: Ids | None
    lacks_time: bool = False

    def discard(self) -> None:
        self.staged.spill.discard()
        if self.ids and self.ids.codes:
            self.ids.codes.discard()


@dataclass
class Assembled:
    """`counts` is by type. `replacing` has the rows that take a stored row's number.

    Of nodes, it has only the columns that they bring, which are its keys, and they are not counted.
    """

    runs: list[Run] = field(default_factory=list)
    replacing: dict[Given, list[Run]] = field(default_factory=dict)
    rejects: list[Spill] = field(default_factory=list)
    counts: Counter[int] = field(default_factory=Counter)

    def add(self, other: "Assembled") -> None:
        self.runs += other.runs
        for given, runs in other.replacing.items():
            self.replacing.setdefault(given, []).extend(runs)
        self.rejects += other.rejects
        self.counts += other.counts


def sort_keys(table: str, schema: pa.Schema, replaces: bool = False) -> list[str]:
    """New rows arrive in `eid` order and the sort is stable, so only others need a second key."""
    if table == "nodes":
        return ["id"]
    return ["time", *["eid"] * replaces] if "time" in schema.names else ["eid"]


@dataclass(frozen=True)
class Assembler:
    """The task that turns consecutive chunks of `table` into runs of `schema`."""

    table: str
    schema: pa.Schema
    time_unit: TimeDeltaDG
    scratch: Scratch
    settings: Settings

    def __call__(self, chunks: Sequence[PlacedRows]) -> Assembled:
        result = Assembled()
        replacing: dict[Given, list[pa.Table]] = {}

        def new_rows() -> Iterator[pa.Table]:
            for chunk in chunks:
                rows, replaces = self._rows(chunk, result)
                if replaces is not None and replaces.any():
                    replacing.setdefault(self._given(chunk), []).append(rows.filter(replaces))
                    rows = rows.filter(~replaces)
                yield rows

        result.runs = self.runs(new_rows())
        result.replacing = {
            given: self.runs(iter(tables), replaces=True) for given, tables in replacing.items()
        }
        return result

    def _given(self, chunk: PlacedRows) -> Given:
        if self.table != "nodes":
            return frozenset()
        own = {"weight", CREATED_AT} & {*chunk.staged.read()[1].schema.names}
        return frozenset({*chunk.names, *own, "declared", *["type"] * chunk.staged.from_records})

    def runs(self, tables: Iterator[pa.Table], *, replaces: bool = False) -> list[Run]:
        """Runs of tables that have some of the schema's columns."""
        # Absent columns take room as nulls, and narrow rows may share a table with very wide ones.
        step = max(
            1, self.settings.chunk_bytes // sum(_fixed_bytes(each.type) for each in self.schema)
        )
        pieces = (
            conform(table.slice(start, step), self.schema)
            for table in tables
            for start in range(0, table.num_rows, step)
        )
        keys = sort_keys(self.table, self.schema, replaces)
        return write_runs(pieces, keys, self.scratch, self.settings.part_bytes)

    def _rows(self, chunk: PlacedRows, result: Assembled) -> tuple[pa.Table, np.ndarray | None]:
        staged = chunk.staged
        keys, own, values = staged.read()
        screen = Screen(staged.origin, staged.unit, own["row"].to_numpy())
        ids = keys
        if chunk.ids is not None:
            mapped = chunk.ids.read()
            ids = [np.ascontiguousarray(mapped["id"])]
            if chunk.ids.codes is not None:
                ids = [ids[0][codes.to_numpy()] for codes in chunk.ids.codes.read().columns]
        types = np.array(chunk.types, np.int32)[own["type"].to_numpy()]
        columns = {
            "eid": np.arange(chunk.first_eid, chunk.first_eid + staged.count),
            "type": types,
            "weight": own["weight"] if "weight" in own.schema.names else np.ones(staged.count),
            "declared": pa.repeat(True, staged.count),
        }
        if staged.unnumbered:
            eids = own["eid"].to_numpy()
            columns["eid"] = np.where(
                eids == NEW, chunk.first_eid + np.cumsum(eids == NEW) - 1, eids
            )
        ends = _ENDS.get(self.table, [("id", "id_key")])
        for (id_name, key_name), end_ids, end_keys in zip(ends, ids, keys, strict=True):
            columns |= {id_name: end_ids, key_name: end_keys}
        if self.table == "edges" and "time" in self.schema.names:
            columns["time"] = np.broadcast_to(np.int64(ALWAYS), staged.count)
        for name in {"time", "removed_at", CREATED_AT} & {*own.schema.names} & {*self.schema.names}:
            columns[name] = column_to_unit(
                single_array(own[name]), staged.time_unit, self.time_unit, screen
            )
        for name, column in zip(chunk.names, values, strict=True):
            columns[name] = self._cast(column, name, staged.origin)
        rows, replaces = pa.table(columns), None
        if self.table == "nodes":
            screen.refuse(
                mapped["repeated"] & mapped["known"] & (self.settings.mode == "append"),
                'an append cannot change a node (--upsert or mode="upsert" can), and the dataset '
                "already has the node",
                keys[0],
            )
            screen.refuse(mapped["repeated"], "an earlier row already declares the node", keys[0])
            if chunk.lacks_time:
                reason = "its type has created_at, so that column must come with the new node"
                screen.refuse(~mapped["known"], reason, keys[0])
            result.rejects += stage_rejects(
                screen.rejects, staged.unit, self.scratch, self.settings.skip_errors
            )
            replaces = mapped["known"][screen.good]
            if not screen.good.all():
                rows, types = rows.filter(screen.good), types[screen.good]
            types = types[~replaces]
        elif staged.unnumbered:
            current = eids != OUTDATED
            rows, types, replaces = rows.filter(current), types[current], eids[current] != NEW
        result.counts += count_types(types)
        return rows, replaces

    def _cast(self, column: pa.ChunkedArray, name: str, origin: str) -> pa.ChunkedArray:
        wider = self.schema.field(name).type
        try:
            return column if column.type == wider else column.cast(wider)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(
                f"{origin}: column {name!r} holds {column.type} here and {wider} elsewhere, and "
                f"the one does not fit in the other ({error}). Give it one type in all files."
            ) from None


def write_table(
    job: Job,
    table: str,
    schema: pa.Schema,
    runs: Sequence[Run],
    *,
    keys: Sequence[str] = (),
    replaces: bool = False,
    resort: Callable[[pa.Table], list[Run]] | None = None,
) -> tuple[list[DataFile], list[Run]]:
    """One staged file for each part of the sorted rows, in order. The runs are used up.

    `resort` makes other runs of each file's rows while they are in memory, and those come back too.
    """
    size = job.settings.part_bytes_for(sum(run.cost for run in runs))
    parts = plan_parts(runs, keys or sort_keys(table, schema, replaces), size)
    task = partial(_write_part, job.work, table, schema, replaces, resort)
    written = job.run(f"Writing {table}", task, list(enumerate(parts)))
    remove_runs(runs)
    return [file for file, _ in written], [run for _, made in written for run in made]


def rewrite_table(
    job: Job, table: str, schema: pa.Schema, keys: Sequence[str], runs: Sequence[Run]
) -> list[DataFile]:
    """All the files of a table whose rows are `runs`. There is one at least, for the columns."""
    return write_table(job, table, schema, runs, keys=keys)[0] or [
        write_parquet(job.work, table, 0, schema, [])
    ]


def merged_nodes(
    stored: Iterable[pa.RecordBatch], schema: pa.Schema, replacing: Mapping[Given, Sequence[Run]]
) -> Iterator[pa.Table]:
    """The `stored` nodes that have a row in `replacing`, with the columns that it brings."""
    for batch in stored:
        ids = batch["id"].to_numpy()
        for given, run in ((given, run) for given, runs in replacing.items() for run in runs):
            if run.last_key[0] < ids[0] or run.first_key[0] > ids[-1]:
                continue
            new = run.spill.read()
            new_ids = single_array(new["id"]).to_numpy()
            if not (found := among(ids, new_ids)).any():
                continue
            old = conform(pa.table(batch.filter(found)), schema)
            new = take_rows(new, new_ids.searchsorted(ids[found]))
            columns = {name: (new if name in given else old)[name] for name in schema.names}
            # A node that graph records only mention has no type yet.
            columns["type"] = pc.if_else(pc.less(columns["type"], 0), new["type"], columns["type"])
            yield pa.table(columns, schema=schema)


def _write_part(
    work: Transaction,
    table: str,
    schema: pa.Schema,
    replaces: bool,
    resort: Callable[[pa.Table], list[Run]] | None,
    numbered: tuple[int, Part],
) -> tuple[DataFile, list[Run]]:
    number, part = numbered
    rows = part.read()
    file = write_parquet(work, table, number, schema, [rows], kind="replacing" * replaces)
    return replace(file, replaces=replaces), resort(rows) if resort else []


def count_types(types: np.ndarray) -> Counter[int]:
    if len(types) and types.min() == types.max() >= 0:
        return Counter({int(types[0]): len(types)})
    counts = np.bincount(types[types >= 0])
    return Counter({int(number): int(counts[number]) for number in np.flatnonzero(counts)})


def _fixed_bytes(kind: pa.DataType) -> int:
    """The room that a cell takes even when it is null."""
    if isinstance(kind, pa.FixedSizeListType):
        return int(kind.list_size * _fixed_bytes(kind.value_type))
    if pa.types.is_struct(kind):
        return sum(_fixed_bytes(child.type) for child in kind)
    return max(1, kind.bit_width // 8) if pa.types.is_primitive(kind) and kind != pa.null() else 4
