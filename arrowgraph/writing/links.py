"""The edges that foreign keys give.

The keys stay in `nodes`, and the edges follow from them by a join once the nodes are written. So a
parent may arrive after its child, and an upsert of either moves or retimes their edges. An edge
exists from when both of its ends do.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.reading.cells import MISSING
from arrowgraph.reading.rows.values import SPELLED_INTEGER
from arrowgraph.storage.connection import Database
from arrowgraph.storage.graph_schema import CREATED_AT, FORWARD, Relation
from arrowgraph.storage.meta import ALWAYS, Meta, TableMeta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name, read_parquet
from arrowgraph.writing.assembly import Assembled, Assembler
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.job import Job
from arrowgraph.writing.removal import Removal

_DIFFERS = 'had_parent IS DISTINCT FROM parent OR "time" IS DISTINCT FROM since'


def link_columns(meta: Meta) -> list[str]:
    return list(dict.fromkeys(each.link for each in meta.relations if each.link))


def pointing_at(
    nodes: pa.RecordBatch, meta: Meta, keys: Mapping[str | None, pa.Array]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column of foreign keys that has one of `keys` (text, by node type), and its rows."""
    for link in meta.relations:
        wanted = keys.get(meta.node_types[link.dst])
        if wanted is not None and not link.reverse and link.link in nodes.schema.names:
            rows = np.asarray(pc.is_in(nodes[link.link].cast(pa.string()), wanted))
            if (rows := rows & (nodes["type"].to_numpy() == link.src)).any():
                yield str(link.link), rows


def _hint(dangling: str) -> str:
    if dangling in MISSING or dangling.lower() == "nan":
        return " If it means that there is none, say so with null_values."
    if SPELLED_INTEGER.fullmatch(dangling):
        return " Keys match as they are spelled, so write integers plainly: 7, not 7.0."
    return ""


