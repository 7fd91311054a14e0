import datetime as dt
import json
import uuid
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import column, convert, files_of, random_edges, rows

EDGES = "SELECT eid, src, dst, src_key, dst_key, time, x FROM edges"


def plainly_converted(edges, ids=None):
    """The rows of `EDGES`, by the rules as the manual gives them."""
    keys = list(dict.fromkeys(key for src, dst, *_ in edges for key in (src, dst)))
    keepable = all(isinstance(key, int) and key >= 0 for key in keys)
    keep = ids == "keep" or (ids is None and keepable and 2 * len(keys) >= max(keys) + 1)
    id_of = {key: key if keep else number for number, key in enumerate(keys)}
    numbered = [(eid, id_of[e[0]], id_of[e[1]], *e) for eid, e in enumerate(edges)]
    return sorted(numbered, key=lambda edge: edge[5])


KEYS = st.sampled_from(
    [
        st.integers(0, 6),
        st.integers(-3, 2**63 - 1),
        st.sampled_from(["007", "7x", "NA", "é'", "+7"]),
    ]
)


@settings(max_examples=25)
@given(data=st.data())
def test_a_dataset_equals_its_plain_twin(tmp_path_factory, data):
    key, time = data.draw(KEYS), st.integers(-3, 3) | st.integers(-(2**62), 2**62)
    edge = st.tuples(key, key, time, st.floats(-1, 1))
    edges = data.draw(st.lists(edge, min_size=1, max_size=30))
    table = pa.table(list(zip(*edges, strict=True)), ["src", "dst", "time", "x"])
    dataset = convert(table, tmp_path_factory.mktemp("d"), features=["x"], partitions=2)
    assert rows(dataset, EDGES) == plainly_converted(edges)
    dataset.verify()


@pytest.mark.parametrize("text_keys", [False, True])
def test_little_memory_gives_the_same_dataset(tmp_path, text_keys):
    table = random_edges(60_000, nodes=30_000, times=40, text_keys=text_keys)
    options = {"features": ["x"], "partitions": 3}
    roomy = convert(table, tmp_path / "roomy", **options)
    tight = convert(table, tmp_path / "tight", memory_limit="16MB", **options)
    expected = plainly_converted([tuple(row.values()) for row in table.to_pylist()])
    assert rows(tight, EDGES) == rows(roomy, EDGES) == expected
    assert rows(tight, "FROM nodes") == rows(roomy, "FROM nodes")
    files = Snapshot.open(tight.path).meta.tables["edges"].files
    assert len(files) > 4
    assert all(one.max_time <= next.min_time for one, next in pairwise(files))
    binaries = [
        {name: data for name, data in files_of(each.path).items() if "_" in name[1:]}
        for each in (roomy, tight)
    ]
    assert binaries[0] == binaries[1]
    tight.verify()


def test_other_tools_read_the_parquet(tmp_path):
    dataset = convert(random_edges(500, text_keys=True), tmp_path / "d")
    expected = rows(dataset, "SELECT eid, src_key, time FROM edges")
    columns = ["eid", "src_key", "time"]
    frame = pd.read_parquet(dataset.path / "edges")
    assert list(frame[columns].itertuples(index=False, name=None)) == expected
    assert pl.read_parquet(dataset.path / "edges").select(columns).rows() == expected


def test_the_binaries_hold_each_nodes_edges_by_type_then_time(tmp_path):
    table = {
        "src": [1, 0, 1, 1],
        "dst": [0, 1, 2, 3],
        "time": [9, 5, 3, 1],
        "type": ["b", "b", "b", "a"],
        "x": np.array([1, 2, 3, 4], np.float32),
    }
    dataset = convert(table, tmp_path / "d", features=["x"])
    graph = MemoryGraph(str(dataset.path))
    ids, _, types, counts = graph.neighbors([1], [0, 1])
    assert (ids.tolist(), types.tolist(), counts.tolist()) == ([2, 0, 3], [0, 0, 1], [3])
    assert graph.edge_features([1], [2], [0], [[0, 1]], np.float32).tolist() == [[3]]
    assert graph.meta.watermark == 9


