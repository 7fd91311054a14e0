import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.features import feature_matrix, features_named, take
from arrowgraph.storage.meta import Feature, TableMeta

CATEGORIES = {"c": ["x", "y"]}
FEATURES = [
    Feature("n", 0, "dense", 1, (0, 2)),
    Feature("v", 0, "dense", 2, (1,)),
    Feature("c", 1, "category", 1),
    Feature("c", 2, "text", 0, (1,)),
    Feature("v", 2, "dense", 2, (2,)),
]


def plain_row(row):
    values = []
    for feature in FEATURES:
        cell = row[feature.column]
        if feature.types is not None and row["type"] not in feature.types:
            continue
        if feature.kind == "category":
            values.append(-1 if cell is None else CATEGORIES["c"].index(cell))
        elif feature.kind == "dense":
            cells = cell if isinstance(cell, list) and cell else [cell or None] * feature.width
            values += [each or 0 for each in cells]
    return values + [0] * (4 - len(values))


def test_the_matrix_equals_a_loop_over_rows():
    rng = np.random.default_rng(0)
    choices = {
        "type": [-1, 0, 1, 2, 3],
        "n": [None, 1, 2],
        "v": [None, [], [1.0, None], [3.0, 4.0]],
        "c": [None, "x", "y"],
    }
    rows = [
        {name: each[rng.integers(len(each))] for name, each in choices.items()} for _ in range(300)
    ]
    table = pa.Table.from_pylist(rows).slice(7)
    assert feature_matrix(table, FEATURES, CATEGORIES).tolist() == list(map(plain_row, rows[7:]))


def test_only_columns_that_fit_a_tensor_can_be_named():
    floats = pa.list_(pa.float32())
    schema = pa.schema({"n": pa.int8(), "v": floats, "r": floats, "s": pa.string()})
    table = TableMeta(schema, widths={"v": 3})
    assert [feature.width for feature in features_named(table, ["v", "n"])] == [3, 1]
    for name, message in (("r", "different lengths"), ("s", "holds string"), ("z", "no column")):
        with pytest.raises(ArgumentError, match=message):
            features_named(table, [name])


@given(st.data(), st.integers(0, 3), st.booleans(), st.integers(0, 2))
def test_take_equals_arrows_own(data, length, even, skip):
    cell = st.lists(st.integers(0, 255), min_size=length if even else 0, max_size=length)
    cells = data.draw(st.lists(cell if even else cell | st.none(), min_size=skip + 1, max_size=9))
    count = len(cells) - skip
    rows = np.array(data.draw(st.lists(st.integers(0, count - 1), max_size=count)), np.int64)
    for column in (
        pa.array(cells, pa.list_(pa.int16())),
        pa.array(
            [each and [[n] * (n % 3) or None for n in each] for each in cells],
            pa.list_(pa.list_(pa.int16())),
        ),
        pa.array([None if each is None else bytes(each) for each in cells], pa.large_binary()),
    ):
        taken = take(column.slice(skip), rows)
        taken.validate(full=True)
        assert taken.equals(column.slice(skip).take(rows))
