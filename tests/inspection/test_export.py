import csv
import json
import os
import warnings

import fastavro
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import arrowgraph as ag
from arrowgraph.exceptions import ArgumentError, DestinationError, QueryError, WriteError
from arrowgraph.inspection.output import new_file
from tests.inspection.graphs import (
    NASTY,
    START,
    convert,
    convert_in_parts,
    in_event_order,
    random_rows,
    shop,
)

EDGES = "SELECT * EXCLUDE (eid, src, dst, type) FROM edges {} ORDER BY time, eid"


def read(path):
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return list(fastavro.reader(file))
    return (pq.read_table if path.suffix == ".parquet" else pyarrow.csv.read_csv)(path).to_pylist()


def without_eid(rows):
    return [{name: value for name, value in row.items() if name != "eid"} for row in rows]


@pytest.mark.parametrize("name", ["out.avro", "out.csv", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize("make", [convert, convert_in_parts])
def test_a_file_has_the_sources_rows_in_event_order(tmp_path, name, make):
    rows = random_rows(1, removals=True)
    rows[0]["src"] = NASTY + ",é"
    ds = make(rows, tmp_path / "graph")
    assert ds.export(tmp_path / name) == len(rows)
    assert read(tmp_path / name) == without_eid(in_event_order(rows))
    again = convert(tmp_path / name, tmp_path / "again")
    assert again.sql(EDGES.format("")).fetchall() == ds.sql(EDGES.format("")).fetchall()


def test_where_limit_and_columns(tmp_path):
    rows = random_rows(2, keys="sparse")
    ds = convert_in_parts(rows, tmp_path / "graph")
    ds.export(tmp_path / "out.csv", where="type_name = 'pays' -- why not", limit=9, columns=[])
    pays = [row for row in in_event_order(rows) if row["type"] == "pays"][:9]
    names = ("src", "dst", "type", "time")
    assert read(tmp_path / "out.csv") == [{name: row[name] for name in names} for row in pays]
    assert ds.export(tmp_path / "none.avro", where="false") == 0
    assert read(tmp_path / "none.avro") == []


@pytest.mark.parametrize("name", ["out.avro", "out.csv", "out.parquet"])
def test_timestamps_and_weights_survive_a_round_trip(tmp_path, name):
    table = {"src": [0, 1], "dst": [1, 0], "time": [START, START + 1], "weight": [1.0, 0.25]}
    ds = convert(table, tmp_path / "graph", time_unit="s")
    ds.export(tmp_path / name, timestamps=True)
    again = convert(tmp_path / name, tmp_path / "again")
    query = "SELECT * EXCLUDE (time) FROM edges"
    assert again.sql(query).fetchall() == ds.sql(query).fetchall()


def test_typed_keys_come_with_their_types(tmp_path):
    ds = shop(tmp_path / "shop")
    ds.export(tmp_path / "edges.parquet", where="time >= 4")
    assert [tuple(row.values()) for row in read(tmp_path / "edges.parquet")] == [
        (1, 1, "user", "item", "buys", 4, 5),
        (3, 1, "user", "user", "follows", 5, None),
    ]
    assert ds.export(tmp_path / "nodes.avro", table="nodes", where="time = 4") == 2
    assert read(tmp_path / "nodes.avro") == [
        {"key": 1, "type": "user", "age": 30.0, "plan": "free", "vector": None},
        {"key": 1, "type": "item", "age": None, "plan": None, "vector": [1.0, 2.0]},
    ]


@pytest.mark.parametrize("keys", ["text", "kept"])
@pytest.mark.parametrize("where", [None, f"time < {START + 4}", "amount > 20"])
def test_a_smaller_dataset_is_a_whole_dataset(tmp_path, keys, where):
    rows = random_rows(3, keys=keys, nodes=30, removals=True)
    ds = convert_in_parts(rows, tmp_path / "graph", features=["amount"], time_unit="s", binary=True)
    count = ds.export(tmp_path / "trial", where=where)
    trial = ag.open(tmp_path / "trial")
    trial.verify()
    expected = ds.sql(EDGES.format(f"WHERE {where}" if where else "")).fetchall()
    assert trial.sql(EDGES.format("")).fetchall() == expected
    assert count == trial.num_edges == len(expected) > 0
    assert trial.num_nodes == len({key for row in expected for key in row[:2]})
    assert trial.sql("SELECT list(eid ORDER BY eid) FROM edges").fetchall() == [([*range(count)],)]
    ends = """FROM edges JOIN nodes s ON s.id = src AND s.key = src_key
        JOIN nodes d ON d.id = dst AND d.key = dst_key"""
    assert len(trial.sql(ends).fetchall()) == count
    assert trial.info()["tables"]["edges"]["features"] == ds.info()["tables"]["edges"]["features"]
    longer = convert(rows[:20], tmp_path / "trial", mode="append", binary=True)
    longer.verify()
    assert len(longer.sql(ends).fetchall()) == count + 20


def test_a_random_sample_has_exactly_its_own_nodes(tmp_path):
    ds = convert(random_rows(4, edges=400, nodes=2000), tmp_path / "graph")
    ds.export(tmp_path / "trial", where="random() < 0.5")
    trial = ag.open(tmp_path / "trial")
    trial.verify()
    assert trial.sql("SELECT min(degree) FROM degrees").fetchall() == [(1,)]


def test_a_smaller_dataset_keeps_its_nodes_features_and_events(tmp_path):
    edges = pa.table({"src": ["a", "c", "c"], "dst": ["b", "d", "b"], "time": [1, 5, 7]})
    events = pa.table(
        {"id": ["c", "a", "c", "d"], "at": [6, 6, 9, 5], "mood": [1.0, 2.0, 3.0, 4.0]}
    )
    nodes = [pa.table({"id": [key], "age": [age]}) for key, age in (("a", 1.0), ("c", 3.0))]
    first = [
        ag.Nodes(nodes[0], key="id", features="age"),
        ag.Edges(edges),
        ag.Nodes(events, key="id", time="at", features="mood"),
    ]
    convert(first, tmp_path / "graph")
    ds = convert([ag.Nodes(nodes[1], key="id", features="age")], tmp_path / "graph", mode="append")
    ds.export(tmp_path / "trial", where="time >= 5")
    trial = ag.open(tmp_path / "trial")
    trial.verify()
    assert trial.sql("SELECT id, key, age FROM nodes").fetchall() == [
        (0, "b", None),
        (1, "c", 3.0),
        (2, "d", None),
    ]
    assert trial.sql("SELECT #1, #2, #3 FROM node_events").fetchall() == [
        (2, 5, 4.0),
        (1, 6, 1.0),
        (1, 9, 3.0),
    ]
    ds.export(tmp_path / "events.csv", table="node_events", where="time >= 5")
    assert read(tmp_path / "events.csv") == [
        {"key": "d", "time": 5, "mood": 4},
        {"key": "c", "time": 6, "mood": 1},
        {"key": "c", "time": 9, "mood": 3},
    ]


TIMES = [1, 2, 15, 25, 35, 50]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Edges at 10, 20, 30 and 40, and one end's event and label at each of TIMES."""
    edges = {"src": ["a"] * 4, "dst": ["b"] * 4, "time": [10, 20, 30, 40], "n": [0, 1, 1, 0]}
    rows = {"id": ["a"] * len(TIMES), "at": TIMES, "value": [1.0] * len(TIMES)}
    tables = [
        ag.Edges(edges, time_unit="s"),
        ag.Nodes(rows, key="id", time="at", features="value", time_unit="s"),
        ag.Nodes(rows, key="id", time="at", label="value", time_unit="s"),
    ]
    return convert(tables, tmp_path_factory.mktemp("labelled"))


@pytest.mark.parametrize(
    ("options", "labels", "state"),
    [
        ({"where": "true"}, TIMES, []),
        ({"where": "n = 1"}, TIMES, []),
        ({"where": "eid = 1 OR random() > 2 -- time"}, TIMES, []),
        ({"limit": 4}, TIMES, []),
        ({"limit": 2}, [1, 2, 15], []),
        ({"where": "time < 36"}, [1, 2, 15, 25, 35], []),
        ({"where": "time < 45"}, [1, 2, 15, 25, 35], []),
        ({"where": "time >= 10"}, [15, 25, 35, 50], [2]),
        ({"where": "edges.time > 16 AND n = 1"}, [25, 35, 50], [15]),
        ({"where": "second(timestamp) BETWEEN 14 AND 30"}, [15, 25], []),
    ],
)
def test_labels_and_events_stay_unless_their_time_is_ruled_out(
    labelled, tmp_path, options, labels, state
):
    with warnings.catch_warnings(record=True, action="always") as notes:
        labelled.export(tmp_path / "trial", **options)
    counts = [str(note.message).split()[2] for note in notes if "node label" in str(note.message)]
    assert counts == [str(len(TIMES) - len(labels))] * (labels != TIMES)
    trial = ag.open(tmp_path / "trial")
    trial.verify()
    for table, expected in (("node_labels", labels), ("node_events", state + labels)):
        assert trial.sql(f"SELECT list(time ORDER BY time) FROM {table}").fetchall() == [
            (expected,)
        ]


@pytest.mark.parametrize("binary", [False, True])
def test_a_part_has_no_category_of_the_rows_that_it_leaves_out(tmp_path, binary):
    nodes = {
        "id": ["x", "a", "b"],
        "illness": ["covert", "flu", None],
        "rare": ["covert", None, None],
    }
    edges = {"src": ["x", "a"], "dst": ["a", "b"], "time": [0, 1], "how": ["covert", "mail"]}
    own = ["illness", "rare"]
    tables = [
        ag.Nodes(nodes, key="id", features=own, categorical=own),
        ag.Edges(edges, features="how", categorical="how"),
    ]
    ds = convert(tables, tmp_path / "graph", binary=binary)
    ds.export(tmp_path / "trial", where="time = 1")
    trial = ag.open(tmp_path / "trial")
    trial.verify()
    assert not any(b"covert" in path.read_bytes() for path in trial.path.rglob("*.*"))
    assert trial.sql("SELECT illness, rare FROM nodes").fetchall() == [("flu", None), (None, None)]
    graph = trial.graph(engine="sql")
    assert (graph.edge_x.tolist(), graph.static_node_x.tolist()) == ([[0]], [[0, -1], [-1, -1]])


def test_nothing_is_replaced_unasked(tmp_path):
    ds = convert(random_rows(0), tmp_path / "graph")
    (tmp_path / "mine.csv").write_text("mine")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "notes").write_text("mine")
    ds.export(tmp_path / "trial", limit=5)
    for name, overwrite in [
        ("mine.csv", False),
        ("trial", False),
        ("folder", True),
        ("graph", True),
    ]:
        with pytest.raises(DestinationError, match=name):
            ds.export(tmp_path / name, overwrite=overwrite)
    with pytest.raises(DestinationError, match="a folder"):
        ds.export(tmp_path / "folder", format="csv", overwrite=True)
    assert (
        (tmp_path / "mine.csv").read_text() == (tmp_path / "folder" / "notes").read_text() == "mine"
    )
    assert (
        ds.export(tmp_path / "mine.csv", overwrite=True) == len(read(tmp_path / "mine.csv")) == 120
    )
    assert (
        ds.export(tmp_path / "trial", limit=7, overwrite=True)
        == ag.open(tmp_path / "trial").num_edges
        == 7
    )


@pytest.mark.parametrize("name", ["out.avro", "out.csv", "out.parquet", "out"])
@pytest.mark.parametrize(
    "where", ["nope > 1", "CASE WHEN eid > 100 THEN error('nope') ELSE true END"]
)
def test_a_failure_leaves_nothing(tmp_path, name, where):
    ds = convert(random_rows(0), tmp_path / "graph")
    with pytest.raises(QueryError, match="nope"):
        ds.export(tmp_path / name, where=where)
    assert os.listdir(tmp_path) == ["graph"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.txt", {}, "does not tell the format"),
        ("out.csv", {"format": "xml"}, "format must be"),
        ("out.avro.gz", {}, "compressed inside"),
        ("out.csv", {"columns": ["amont"]}, "'amont'.*amount"),
        ("out.csv", {"table": "node_events"}, "one of edges, nodes,"),
        ("out.csv", {"timestamps": True}, "no unit"),
        ("out.parquet", {"escape_formulas": True}, "for CSV"),
        ("out.csv", {"limit": -1}, "limit must be"),
        ("out.csv", {"where": " "}, "where is empty"),
        ("out", {"where": "false"}, "No edge"),
        ("out", {"columns": []}, "for a file"),
    ],
)
def test_bad_arguments(tmp_path, name, options, message):
    ds = convert(random_rows(0), tmp_path / "graph")
    with pytest.raises(ArgumentError, match=message):
        ds.export(tmp_path / name, **options)
    assert os.listdir(tmp_path) == ["graph"]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(DestinationError), new_file(tmp_path / "out", overwrite=False):
        (tmp_path / "out").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
    with (
        pytest.raises(WriteError, match="below"),
        new_file(tmp_path / "out" / "below", overwrite=False),
    ):
        pass


