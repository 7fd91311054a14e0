"""From keys to ids, out of core, in DuckDB."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import duckdb
import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_text, read_parquet
from arrowgraph.writing.staging import StagedRows

# For each mention: the node's id, whether the dataset had it before, and whether this mention
# declares a node that is declared already.
MAPPED = np.dtype([("id", np.int64), ("known", bool), ("repeated", bool)])
_BATCH_ROWS = 1 << 16
_FILE_BITS = 32
_BYTES_A_MENTION = 64  # in DuckDB's hash table, beside the key


@dataclass(frozen=True)
class Ids:
    """Where one chunk's mentions lie in the file of `MAPPED` rows."""

    path: Path
    start: int
    count: int

    def read(self) -> np.ndarray:
        return np.fromfile(self.path, MAPPED, self.count, offset=self.start * MAPPED.itemsize)


class KeyMap:
    """The nodes that `chunks` mention, beside those of the `previous` version.

    `ids` is the rule that the user asked for, if any. With `typed_keys`, a key space is a type.
    `memory` is the bytes that the cursor's database may use.
    """

    def __init__(
        self,
        cursor: duckdb.DuckDBPyConnection,
        chunks: Sequence[StagedRows],
        previous: Snapshot | None,
        ids: str | None,
        typed_keys: bool,
        scratch: Path,
        memory: int,
    ) -> None:
        self._cursor, self._chunks, self._previous = cursor, chunks, previous
        self.key_type = _key_type(chunks, previous, ids)
        key = "BIGINT" if self.key_type == "int64" else "VARCHAR"
        files = read_parquet((chunk.mentions_path for chunk in chunks), by_name=key == "VARCHAR")
        known = f"""
            SELECT 0 AS space, NULL::{key} AS key, 0::BIGINT AS id, 0 AS type, false AS declared
            LIMIT 0"""
        if previous is not None:
            known = f"""
                SELECT {"type" if typed_keys else 0} AS space,
                    {"key" if previous.meta.ids == "dense" else "id"} AS key, id, type, declared
                FROM {previous.table_sql("nodes")}"""
        cursor.execute(f"SET preserve_insertion_order = false; CREATE VIEW known AS {known}")
        mentions = f"""(
            SELECT (file_index::BIGINT << {_FILE_BITS}) + file_row_number AS mention,
                space, key::{key} AS key, declares
            FROM {files})"""
        size = sum(_BYTES_A_MENTION * each.mentions + each.mentions_bytes for each in chunks)
        self._folder = scratch / "buckets"
        self._buckets = _bucketed(cursor, mentions, -(-size // memory), self._folder)
        for number, bucket in enumerate(self._buckets):
            cursor.execute(f"""
                {"INSERT INTO seen" if number else "CREATE TABLE seen AS"}
                SELECT new.*, known.id AS known_id, known.type AS known_type, known.declared,
                    {number} AS bucket
                FROM (
                    SELECT space, key, min(mention) AS first_mention,
                        min(mention) FILTER (declares) AS declaration
                    FROM {bucket} GROUP BY ALL
                ) new LEFT JOIN known USING (space, key)""")
        self.ids: Literal["keep", "dense"] = "keep" if self._keeps(ids, typed_keys) else "dense"
        self._assign()

    @property
    def max_id(self) -> int:
        before = self._previous.meta.max_node_id if self._previous else -1
        return int(max(before, self._row("SELECT max(id) FROM mapped")[0]))

    def write_ids(self, path: Path) -> list[Ids | None]:
        """Each chunk's ids; None where its keys are its ids and it declares no node."""
        looked_up = [self.ids == "dense" or chunk.table == "nodes" for chunk in self._chunks]
        sizes = [chunk.mentions * each for chunk, each in zip(self._chunks, looked_up, strict=True)]
        starts = np.cumsum([0, *sizes])
        with path.open("wb") as file:  # a write to a map would crash on a full disk
            for done in range(0, starts[-1], _BATCH_ROWS):
                file.write(bytes(min(_BATCH_ROWS, starts[-1] - done) * MAPPED.itemsize))
        for batch in self._mapped_mentions():
            mention = batch["mention"].to_numpy()
            places = starts[mention >> _FILE_BITS] + (mention & ((1 << _FILE_BITS) - 1))
            mapped = np.memmap(path, MAPPED, "r+")  # afresh, so that written pages are let go
            for name in MAPPED.names or ():
                mapped[name][places] = batch[name].to_numpy(zero_copy_only=False)
        shutil.rmtree(self._folder, ignore_errors=True)
        return [
            Ids(path, int(start), chunk.mentions) if is_looked_up else None
            for start, chunk, is_looked_up in zip(starts, self._chunks, looked_up, strict=False)
        ]

    def undeclared(self, rows: int) -> Iterator[pa.RecordBatch]:
        """`id`, `key` and `space` of each new node that no row declares."""
        query = "SELECT id, key, space FROM mapped WHERE known_id IS NULL AND declaration IS NULL"
        yield from self._cursor.sql(query).to_arrow_reader(rows)

    def replaced_types(self) -> list[tuple[int, int]]:
        """Each type, with a count, of the earlier undeclared nodes that are now declared."""
        return self._cursor.sql("""
            SELECT known_type, count(*) FROM mapped
            WHERE NOT declared AND declaration IS NOT NULL AND known_type >= 0 GROUP BY ALL
        """).fetchall()

    def _mapped_mentions(self) -> Iterator[pa.RecordBatch]:
        for number, bucket in enumerate(self._buckets):
            yield from self._cursor.sql(f"""
                SELECT mention, id, known_id IS NOT NULL AS known,
                    declares AND (declared IS TRUE OR mention <> declaration) AS repeated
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
            dense_enough = asked == "if possible" or 2 * count >= highest + 1
            return bool(spaces == 1 and lowest >= 0 and dense_enough)
        if lowest < 0:
            mention = self._row("SELECT min(first_mention) FROM seen WHERE key < 0")[0]
            origin = self._chunks[mention >> _FILE_BITS].origin
            raise _cannot_keep(origin, f"the key {lowest} is negative", self._previous)
        shared = typed_keys and self._row("""
            SELECT key, max(first_mention) FROM (
                SELECT key, first_mention FROM seen WHERE known_id IS NULL
                UNION ALL SELECT key, NULL FROM known
            ) GROUP BY key HAVING count(*) > 1 LIMIT 1""")
        if shared:
            origin = self._chunks[shared[1] >> _FILE_BITS].origin
            raise _cannot_keep(origin, f"two node types have the key {shared[0]}", self._previous)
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


def _bucketed(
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


def _key_type(
    chunks: Sequence[StagedRows], previous: Snapshot | None, ids: str | None
) -> Literal["int64", "string"]:
    text = next((chunk for chunk in chunks if chunk.text_key is not None), None)
    if text is None:
        return previous.meta.key_type if previous else "int64"
    problem = f"the key {text.text_key!r} is not a plain 64-bit integer"
    if previous is not None and previous.meta.key_type == "int64":
        raise InputError(
            f"{text.origin}: {problem}, as all keys of the dataset are. Correct it, or convert all "
            "the files together with --overwrite."
        )
    if ids == "keep":
        raise _cannot_keep(text.origin, problem, previous)
    return "string"


def _cannot_keep(origin: str, problem: str, previous: Snapshot | None) -> InputError:
    advice = "Convert all the files again with --overwrite and" if previous else "Use"
    return InputError(
        f'{origin}: {problem}, so keys cannot be kept as ids. {advice} --ids dense (ids="dense").'
    )
