"""From keys to ids: by a flag for each key where keys are ids, else out of core, in DuckDB.

A mention is one chunk's use of a key. A node table has one for each row, so that a node that is
declared twice shows.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgraph.exceptions import InputError
from arrowgraph.storage.connection import Database
from arrowgraph.storage.key_index import KeyIndex
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch, Spill
from arrowgraph.storage.sql import quote_text, read_parquet
from arrowgraph.writing.job import Job
from arrowgraph.writing.staging import StagedRows

# For each mention: the node's id, whether the dataset had it before, and whether this mention
# declares a node that is declared already.
MAPPED = np.dtype([("id", np.int64), ("known", bool), ("repeated", bool)])
_BATCH_ROWS = 1 << 16
FILE_BITS = 32
_BYTES_A_MENTION = 64  # in DuckDB's hash table, beside the key


@dataclass(frozen=True)
class Ids:
    """Where one chunk's mentions lie in the file of `MAPPED` rows.

    `codes` has, for each key column, each row's place among them. A node table needs none.
    """

    path: Path
    start: int
    count: int
    codes: Spill | None = None

    def read(self) -> np.ndarray:
        return np.fromfile(self.path, MAPPED, self.count, offset=self.start * MAPPED.itemsize)


@dataclass(frozen=True)
class _Mentions:
    """A Parquet file of one chunk's mentions, in order of first appearance."""

    path: Path
    count: int
    size: int
    codes: Spill | None


def mapped_keys(
    job: Job,
    database: Database,
    chunks: Sequence[StagedRows],
    previous: Snapshot | None,
    ids: str | None,
    typed_keys: bool,
) -> KeptKeys | KeyMap:
    """The nodes that `chunks` mention, beside those of the `previous` version.

    `ids` is "keep", "dense", "if possible" or None. With `typed_keys`, a key space is a type.
    """
    if not chunks:
        nothing = KeptKeys(chunks, np.zeros(0, bool))
        nothing.ids = "keep" if ids == "keep" else "dense"
        if previous is not None:
            nothing.key_type, nothing.max_id = previous.meta.key_type, previous.meta.max_node_id
        return nothing
    if previous is None and (flags := _key_flags(job, chunks, ids)) is not None:
        return KeptKeys(chunks, flags)
    return KeyMap(job, database.cursor(), chunks, previous, ids, typed_keys)


class KeptKeys:
    """A `KeyMap` for a new dataset whose keys are its ids, or for no rows at all.

    `flags` is true at each key.
    """

    ids: Literal["keep", "dense"] = "keep"
    key_type: Literal["int64", "string"] = "int64"

    def __init__(self, chunks: Sequence[StagedRows], flags: np.ndarray) -> None:
        self._chunks, self._undeclared, self.max_id = chunks, flags, len(flags) - 1

    def write_ids(self, path: Path) -> list[Ids | None]:
        found: list[Ids | None] = [None] * len(self._chunks)
        with path.open("wb") as file:
            for number, chunk in enumerate(self._chunks):
                if chunk.table == "nodes":
                    keys = chunk.read()[0][0].to_numpy()
                    mapped = np.zeros(len(keys), MAPPED)
                    mapped["id"], mapped["repeated"] = keys, True
                    distinct, first = np.unique(keys, return_index=True)
                    mapped["repeated"][first] = ~self._undeclared[distinct]
                    self._undeclared[distinct] = False
                    found[number] = Ids(path, file.tell() // MAPPED.itemsize, len(keys))
                    file.write(mapped.tobytes())
        return found

    def undeclared(self, rows: int) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(self._undeclared), rows):
            if len(ids := start + np.flatnonzero(self._undeclared[start : start + rows])):
                spaces = np.full(len(ids), self._chunks[0].spaces[0], np.int32)
                yield pa.record_batch([ids, ids, spaces], ["id", "key", "space"])

    def replaced_ids(self) -> str | None:
        return None