def test_without_binaries_meta_json_has_no_deepgnn_keys(tmp_path):
    dataset = convert(random_edges(5), tmp_path / "d", binary=False)
    assert list(json.loads((dataset.path / "meta.json").read_text())) == ["arrowgraph"]
    assert not list(dataset.path.glob("*.index"))


class TestIds:
    @pytest.mark.parametrize(
        ("dst", "ids", "expected"),
        [(3, None, [0, 3]), (4, None, [0, 1]), (2**62, "keep", [0, 2**62]), (1, "dense", [0, 1])],
    )
    def test_keys_that_fill_half_of_their_range_are_kept(self, tmp_path, dst, ids, expected):
        dataset = convert({"src": [0], "dst": [dst]}, tmp_path / "d", ids=ids)
        assert column(dataset, "SELECT id FROM nodes") == expected

    @pytest.mark.parametrize(("key", "cause"), [(-4, "-4 is negative"), ("a", "'a' is not")])
    def test_keep_refuses_what_is_no_id(self, tmp_path, key, cause):
        with pytest.raises(ag.InputError, match=f"{cause}.*--ids dense"):
            convert({"src": [key], "dst": [1]}, tmp_path / "d", ids="keep")

    @pytest.mark.parametrize(
        ("keys", "expected"),
        [
            (pa.array(["007", "7"]), ["007", "7"]),
            (pa.array(["8", "7"]), [8, 7]),
            (pa.array(["0x10", "16"]), ["0x10", "16"]),
            (pa.array([2**64 - 1, 2**64 - 2], pa.uint64()), [str(2**64 - 1), str(2**64 - 2)]),
            (pa.array([2**63 - 1, 2**63 - 2]), [2**63 - 1, 2**63 - 2]),
            (pa.array([30.0, 40.0]), [30, 40]),
            (pa.array(["a", "b"]).dictionary_encode(), ["a", "b"]),
            (pa.array([b"a", b"b"]), ["a", "b"]),
            (
                pa.array([uuid.UUID(int=n << 8).bytes for n in (1, 2)], pa.uuid()),
                [str(uuid.UUID(int=n << 8)) for n in (1, 2)],
            ),
        ],
    )
    def test_keys_keep_their_identity(self, tmp_path, keys, expected):
        dataset = convert(pa.table({"src": keys, "dst": keys}), tmp_path / "d", binary=False)
        assert column(dataset, "SELECT key FROM nodes") == expected

    @pytest.mark.parametrize("key", [1.5, 2.0**53, float("nan")])
    def test_a_float_that_may_not_be_the_key_is_refused(self, tmp_path, key):
        with pytest.raises(ag.InputError, match="row 2: column 'src' must hold integers or text"):
            convert({"src": [1.0, key], "dst": [1, 2]}, tmp_path / "d")

    def test_integers_spelled_as_floats_get_a_notice(self, tmp_path, capsys):
        assert convert({"src": ["7.0"], "dst": ["7"]}, tmp_path / "d", binary=False).num_nodes == 2
        assert "kept as text" in capsys.readouterr().err

    def test_a_late_text_key_turns_all_keys_to_text(self, tmp_path):
        lines = [f"{n},{n + 1}" for n in range(40_000)]
        (tmp_path / "e.csv").write_text("\n".join(["src,dst", *lines, "07,7"]))
        dataset = convert(tmp_path / "e.csv", tmp_path / "d", memory_limit="16MB", binary=False)
        assert rows(dataset, "SELECT src_key, dst_key, src, dst FROM edges WHERE eid = 40000") == [
            ("07", "7", 40_001, 7)
        ]