def test_nested_values_are_json_in_a_csv_file(tmp_path):
    own = {"client": {"ip": "a, 'b'", "load": 0.5}, "tags": ["x y", "NULL"], "vector": [1.5, 2.0]}
    table = {"src": [0, 1], "dst": [1, 0], **{name: [own[name], None] for name in own}}
    convert(table, tmp_path / "d").export(tmp_path / "out.csv")
    full, empty = read(tmp_path / "out.csv")
    assert {name: json.loads(full[name]) for name in own} == own
    assert [empty[name] for name in own] == [""] * 3


def test_times_that_no_timestamp_holds_are_left_out_aloud(tmp_path):
    ds = convert({"src": [0], "dst": [1], "time": [10**18]}, tmp_path / "d", time_unit="s")
    with pytest.warns(UserWarning, match="too far off for a timestamp"):
        ds.export(tmp_path / "out.csv", timestamps=True)


FORMULAS = ['=HYPERLINK("x","y")', "+1+1", "-a", "@SUM(A1)", "\t=1", "\r=1", "\uff1d1"]
HARMLESS = ["a=b", "-5", "+1.5e-3", "'=1", ""]


def test_formulas_are_counted_or_escaped(tmp_path):
    texts = FORMULAS + HARMLESS
    own = {"=note": texts, "kind": texts, "raw": [b"=1"] + [b"1"] * 11, "number": [-1.5] * 12}
    table = {"src": ["=a"] + ["b"] * 11, "dst": ["b"] * 12, **own}
    ds = convert(table, tmp_path / "d", categorical=["kind"])

    def cells(**options):
        ds.export(tmp_path / "out.csv", overwrite=True, **options)
        with (tmp_path / "out.csv").open(newline="") as file:
            return [cell for row in csv.reader(file) for cell in row]

    with pytest.warns(UserWarning, match="17 cells.*escape_formulas=True"):
        exact = cells()
    assert exact[8::6] == exact[9::6] == texts
    unsafe = {*FORMULAS, "=note", "=a", "=1"}
    with warnings.catch_warnings(action="error"):
        assert cells(escape_formulas=True) == ["'" * (cell in unsafe) + cell for cell in exact]
        cells(columns=["number"], where="eid > 0")


def test_long_texts_are_sorted_and_written_within_the_memory_limit(tmp_path):
    rows = 25_000
    texts = pa.array([f"{row:05}" * 820 for row in range(rows)])
    table = pa.table({"src": [0] * rows, "dst": [1] * rows, "time": range(rows), "body": texts})
    convert(table[1::2], tmp_path / "d", memory_limit="128MB")
    ds = convert(table[::2], tmp_path / "d", mode="append")
    assert ds.export(tmp_path / "out.parquet", memory_limit="128MB") == rows
    assert pq.read_table(tmp_path / "out.parquet")["body"].combine_chunks().equals(texts)