class KeyMap:
    """Any keys, of any number of key spaces. The arguments are as for `mapped_keys`."""

    def __init__(
        self,
        job: Job,
        cursor: duckdb.DuckDBPyConnection,
        chunks: Sequence[StagedRows],
        previous: Snapshot | None,
        ids: str | None,
        typed_keys: bool,
    ) -> None:
        self._cursor, self._chunks, self._previous = cursor, chunks, previous
        self._is_final = "false" if job.settings.mode == "upsert" else "declared IS TRUE"
        self.key_type = key_type_of(chunks, previous, ids)
        self._mentions = list(job.map(partial(_list_mentions, job.scratch), chunks))
        key = "BIGINT" if self.key_type == "int64" else "VARCHAR"
        files = read_parquet((each.path for each in self._mentions), by_name=key == "VARCHAR")
        cursor.execute("SET preserve_insertion_order = false")
        mentions = f"""(
            SELECT (file_index::BIGINT << {FILE_BITS}) + file_row_number AS mention,
                space, key::{key} AS key, declares
            FROM {files})"""
        size = sum(_BYTES_A_MENTION * each.count + each.size for each in self._mentions)
        self._folder = job.work.scratch / "buckets"
        self._buckets = bucketed(
            cursor, mentions, -(-size // job.settings.database_bytes), self._folder
        )
        index = KeyIndex(previous, scratch=job.work.scratch) if previous else None
        for number, bucket in enumerate(self._buckets):
            seen = f"""
                SELECT space, key, min(mention) AS first_mention,
                    min(mention) FILTER (declares) AS declaration
                FROM {bucket} GROUP BY ALL"""
            looked_up = job.scratch.new_path(".parquet")
            if index is None:
                seen = f"SELECT *, NULL::BIGINT AS known_id, NULL::BOOL AS declared FROM ({seen})"
            else:
                _look_up(index, cursor.sql(seen).to_arrow_reader(_BATCH_ROWS), looked_up)
                seen = f"FROM {read_parquet([looked_up])}"
            cursor.execute(f"""
                {"INSERT INTO seen" if number else "CREATE TABLE seen AS"}
                SELECT *, {number} AS bucket FROM ({seen})""")
            looked_up.unlink(missing_ok=True)
        self.ids: Literal["keep", "dense"] = "keep" if self._keeps(ids, typed_keys) else "dense"
        self._assign()

    @property
    def max_id(self) -> int:
        before = self._previous.meta.max_node_id if self._previous else -1
        return int(max(before, self._row("SELECT max(id) FROM mapped")[0]))

    def write_ids(self, path: Path) -> list[Ids | None]:
        """Each chunk's ids; None where its keys are its ids and it declares no node."""
        looked_up = [self.ids == "dense" or chunk.table == "nodes" for chunk in self._chunks]
        sizes = [each.count * used for each, used in zip(self._mentions, looked_up, strict=True)]
        starts = np.cumsum([0, *sizes])
        with path.open("wb") as file:  # a write to a map would crash on a full disk
            for done in range(0, starts[-1], _BATCH_ROWS):
                file.write(bytes(min(_BATCH_ROWS, starts[-1] - done) * MAPPED.itemsize))
        for batch in self._mapped_mentions():
            mention = batch["mention"].to_numpy()
            places = starts[mention >> FILE_BITS] + (mention & ((1 << FILE_BITS) - 1))
            mapped = np.memmap(path, MAPPED, "r+")  # afresh, so that written pages are let go
            for name in MAPPED.names or ():
                mapped[name][places] = batch[name].to_numpy(zero_copy_only=False)
        shutil.rmtree(self._folder, ignore_errors=True)
        for each, used in zip(self._mentions, looked_up, strict=True):
            each.path.unlink()
            if each.codes and not used:
                each.codes.discard()
        return [
            Ids(path, int(start), each.count, each.codes) if used else None
            for start, each, used in zip(starts, self._mentions, looked_up, strict=False)
        ]

    def undeclared(self, rows: int) -> Iterator[pa.RecordBatch]:
        """`id`, `key` and `space` of each new node that no row declares. After `write_ids`."""
        query = "SELECT id, key, space FROM mapped WHERE known_id IS NULL AND declaration IS NULL"
        yield from self._cursor.sql(query).to_arrow_reader(rows)

    def replaced_ids(self) -> str | None:
        """A query for the stored nodes that get a new row, if there are any."""
        query = f"""
            SELECT known_id FROM mapped
            WHERE known_id IS NOT NULL AND declaration IS NOT NULL AND NOT ({self._is_final})"""
        return query if self._previous and self._row(f"{query} LIMIT 1") else None

    def _mapped_mentions(self) -> Iterator[pa.RecordBatch]:
        for number, bucket in enumerate(self._buckets):
            yield from self._cursor.sql(f"""
                SELECT mention, id, known_id IS NOT NULL AS known,
                    declares AND ({self._is_final} OR mention <> declaration) AS repeated
                FROM {bucket} JOIN (FROM mapped WHERE bucket = {number}) USING (space, key)
                WHERE {"true" if self.ids == "dense" else "declares"}
            """).to_arrow_reader(_BATCH_ROWS)

    def _keeps(self, asked: str | None, typed_keys: bool) -> bool:
        if asked == "dense" or self.key_type == "string":
            return False
        count, lowest, highest, spaces = self._row(
            "SELECT count(*), min(key), max(key), count(DISTINCT space) FROM seen"
        )
        if asked != "keep":
            return bool(spaces == 1 and lowest >= 0 and _dense_enough(asked, count, highest))
        if lowest < 0:
            mention = self._row("SELECT min(first_mention) FROM seen WHERE key < 0")[0]
            origin = self._chunks[mention >> FILE_BITS].origin
            raise cannot_keep(origin, f"the key {lowest} is negative", self._previous)
        shared = typed_keys and self._row(f"""
            SELECT key, max(first_mention) FROM seen WHERE known_id IS NULL GROUP BY key
            HAVING count(*) > 1 {"OR bool_or(taken)" if self._previous else ""} LIMIT 1""")
        if shared:
            origin = self._chunks[shared[1] >> FILE_BITS].origin
            raise cannot_keep(origin, f"two node types have the key {shared[0]}", self._previous)
        return True

    def _assign(self) -> None:
        if self.ids == "keep":
            self._cursor.execute("CREATE VIEW mapped AS SELECT *, key AS id FROM seen")
            return
        last = self._previous.meta.max_node_id if self._previous else -1
        self._cursor.execute(f"""
            CREATE TABLE mapped AS
                SELECT *, {last} + row_number() OVER (ORDER BY first_mention) AS id
                FROM seen WHERE known_id IS NULL
                UNION ALL SELECT *, known_id FROM seen WHERE known_id IS NOT NULL;
            DROP TABLE seen""")

    def _row(self, query: str) -> tuple[Any, ...]:
        return next(iter(self._cursor.execute(query).fetchall()), ())


def _look_up(index: KeyIndex, seen: pa.RecordBatchReader, path: Path) -> None:
    """Write the rows of `seen` with their stored nodes' `known_id` and `declared`, or nulls.

    A key is `taken` if it is a stored node's id.
    """
    added = {"known_id": pa.int64(), "declared": pa.bool_(), "taken": pa.bool_()}
    schema = pa.schema([*seen.schema, *added.items()])
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, schema, **options) as writer:
        for batch in seen:
            keys, spaces = batch["key"], batch["space"].to_numpy()
            if index.meta.typed_keys and index.meta.ids == "dense":
                ids, declared = np.empty(len(keys), np.int64), np.empty(len(keys), bool)
                for space in np.unique(spaces).tolist():
                    rows = np.flatnonzero(spaces == space)
                    ids[rows], _, declared[rows] = index.find(keys.take(rows), [space])
                new = ids < 0
            else:
                ids, types, declared = index.find(keys)
                new = (ids < 0) | (index.meta.typed_keys & (types != spaces))
            found = [pa.array(ids, mask=new), pa.array(declared, mask=new), pa.array(ids >= 0)]
            writer.write_batch(pa.record_batch([*batch.columns, *found], schema))


