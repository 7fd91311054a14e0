"""Which staged rows are new, which replace a stored row, and which are outdated or deletes.

Of all that is ever said about a key, the highest sequence wins. A delete wins a tie, and is
remembered, so the outcome does not depend on the order of arrival.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.rows.checked import Screen
from arrowgraph.reading.source import counted
from arrowgraph.storage.connection import Database
from arrowgraph.storage.feature_types import is_text
from arrowgraph.storage.meta import RowKey
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name, read_parquet
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.deleted_nodes import DeletedNodes
from arrowgraph.writing.job import Job
from arrowgraph.writing.key_map import FILE_BITS, bucketed
from arrowgraph.writing.key_spaces import row_key_of
from arrowgraph.writing.removal import DELETES, Removal
from arrowgraph.writing.staging import NEW, OUTDATED, Staged, StagedRows, stage_rejects

# A row's fate is NEW, OUTDATED, the `eid` that it takes over, or one of these.
_DROPPED, _REPEATED = -3, -4
_BYTES_A_ROW = 96  # in DuckDB's hash table, beside the key


@dataclass
class _Feed:
    """The rows and deletes of one write that share their keys."""

    table: str
    key: RowKey
    chunks: list[StagedRows] = field(default_factory=list)


def settle_keys(
    job: Job, catalog: Catalog, staged: Staged, database: Database, removal: Removal | None
) -> DeletedNodes | None:
    """Leave in `staged` the rows to write, mark those that go, and update the catalog's keys."""
    feeds: dict[tuple[str, int], _Feed] = {}
    for chunk in (*staged.rows, *staged.deletes):
        if (place := row_key_of(chunk, catalog, job.settings.mode)) is not None:
            key = catalog.row_keys[chunk.table][place]
            feed = feeds.setdefault((chunk.table, place), _Feed(chunk.table, key))
            feed.key = key
            feed.chunks.append(chunk)
    if not feeds and not any(key.deleted for key in catalog.row_keys["nodes"]):
        return None
    job.reporter.stage("Matching row keys")
    matcher = _Matcher(job, catalog, staged, database.cursor(), removal)
    for table in ("nodes", "edges"):  # a deleted node decides about its edges
        for (name, place), feed in feeds.items():
            if name == table:
                matcher.settle(feed, place)
        if table == "nodes":
            matcher.follow_deleted_nodes()
    staged.rows = list(matcher.rows_left())
    matcher.remember_deletes()
    matcher.report()
    if lingering := matcher.deleted.settle(staged.rows):
        job.reporter.notice(
            f"{counted(lingering, 'deleted node')} kept without columns, for edges whose sequence "
            "is higher than the delete's. ds.delete(..., table='nodes') removes both."
        )
    return matcher.deleted