class TestColumns:
    @pytest.mark.parametrize(
        "names",
        [
            ("Source", "Target", "Timestamp"),
            ("u", "i", "ts"),
            ("i", "j", "t"),
            ("from_id", "to_id", "Date"),
            ("sender", "receiver", "sent_at"),
        ],
    )
    def test_usual_names_are_found_in_any_order(self, tmp_path, names):
        table = dict(zip(reversed(names), ([5], [1], [0]), strict=True))
        dataset = convert(table, tmp_path / "d", binary=False)
        assert rows(dataset, "SELECT src, dst, time FROM edges") == [(0, 1, 5)]

    def test_positions_paths_and_other_letter_case(self, tmp_path):
        table = {"a": [0], "Who": [{"Id": 1, "score": 0.5}], "At": [7]}
        options = {"src": 0, "dst": "who.id", "time": " at", "features": ["Who.score"]}
        dataset = convert(table, tmp_path / "d", **options)
        assert rows(dataset, 'SELECT src, dst, time, "Who.score" FROM edges') == [(0, 1, 7, 0.5)]

    @pytest.mark.parametrize(
        ("table", "options", "message"),
        [
            ({"a": [0], "b": [1]}, {}, "cannot tell which column is src.*'a', 'b'"),
            ({"src": [0], "dst": [1], "time": [1], "ts": [2]}, {}, "'time' and 'ts' could each"),
            ({"src": [0], "dst": [1], "when": [1]}, {"time": "whn"}, "Did you mean 'when'"),
            ({"src": [0], "dst": [1]}, {"time": 2}, "no column at position 2"),
            ({"src": [0], "dst": [1]}, {"time_unit": "s"}, "no time column was found"),
            ({"src": [0], "dst": [1], "x": ["a"]}, {"features": ["x"]}, "'x' holds string"),
            ({"src": [0], "dst": [1], "weight": ["a"]}, {}, "--no-weight"),
            ({"src": [[0]], "dst": [1]}, {}, "neither integers nor"),
            ({"src": [0], "dst": [1], "type": [70_000]}, {}, "types go from 0 to 65,535"),
            ({"src": [0], "dst": [1], "x": [{}]}, {}, "Parquet cannot store"),
            ({"src": [0], "dst": [1], "x": [[0] * (2**20 + 1)]}, {}, "the limit is 1,048,576"),
            ({"src": range(100_001), "dst": range(100_001)}, {"categorical": 0}, "100,000 values"),
            ({"src": pa.array([], pa.int64()), "dst": pa.array([], pa.int64())}, {}, "no rows"),
        ],
    )
    def test_what_cannot_work_is_refused_and_leaves_nothing(
        self, tmp_path, table, options, message
    ):
        with pytest.raises(ag.InputError, match=message):
            convert(table, tmp_path / "new" / "d", **options)
        assert not list(tmp_path.iterdir())

    def test_too_many_named_types_are_refused(self, tmp_path):
        names = np.arange(70_000).astype(str)
        table = {"src": names, "dst": names, "type": np.char.add("t", names)}
        with pytest.raises(ag.InputError, match="more than 65,536"):
            convert(table, tmp_path / "d")

    @pytest.mark.parametrize(
        ("table", "notice"),
        [
            ({"user_id": [0], "item_id": [0]}, "user 1 is item 1"),
            ({"src": [0], "dst": [0], "src_type": ["a"], "dst_type": ["b"]}, "equal keys are one"),
            ({"src": [0], "dst": [0], "seen": [dt.date(2020, 1, 1)]}, "--time seen"),
        ],
    )
    def test_a_likely_oversight_gets_a_notice(self, tmp_path, capsys, table, notice):
        convert(table, tmp_path / "d", binary=False)
        assert notice in capsys.readouterr().err

    def test_a_column_named_like_ours_is_kept(self, tmp_path, capsys):
        table = {"a": [0], "b": [1], "EID": ["mine"], "type": ["t"], "original_type": [3]}
        dataset = convert(table, tmp_path / "d", src="a", dst="b", type=False)
        query = "SELECT eid, original_EID, type, original_original_type, original_type FROM edges"
        assert rows(dataset, query) == [(0, "mine", 0, "t", 3)]
        assert "'EID' is kept as 'original_EID'" in capsys.readouterr().err

    def test_users_text_stays_text(self, tmp_path):
        name, key = 'x"; DROP VIEW edges; --', "'); SELECT 1; --"
        source = tmp_path / "it's [a] *file*.parquet"
        pq.write_table(pa.table({"src": [key], "dst": ["b c"], "type": [key], name: [key]}), source)
        dataset = convert(source, tmp_path / "x=1 [d]*'", categorical=[name])
        assert dataset.sql("FROM edges").columns[-1] == name
        assert rows(dataset, "SELECT src_key, type_name, #10 FROM edges") == [(key, key, key)]
        assert dataset.to_ids([key]).tolist() == [0]
        dataset.verify()

    def test_files_whose_columns_differ_lose_nothing(self, tmp_path):
        first = {"src": [0], "dst": [1], "n": pa.array([1], pa.int32()), "c": [5]}
        second = {"dst": [0], "src": [1], "n": [0.5], "c": ["five"], "new": [True]}
        for name, table in (("1", first), ("2", second)):
            pq.write_table(pa.table(table), tmp_path / f"{name}.parquet")
        dataset = convert(tmp_path / "*.parquet", tmp_path / "d")
        assert rows(dataset, "SELECT src, n, c, c_string, new FROM edges") == [
            (0, 1.0, 5, None, None),
            (1, 0.5, None, "five", True),
        ]

    def test_a_record_with_dst_minus_one_is_a_node(self, tmp_path):
        table = {
            "src": [10, 10, 90],
            "dst": [20, -1, -1],
            "type": [1, 2, 0],
            "weight": [1.0, 2.0, 3.0],
            "x": [[1.0], [2.0], [3.0]],
        }
        dataset = convert(table, tmp_path / "d", features=["x"])
        assert rows(dataset, "SELECT id, type, weight, declared, x FROM nodes") == [
            (10, 2, 2.0, True, [2.0]),
            (20, -1, 1.0, False, None),
            (90, 0, 3.0, True, [3.0]),
        ]
        assert rows(dataset, "SELECT src, dst, type, x FROM edges") == [(10, 20, 1, [1.0])]
        assert MemoryGraph(str(dataset.path)).meta.node_count == 2


