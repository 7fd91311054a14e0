"""Everything that the report measures. DuckDB spills what does not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.report.columns import Column, measure_columns
from arrowgraph.inspection.report.neighborhood import (
    Neighborhood,
    measure_neighborhood,
    typical_node,
)
from arrowgraph.inspection.report.relations import RelationFacts, measure_relations
from arrowgraph.inspection.report.timeline import Split, Timeline, measure_splits, measure_timeline
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot

_SLICE_EDGES = 500_000


@dataclass(frozen=True)
class Pairs:
    """Ordered (src, dst) pairs, whatever the edge's type.

    `new` counts, for each bucket of time, the pairs that first appear in it. `unseen_test_edges`
    counts, for each split, the test edges whose pair has no training edge.
    """

    count: int
    self_loops: int
    new: list[int]
    unseen_test_edges: list[int]


@dataclass(frozen=True)
class Nodes:
    """`out_degrees` and `in_degrees` map a degree above 0 to the number of nodes that have it.

    For each split, `test_nodes` counts the ends of test edges, and `unseen_test_nodes` those of
    them that no training edge touches.
    """

    isolated: int
    out_degrees: dict[int, int]
    in_degrees: dict[int, int]
    test_nodes: list[int]
    unseen_test_nodes: list[int]


def measure_pairs(
    connection: Connection, timeline: Timeline | None, splits: Sequence[Split]
) -> Pairs:
    bucket = timeline.buckets.number_sql("first") if timeline else "0"
    in_test = [
        f', count(*) FILTER ("time" >= {split.test_start}) AS test{number}'
        for number, split in enumerate(splits)
    ]
    unseen = [
        f", coalesce(sum(test{number}) FILTER (first >= {split.train_end}), 0)"
        for number, split in enumerate(splits)
    ]
    rows = connection.sql(f"""
        SELECT {bucket}, count(*) {"".join(unseen)}
        FROM (SELECT min("time") AS first {"".join(in_test)} FROM edges GROUP BY src, dst)
        GROUP BY 1""").fetchall()
    (self_loops,) = connection.sql("SELECT count(*) FROM edges WHERE src = dst").fetchall()[0]
    return Pairs(
        count=sum(row[1] for row in rows),
        self_loops=self_loops,
        new=timeline.buckets.spread({row[0]: row[1] for row in rows}) if timeline else [],
        unseen_test_edges=[sum(row[2 + number] for row in rows) for number in range(len(splits))],
    )


def count_duplicates(connection: Connection, timeline: Timeline | None, timeless: bool) -> int:
    """The edges that repeat an earlier one's source, destination, type and time."""
    # Equal edges have equal times, so each slice of time is counted alone and nothing spills.
    query = """
        SELECT coalesce(sum(copies - 1), 0)
        FROM (SELECT count(*) AS copies FROM edges WHERE {} GROUP BY src, dst, type, "time")"""
    slices = timeline.slices(_SLICE_EDGES) if timeline else ["true"]
    slices = [*slices, *['"time" IS NULL'] * (timeline is not None and timeless)]
    return sum(connection.sql(query.format(part)).fetchall()[0][0] for part in slices)


def measure_nodes(connection: Connection, num_nodes: int, splits: Sequence[Split]) -> Nodes:
    """Also leaves the table `active_nodes(id, out_degree, in_degree, first, last)` behind."""
    by_end = 'min("time") AS first, max("time") AS last FROM edges GROUP BY 1'
    connection.execute(f"""
        CREATE TEMPORARY TABLE active_nodes AS
        SELECT id, max(leaving) AS out_degree, max(arriving) AS in_degree,
            min(first) AS first, max(last) AS last
        FROM (
            SELECT src AS id, count(*) AS leaving, 0 AS arriving, {by_end}
            UNION ALL SELECT dst, 0, count(*), {by_end})
        GROUP BY id""")

    def count(condition: str) -> int:
        query = f"SELECT count(*) FROM active_nodes WHERE {condition}"
        return int(connection.sql(query).fetchall()[0][0])

    def histogram(degree: str) -> dict[int, int]:
        query = f"SELECT {degree}, count(*) FROM active_nodes WHERE {degree} > 0 GROUP BY 1"
        return dict(sorted(connection.sql(query).fetchall()))

    return Nodes(
        isolated=num_nodes - count("true"),
        out_degrees=histogram("out_degree"),
        in_degrees=histogram("in_degree"),
        test_nodes=[count(f"last >= {split.test_start}") for split in splits],
        unseen_test_nodes=[
            count(f"last >= {split.test_start} AND first >= {split.train_end}") for split in splits
        ],
    )


@dataclass(frozen=True)
class Facts:
    """Small, whatever the size of the graph. A static graph has no timeline and no splits."""

    meta: Meta
    timeline: Timeline | None
    splits: list[Split]
    duplicates: int
    pairs: Pairs
    nodes: Nodes
    columns: list[Column]
    neighborhood: Neighborhood | None
    relations: list[RelationFacts]

    @property
    def num_edges(self) -> int:
        return self.meta.tables["edges"].rows

    @property
    def timed_edges(self) -> int:
        """Those that a split shares out."""
        return self.num_edges - self.meta.timeless_edges

    @property
    def num_nodes(self) -> int:
        return self.meta.tables["nodes"].rows


def measure(
    connection: Connection,
    snapshot: Snapshot,
    ratios: Sequence[float] | None = None,
    center: int | None = None,
    on_step: Callable[[str], None] = lambda step: None,
) -> Facts:
    """`center` is the id of the node to draw. `on_step` hears what is measured next."""
    meta = snapshot.meta
    on_step("Counting edges over time")
    timeline = measure_timeline(connection, meta)
    splits = measure_splits(connection, timeline, ratios, meta) if timeline else []
    on_step("Looking for duplicates")
    duplicates = count_duplicates(connection, timeline, bool(meta.timeless_edges))
    on_step("Counting pairs of nodes")
    pairs = measure_pairs(connection, timeline, splits)
    on_step("Counting degrees")
    nodes = measure_nodes(connection, meta.tables["nodes"].rows, splits)
    on_step("Following relations")
    relations = measure_relations(connection, meta)
    on_step("Measuring features")
    columns = measure_columns(connection, snapshot)
    on_step("Walking a neighbourhood")
    if center is None:
        center = typical_node(connection)
    neighborhood = None if center is None else measure_neighborhood(connection, center)
    return Facts(meta, timeline, splits, duplicates, pairs, nodes, columns, neighborhood, relations)
