import itertools
import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli import main
from arrowgraph.exceptions import InputError
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import column, convert, files_of, rows
from tests.support import ROOT, fuzz_seeds
from tests.writing.model import FEED_OPTIONS, Model, delete_of, edges_of, feed_table

EDGES = 'SELECT eid, id, src_key, dst_key, "time" FROM edges ORDER BY eid'


def orders(ids, dst="shop", time=1):
    ids = list(ids)
    return pa.table(
        {"id": ids, "src": ["ann"] * len(ids), "dst": [dst] * len(ids), "time": [time] * len(ids)}
    )


def test_an_upsert_names_a_node_type_that_it_creates(tmp_path, capsys):
    def upsert(node_type):
        tickets = ag.Nodes({"no": [2], "hours": [8]}, key="no", node_type=node_type)
        convert(tickets, tmp_path, mode="upsert")
        return capsys.readouterr().err

    assert "is new" not in upsert("ticket") + upsert("ticket")
    notice = upsert("tickets")
    assert "'tickets' is new" in notice and "one of 'ticket', restore version 2" in notice


def test_an_append_skips_the_keys_that_it_has_and_counts_them(tmp_path, capsys):
    convert(orders([1, 2]), tmp_path, row_key="id")
    dataset = convert(
        pa.concat_tables([orders([2], "other"), orders([3])]), tmp_path, mode="append"
    )
    assert "1 row is skipped" in capsys.readouterr().err
    assert rows(dataset, EDGES) == [(n, n + 1, "ann", "shop", 1) for n in range(3)]
    assert dataset.num_nodes == 2 and dataset.info()["binary_partitions"] == 2
    dataset.verify()
    assert convert(orders([1, 3]), tmp_path, mode="append").version == dataset.version


def test_an_upsert_keeps_the_eid_and_withdraws_the_binaries_until_compact(tmp_path, capsys):
    first = convert(orders(range(40)), tmp_path, mode="upsert", row_key="id")
    dataset = convert(orders([99, 7, 3], "new", 0), tmp_path, mode="upsert")
    assert "withdrawn" in capsys.readouterr().err
    expected = [(n, n, "ann", *(("new", 0) if n in (3, 7) else ("shop", 1))) for n in range(40)]
    expected.append((40, 99, "ann", "new", 0))
    assert Snapshot.open(tmp_path).tombstones("edges").to_pydict() == (
        {"eid": [3, 7], "time": [1, 1], "version": [1, 1]}
    )
    assert rows(dataset, EDGES) == expected and first.num_edges == 40
    assert not convert(orders([100]), tmp_path, mode="append").info()["binary_partitions"]
    compacted = dataset.compact(progress=False)
    assert rows(compacted, EDGES) == [*expected, (41, 100, "ann", "shop", 1)]
    assert compacted.info()["binary_partitions"] == 1
    compacted.verify()


@pytest.mark.parametrize("ids", [[3, 1, 3], ["c", "a", "c"]])
def test_a_first_load_refuses_or_sets_aside_a_repeated_key(tmp_path, ids):
    with pytest.raises(ag.InputError, match=r"row 3: .*another row has the key"):
        convert(orders(ids), tmp_path, row_key="id")
    dataset = convert(orders(ids), tmp_path, row_key="id", on_error="skip")
    assert column(dataset, "SELECT id FROM edges ORDER BY eid") == ids[:2]
    assert column(dataset, "SELECT row FROM rejects") == [3]


def test_a_table_gets_its_row_key_late_and_loses_its_duplicates(tmp_path):
    convert(orders([1, 2, 1]), tmp_path)
    convert(orders([1], "new"), tmp_path, mode="upsert", row_key="id")
    dataset = convert(orders([2, 3], "late"), tmp_path, mode="append")
    assert column(dataset, "SELECT dst_key FROM edges ORDER BY eid") == ["new", "shop", "late"]
    assert column(dataset, "SELECT eid FROM edges ORDER BY eid") == [0, 1, 3]


def test_each_relation_has_its_own_keys(tmp_path):
    def tables(dst):
        return [ag.Edges(orders([1], dst), row_key="id", edge_type=name) for name in ("a", "b")]

    convert(tables("shop"), tmp_path)
    dataset = convert(tables("new")[1], tmp_path, mode="upsert")
    assert rows(dataset, "SELECT type_name, dst_key FROM edges ORDER BY eid") == [
        ("a", "shop"),
        ("b", "new"),
    ]