def _dense_enough(asked: str | None, count: int, highest: int) -> bool:
    """Unless asked for, keys are kept only if they fill half of 0..highest."""
    return asked is not None or 2 * count > highest


def _key_flags(job: Job, chunks: Sequence[StagedRows], asked: str | None) -> np.ndarray | None:
    """Which numbers are keys, if the keys are to be kept and are small enough for that."""
    ranges = [chunk.key_range for chunk in chunks if chunk.key_range is not None]
    spaces = {space for chunk in chunks for space in chunk.spaces}
    if asked == "dense" or len(ranges) < len(chunks) or len(spaces) > 1:
        return None
    lowest, highest = int(np.min(ranges)), int(np.max(ranges))
    most = sum(chunk.count * len(chunk.spaces) for chunk in chunks)
    room = min(job.settings.database_bytes, _BYTES_A_MENTION * most)
    if lowest < 0 or highest >= room or not _dense_enough(asked, most, highest):
        return None
    flags = np.zeros(highest + 1, bool)

    def flag(chunk: StagedRows) -> None:
        for keys in chunk.read()[0]:
            flags[keys.to_numpy()] = True

    list(job.map_here(flag, chunks))
    return flags if _dense_enough(asked, int(np.count_nonzero(flags)), highest) else None


def _list_mentions(scratch: Scratch, chunk: StagedRows) -> _Mentions:
    columns, spaces = chunk.read()[0], np.array(chunk.spaces, np.int32)
    keys, space_of, spilled = columns[0], np.repeat(spaces[0], chunk.count), None
    if chunk.table != "nodes":
        apart = len(set(spaces)) > 1
        encoded = list(map(pc.dictionary_encode, columns if apart else [pa.concat_arrays(columns)]))
        sizes = [len(each.dictionary) for each in encoded]
        codes = np.concatenate([each.indices.to_numpy() for each in encoded])
        if apart:
            codes[chunk.count :] += sizes[0]
        # Row by row, the source before the destination.
        places = np.arange(len(codes), dtype=np.int32).reshape(chunk.count, -1).T.ravel()
        first = np.full(sum(sizes), len(codes), np.int32)
        np.minimum.at(first, codes, places)
        order = np.argsort(first)
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order), dtype=np.int32)
        keys = pa.concat_arrays([each.dictionary for each in encoded]).take(order)
        space_of = np.repeat(spaces[: len(sizes)], sizes)[order]
        by_column = np.split(rank[codes], len(columns))
        spilled = scratch.put(pa.table(by_column, [""] * len(columns)))
    mentions = pa.table(
        {"space": space_of, "key": keys, "declares": pa.repeat(spilled is None, len(keys))}
    )
    path = scratch.new_path(".parquet")
    pq.write_table(
        mentions, path, compression="none", use_dictionary=["space"], write_statistics=False
    )
    return _Mentions(path, len(mentions), mentions.nbytes, spilled)


