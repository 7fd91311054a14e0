"""Taking rows out of the next version: by tombstones while they are few, else by rewriting."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa

from arrowgraph.storage.connection import Database
from arrowgraph.storage.live_rows import LiveRows, among
from arrowgraph.storage.meta import ALWAYS, DataFile, Meta, TableMeta, count_rows, span_of
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.snapshot import FILE, VERSION, Snapshot, tombstone_schema, with_always
from arrowgraph.writing.job import Job

DELETES = "deletes"  # the folder of tombstones, and of the keys that change feeds have deleted
# Every reader holds a table's tombstones in memory.
MOST_DEAD_SHARE = 0.1
_MOST_TOMBSTONES = 1 << 23

Span = tuple[int, int]


class Removal:
    """The live rows of `old` that are marked to go, each table's in `dead_<table>`."""

    def __init__(self, job: Job, old: Snapshot, database: Database) -> None:
        self._job, self._old, self._database = job, old, database
        self._marked: set[str] = set()

    def columns(self, table: str) -> str:
        """What `mark_rows` needs of a row, out of `table_sql(table, located=True)`."""
        stored = self._old.meta.tables[table]
        time = '"time"' if "time" in tombstone_schema(stored).names else 'NULL::BIGINT AS "time"'
        recorded = {"edges": "true", "nodes": "declared"}.get(table, "false")
        return f"{stored.number}, {time}, type, {recorded} AS in_binaries, {FILE}, {VERSION}"

    def mark(self, table: str, condition: str) -> None:
        """Mark the rows whose raw columns pass `condition`."""
        rows = self._old.table_sql(table, located=True)
        self.mark_rows(table, f"SELECT {self.columns(table)} FROM {rows} WHERE {condition}")

    def mark_rows(self, table: str, query: str) -> None:
        number = self._old.meta.tables[table].number
        self._database.cursor().execute(
            f"INSERT INTO dead_{table} FROM ({query}) ANTI JOIN dead_{table} USING ({number})"
            if table in self._marked
            else f"CREATE TABLE dead_{table} AS {query}"
        )
        self._marked.add(table)

    def mark_with_nodes(self, ids: str, *, but: str = "") -> None:
        """Mark the edges, events and labels of the nodes that the query `ids` gives."""
        for table in self._old.meta.tables.keys() - {"nodes", "rejects", but}:
            self._old.check_contents(table, ends_of(table))
            self.mark(table, " OR ".join(f"{end} IN ({ids})" for end in ends_of(table)))

    def is_marked(self, table: str) -> bool:
        """Whether the database holds a list of its rows, if only an empty one."""
        return table in self._marked

    def rows_left(self, table: str) -> str:
        """A FROM expression for the live rows that are not marked."""
        rows, number = self._old.table_sql(table), self._old.meta.tables[table].number
        if table not in self._marked:
            return rows
        return f"(FROM {rows} ANTI JOIN dead_{table} USING ({number}))"

    def count(self, table: str, condition: str = "true") -> int:
        if table not in self._marked:
            return 0
        return int(
            self._sql(f"SELECT count(*) FROM dead_{table} WHERE {condition}").fetchall()[0][0]
        )

    def files(self, table: str) -> list[DataFile]:
        """Those that hold a marked row."""
        places = self._sql(f"SELECT DISTINCT {FILE} FROM dead_{table} ORDER BY 1").fetchall()
        return [self._old.meta.tables[table].files[place] for (place,) in places]

    @property
    def outdates_binaries(self) -> bool:
        return any(self.count(table, "in_binaries") for table in ("nodes", "edges"))

    def applied(self, meta: Meta) -> Meta:
        """`meta`, whose tables begin with the files of `old`, without the marked rows."""
        counts = {"nodes": meta.node_counts, "edges": meta.edge_counts}
        for table in counts.keys() & self._marked:
            query = f"SELECT type, count(*) FROM dead_{table} GROUP BY 1"
            counts[table] = fewer(counts[table], Counter(dict(self._sql(query).fetchall())))
        tables = {
            table: self._without(table, stored) if self.count(table) else stored
            for table, stored in meta.tables.items()
        }
        return replace(
            meta, tables=tables, node_counts=counts["nodes"], edge_counts=counts["edges"]
        )

    def _without(self, table: str, stored: TableMeta) -> TableMeta:
        before = self._old.meta.tables[table]
        for file in self.files(table):  # DuckDB would not have noticed damage in what it marked
            self._old.check_checksum(file)
        if stored.number == "eid":
            stored = replace(stored, next_eid=stored.eids_used)
        dead = count_rows(before.files) - before.rows + self.count(table)
        # Format 1's replaced nodes have no tombstones, so they go now.
        if before.declaring or dead >= min(
            MOST_DEAD_SHARE * count_rows(stored.files), _MOST_TOMBSTONES
        ):
            return self._rewritten(table, stored)
        schema = tombstone_schema(stored)
        names = ", ".join(f'"{name}"' for name in schema.names[:-1])
        rows = self._sql(f"SELECT {names}, {VERSION} FROM dead_{table} ORDER BY 1").to_arrow_table()
        tombstones = rows.rename_columns(schema.names)
        span = None
        if "time" in schema.names:
            numbers, times = rows["eid"].to_numpy(), with_always(rows)["time"].to_numpy()
            span = span_without(self._old, table, times, lambda eids: among(eids, numbers))
            span = joined(span, span_of(stored.files[len(before.files) :]))
            if span is None and span_of(stored.files):  # only timeless edges stay
                return self._rewritten(table, stored)
        file = write_parquet(self._job.work, DELETES, 0, schema, [tombstones], kind=table)
        return replace(stored, deletes=(*stored.deletes, file), live_span=span)

    def _rewritten(self, table: str, stored: TableMeta) -> TableMeta:
        old, work = self._old, self._job.work
        before = old.meta.tables[table]
        dead = f"SELECT {stored.number}, {FILE} FROM dead_{table}"
        if before.deletes or before.declaring:
            dead += f"""
                UNION ALL SELECT {stored.number}, {FILE} FROM {old.stored_sql(table)}
                SEMI JOIN {old.tombstones_sql(table)} USING ({stored.number}, {VERSION})"""
        self._database.cursor().execute(f"CREATE TABLE gone_{table} AS {dead} ORDER BY {FILE}")
        counts = dict(self._sql(f"SELECT {FILE}, count(*) FROM gone_{table} GROUP BY 1").fetchall())
        partly = [
            place for place in sorted(counts) if counts[place] < count_rows([before.files[place]])
        ]
        rewritten = self._job.map_here(partial(self._rewrite, table), partly)
        tracked = self._job.reporter.track(f"Rewriting {table}", rewritten, len(partly))
        new = dict(zip(partly, tracked, strict=True))
        files = [
            new.get(place, file)
            for place, file in enumerate(stored.files)
            if place in new or place not in counts
        ]
        if not (new or stored.files[len(before.files) :]):  # SQL takes the columns from the files
            files.append(write_parquet(work, table, 0, stored.schema, [], kind="empty"))
        if before.declaring:
            files = [replace(file, replaces=False) for file in files]
        return replace(stored, files=tuple(files), deletes=(), live_span=None)

    def _rewrite(self, table: str, place: int) -> DataFile:
        stored = self._old.meta.tables[table]
        file = stored.files[place]
        self._old.check_checksum(file)  # or the damage would get a new checksum
        query = f"SELECT {stored.number} FROM gone_{table} WHERE {FILE} = {place}"
        dead = np.sort(self._sql(query).to_arrow_table().column(0).to_numpy())
        rows = (
            pa.table(batch).filter(~among(batch[stored.number].to_numpy(), dead))
            for batch in self._old.scan(table, files=[file])
        )
        return rewritten(self._job, file, place, stored.schema, rows)

    def _sql(self, query: str) -> duckdb.DuckDBPyRelation:
        return self._database.cursor().sql(query)


