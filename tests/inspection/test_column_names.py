"""The user's columns may have any name, even one that our own SQL uses."""

import re

import pyarrow as pa

import arrowgraph as ag
from arrowgraph.inspection.queries import connected
from arrowgraph.inspection.report.facts import measure
from arrowgraph.inspection.report.findings import find
from arrowgraph.storage.macros import all_statements
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.views import OWN_COLUMNS
from tests.inspection.graphs import convert, random_rows

QUERIES = [
    "FROM degrees ORDER BY id",
    "FROM neighbors('n1', type := 'pays')",
    "FROM recent_neighbors('n1', '2030-01-01', 3)",
    "FROM k_hop('n1', 2)",
    "FROM reach('n1', 1600000010, NULL, before := 1600000030)",
    "FROM components(type := ['pays'])",
    "SELECT key, round(rank, 6) FROM pagerank(weighted := true) ORDER BY id",
    "SELECT eid FROM snapshot(1600000020) ORDER BY eid",
    "FROM activity('10 seconds')",
]
IN_THE_REPORT = "first test0 copies leaving arriving value dimension present own other place r d"


def with_columns(folder, names):
    edges = pa.Table.from_pylist(random_rows(0, removals=True))
    nodes = pa.table({"name": [f"n{number}" for number in range(14)]})
    tables = {"edges": edges, "nodes": nodes}
    for kind, table in tables.items():
        for name in sorted(names - {*OWN_COLUMNS[kind], *table.column_names}):
            value = [1.0, 2.0] if name in ("value", "dimension") else 7
            tables[kind] = tables[kind].append_column(name, [[value] * len(table)])
    roles = {name: name for name in ("src", "dst", "time", "type", "removed_at")}
    edge_spec = ag.Edges(tables["edges"], **roles, weight=False, time_unit="s")
    return convert([ag.Nodes(tables["nodes"], key="name"), edge_spec], folder)


def test_every_answer_stays_the_same(tmp_path):
    plain = with_columns(tmp_path / "plain", set())
    our_sql = " ".join([*all_statements(Snapshot.open(plain.path))[2:], IN_THE_REPORT])
    ds = with_columns(tmp_path / "crowded", set(re.findall(r"\b[a-z_][a-z_0-9]*\b", our_sql)))
    assert {"dst", "time", "_id", "edges", "hop", "k"} <= set(ds.sql("FROM nodes").columns)
    for query in QUERIES:
        assert ds.sql(query).fetchall() == plain.sql(query).fetchall() != []

    def answers(dataset):
        snapshot = Snapshot.open(dataset.path)
        with connected(snapshot) as connection:
            facts = measure(connection, snapshot)
        rows = [len(dataset.sql(each.sql).fetchall()) for each in find(facts) if each.sql]
        chosen = {"where": "eid < 5", "overwrite": True}
        return [
            *(facts.timeline, facts.splits, facts.pairs, facts.nodes, facts.neighborhood, rows),
            dataset.export(tmp_path / "trial", **chosen),
            dataset.export(tmp_path / "edges.parquet", **chosen),
            dataset.export(tmp_path / "nodes.parquet", table="nodes", **chosen),
            list(dataset.to_networkx(where="eid < 5").edges),
        ]

    assert answers(ds) == answers(plain)