def bucketed(
    cursor: duckdb.DuckDBPyConnection, mentions: str, count: int, folder: Path
) -> list[str]:
    """FROM expressions that share out the mentions by key.

    DuckDB's aggregate spills, but still runs out of memory on input ten times its limit.
    """
    if count < 2:
        return [mentions]
    cursor.execute(f"""
        COPY (SELECT *, hash(key) % {count} AS bucket FROM {mentions}) TO {quote_text(str(folder))}
        (FORMAT parquet, PARTITION_BY bucket, COMPRESSION uncompressed, ROW_GROUP_SIZE 32768,
            DICTIONARY_SIZE_LIMIT 0)""")
    return [read_parquet(sorted(bucket.iterdir())) for bucket in sorted(folder.iterdir())]


def key_type_of(
    chunks: Sequence[StagedRows], previous: Snapshot | None, ids: str | None
) -> Literal["int64", "string"]:
    text = next((chunk for chunk in chunks if chunk.text_key is not None), None)
    if text is None:
        if previous is not None:
            return previous.meta.key_type
        return "string" if ids != "keep" and _awaits_text(chunks) else "int64"
    problem = f"the key {text.text_key!r} is not a plain 64-bit integer"
    if previous is not None and previous.meta.key_type == "int64":
        raise InputError(
            f"{text.origin}: {problem}, as all keys of the dataset are. Correct it, or convert all "
            "the files together with --overwrite."
        )
    if ids == "keep":
        raise cannot_keep(text.origin, problem, previous)
    return "string"


def _awaits_text(chunks: Sequence[StagedRows]) -> bool:
    """Whether foreign keys are text, and their parents' rows are all still to come."""
    present = {chunk.type_labels[0] for chunk in chunks if chunk.table == "nodes"}
    return any(
        column.is_link
        and column.field.type == pa.string()
        and chunk.links[column.field.name] not in present
        for chunk in chunks
        for column in chunk.columns
    )


def cannot_keep(origin: str, problem: str, previous: Snapshot | None) -> InputError:
    advice = "Convert all the files again with --overwrite and" if previous else "Use"
    return InputError(
        f'{origin}: {problem}, so keys cannot be kept as ids. {advice} --ids dense (ids="dense").'
    )
