import math
import random

import pyarrow as pa
import pytest

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import shapes_of
from tests.reading.reading import read, write


@pytest.fixture
def column(tmp_path):
    def parse(cells, **options):
        rows = "".join(f"{number}\t{cell}\n" for number, cell in enumerate(cells))
        return read(write(tmp_path / "t.tsv", "id\tx\n" + rows), delimiter="\t", **options)

    return parse


@pytest.mark.parametrize("chunk_bytes", [8, 1 << 20])
@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "-2", "+3", "0", ""], pa.int64(), [1, -2, 3, 0, None]),
        (["1", "NA", "null"], pa.int64(), [1, None, None]),
        (["1", "1.7", "1e3", "-inf", ".5"], pa.float64(), [1, 1.7, 1000, -math.inf, 0.5]),
        ([str(2**63 - 1), str(-(2**63))], pa.int64(), [2**63 - 1, -(2**63)]),
        (["1", str(2**63), str(2**64 - 1)], pa.uint64(), [1, 2**63, 2**64 - 1]),
        (["True", "FALSE", "NA"], pa.bool_(), [True, False, None]),
        (["1,5", "1.234,5"], pa.float64(), [1.5, 1234.5]),
        (["1,234", "1,234,567"], pa.float64(), [1234, 1234567]),
        (["[1, 2.5]", "[]", "[3 4]", ""], pa.list_(pa.float64()), [[1, 2.5], [], [3, 4], None]),
    ],
)
def test_types_hold_over_all_rows(column, cells, kind, values, chunk_bytes):
    result = column(cells, chunk_bytes=chunk_bytes)
    assert {chunk.table["x"].type for chunk in result.chunks} == {kind}
    assert result.columns["x"] == values


@pytest.mark.parametrize(
    "cells",
    [
        ["7", "007"],
        ["1", "-01"],
        ["1", "0x10"],
        ["1", "1_000"],
        ["T", "F"],
        ["yes", "no"],
        ["NA", "NA"],
        ["US", "NA"],
        ["+4915112345678"],
        ["0.5", str(2**53 + 1)],
        ["-1", str(2**63)],
        [str(2**64)],
        [str(-(2**63) - 1)],
        ["1e400"],
        ["1e-400"],
        ["1,234", "5"],
        ["1.5", "2,5"],
        ["[1]", "2"],
        [f"[{2**53 + 1}]"],
        ["2020-01-01"],
    ],
)
def test_what_a_type_would_change_stays_text(column, cells):
    assert column(cells).columns["x"] == cells


def test_verbatim_columns_keep_every_key(column):
    cells = ["007", "7", "NA", "1e5", str(2**64 - 1)]
    assert column([*cells, ""], verbatim=["x"]).columns["x"] == [*cells, None]


def test_a_late_change_of_type_is_noticed(column):
    start = ["1"] * 30_000
    assert column([*start, "1.7"], chunk_bytes=1 << 18).columns["x"][-2:] == [1, 1.7]
    result = column([*start, "many"], chunk_bytes=1 << 18)
    assert result.source.schema.field("x").type == pa.int64()
    assert result.columns["x"][-2:] == ["1", "many"]
    assert "line 30002" in result.notices[0] and "'many'" in result.notices[0]


def test_a_numeric_column_rejects_the_rest(column):
    result = column(["1", "about 2", "007", "NA", "0x10", "2.5", "3,5", "4.5"], numeric=["x"])
    assert result.columns["x"] == [1, 7, None, 2.5, 4.5]
    assert list(result.rejects) == [3, 6, 8]
    assert result.rejects[3] == "column 'x' has 'about 2', which is not a number"
    assert list(column(["red", "blue"], numeric=["x"]).rejects) == [2, 3]


def test_a_comma_that_may_group_thousands_asks_for_the_option(column):
    with pytest.raises(InputError, match="'1,234'.*decimal=','"):
        column(["5", "1,234"], numeric=["x"])
    assert column(["5", "1,234"], numeric=["x"], decimal=",").columns["x"] == [5, 1.234]
    assert column(["5", "1,234"], numeric=["x"], decimal=".").columns["x"] == [5, 1234]


def test_so_does_a_point_beside_bare_integers(column):
    with pytest.raises(InputError, match="'1.200'.*decimal=','"):
        column(["7", "1.200"], numeric=["x"])
    assert column(["7", "1.200"], numeric=["x"], decimal=",").columns["x"] == [7, 1200]
    for cells in (["7.000", "1.200"], ["7", "1.125"], ["7", "1.200", "0.5"]):
        assert column(cells, numeric=["x"]).columns["x"] == list(map(float, cells))


def test_keys_with_loose_accents_are_kept_aloud(column):
    cells = ["Jos\u00e9", "Jose\u0301"]
    result = column(cells, verbatim=["x"])
    assert result.columns["x"] == cells and "NFD" in result.notices[0]
    assert not column(cells[:1], verbatim=["x"]).notices


@pytest.mark.parametrize("seed", range(5))
def test_random_numbers_come_back_exactly(column, seed):
    rng = random.Random(seed)
    floats = [rng.uniform(-1, 1) * 10.0 ** rng.randrange(-300, 300) for _ in range(300)]
    integers = [rng.randrange(-(2**63), 2**63) >> rng.randrange(64) for _ in range(300)]
    for numbers in (floats, integers):
        assert column(map(repr, numbers), chunk_bytes=4096).columns["x"] == numbers


def test_shapes_of_a_slice():
    values = pa.array(["skipped", "007", None, "", "-0.50", "a0é9", "+"])[1:]
    assert shapes_of(values).to_pylist() == ["011", None, "", "-0.11", "a1é1", "+"]
