"""Checking that a dataset's files are whole and agree with meta.json and with each other."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import DatasetError, StoreError
from arrowgraph.storage.connection import Database
from arrowgraph.storage.files import checksum
from arrowgraph.storage.live_rows import LiveRows
from arrowgraph.storage.meta import ALWAYS
from arrowgraph.storage.meta_file import META_NAME, encode
from arrowgraph.storage.sizes import format_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.versions import with_published_binaries
from arrowgraph.writing.sorting import gathered, is_sorted

_PROBLEMS_SHOWN = 50
_CHUNK_BYTES = 32 << 20


@dataclass(frozen=True)
class Verified:
    """What `verify` read and found whole."""

    files: int
    bytes: int

    def __str__(self) -> str:
        return f"OK: {self.files:,} files ({format_size(self.bytes)}) are whole and agree."


def verify(snapshot: Snapshot, memory_limit: int | str | None = None) -> Verified:
    """Raise a `DatasetError` that names every problem, if there is one."""
    snapshot = with_published_binaries(snapshot)
    files = snapshot.meta.files
    problems = list(_file_problems(snapshot))
    if not problems:  # what damaged files hold would only repeat it
        with Database(memory_limit=memory_limit) as database:
            problems = [
                *(
                    each
                    for table in snapshot.meta.tables
                    for each in _row_problems(snapshot, table)
                ),
                *_graph_problems(snapshot, database.cursor()),
                *_binary_problems(snapshot, database.cursor()),
            ]
    if not problems:
        return Verified(len(files), sum(file.size for file in files))
    snapshot.check_stored()
    if (more := len(problems) - _PROBLEMS_SHOWN) > 0:
        problems[_PROBLEMS_SHOWN:] = [f"and {more:,} more"]
    listed = "".join(f"\n  {problem}" for problem in problems)
    raise DatasetError(
        f"{snapshot.path} is damaged:{listed}\nRestore these files, or convert the source again."
    )


def _file_problems(snapshot: Snapshot) -> Iterator[str]:
    files = snapshot.meta.files
    for file, size in zip(files, snapshot.sizes(files), strict=True):
        try:
            if size is None:
                yield f"{file.path} is missing"
            elif size != file.size:
                yield f"{file.path} has {size:,} bytes, not {file.size:,}"
            elif checksum(snapshot.path / file.path) != file.checksum:
                yield f"{file.path} does not have the checksum that it was written with"
        except StoreError:
            raise
        except OSError as error:
            yield f"{file.path} cannot be read: {error}"


@contextmanager
def _local_binaries(snapshot: Snapshot) -> Iterator[Path]:
    """A folder with the binaries, which are read through memory maps."""
    if isinstance(snapshot.path, Path):
        yield snapshot.path
        return
    with tempfile.TemporaryDirectory(prefix="arrowgraph-") as name:
        (Path(name) / META_NAME).write_bytes(encode(snapshot.meta.deepgnn))
        for file in snapshot.meta.binary_files:
            with (snapshot.path / file.path).reaching() as (files, path):
                files.get_file(path, str(Path(name, file.path)))
        yield Path(name)


def _row_problems(snapshot: Snapshot, table: str) -> Iterator[str]:
    """Each file's count and time range, and the order within one commit's files."""
    stored = snapshot.meta.tables[table]
    wanted = {"nodes": ["id"], "rejects": ["row"]}.get(table, ["time", "eid"])
    keys = [name for name in wanted if name in stored.schema.names]
    for _, files in groupby(stored.files, lambda file: (file.version, file.replaces)):
        last = [np.empty(0, np.int64)] * len(keys)
        for file in files:
            if table == "nodes":  # one commit of format 1 may have written two series
                last = [np.empty(0, np.int64)]
            rows, ordered, times = 0, True, []
            for batch in snapshot.scan(table, keys, [file]):
                columns = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
                ordered &= is_sorted([np.append(*pair) for pair in zip(last, columns, strict=True)])
                last, rows = [column[-1:] for column in columns], rows + batch.num_rows
                if keys[0] == "time" and len(timed := columns[0][columns[0] != ALWAYS]):
                    times += [timed.min(), timed.max()]
            if rows != file.rows:
                yield f"{file.path} has {rows:,} rows, and meta.json says {file.rows}"
            if not ordered and table != "rejects":
                yield f"{file.path} is not in order of {' and '.join(keys)}"
            if (min(times, default=None), max(times, default=None)) != (
                file.min_time,
                file.max_time,
            ):
                yield f"{file.path} has another time range than meta.json says"


def _graph_problems(snapshot: Snapshot, cursor: duckdb.DuckDBPyConnection) -> Iterator[str]:
    meta, nodes = snapshot.meta, snapshot.table_sql("nodes")
    for table, counts in (("nodes", meta.node_counts), ("edges", meta.edge_counts)):
        query = f"SELECT type, count(*) FROM {snapshot.table_sql(table)} WHERE type >= 0 GROUP BY 1"
        if dict(cursor.sql(query).fetchall()) != {
            n: count for n, count in enumerate(counts) if count
        }:
            yield f"{table}/ has other counts by type than meta.json says"
    query = f"SELECT count(*), count(DISTINCT id), count(*) FILTER (id <= {meta.max_node_id})"
    if cursor.sql(f"{query} FROM {nodes}").fetchall() != [(meta.tables["nodes"].rows,) * 3]:
        yield "nodes/ repeats an id, or has other ids than meta.json says"
    for table in (name for name in meta.tables if name not in ("nodes", "rejects")):
        source, rows = snapshot.table_sql(table), meta.tables[table].rows
        used = meta.tables[table].eids_used
        if used == rows:  # equal sums of hashes show that they are 0..n-1, without sorting them
            expected = f"SELECT sum(hash(range)) FROM range({rows})"
            query = f"SELECT sum(hash(eid)) FROM {source} EXCEPT {expected}"
            if cursor.sql(query).fetchall():
                yield f"{table}/ does not have each eid from 0 to {rows - 1:,} once"
        elif not _has_distinct_eids(snapshot, table):
            yield f"{table}/ does not have {rows:,} distinct eids below {used:,}"
        if meta.temporal:
            untimed = cursor.sql(f'SELECT count(*) - count("time") FROM {source}').fetchall()[0][0]
            if table == "edges" and untimed != meta.timeless_edges:
                yield f"edges/ has {untimed:,} rows without a time, unlike what meta.json says"
            found = cursor.sql(f'SELECT min("time"), max("time") FROM {source}').fetchall()[0]
            if (
                meta.tables[table].deletes
                and untimed < rows
                and found != meta.tables[table].time_span
            ):
                yield f"{table}/ has another time range than meta.json says"
        for end in ("src", "dst") if table == "edges" else ("id",):
            query = f"SELECT e.{end} FROM {source} e ANTI JOIN {nodes} n ON e.{end} = n.id LIMIT 1"
            for (stray,) in cursor.sql(query).fetchall():
                yield f"{table}/ has the {end} {stray}, which is not in nodes/"


def _has_distinct_eids(snapshot: Snapshot, table: str) -> bool:
    """It takes a bit for each `eid`; counting them in SQL would take many bytes."""
    stored = snapshot.meta.tables[table]
    seen, rows = np.zeros(stored.eids_used // 8 + 1, np.uint8), 0
    for batch in LiveRows(snapshot, table).scan(["eid"]):
        eids = batch["eid"].to_numpy()
        if eids.min() < 0 or eids.max() >= stored.eids_used:
            return False
        np.bitwise_or.at(seen, eids >> 3, (1 << (eids & 7)).astype(np.uint8))
        rows += len(eids)
    distinct = sum(int(np.unpackbits(part).sum()) for part in np.array_split(seen, 64))
    return rows == distinct == stored.rows


def _binary_problems(snapshot: Snapshot, cursor: duckdb.DuckDBPyConnection) -> Iterator[str]:
    meta = snapshot.meta
    if meta.deepgnn is None:
        return
    from arrowgraph.binary.folder import read_graph_meta
    from arrowgraph.binary.layout import PartitionFiles
    from arrowgraph.binary.mapped import Partition
    from arrowgraph.binary.records import partition_records
    from arrowgraph.writing.binaries import binary_records

    try:
        partitions = range(len(meta.deepgnn["partitions"]))
        with _local_binaries(snapshot) as folder:
            described = read_graph_meta(folder)  # once: meta.json grows with the partitions
            mapped = (Partition(PartitionFiles(folder, each), described) for each in partitions)
            chunks = (partition_records(each, _CHUNK_BYTES) for each in mapped)
            found = _digests(cursor, chain.from_iterable(chunks))
    except (DatasetError, FileNotFoundError, KeyError) as error:
        yield f"the binaries cannot be read: {error}"
        return
    tables = ("nodes", "edges")
    expected = _digests(
        cursor,
        (
            each
            for name in tables
            for each in binary_records(snapshot, name, meta.tables[name].files)
        ),
    )
    for kind in ("node", "edge"):
        if found[kind] != expected[kind]:
            yield f"the binaries' {kind}s are not those of {kind}s/"
        counts = dict(enumerate(meta.deepgnn[f"{kind}_count_per_type"]))
        held = {number: count for number, (count, _) in found[kind].items()}
        if {n: count for n, count in counts.items() if count} != held or sum(
            held.values()
        ) != meta.deepgnn[f"{kind}_count"]:
            yield f"the binaries have other {kind} counts than meta.json says"


def _digests(
    cursor: duckdb.DuckDBPyConnection, tables: Iterable[pa.Table]
) -> dict[str, dict[int, tuple[int, int]]]:
    """For nodes and for edges, each type's count and a hash of its records in any order."""
    digests: dict[str, dict[int, tuple[int, int]]] = {"node": {}, "edge": {}}
    for records in gathered(tables, _CHUNK_BYTES):  # a query for each small append would be slow
        cursor.register("records", pa.concat_tables(records))
        # The binaries keep a node's weight only approximately, in its alias table.
        rows = cursor.sql("""
            SELECT if(dst = -1, 'node', 'edge'), type, count(*), sum(hash(
                src, dst, if(dst = -1, NULL, hash(weight::FLOAT, created_at, removed_at)),
                slot_sizes, payload
            )) FROM records GROUP BY 1, 2""").fetchall()
        for kind, number, count, digest in rows:
            before = digests[kind].get(number, (0, 0))
            digests[kind][number] = (before[0] + count, before[1] + digest)
    return digests