class Linker:
    """`nodes` has this write's files after those of `old`, whose changed rows `removal` has marked.

    `next_eid` moves on with each new edge.
    """

    def __init__(
        self,
        job: Job,
        catalog: Catalog,
        database: Database,
        nodes: TableMeta,
        old: Snapshot | None,
        removal: Removal | None,
        next_eid: int,
    ) -> None:
        self._job, self._cursor, self._old, self._removal = job, database.cursor(), old, removal
        self._catalog, self._names = catalog, catalog.node_types.names
        self._schema, self.next_eid, self._has_checked = nodes.schema, next_eid, False
        self._key = "key" if "key" in nodes.schema.names else "id"
        earlier = len(old.meta.tables["nodes"].files) if old else 0
        self._written = [job.work.staged / file.path for file in nodes.files[earlier:] if file.rows]

    def edges(self, relations: Sequence[Relation], assembler: Assembler) -> Assembled:
        """The links' new and changed edges. The stored ones that they outdate are marked to go."""
        result, edge_types = Assembled(), self._catalog.edge_types.names
        back = {(each.dst, each.link): each for each in relations if each.reverse}
        links = [each for each in relations if each.link and not each.reverse and self._written]
        for link in self._job.reporter.track("Linking", iter(links), len(links)):
            self._find_wanted(link)
            self._count_dangling(link, edge_types[link.type].removeprefix(FORWARD))
            pair = link, back[link.src, link.link]
            has_stored = self._find_stored(*pair)
            for relation in pair:
                rows = self._rows(relation, has_stored, False, result.counts)
                result.runs += assembler.runs(rows)
                if has_stored:
                    rows = self._rows(relation, has_stored, True, result.counts)
                    if runs := assembler.runs(rows, replaces=True):
                        result.replacing.setdefault(frozenset(), []).extend(runs)
        return result

    def _find_wanted(self, link: Relation) -> None:
        """Make `wanted`: each child whose edge may differ now, with its parent and their time."""
        new_children, new_parents = (self._new(link, type) for type in (link.src, link.dst))
        children = f"SELECT *, false AS was_stored, true AS is_given FROM {new_children}"
        parents = new_parents
        if self._old is not None:
            old_children, old_parents = (self._stored(link, type) for type in (link.src, link.dst))
            dead = "SELECT id FROM dead_nodes" if self._any_dead() else "SELECT 0 WHERE false"
            parents = f"(FROM {new_parents} UNION ALL FROM {old_parents} WHERE id NOT IN ({dead}))"
            self._cursor.execute(f"""
                CREATE OR REPLACE TABLE changed_parents AS
                SELECT match FROM {new_parents} new
                ANTI JOIN (FROM {old_parents} WHERE id IN ({dead})) old
                ON new.id = old.id AND new.since IS NOT DISTINCT FROM old.since""")
            follows = "parent_key IN (FROM changed_parents)"
            children = f"""
                SELECT new.*, old.id IS NOT NULL AS was_stored,
                    old.id IS NULL OR old.parent_key IS DISTINCT FROM new.parent_key AS is_given
                FROM {new_children} new
                LEFT JOIN (FROM {old_children} WHERE id IN ({dead})) old ON new.id = old.id
                WHERE is_given OR old.since IS DISTINCT FROM new.since OR new.{follows}"""
            if self._cursor.sql("FROM changed_parents LIMIT 1").fetchall():
                children += f"""
                    UNION ALL SELECT *, true, false FROM {old_children}
                    WHERE {follows} AND id NOT IN ({dead})"""
        self._cursor.execute(f"""
            CREATE OR REPLACE TABLE wanted AS
            SELECT c.id AS child, c.key AS child_key, p.id AS parent, c.parent_key,
                coalesce(greatest(c.since, p.since), c.since, p.since) AS since,
                was_stored, is_given
            FROM ({children}) c LEFT JOIN {parents} p ON c.parent_key = p.match
            WHERE was_stored OR c.parent_key IS NOT NULL""")

    def _count_dangling(self, link: Relation, column: str) -> None:
        ((count, example),) = self._cursor.sql("""
            SELECT count(*), arg_min(parent_key, child) FROM wanted
            WHERE is_given AND parent IS NULL AND parent_key IS NOT NULL""").fetchall()
        if count:
            keys = "1 dangling key," if count == 1 else f"{count:,} dangling keys, such as"
            self._job.reporter.notice(
                f"{self._names[link.src]}.{column} has {keys} {example!r}. No "
                f"{self._names[link.dst]} has that key, so there is no edge until one arrives."
                + _hint(str(example))
            )

    def _find_stored(self, link: Relation, reverse: Relation) -> bool:
        """Make `had`, the stored edges of the `wanted` children, and mark those that differ."""
        old, removal = self._old, self._removal
        if old is None or removal is None:
            return False
        if not self._cursor.sql("FROM wanted WHERE was_stored LIMIT 1").fetchall():
            return False
        if not self._has_checked:
            old.check_contents(
                "edges", ["eid", "src", "dst", "type", *["time"] * old.meta.temporal]
            )
            self._has_checked = True
        child, parent = (f"if(type = {link.type}, {ends})" for ends in ("src, dst", "dst, src"))
        self._cursor.execute(f"""
            CREATE OR REPLACE TABLE had AS
            SELECT {removal.columns("edges")}, {child} AS had_child, {parent} AS had_parent
            FROM {old.table_sql("edges", located=True)}
            WHERE type IN ({link.type}, {reverse.type})
            AND {child} IN (SELECT child FROM wanted WHERE was_stored)""")
        removal.mark_rows(
            "edges",
            f"""SELECT had.* EXCLUDE (had_child, had_parent)
            FROM had JOIN wanted ON had_child = child WHERE {_DIFFERS}""",
        )
        return True

    def _rows(
        self, relation: Relation, has_stored: bool, replacing: bool, counts: Counter[int]
    ) -> Iterator[pa.Table]:
        """The edges that take a stored one's `eid` or, unless `replacing`, a new one."""
        source, chosen = "wanted", "true"
        if has_stored:
            source += f" LEFT JOIN (FROM had WHERE type = {relation.type}) ON had_child = child"
            chosen = f"eid IS NOT NULL AND ({_DIFFERS})" if replacing else "eid IS NULL"
        src, dst = ("parent", "child") if relation.reverse else ("child", "parent")
        key = self._sql_type(self._key)
        query = f"""
            SELECT {src} AS src, {dst} AS dst, {src}_key::{key} AS src_key,
                {dst}_key::{key} AS dst_key, coalesce(since, {ALWAYS})::BIGINT AS "time"
                {", eid" if replacing else ""}
            FROM {source} WHERE parent IS NOT NULL AND {chosen} ORDER BY child"""
        step = max(1024, self._job.settings.chunk_bytes // 64)
        for batch in self._cursor.sql(query).to_arrow_reader(step):
            count = batch.num_rows
            rows = pa.table(batch).append_column("weight", [np.ones(count)])
            if not replacing:
                rows = rows.append_column("eid", [self.next_eid + np.arange(count)])
                self.next_eid += count
            counts[relation.type] += count
            yield rows.append_column("type", [np.full(count, relation.type, np.int32)])

    def _new(self, link: Relation, type: int) -> str:
        source = read_parquet(self._written)
        return self._nodes(source, True, self._catalog.has_created_at, link, type)

    def _stored(self, link: Relation, type: int) -> str:
        assert self._old is not None
        meta = self._old.meta
        has_link = link.link in meta.tables["nodes"].schema.names
        return self._nodes(self._old.table_sql("nodes"), has_link, meta.has_created_at, link, type)

    def _nodes(self, source: str, has_link: bool, timed: bool, link: Relation, type: int) -> str:
        """One type's nodes, with their key as `match` in a type that `parent_key` has too."""
        column = str(link.link)
        both = max(self._sql_type(self._key), self._sql_type(column))  # text, if one of them is
        return f"""(
            SELECT n.id, n."{self._key}" AS key, n."{self._key}"::{both} AS match,
                {f"n.{quote_name(column)}" if has_link else "NULL"}::{both} AS parent_key,
                {f"n.{CREATED_AT}" if timed else "NULL::BIGINT"} AS since
            FROM {source} n WHERE n.type = {type})"""

    def _sql_type(self, column: str) -> str:
        return "VARCHAR" if self._schema.field(column).type == pa.string() else "BIGINT"

    def _any_dead(self) -> bool:
        return self._removal is not None and self._removal.count("nodes") > 0
