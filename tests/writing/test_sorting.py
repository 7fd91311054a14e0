import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arrowgraph.storage.spill import Scratch
from arrowgraph.writing.sorting import Cut, plan_parts, sorting_cost, stable_order, write_runs

INT64 = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2)


@given(st.lists(st.tuples(INT64, st.integers(-3, 3), INT64), min_size=1, max_size=60))
def test_the_order_is_that_of_a_stable_sort(rows):
    first, second, third = zip(*rows, strict=True)
    order = stable_order([np.array(first), np.array(second, np.int16), np.array(third)])
    found = list(range(len(rows))) if order is None else order.tolist()
    assert found == sorted(range(len(rows)), key=rows.__getitem__)


@pytest.mark.parametrize("distinct", [1, 3, 10**6])
@pytest.mark.parametrize("presorted", [False, True])
def test_parts_hold_every_row_in_order_and_stay_small(tmp_path, distinct, presorted):
    rng = np.random.default_rng(distinct)
    a, b = rng.integers(0, distinct, (2, 20_000))
    table = pa.table({"a": np.sort(a) if presorted else a, "b": b, "n": np.arange(len(a))})
    tables = (table.slice(start, 700) for start in range(0, len(a), 700))
    runs = write_runs(tables, ["a", "b"], Scratch(tmp_path, 200_000), 100_000)
    parts = [part.read() for part in plan_parts(runs, ["a", "b"], 100_000)]
    assert len(runs) > 10
    assert pa.concat_tables(parts).equals(table.take(np.lexsort([b, table["a"].to_numpy()])))
    assert max(sorting_cost(part.nbytes, len(part)) for part in parts) < 110_000


def test_extra_cuts_separate_the_first_key(tmp_path):
    table = pa.table({"p": [3, 0, 0, 3, 2] * 100, "n": range(500)})
    runs = write_runs([table.slice(0, 250), table.slice(250)], ["p", "n"], Scratch(tmp_path), 5_000)
    parts = plan_parts(runs, ["p", "n"], 5_000, [Cut((1,)), Cut((2,)), Cut((3,))])
    for part in parts:
        assert set(part.read()["p"].to_pylist()) <= {part.start.key[0] if part.start else 0}
    assert sum(len(part.read()) for part in parts) == 500
