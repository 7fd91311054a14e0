import uuid

import fastavro
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.exceptions import InputError
from tests.datasets import column, convert, rows

ENDS = {"src": [1, 2], "dst": [2, 3]}


def csv(folder, text, name="in.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([2**53 + 1, 1], [1.5, 2]),
        ([{"a": 2**53 + 1}, None], [{"a": 1.5}, None]),
        (pa.array([10**11, 2], pa.timestamp("s")), pa.array([1, 2], pa.timestamp("ns"))),
    ],
)
def test_an_append_never_widens_a_column_beyond_its_stored_values(tmp_path, old, new):
    convert({**ENDS, "x": old}, tmp_path, binary=False)
    with pytest.raises(InputError, match="column 'x' of edges .* do not fit"):
        convert({**ENDS, "x": new}, tmp_path, mode="append")
    assert ag.open(tmp_path).version == 1


def test_durations_of_two_units_do_not_share_a_column(tmp_path):
    convert({**ENDS, "x": pa.array([1, 2], pa.duration("s"))}, tmp_path, binary=False)
    grown = convert({**ENDS, "x": pa.array([3, 4], pa.duration("ms"))}, tmp_path, mode="append")
    assert column(grown, "SELECT x FROM edges ORDER BY eid") == [1, 2, None, None]
    assert column(grown, "SELECT x_duration FROM edges ORDER BY eid") == [None, None, 3, 4]


def test_a_stored_column_that_becomes_a_feature_reaches_the_binaries(tmp_path):
    convert({**ENDS, "x": [1, 2]}, tmp_path)
    convert({**ENDS, "x": [3, 4]}, tmp_path, mode="append", features=["x"]).verify()


def test_categories_continue_from_numbers_to_a_text_file(tmp_path):
    convert({**ENDS, "x": [7, 8]}, tmp_path / "d", features=["x"], categorical=["x"])
    grown = convert(csv(tmp_path, "src,dst,x\n1,2,8\n1,2,9\n"), tmp_path / "d", mode="append")
    assert column(grown, "SELECT enum_code(x) FROM edges ORDER BY eid") == [0, 1, 1, 2]
    grown.verify()


def test_uuids_are_categories(tmp_path):
    value = uuid.UUID(int=2**128 - 1)
    table = {**ENDS, "x": pa.array([value.bytes, None], pa.uuid())}
    dataset = convert(table, tmp_path, categorical=["x"], binary=False)
    assert column(dataset, "SELECT x FROM edges") == [str(value), None]


@pytest.mark.parametrize(
    ("use", "values"),
    [
        ("categorical", [b"\xff", b"a"]),
        ("categorical", pa.array([1, 2], pa.timestamp("ns", "Europe/Paris"))),
        ("features", [{"coordinates": [1], "values": ["a"]}, None]),
        ("features", [[{"created_at": "x", "values": 1}], None]),
    ],
)
def test_unfit_features_and_categories_are_refused(tmp_path, use, values):
    with pytest.raises(InputError, match="'x' holds"):
        convert({**ENDS, "x": values}, tmp_path, **{use: ["x"]})


@pytest.mark.parametrize("kind", [pa.list_(pa.null()), pa.list_(pa.float32(), 0)])
def test_a_feature_of_empty_lists_takes_its_width_from_later_rows(tmp_path, kind):
    convert({**ENDS, "x": pa.array([[], []], kind)}, tmp_path, features=["x"])
    grown = convert({**ENDS, "x": [[1.0], [2.0]]}, tmp_path, mode="append")
    assert column(grown, "SELECT x FROM edges ORDER BY eid") == [[], [], [1], [2]]
    grown.verify()


def test_a_text_files_time_can_be_a_feature_too(tmp_path):
    source = csv(tmp_path, "src,dst,ts\n1,2,10\n")
    dataset = convert(source, tmp_path / "d", features=["ts"], binary=False)
    assert rows(dataset, "SELECT time, ts FROM edges") == [(10, 10)]


