import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from arrowgraph.reading.gather import take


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
