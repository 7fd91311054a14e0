from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.avro import write_avro
from tests.support import peer

MOMENTS = st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1))
SCALARS = [
    (pa.bool_(), st.booleans()),
    (pa.int8(), st.integers(-128, 127)),
    (pa.int32(), st.integers(-(2**31), 2**31 - 1)),
    (pa.uint32(), st.integers(0, 2**32 - 1)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.float32(), st.floats(width=32, allow_nan=False)),
    (pa.float64(), st.floats(allow_nan=False)),
    (pa.string(), st.text()),
    (pa.dictionary(pa.int8(), pa.string()), st.sampled_from(["a", "bb"])),
    (pa.binary(), st.binary(max_size=200)),
    (pa.date32(), st.dates()),
    (pa.time64("us"), st.times()),
    (pa.timestamp("us"), MOMENTS),
    (pa.timestamp("us", "UTC"), MOMENTS.map(lambda moment: moment.replace(tzinfo=UTC))),
    (pa.decimal128(9, 2), st.decimals(-(10**6), 10**6, places=2)),
]


def nested(columns):
    def wrap(column, how):
        kind, values = column[0], st.none() | column[1]
        return {
            "list": (pa.list_(kind), st.lists(values, max_size=4)),
            "pair": (pa.list_(kind, 2), st.lists(values, min_size=2, max_size=2)),
            "struct": (
                pa.struct({"a": kind, "b": kind}),
                st.fixed_dictionaries({"a": values, "b": values}),
            ),
            "map": (pa.map_(pa.string(), kind), st.dictionaries(st.text(), values, max_size=3)),
        }[how]

    return st.builds(wrap, columns, st.sampled_from(["list", "pair", "struct", "map"]))


def written(table, path, rows_a_block=3):
    assert write_avro(table.to_reader(rows_a_block), path, "edges") == table.num_rows
    with path.open("rb") as file:
        return list(fastavro.reader(file))


@settings(max_examples=100)
@given(
    st.data(),
    st.lists(st.recursive(st.sampled_from(SCALARS), nested, max_leaves=3), min_size=1, max_size=3),
)
def test_fastavro_reads_back_any_table(tmp_path, data, columns):
    named = {f"c{number}": column for number, column in enumerate(columns)}
    record = st.fixed_dictionaries(
        {name: st.none() | values for name, (_, values) in named.items()}
    )
    rows = data.draw(st.lists(record, max_size=8))
    table = pa.Table.from_pylist(rows, pa.schema({name: kind for name, (kind, _) in named.items()}))
    assert written(table, tmp_path / "out.avro") == rows


def test_apaches_reader_agrees(tmp_path):
    datafile, io = peer("avro.datafile"), peer("avro.io")
    rows = [
        {"n": -(2**63), "x": [1.5, None], "d": Decimal("-1.25")},
        {"n": None, "x": [], "d": None},
    ]
    assert written(pa.Table.from_pylist(rows), tmp_path / "out.avro") == rows
    with datafile.DataFileReader((tmp_path / "out.avro").open("rb"), io.DatumReader()) as reader:
        assert list(reader) == rows


def test_names_that_avro_forbids_are_changed_aloud(tmp_path):
    with pytest.warns(UserWarning, match="is named"):
        rows = written(pa.table({"a b": [1], "a_b": [2], "3d": [3]}), tmp_path / "out.avro")
    assert rows == [{"a_b_": 1, "a_b": 2, "_3d": 3}]


def test_a_type_that_avro_lacks_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match="'wait' holds duration.*Parquet"):
        written(pa.table({"wait": pa.array([1], pa.duration("s"))}), tmp_path / "out.avro")


def test_times_keep_their_ticks(tmp_path, monkeypatch):
    ticks = {"time": 1_600_000_000_123_456_789, "local": -1, "far": 2**62}
    kinds = {"time": pa.timestamp("ns"), "local": pa.timestamp("us"), "far": pa.timestamp("ms")}
    monkeypatch.setattr(fastavro._read, "LOGICAL_READERS", {})
    table = pa.Table.from_pylist([ticks], pa.schema(kinds))
    assert written(table, tmp_path / "out.avro") == [ticks]
