import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from arrowgraph.sampling.sorted_rows import distinct, distinct_rows, find_rows, floor_rows

rows = st.lists(st.tuples(*[st.sampled_from([-3, 0, 1, 2**40])] * 3), max_size=30)


def matrix(tuples):
    return np.array(tuples, np.int64).reshape(-1, 3)


@given(rows, rows)
def test_lookups_agree_with_python_tuples(stored, asked):
    ordered = sorted(set(stored))
    table = distinct_rows(*matrix(stored).T)
    assert list(map(tuple, table.tolist())) == ordered
    assert distinct(table).tolist() == sorted({value for row in stored for value in row})
    floors = [sum(other <= row for other in ordered) - 1 for row in asked]
    assert floor_rows(table, matrix(asked)).tolist() == floors
    places = [ordered.index(row) if row in ordered else -1 for row in asked]
    assert find_rows(table, matrix(asked)).tolist() == places