def rewritten(
    job: Job, file: DataFile, number: int, schema: pa.Schema, rows: Iterable[pa.Table]
) -> DataFile:
    """A staged file of `rows` to stand where `file` stood."""
    folder = file.path.partition("/")[0]
    new = write_parquet(job.work, folder, number, schema, rows, kind="rewritten")
    return replace(new, version=file.version, replaces=file.replaces)


def ends_of(table: str) -> list[str]:
    """The columns that hold node ids."""
    return ["src", "dst"] if table == "edges" else ["id"]


def fewer(counts: Sequence[int], removed: Counter[int]) -> tuple[int, ...]:
    return tuple(count - removed[number] for number, count in enumerate(counts))


def joined(*spans: Span | None) -> Span | None:
    times = [time for span in spans for time in span or ()]
    return (min(times), max(times)) if times else None


def span_without(
    snapshot: Snapshot, table: str, times: np.ndarray, goes: Callable[[np.ndarray], np.ndarray]
) -> Span | None:
    """The time span of the live rows but those, at `times`, for whose `eid`s `goes` is true.

    It reads only the files at an end that loses a row.
    """
    stored = snapshot.meta.tables[table]
    if (span := stored.time_span) is None:
        return None
    live, ends = LiveRows(snapshot, table), list(span)
    spans = [(own, file) for file in stored.files if (own := span_of([file]))]
    for side, sign in ((0, 1), (1, -1)):
        if not (times == span[side]).any():
            continue
        found: list[int] = []
        for own, file in sorted(spans, key=lambda each: sign * each[0][side]):
            if found and sign * own[side] >= min(found):
                break
            for batch in live.scan(["eid", "time"], [file]):
                left = batch["time"].to_numpy()[~goes(batch["eid"].to_numpy())]
                if len(left := left[left != ALWAYS]):
                    found.append(sign * int(left[-side]))
        if not found:
            return None
        ends[side] = sign * min(found)
    return ends[0], ends[1]
