import csv
from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from arrowgraph.exceptions import ArgumentTypeError, InputError, UsageError
from arrowgraph.reading.opening import open_source
from arrowgraph.reading.source import ColumnRequest, ReadOptions
from tests.reading.reading import read
from tests.support import peer, shared

TABLE = pa.table({"src": ["a", "b", None], "dst": [1, 2, 2**62 + 1]})


@pytest.mark.parametrize(
    "name",
    [
        "alltypes_dictionary",
        "alltypes_plain",
        "alltypes_tiny_pages",
        "byte_stream_split.zstd",
        "datapage_v2.snappy",
        "list_columns",
        "nullable.impala",
    ],
)
def test_parquet_files_of_other_writers(name):
    path = shared(f"data/parquet/{name}.parquet")
    assert read(path, chunk_bytes=1 << 16).table.to_pylist() == pq.read_table(path).to_pylist()


def test_delta_encoding_gives_the_published_values():
    with shared("data/parquet/delta_binary_packed_expect.csv").open() as file:
        expected = [tuple(map(int, row)) for row in list(csv.reader(file))[1:]]
    assert read(shared("data/parquet/delta_binary_packed.parquet")).rows == expected
    assert read(shared("data/parquet/delta_binary_packed_expect.csv")).rows == expected


def test_far_int96_dates_give_the_published_values():
    notes = shared("data/parquet/int96_from_spark.md").read_text()
    listed = notes.split("they correspond to:\n```\n")[1].splitlines()[0].split(", ")
    column = read(shared("data/parquet/int96_from_spark.parquet")).table["a"]
    assert column.type == pa.timestamp("us")
    assert column.cast(pa.int64()).to_pylist() == [None if v == "null" else int(v) for v in listed]


def test_int96_keeps_nanoseconds_or_far_dates(tmp_path):
    near = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    for times in (near, pa.array([datetime(1, 1, 2), None, datetime(9999, 1, 1, 5)])):
        table = pa.table({"n": range(len(times)), "t": times})
        pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True)
        assert read(tmp_path / "t").table == table
        assert read(tmp_path / "t", only=["n"]).table == table.select(["n"])


def test_chunks_stay_small_however_well_a_file_compresses(tmp_path):
    pq.write_table(pa.table({"n": [1] * 20_000, "note": ["x" * 500] * 20_000}), tmp_path / "t")
    result = read(tmp_path / "t", chunk_bytes=1 << 20)
    assert max(chunk.table.nbytes for chunk in result.chunks) < 2 << 20
    assert result.lines == list(range(1, 20_001))


def test_names_are_tidied_and_aligned_across_files(tmp_path):
    pq.write_table(pa.table([[1], [2], [3]], [" Src ", "a.b", "a.b"]), tmp_path / "1")
    pq.write_table(pa.table({"late": [5], "src": [4]}), tmp_path / "2")
    assert read(tmp_path).source.schema.names == ["Src", "a.b", "a.b_1", "late"]
    assert read(tmp_path, only=["Src", "a.b_1"]).rows == [(1, 3), (4, None)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE,
        lambda: TABLE.to_batches()[0],
        lambda: TABLE.to_batches(1),
        lambda: TABLE.to_reader(1),
        lambda: TABLE.to_pydict(),
        lambda: TABLE.to_pylist(),
        lambda: pyarrow.dataset.dataset(TABLE),
        lambda: duckdb.connect().from_arrow(TABLE),
        lambda: peer("pandas") and TABLE.to_pandas().set_axis([7, 5, 3]),
        lambda: peer("pandas") and TABLE.to_pandas().set_index("dst"),
        lambda: peer("polars").from_arrow(TABLE),
        lambda: peer("polars").from_arrow(TABLE).lazy(),
    ],
)
def test_objects_in_memory(make):
    result = read(make())
    assert (result.columns, result.lines) == (TABLE.to_pydict(), [1, 2, 3])
    assert not result.source.files


def test_numbered_columns_have_no_names():
    pairs = np.array([[1, 2], [3, 4]])
    for data in (pairs, peer("pandas").DataFrame(pairs)):
        assert not read(data).source.named
        assert read(data, names=["a", "b"]).columns == {"a": [1, 3], "b": [2, 4]}


def test_a_stream_can_be_looked_at_but_read_only_once():
    table = pa.table({"n": range(1000)})
    source = open_source(table.to_reader(100), ReadOptions(chunk_bytes=1000))
    assert next(source.chunks(ColumnRequest())).rows[0] == 1
    assert pa.concat_tables(chunk.table for chunk in source.chunks(ColumnRequest())) == table
    with pytest.raises(UsageError, match="a second time"):
        next(source.chunks(ColumnRequest()))


def test_objects_that_are_no_table():
    with pytest.raises(ArgumentTypeError, match="from int"):
        read(5)
    with pytest.raises(InputError, match="Column 'k'.*astype"):
        read(peer("pandas").DataFrame({"k": [1, "a"]}))
    with pytest.raises(InputError, match="same columns and types"):
        read([TABLE, TABLE.select(["dst"])])