@pytest.mark.parametrize("never", ["-1", "-1.0", "NA", "nan", ""])
@pytest.mark.parametrize(("time", "end", "ticks"), [(5, 7, 7), ("1970-01-01", "1970-01-02", 86400)])
def test_every_spelling_of_never(tmp_path, never, time, end, ticks):
    source = csv(tmp_path, f"src,dst,time,removed_at\n1,2,{time},{never}\n1,2,{time},{end}\n")
    dataset = convert(source, tmp_path / "d", binary=False)
    assert column(dataset, "SELECT removed_at FROM edges") == [None, ticks]


def test_removal_times_in_memory(tmp_path):
    table = {**ENDS, "time": [5, 6], "removed_at": [float("nan"), 7.0]}
    dataset = convert(table, tmp_path / "d", binary=False)
    assert column(dataset, "SELECT removed_at FROM edges") == [None, 7]
    with pytest.raises(InputError, match="'removed_at' has the type list"):
        convert({**table, "removed_at": [[1], [2]]}, tmp_path / "e")


def test_avro_unions_as_keys_times_weights_and_features(tmp_path):
    text, number = ["null", "long", "string"], ["long", "double"]
    types = {"src": text, "dst": text, "time": text, "weight": number, "x": number}
    schema = {"type": "record", "name": "edge"}
    schema["fields"] = [{"name": name, "type": kind} for name, kind in types.items()]
    records = [(2**60 + 1, "b", 2**60 + 1, 2, 0.5), ("b", 7, "3", 1.5, 4), (None, 1, 1, 1, 1)]
    with (tmp_path / "in.avro").open("wb") as file:
        fastavro.writer(file, schema, [dict(zip(types, each, strict=True)) for each in records])
    dataset = convert(
        tmp_path / "in.avro", tmp_path / "d", features=["x"], on_error="skip", binary=False
    )
    assert rows(dataset, "SELECT src_key, dst_key, time, weight, x FROM edges") == [
        ("b", "7", 3, 1.5, 4),
        (str(2**60 + 1), "b", 2**60 + 1, 2, 0.5),
    ]
    assert column(dataset, "SELECT row FROM rejects") == [3]


def test_a_record_with_two_values_is_no_union(tmp_path):
    with pytest.raises(InputError, match="'src' holds struct"):
        convert({"src": [{"long": 1, "string": "a"}], "dst": [1]}, tmp_path)


def test_columns_without_values_go_to_avro(tmp_path):
    dataset = convert({**ENDS, "x": [None, None], "y": [[], [None]]}, tmp_path / "d", binary=False)
    dataset.export(tmp_path / "out.avro")
    with (tmp_path / "out.avro").open("rb") as file:
        assert [(row["x"], row["y"]) for row in fastavro.reader(file)] == [
            (None, []),
            (None, [None]),
        ]


def test_text_that_is_not_unicode_is_refused(tmp_path):
    with pytest.raises(ag.ArrowGraphError, match="edge_type must be valid Unicode"):
        convert(ENDS, tmp_path, edge_type="caf\udce9")
    with pytest.raises(InputError, match="surrogates"):
        convert({"src": ["caf\udce9"], "dst": [1]}, tmp_path)


def test_an_append_without_the_stored_weight_column_is_told_what_to_say(tmp_path):
    convert({**ENDS, "weight": [2, 3]}, tmp_path, binary=False)
    with pytest.raises(InputError, match="--no-weight"):
        convert(ENDS, tmp_path, mode="append")
    grown = convert(ENDS, tmp_path, mode="append", weight=False)
    assert column(grown, "SELECT weight FROM edges ORDER BY eid") == [2, 3, 1, 1]


def test_an_export_that_rounds_wide_decimals_says_so(tmp_path):
    wide = pa.array([10**50 + 1, 1], pa.decimal256(60, 0))
    dataset = convert({**ENDS, "x": wide}, tmp_path / "d", binary=False)
    with pytest.warns(UserWarning, match="'x' has decimals of more than 38 digits"):
        dataset.export(tmp_path / "out.parquet")