class TestTimes:
    MOMENT = dt.datetime(2020, 1, 2, 3, 4, 5)
    SECONDS = 1_577_934_245

    @pytest.mark.parametrize(
        ("time", "options", "unit", "ticks"),
        [
            ([5], {}, "r", 5),
            ([-5], {"time_unit": "h"}, "h", -5),
            ([1.5], {"time_unit": "s"}, "ms", 1500),
            (["1289241911.72836"], {"time_unit": "s"}, "us", 1_289_241_911_728_360),
            (["2020-01-02T03:04:05"], {}, "s", SECONDS),
            (["2020-01-02T03:04:05"], {"time_unit": "ms"}, "ms", SECONDS * 1000),
            (["2020-01-02T03:04:05"], {"time_unit": "D"}, "s", SECONDS),
            ([20200102], {"time_format": "%Y%m%d"}, "s", SECONDS // 86_400 * 86_400),
            (["2020-01-02"], {"time_unit": "D"}, "D", SECONDS // 86_400),
            (["2020-01-02T04:04:05"], {"time_zone": "Europe/Paris"}, "s", SECONDS),
            (pa.array([MOMENT], pa.timestamp("ms")), {}, "ms", SECONDS * 1000),
            (pa.array([MOMENT], pa.timestamp("ns")), {"time_unit": "s"}, "s", SECONDS),
        ],
    )
    def test_the_unit_loses_nothing(self, tmp_path, time, options, unit, ticks):
        table = {"src": [0], "dst": [1], "time": time}
        dataset = convert(table, tmp_path / "d", binary=False, **options)
        assert Snapshot.open(dataset.path).meta.time_unit == ag.TimeDeltaDG(unit)
        assert column(dataset, "SELECT time FROM edges") == [ticks]

    def test_a_late_fraction_refines_all_times(self, tmp_path):
        times = np.append(np.arange(50_000.0), 0.25)
        table = {"src": times.astype(int), "dst": times.astype(int), "time": times}
        dataset = convert(table, tmp_path / "d", time_unit="s", memory_limit="16MB", binary=False)
        assert column(dataset, "SELECT time FROM edges") == sorted(times * 1000)

    def test_a_fraction_without_a_unit_names_its_row(self, tmp_path):
        with pytest.raises(ag.InputError, match="row 2: .*time_unit"):
            convert({"src": [0, 0], "dst": [1, 1], "time": [1, 1.5]}, tmp_path / "d")

    def test_timestamp_and_removal(self, tmp_path):
        seconds = self.SECONDS
        table = {"src": [0] * 3, "dst": [1] * 3, "time": [seconds] * 3}
        table["removed_at"] = [seconds + 0.5, -1, None]
        dataset = convert(table, tmp_path / "d", time_unit="s")
        assert rows(dataset, "SELECT timestamp, removed_at FROM edges") == [
            (self.MOMENT, seconds * 1000 + 500),
            (self.MOMENT, None),
            (self.MOMENT, None),
        ]
        dataset.verify()


class TestBadRows:
    TEXT = (
        "src,dst,time,weight\n1,2,10,1\n,2,11,1\n1,3,soon,1\n1,4,12\n1,5,,1\n1,6,13,inf\n2,1,14,1\n"
    )

    def test_the_first_is_an_error(self, tmp_path):
        (tmp_path / "e.csv").write_text(self.TEXT)
        with pytest.raises(ag.InputError, match=r"e\.csv, line 3: column 'src' is empty"):
            convert(tmp_path / "e.csv", tmp_path / "d")

    def test_skipped_ones_are_kept_and_counted(self, tmp_path, capsys):
        (tmp_path / "e.csv").write_text(self.TEXT)
        dataset = convert(tmp_path / "e.csv", tmp_path / "d", on_error="skip")
        assert rows(dataset, "SELECT eid, src, dst FROM edges") == [(0, 1, 2), (1, 2, 1)]
        assert dataset.num_nodes == 2
        rejects = rows(dataset, "FROM rejects")
        assert [reject[:2] for reject in rejects] == [
            (str(tmp_path / "e.csv"), n) for n in range(3, 8)
        ]
        assert "soon" in rejects[1][2]
        assert "5 bad rows were skipped" in capsys.readouterr().err
        dataset.verify()

    def test_skipping_all_is_an_error(self, tmp_path):
        with pytest.raises(ag.InputError, match="Every row is bad"):
            convert({"src": [""], "dst": ["a"]}, tmp_path / "d", on_error="skip")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "replace"}, "mode must be 'create' or 'overwrite' or 'append'"),
        ({"partitions": 0}, "partitions must be an int from 1"),
        ({"memory_limit": 2}, "at least 16.0 MB"),
        ({"memory_limit": "lots"}, "not a size"),
        ({"time_unit": "sec"}, "Unknown time unit"),
        ({"src_type": "user"}, "both src_type and dst_type"),
        ({"type": "x", "edge_type": "a"}, "not both"),
        ({"dtypes": {"node.0": "float32"}}, "DeepGNN folder"),
        ({"features": ["x", "X"]}, "twice"),
    ],
)
def test_bad_arguments_are_named(tmp_path, options, message):
    with pytest.raises(ag.ArgumentError, match=message):
        convert(random_edges(3), tmp_path / "d", **options)


def test_a_time_format_holds_for_floats_too(tmp_path):
    table = {"src": [0], "dst": [1], "time": [20240131.0]}
    dataset = convert(table, tmp_path / "d", time_format="%Y%m%d", binary=False)
    assert column(dataset, "SELECT timestamp FROM edges") == [dt.datetime(2024, 1, 31)]
