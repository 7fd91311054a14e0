"""What a node's delete in a change feed does to the rows that name it, whenever they arrive.

It takes the edges whose sequence is not above its own, even if the node has come back since. While
the delete is its last word, a node is there only for later edges, and has no columns. Rows without
a sequence to compare go with the node, and are skipped until it is back.
"""

from collections.abc import Iterable, Iterator

import duckdb
import numpy as np
import pyarrow as pa

from arrowgraph.storage.meta import RowKey
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.removal import Removal, ends_of
from arrowgraph.writing.staging import OUTDATED, StagedRows


class DeletedNodes:
    """Call `note` for each table of nodes, then `follow`, `orphans`, `settle` and `bare_nodes`.

    `fed_keys` has the nodes on which this write has the last word, and `gone_keys` all whose last
    word is a delete.
    """

    def __init__(
        self,
        cursor: duckdb.DuckDBPyConnection,
        catalog: Catalog,
        old: Snapshot | None,
        removal: Removal | None,
    ) -> None:
        self._cursor, self._catalog, self._old, self._removal = cursor, catalog, old, removal
        self._spaces: dict[str, int] = {}  # of the tables with each delete's `key` and `sequence`
        self._new: list[str] = []  # those of this write, which also have `id` and `takes_all`
        self._is_settled = False

    def __bool__(self) -> bool:
        return bool(self._spaces)

    def note(self, place: int, sequenced: bool) -> None:
        """Take in the `verdicts` on the nodes whose `RowKey` has this place."""
        name, space = f"new_deletes_{place}", self._space(self._catalog.row_keys["nodes"][place])
        is_news = "new_delete IS NOT NULL" if sequenced else "wins AND deletes"
        if self._has_rows(f"FROM verdicts WHERE {is_news}"):
            self._cursor.execute(f"""
                {f"INSERT INTO {name}" if name in self._new else f"CREATE TABLE {name} AS"}
                SELECT key::VARCHAR AS key, new_delete AS sequence, number AS id,
                    coalesce(stored <= new_delete, true) AS takes_all
                FROM verdicts WHERE {is_news}""")
            self._new = list(dict.fromkeys([*self._new, name]))
            self._spaces[name] = space
        self._cursor.execute(f"""
            CREATE TABLE IF NOT EXISTS fed_keys (space INTEGER, key VARCHAR, deletes BOOLEAN);
            INSERT INTO fed_keys SELECT {space}, key::VARCHAR, deletes FROM verdicts WHERE wins""")

    def follow(self) -> list[tuple[int, str]]:
        """Mark the stored rows that the new deletes take.

        Gives the place of each `RowKey` of edges, and a query for the deletes to remember there.
        """
        old, cursor, keys = self._old, self._cursor, self._catalog.row_keys["nodes"]
        if not (self or any(key.deleted for key in keys)):
            return []
        cursor.execute("""
            CREATE TABLE IF NOT EXISTS fed_keys (space INTEGER, key VARCHAR, deletes BOOLEAN);
            CREATE TABLE gone_keys AS SELECT space, key FROM fed_keys WHERE deletes""")
        for place, key in enumerate(keys):
            if old is not None and key.deleted:
                name, space = f"old_deletes_{place}", self._space(key)
                self._spaces[name] = space
                cursor.execute(f"""
                    CREATE TABLE {name} AS FROM {old.files_sql(key.deleted)};
                    INSERT INTO gone_keys
                    FROM (SELECT DISTINCT {space} AS space, key FROM {name})
                    ANTI JOIN fed_keys USING (space, key)
                    ANTI JOIN (FROM {self._stored_nodes(old)} WHERE declared) USING (space, key)""")
        stored = [name for name in self._new if self._has_rows(f"FROM {name} WHERE id NOT NULL")]
        if not (old and self._removal and stored):
            return []
        return self._take_rows(old, self._removal, stored)

    def orphans(self, chunk: StagedRows) -> np.ndarray:
        """Which of these rows a delete takes."""
        found = np.zeros(chunk.count, bool)
        if not self or chunk.table == "nodes" or chunk.is_deletes:
            return found
        sequence = chunk.key_and_sequence()[1] if chunk.table == "edges" and chunk.keyed else None
        more = {"sequence": pa.nulls(chunk.count, pa.int8()) if sequence is None else sequence}
        for space in self._each_end(chunk, more | {"n": np.arange(chunk.count)}):
            for name in (name for name in self._spaces if self._spaces[name] == space):
                rows = self._cursor.sql(f"""
                    SELECT n FROM ends e JOIN {name} d ON e.key::VARCHAR = d.key
                    WHERE coalesce({self._precedes("ends", "sequence", name)},
                        d.key IN (SELECT key FROM gone_keys WHERE space = {space}))""")
                found[rows.to_arrow_table()["n"].to_numpy()] = True
        return found

    def settle(self, chunks: Iterable[StagedRows]) -> int:
        """Decide which deleted nodes these rows, or the stored ones, still need, and count them."""
        old, removal, cursor = self._old, self._removal, self._cursor
        if not (self and self._has_rows("FROM gone_keys")):
            return 0
        self._is_settled = True
        cursor.execute("""
            CREATE TABLE needed (space INTEGER, key VARCHAR);
            CREATE TABLE emptied (id BIGINT, key VARCHAR, space INTEGER)""")
        for chunk in (chunk for chunk in chunks if chunk.table == "edges"):
            eids = chunk.read()[1]["eid"] if chunk.unnumbered else np.zeros(chunk.count, np.int64)
            for space in self._each_end(chunk, {"eid": eids}):
                cursor.execute(f"""
                    INSERT INTO needed FROM gone_keys WHERE space = {space}
                    AND key IN (SELECT key::VARCHAR FROM ends WHERE eid != {OUTDATED})""")
        if old is not None and removal is not None:
            self._settle_stored(old, removal)
        return int(cursor.sql("SELECT count(*) FROM (FROM needed GROUP BY ALL)").fetchall()[0][0])

    def bare_nodes(self, new: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.Table, bool]]:
        """The `id`, `key` and `space` of nodes to write without columns, and if they are deleted.

        `new` are those that the dataset lacks and no row declares.
        """
        if not self._is_settled:
            yield from ((pa.table(batch), False) for batch in new)
            return
        on = "ON n.space = k.space AND n.key::VARCHAR = k.key"
        for batch in new:
            self._cursor.register("unknown", pa.table(batch))
            for join, is_deleted in (("ANTI JOIN gone_keys", False), ("SEMI JOIN needed", True)):
                query = f"FROM unknown n {join} k {on} ORDER BY id"
                yield self._cursor.sql(query).to_arrow_table(), is_deleted
        yield self._cursor.sql("FROM emptied ORDER BY id").to_arrow_table(), True

    def _take_rows(
        self, old: Snapshot, removal: Removal, deletes: list[str]
    ) -> list[tuple[int, str]]:
        edges, names = old.table_sql("edges"), old.meta.tables["edges"].schema.names
        keys = {
            place: key
            for place, key in enumerate(self._catalog.row_keys["edges"])
            if key.types and key.column in names and key.sequence in names
        }
        old.check_contents("edges", ["src", "dst", *{str(key.sequence) for key in keys.values()}])
        taken = []
        for name in deletes:
            cases = "".join(
                f"CASE WHEN {_of_types(key)} THEN {self._precedes(edges, key.sequence, name)} END, "
                for key in keys.values()
            )
            taken += [
                f"SELECT e.eid FROM {edges} e JOIN {name} d ON e.{end} = d.id "
                f"WHERE coalesce({cases}d.takes_all) AND NOT {_is_link(old)}"
                for end in ends_of("edges")
            ]
        self._cursor.execute(f"CREATE TABLE taken AS {' UNION '.join(taken)}")
        removal.mark("edges", "eid IN (FROM taken)")
        ids = " UNION ALL ".join(f"SELECT id FROM {name} WHERE takes_all" for name in deletes)
        removal.mark_with_nodes(ids, but="edges")
        return [
            (
                place,
                f"""SELECT e.{quote_name(str(key.column))}::VARCHAR AS key, {sequence} AS sequence
                FROM {edges} e
                WHERE {_of_types(key)} AND {sequence} IS NOT NULL AND e.eid IN (FROM taken)""",
            )
            for place, key in keys.items()
            for sequence in [f"e.{quote_name(str(key.sequence))}"]
        ]

    def _settle_stored(self, old: Snapshot, removal: Removal) -> None:
        """Those that this write deletes are marked already, and the others have no columns."""
        cursor = self._cursor
        cursor.execute(f"""
            CREATE TABLE lingering AS SELECT id, key, space FROM {self._stored_nodes(old)}
            SEMI JOIN gone_keys USING (space, key)""")
        if not self._has_rows("FROM lingering"):
            return
        named = " UNION ALL ".join(
            f"SELECT {end} FROM {removal.rows_left(table)} e"
            + f" WHERE NOT {_is_link(old)}" * (table == "edges")
            for table in old.meta.tables.keys() - {"nodes", "rejects"}
            for end in ends_of(table)
        )
        cursor.execute(f"""
            INSERT INTO needed SELECT space, key FROM lingering WHERE id IN ({named});
            INSERT INTO emptied FROM lingering SEMI JOIN needed USING (space, key)
                SEMI JOIN fed_keys USING (space, key)""")
        unneeded = "SELECT id FROM lingering ANTI JOIN needed USING (space, key)"
        removal.mark("nodes", f"id IN ({unneeded})")
        if any(relation.link for relation in old.meta.relations):
            removal.mark("edges", f"src IN ({unneeded}) OR dst IN ({unneeded})")

    def _each_end(self, chunk: StagedRows, more: dict[str, object]) -> Iterator[int]:
        """Each key column's space, with its `key`s and the columns `more` as the table `ends`."""
        for space, keys in zip(chunk.spaces, chunk.read()[0], strict=True):
            self._cursor.register("ends", pa.table({"key": keys, **more}))
            yield space

    def _precedes(self, rows: str, sequence: str | None, deletes: str) -> str:
        """Whether the row `e` is no later than the delete `d`; NULL for a time and a number."""
        condition = f"e.{quote_name(str(sequence))} <= d.sequence"
        try:
            self._has_rows(f"SELECT {condition} FROM {rows} e, {deletes} d WHERE false")
        except duckdb.BinderException:
            return "NULL"
        return condition

    def _stored_nodes(self, old: Snapshot) -> str:
        return f"""(
            SELECT n.id, n.{"key" if old.meta.ids == "dense" else "id"}::VARCHAR AS key, n.declared,
                {"n.type" if self._catalog.typed_keys else 0} AS space
            FROM {old.table_sql("nodes")} n)"""

    def _space(self, key: RowKey) -> int:
        return key.types[0] if self._catalog.typed_keys else 0

    def _has_rows(self, query: str) -> bool:
        return bool(self._cursor.sql(f"{query} LIMIT 1").fetchall())


def _of_types(key: RowKey) -> str:
    return f"e.type IN ({', '.join(map(str, key.types))})"


def _is_link(old: Snapshot) -> str:
    """The edges of foreign keys follow from the nodes alone, so they go only with a node's row."""
    return f"list_contains({[each.type for each in old.meta.relations if each.link]}, e.type)"