def test_a_feed_in_any_order_or_twice_gives_one_dataset(tmp_path):
    batches = [
        [(1, "a", "b", 5, 1.0, 1, "c"), (2, "b", "c", 6, 2.0, 2, "c")],
        [(1, "a", "d", 4, 3.0, 3, "u"), (3, "e", "e", 9, 4.0, 4, "c"), delete_of(3, 5)],
        [delete_of(2, 6), delete_of(4, 7)],
    ]
    for number, order in enumerate(itertools.permutations(batches)):
        dest = tmp_path / str(number)
        for place, batch in enumerate(order):
            dataset = convert(feed_table(batch), dest, mode="upsert", binary=False, **FEED_OPTIONS)
            if place == number % 3:
                dataset = dataset.compact(progress=False)
        again = convert(feed_table(itertools.chain(*order)), dest, mode="upsert")
        assert again.version == dataset.version
        assert {key: edge[1:] for key, edge in edges_of(again).items()} == {1: ("a", "d", 4, 3, 3)}
        assert column(again, "SELECT key FROM nodes ORDER BY key") == list("abcde")


def test_a_feed_larger_than_memory_is_matched_as_the_model_says(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowgraph.writing.row_keys._BYTES_A_ROW", 10**4)  # several buckets
    rng, model = random.Random(0), Model()
    for _ in range(2):
        changes = [
            (
                rng.randrange(9000),
                "a",
                f"n{rng.randrange(99)}",
                rng.randrange(50),
                1.0,
                rng.randrange(9),
                rng.choice("uuud"),
            )
            for _ in range(20_000)
        ]
        options = {"mode": "upsert", "memory_limit": "16MB", **FEED_OPTIONS}
        dataset = convert(feed_table(changes), tmp_path, **options)
        model.feed(changes, upsert=True)
        assert edges_of(dataset) == model.edges
    dataset.verify()


def test_embeddings_are_written_back_and_other_columns_stay(tmp_path):
    people = pa.table({"name": ["ann", "bob"], "age": [30.0, 40.0], "city": ["Oslo", "Rome"]})
    nodes = ag.Nodes(people, key="name", features=["age"])
    dataset = convert([nodes, ag.Edges(orders([1]))], tmp_path)
    ids = dataset.to_ids(["shop", "ann"])
    learnt = dataset.node_table(ids, emb=np.array([[1, 2], [3, 4]], np.float32))
    convert(ag.Nodes(learnt, key="key", features=["emb"]), tmp_path, mode="upsert")
    moved = pa.table({"name": ["bob", "cat"], "city": ["Bern", "Graz"]})
    convert(ag.Nodes(moved, key="name"), tmp_path, mode="upsert")
    later = pa.table({"name": ["dan"], "age": [5.0]})
    dataset = convert(ag.Nodes(later, key="name"), tmp_path, mode="append")
    assert rows(
        dataset, "SELECT * EXCLUDE (type, type_name, weight, declared) FROM nodes ORDER BY id"
    ) == [
        (0, "ann", 30, "Oslo", [3, 4]),
        (1, "bob", 40, "Bern", None),
        (2, "shop", None, None, [1, 2]),
        (3, "cat", None, "Graz", None),
        (4, "dan", 5, None, None),
    ]
    assert dataset.graph(engine="sql").node_features(ids).tolist() == [[0, 1, 2], [30, 3, 4]]
    dataset.verify()
    dataset.compact(progress=False).verify()


@pytest.mark.parametrize("order", ["together", "nodes first", "edges first"])
def test_a_node_that_a_feed_deletes_takes_its_edges_whenever_they_come(tmp_path, order):
    people = pa.table({"key": ["a", "b", "c", "a"], "seq": [1, 2, 3, 4], "gone": [0, 0, 0, 1]})
    nodes = ag.Nodes(people, key="key", sequence="seq", deleted="gone")
    edges = feed_table([(1, "a", "b", 1, 1.0, 1, "c"), (2, "b", "c", 2, 1.0, 1, "c")])
    edges = ag.Edges(edges, **FEED_OPTIONS)
    start = ag.Edges(feed_table([(3, "b", "b", 0, 1.0, 1, "c")]), **FEED_OPTIONS)
    steps = {"together": [[nodes, edges]], "nodes first": [nodes, edges]}.get(order, [edges, nodes])
    for step in (start, *steps, *steps, ag.Nodes(people.slice(0, 1), key="key")):
        dataset = convert(step, tmp_path, mode="upsert")
    assert sorted(edges_of(dataset)) == [2, 3]
    assert rows(dataset, "SELECT key, seq FROM nodes ORDER BY key") == [("b", 2), ("c", 3)]
    dataset.verify()


def node_feed(changes, **options):
    names = {"key": "string", "age": "float32", "seq": "int64", "op": "string"}
    table = pa.Table.from_pylist(
        [dict(zip(names, c, strict=True)) for c in changes], pa.schema(names)
    )
    return ag.Nodes(table, key="key", sequence="seq", deleted="op = 'd'", **options)


def outcome_of(node_changes, edge_changes):
    """The nodes' ages and the edges' ends, from the changes as a set."""
    deleted = {
        key: seq for key, _, seq, op in sorted(node_changes, key=lambda c: c[2]) if op == "d"
    }
    nodes = {key: (age, op) for key, age, _, op in sorted(node_changes, key=lambda c: c[2])}
    last = {change[0]: change for change in sorted(edge_changes, key=lambda c: c[5])}
    edges = {
        key: (src, dst)
        for key, src, dst, *_, seq, op in last.values()
        if op != "d" and seq > max(deleted.get(src, -1), deleted.get(dst, -1))
    }
    named = {end for change in edge_changes for end in change[1:3] if end} - nodes.keys()
    bare = dict.fromkeys(named.union(*edges.values()))
    return bare | {key: age for key, (age, op) in nodes.items() if op != "d"}, edges


@pytest.mark.parametrize("seed", fuzz_seeds(2))
def test_fuzz_feeds_of_nodes_and_edges_give_one_dataset_in_any_order(tmp_path, seed):
    rng, keys, changes = random.Random(seed), [f"n{n}" for n in range(60)], []
    for seq in range(330):
        if rng.random() < 0.4:
            changes.append((rng.choice(keys[:50]), float(seq), seq, rng.choice("ud")))
        elif rng.random() < 0.2:
            changes.append(delete_of(rng.randrange(90), seq))
        else:
            changes.append((rng.randrange(90), *rng.sample(keys, 2), 1, 1.0, seq, "u"))
    rng.shuffle(changes)
    types = {"src_type": "t", "dst_type": "t"} if seed % 2 else {}

    def upsert(some):
        nodes, edges = ([each for each in some if len(each) == size] for size in (4, 7))
        tables = [node_feed(nodes, node_type=types.get("src_type"))] * bool(nodes)
        tables += [ag.Edges(feed_table(edges), **FEED_OPTIONS, **types)] * bool(edges)
        return convert(tables, tmp_path, mode="upsert")

    for stop in range(55, 331, 55):
        dataset = upsert(changes[stop - 55 : stop])
        nodes, edges = outcome_of(*([c for c in changes[:stop] if len(c) == n] for n in (4, 7)))
        assert sorted(rows(dataset, "SELECT key, age FROM nodes")) == sorted(nodes.items())
        joined = "edges e JOIN nodes s ON e.src = s.id JOIN nodes d ON e.dst = d.id"
        found = rows(dataset, f"SELECT e.id, s.key, d.key FROM {joined}")
        assert {key: tuple(ends) for key, *ends in found} == edges
        assert (dataset.num_nodes, dataset.num_edges) == (len(nodes), len(edges))
    assert upsert(changes).version == dataset.version
    dataset.verify()
    dataset.compact(progress=False).verify()


def test_a_nodes_delete_takes_the_rows_whose_sequence_cannot_be_compared(tmp_path, capsys):
    changed = [np.array(["2024-01-01"] * 2, "datetime64[us]")]
    edges = pa.table({"id": [1, 2], "src": ["a", "b"], "dst": ["b", "b"]})
    edges = ag.Edges(edges.append_column("changed", changed), row_key="id", sequence="changed")
    for step in (edges, node_feed([("a", None, 5, "d")]), edges):
        dataset = convert(step, tmp_path, mode="upsert")
    assert "each names a node that a change feed has deleted" in capsys.readouterr().err
    assert (column(dataset, "SELECT id FROM edges"), dataset.num_nodes) == ([2], 1)


@pytest.mark.parametrize("groups", [[[0], [1]], [[1], [0]], [[0, 1]]])
def test_links_follow_a_node_that_a_feed_deletes_and_brings_back(tmp_path, groups):
    changes = [("ann", None, 2, "d"), ("ann", 1.0, 3, "c")]
    sales = ag.Nodes({"key": ["s"], "by": ["ann"]}, key="key", node_type="sale", links={"by": "c"})
    convert([node_feed([("ann", 9.0, 1, "c")], node_type="c"), sales], tmp_path)
    for group in groups:
        feed = node_feed([changes[n] for n in group], node_type="c")
        dataset = convert(feed, tmp_path, mode="upsert")
        assert dataset.num_edges == (0 if group == [0] == groups[0] else 2)
    dataset.verify()


def test_a_restore_to_a_version_without_nodes_reuses_no_id(tmp_path):
    convert(feed_table([delete_of(9, 5)]), tmp_path, mode="upsert", **FEED_OPTIONS)
    full = convert(feed_table([(1, "a", "b", 1, 1.0, 1, "c")]), tmp_path, mode="upsert")
    empty = full.restore(1)
    assert (empty.num_nodes, empty.num_edges, rows(empty, "FROM edges")) == (0, 0, [])
    more = [(2, "c", "a", 1, 1.0, 1, "c"), (9, "c", "a", 1, 1.0, 1, "c")]
    dataset = convert(feed_table(more), tmp_path, mode="upsert")
    assert rows(dataset, "SELECT eid, id, src, dst FROM edges") == [(1, 2, 2, 3)]
    dataset.compact(progress=False).verify()


def test_a_dataset_of_the_first_release_takes_an_upsert_of_nodes(tmp_path):
    shutil.copytree(ROOT / "tests/storage/released/format-1", tmp_path / "old")
    old = ag.open(tmp_path / "old")
    before = rows(old, "FROM nodes ORDER BY id")
    key, kind = rows(old, "SELECT key, type_name FROM nodes ORDER BY id LIMIT 1")[0]
    more = ag.Nodes(pa.table({"k": [key], "note": ["new"]}), key="k", node_type=kind)
    dataset = convert(more, tmp_path / "old", mode="upsert")
    assert rows(dataset, "SELECT * EXCLUDE (note) FROM nodes ORDER BY id") == before
    assert rows(dataset, "SELECT key, note FROM nodes WHERE note IS NOT NULL") == [(key, "new")]
    dataset.verify()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (orders([5, 6, 5]), {}, "row 3: .*another row has the key 5"),
        (orders([5, None]), {}, "row 2: column 'id' is empty"),
        (orders([5]).drop_columns("id"), {}, "no column 'id' for row_key"),
        (orders(["five"]), {}, "one type throughout"),
        (orders([5]), {"row_key": "dst"}, "have the row key 'id'"),
        (orders([5]), {"deleted": "id = = 1"}, "deleted must be an SQL condition"),
        (orders([5]), {"deleted": "op = 'd'"}, "deleted must be an SQL condition"),
        (orders([5]), {"deleted": "id IN (FROM 'gone.csv')"}, "one row, .* uses a subquery"),
        (orders([5]), {"deleted": "id = max(id) OVER ()"}, "one row, .* uses a window"),
        (orders([5, 6]), {"deleted": "max(id) = 6"}, r"one row, .* uses max\(\)"),
        (orders([5]), {"deleted": "unnest([true, false])"}, r"one row, .* uses unnest\(\)"),
        (orders([5]), {"deleted": "id = 5", "mode": "append"}, "an append only adds rows"),
        (orders([5]), {"sequence": "dst"}, "must hold numbers, or times"),
        (ag.Edges(orders([5]), edge_type="other"), {}, "needs the column that identifies a row"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(tmp_path, source, options, message):
    convert(orders([1, 2]), tmp_path, row_key="id")
    before = files_of(tmp_path)
    with pytest.raises(ag.ArrowGraphError, match=message):
        convert(source, tmp_path, **{"mode": "upsert", **options})
    assert files_of(tmp_path) == before


def test_the_command_and_a_toml_file_take_a_feed(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, ["convert", *map(str, arguments), "--upsert", "-q"])
        assert result.exit_code == 0, result.output

    feed, dest = tmp_path / "feed.csv", tmp_path / "graph"
    head = "id,src,dst,time,changed,op\n"
    feed.write_text(f"{head}k1,a,b,1,2024-01-02 00:00:00,c\nk2,a,b,2,2024-01-02 00:00:00,c\n")
    run(feed, dest, "--row-key", "id", "--sequence", "changed", "--deleted", "op = 'd'")
    with feed.open("a") as file:
        file.write("k1,a,old,1,2024-01-01 00:00:00,u\nk2,,,,2024-01-03 00:00:00,d\n")
    (tmp_path / "graph.toml").write_text(
        '[[edges]]\nsource = "feed.csv"\nrow_key = "id"\nsequence = "changed"\n'
        "deleted = \"op = 'd'\"\n"
    )
    run(tmp_path / "graph.toml", dest)
    assert rows(ag.open(dest), EDGES) == [(0, "k1", "a", "b", 1)]


def test_without_a_sequence_a_file_may_be_upserted_again(tmp_path):
    for name in "aba":
        (tmp_path / f"{name}.csv").write_text(f"id,src,dst\n1,x,{name}\n")
        dataset = convert(tmp_path / f"{name}.csv", tmp_path / "g", mode="upsert", row_key="id")
        assert column(dataset, "SELECT dst_key FROM edges") == [name]


@pytest.mark.parametrize("after", ["", "after."])
def test_a_night_of_deletes_needs_no_other_column(tmp_path, after):
    def feed(name, op, seq, **row):
        envelope = {"before": None, "after": None, "before" if op == "d" else "after": row}
        line = {"op": op, "seq": seq} | (envelope if after else row)
        (path := tmp_path / f"{name}{seq}.jsonl").write_text(json.dumps(line))
        return path

    def upsert(*tables):
        return convert(list(tables), tmp_path / "d", mode="upsert", binary=False)

    roles = {name: after + name for name in ("src", "dst", "time")} | {"row_key": after + "id"}
    changes = {"sequence": "seq", "deleted": "op = 'd'"}
    upsert(
        ag.Edges(feed("e", "c", 1, id=7, src="a", dst="b", time=1), **roles, **changes),
        ag.Nodes(feed("n", "c", 1, k="c"), key=after + "k", **changes),
    )
    with pytest.raises(InputError, match=f"no column '{after}src'"):
        upsert(ag.Edges(feed("e", "u", 2, id=7)))
    dataset = upsert(
        ag.Edges(feed("e", "d", 3, id=7)), ag.Nodes(feed("n", "d", 3, k="c"), key=after + "k")
    )
    assert (dataset.num_edges, column(dataset, "SELECT key FROM nodes")) == (0, ["a", "b"])
    assert upsert(ag.Edges(feed("e", "u", 2, id=7, src="a", dst="b", time=2))).num_edges == 0


def test_integer_row_keys_continue_a_column_of_text(tmp_path, capsys):
    convert(orders(["7", "x"]), tmp_path / "text", row_key="id", binary=False)
    dataset = convert(orders([7, 8], "new"), tmp_path / "text", mode="upsert")
    assert [row[:2] + row[3:4] for row in rows(dataset, EDGES)] == [
        (0, "7", "new"),
        (1, "x", "shop"),
        (2, "8", "new"),
    ]
    convert(orders([7]), tmp_path / "numbers", row_key="id", binary=False)
    with pytest.raises(InputError, match="one type throughout"):
        convert(orders(["x"]), tmp_path / "numbers", mode="upsert")
    assert "is kept as" not in capsys.readouterr().err


def test_another_sequence_column_gets_a_notice(tmp_path, capsys):
    for name, is_other in (("seq", False), ("SEQ", False), ("lsn", True)):
        table = orders([1]).append_column(name, [[5]])
        convert(table, tmp_path, mode="upsert", row_key="id", sequence=name, binary=False)
        assert ("The sequence was 'seq'" in capsys.readouterr().err) == is_other