class _Matcher:
    def __init__(
        self,
        job: Job,
        catalog: Catalog,
        staged: Staged,
        cursor: duckdb.DuckDBPyConnection,
        removal: Removal | None,
    ) -> None:
        self._job, self._catalog, self._staged = job, catalog, staged
        self._cursor, self._removal = cursor, removal
        self._old: Snapshot | None = job.work.previous if catalog.base else None
        self._appends = job.settings.mode == "append"
        self._settled: dict[int, StagedRows | None] = {}
        self._deletes: dict[tuple[str, int], list[str]] = {}  # queries for `key` and `sequence`
        self._counts = Counter[str]()
        self.deleted = DeletedNodes(cursor, catalog, self._old, removal)

    def settle(self, feed: _Feed, place: int) -> None:
        chunks, scratch = feed.chunks, self._job.scratch
        if self._appends and (deletes := [each for each in chunks if each.is_deletes]):
            raise ArgumentError(
                f"{deletes[0].origin} has deletes, and an append only adds rows. Use --upsert "
                '(mode="upsert").'
            )
        sequenced = {bool(chunk.keyed and chunk.keyed.sequence) for chunk in chunks}
        if len(sequenced) > 1:
            raise ArgumentError("Give a sequence to all tables of one type, or to none of them.")
        self._note_other_sequence(feed, place)
        if self._all_are_new(feed):
            return
        paths, size, is_text_key = [], 0, False
        for chunk in chunks:
            mentions = self._mentions(chunk)
            paths.append(scratch.new_path(".parquet"))
            pq.write_table(mentions, paths[-1], compression="none", use_dictionary=False)
            size += mentions.nbytes + _BYTES_A_ROW * chunk.count
            is_text_key |= is_text(mentions["key"].type)
        column = self._key_column(feed)
        if self._old is not None and column is not None:
            kind = self._old.meta.tables[feed.table].schema.field(column).type
            is_text_key |= not pa.types.is_signed_integer(kind)
        key_type = "VARCHAR" if is_text_key else "BIGINT"
        rows = f"""(
            SELECT (file_index::BIGINT << {FILE_BITS}) + file_row_number AS place,
                key::{key_type} AS key, sequence, deletes
            FROM {read_parquet(paths, by_name=True)})"""
        starts = np.cumsum([0, *(chunk.count for chunk in chunks)])
        with (path := scratch.new_path()).open("wb") as file:  # a map would crash on a full disk
            for chunk in chunks:
                file.write(np.full(chunk.count, NEW, np.int64).data)
        fates = np.memmap(path, np.int64, "r+")
        buckets = -(-size // self._job.settings.database_bytes)
        try:
            for bucket in bucketed(self._cursor, rows, buckets, scratch.new_path()):
                self._judge(feed, place, bucket, key_type, sequenced == {True})
                for batch in self._fates(feed, bucket, sequenced == {True}):
                    places, decided = (each.to_numpy() for each in batch.columns)
                    fates[starts[places >> FILE_BITS] + places % (1 << FILE_BITS)] = decided
        except (duckdb.BinderException, duckdb.ConversionException) as error:
            raise InputError(
                f"{chunks[0].origin}: its sequence cannot be compared with the earlier ones "
                f"({str(error).splitlines()[0]}). Give the column one type throughout."
            ) from None
        for chunk, start, mentioned in zip(chunks, starts, paths, strict=False):
            self._apply(chunk, np.array(fates[start : start + chunk.count]))
            mentioned.unlink()

    def follow_deleted_nodes(self) -> None:
        for place, query in () if self._appends else self.deleted.follow():
            self._deletes.setdefault(("edges", place), []).append(query)

    def rows_left(self) -> Iterator[StagedRows]:
        for chunk in self._staged.rows:
            if id(chunk) in self._settled:
                left = self._settled[id(chunk)]
            else:
                left = chunk.only(~self._orphans(chunk), self._job.scratch)
            if left is not None:
                yield left

    def remember_deletes(self) -> None:
        for (table, place), queries in self._deletes.items():
            rows = self._cursor.sql(" UNION ALL ".join(queries)).to_arrow_reader()
            parts = map(pa.table, rows)
            file = write_parquet(
                self._job.work, DELETES, place, rows.schema, parts, kind=f"{table}-keys"
            )
            keys = self._catalog.row_keys[table]
            if file.rows:
                keys[place] = replace(keys[place], deleted=(*keys[place].deleted, file))

    def report(self) -> None:
        causes = {
            "known": "the dataset has had the same row key before. To replace rows, use --upsert "
            '(mode="upsert")'
            if self._appends
            else "the same key has had a sequence as high or higher",
            "orphans": "each names a node that a change feed has deleted",
        }
        for name, cause in causes.items():
            if self._counts[name]:
                self._job.reporter.notice(f"{counted(self._counts[name], 'row')} skipped: {cause}.")

    def _note_other_sequence(self, feed: _Feed, place: int) -> None:
        earlier = self._old.meta.tables[feed.table].row_keys[place:][:1] if self._old else ()
        for key in (key for key in earlier if key.sequence not in (None, feed.key.sequence)):
            self._job.reporter.notice(
                f"The sequence was {key.sequence!r}, and is now {feed.key.sequence!r}. A stored "
                "row without that is replaced by any row of its key, however old, and the "
                "remembered deletes keep their old sequences."
            )

    def _all_are_new(self, feed: _Feed) -> bool:
        """A first load's integer keys are told apart far faster by a sort than by a hash table."""
        if self._key_column(feed) or feed.key.deleted or self.deleted or feed.table == "nodes":
            return False
        too_many = 16 * sum(each.count for each in feed.chunks) > self._job.settings.database_bytes
        if too_many or any(each.is_deletes for each in feed.chunks):
            return False
        columns = [each.key_and_sequence()[0] for each in feed.chunks]
        if not all(pa.types.is_signed_integer(each.type) for each in columns):
            return False
        keys = np.concatenate([each.to_numpy() for each in columns])
        keys.sort()
        return not (keys[1:] == keys[:-1]).any()

    def _mentions(self, chunk: StagedRows) -> pa.Table:
        key, sequence = chunk.key_and_sequence()
        deletes = self._orphans(chunk) | chunk.is_deletes
        if sequence is None:
            sequence = pa.repeat(0, chunk.count)
        return pa.table({"key": key, "sequence": sequence, "deletes": deletes})

    def _orphans(self, chunk: StagedRows) -> np.ndarray:
        found = self.deleted.orphans(chunk)
        self._counts["orphans"] += int(found.sum())
        return found

    def _judge(self, feed: _Feed, place: int, bucket: str, key_type: str, sequenced: bool) -> None:
        """Make `verdicts`: for each key its best row, whether that wins, and the stored number."""
        cursor, table = self._cursor, feed.table
        # Twice the place, and 1 for a delete.
        best = "2 * place + deletes::INTEGER"
        best = f"arg_max({best}, (sequence, deletes, place))" if sequenced else f"min({best})"
        # A node's delete takes edges even if it loses, so it is remembered then too.
        outlasts = table == "nodes" and sequenced
        last_delete = "max(sequence) FILTER (deletes)" if outlasts else "NULL::BIGINT"
        # With nothing stored, a key that comes once is simply new.
        matters = self._key_column(feed) or feed.key.deleted or table == "nodes"
        cursor.execute(f"""
            CREATE OR REPLACE TABLE best AS
            SELECT * EXCLUDE (best), best // 2 AS place, best % 2 = 1 AS deletes FROM (
                SELECT key, {best} AS best, max(sequence) AS sequence, count(*) AS mentions,
                    {last_delete} AS last_delete
                FROM {bucket} GROUP BY key
            ) WHERE {"true" if matters else "mentions > 1 OR best % 2 = 1"}""")
        found = self._find_stored(feed, key_type, sequenced)
        number = "id" if table == "nodes" else "eid"
        source, wins, is_news = "best", ["true"], "true"
        if found:
            source += f""" LEFT JOIN (
                SELECT key, min({number}) AS number, max(sequence) AS stored FROM found GROUP BY key
            ) USING (key)"""
            if self._appends and table == "edges":
                wins.append("number IS NULL")
            elif sequenced and not self._appends:
                wins.append("coalesce(sequence > stored OR deletes AND sequence = stored, true)")
        if self._old is not None and feed.key.deleted and sequenced:
            for file in feed.key.deleted:
                self._old.check_checksum(file)
            source += f""" LEFT JOIN (
                SELECT key AS text, max(sequence) AS deleted
                FROM {self._old.files_sql(feed.key.deleted)}
                WHERE key IN (SELECT key::VARCHAR FROM best) GROUP BY key
            ) ON text = key::VARCHAR"""
            wins.append("coalesce(sequence > deleted, true)")
            is_news = "coalesce(last_delete > deleted, true)"
        won = " AND ".join(wins)
        new_delete = f"CASE WHEN {won} AND deletes AND {sequenced} THEN sequence END"
        if outlasts:
            new_delete = f"CASE WHEN {is_news} THEN last_delete END"
        cursor.execute(f"""
            CREATE OR REPLACE TABLE verdicts AS
            SELECT best.*, {"number" if found else "NULL::BIGINT"} AS number,
                {"stored" if found else "sequence"} AS stored, {won} AS wins,
                {new_delete} AS new_delete
            FROM {source}; DROP TABLE best""")
        self._act(feed, place, found, sequenced)

    def _act(self, feed: _Feed, place: int, found: bool, sequenced: bool) -> None:
        cursor, table = self._cursor, feed.table
        if found and self._removal is not None:
            # A node that stays is marked when its new row has its id.
            going = "wins AND deletes" if table == "nodes" else "wins"
            self._removal.mark_rows(
                table,
                f"""SELECT * EXCLUDE (key, sequence) FROM found
                WHERE key IN (SELECT key FROM verdicts WHERE {going})""",
            )
        if table == "nodes" and not self._appends:
            self.deleted.note(place, sequenced)
        if cursor.sql("FROM verdicts WHERE new_delete IS NOT NULL LIMIT 1").fetchall():
            queries = self._deletes.setdefault((table, place), [])
            name = f"deleted_{table}_{place}_{len(queries)}"
            cursor.execute(f"""
                CREATE TABLE {name} AS SELECT key::VARCHAR AS key, new_delete AS sequence
                FROM verdicts WHERE new_delete IS NOT NULL""")
            queries.append(f"FROM {name}")
        query = "SELECT coalesce(sum(mentions), 0) FROM verdicts WHERE NOT wins"
        self._counts["known"] += cursor.sql(query).fetchall()[0][0]

    def _find_stored(self, feed: _Feed, key_type: str, sequenced: bool) -> bool:
        """Make `found`, the live rows with a key of `best`, if there can be any."""
        old, column = self._old, self._key_column(feed)
        if old is None or self._removal is None or column is None:
            return False
        names = old.meta.tables[feed.table].schema.names
        stored = [feed.key.sequence] if sequenced and feed.key.sequence in names else []
        old.check_contents(feed.table, list(dict.fromkeys([column, *map(str, stored)])))
        sequence = quote_name(str(stored[0])) if stored else "(SELECT sequence FROM best LIMIT 0)"
        key = f"stored.{quote_name(column)}::{key_type}"
        self._cursor.execute(f"""
            CREATE OR REPLACE TABLE found AS
            SELECT {self._removal.columns(feed.table)}, {key} AS key, {sequence} AS sequence
            FROM {old.table_sql(feed.table, located=True)} stored
            WHERE {self._of_types(feed.table, feed.key)} AND {key} IN (SELECT key FROM best)""")
        return True

    def _fates(self, feed: _Feed, bucket: str, sequenced: bool) -> pa.RecordBatchReader:
        """The place and fate of each row that is not simply new."""
        # An outdated edge still brings its nodes, as it would have if it had come in time.
        brings_nodes = feed.table == "edges" and sequenced and not self._appends
        loses = OUTDATED if brings_nodes else _DROPPED
        return self._cursor.sql(f"""
            SELECT row.place, (CASE
                WHEN row.place != best.place THEN {loses if sequenced else _REPEATED}
                WHEN row.deletes OR NOT wins THEN {loses}
                ELSE coalesce({"number" if feed.table == "edges" else "NULL"}, {NEW}) END)::BIGINT
            FROM {bucket} row JOIN (
                FROM verdicts WHERE mentions > 1 OR deletes OR NOT wins OR number IS NOT NULL
            ) best USING (key)""").to_arrow_reader()

    def _apply(self, chunk: StagedRows, fates: np.ndarray) -> None:
        job = self._job
        if (repeated := fates == _REPEATED).any():
            screen = Screen(chunk.origin, chunk.unit, chunk.read()[1]["row"].to_numpy())
            reason = "without a sequence a key may come only once, and another row has the key"
            screen.refuse(repeated, reason, chunk.key_and_sequence()[0])
            self._staged.rejects += stage_rejects(
                screen.rejects, chunk.unit, job.scratch, job.settings.skip_errors
            )
        if not chunk.is_deletes:
            self._settled[id(chunk)] = chunk.only(fates >= OUTDATED, job.scratch, fates)

    def _key_column(self, feed: _Feed) -> str | None:
        """The stored column to look keys up in, if any row has one."""
        if self._old is None or not self._old.meta.tables[feed.table].rows:
            return None
        if feed.table == "nodes":
            return "key" if self._old.meta.ids == "dense" else "id"
        names = self._old.meta.tables["edges"].schema.names
        return feed.key.column if feed.key.column in names else None

    def _of_types(self, table: str, key: RowKey) -> str:
        if table == "nodes" and not self._catalog.typed_keys:
            return "true"
        return f"type IN ({', '.join(map(str, key.types)) or 'NULL'})"


def merged_deletes(job: Job, old: Snapshot, table: str) -> Sequence[RowKey]:
    """The table's row keys, each with one file of what it has deleted."""
    keys = list(old.meta.tables[table].row_keys)
    for place, key in enumerate(keys):
        if len(key.deleted) < 2:
            continue
        for file in key.deleted:
            old.check_checksum(file)
        with job.database() as database:
            query = f"SELECT key, max(sequence) AS sequence FROM {old.files_sql(key.deleted)}"
            rows = database.cursor().sql(f"{query} GROUP BY key").to_arrow_reader()
            parts = map(pa.table, rows)
            file = write_parquet(job.work, DELETES, place, rows.schema, parts, kind=f"{table}-keys")
        keys[place] = replace(key, deleted=(file,))
    return keys
