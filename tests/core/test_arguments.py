from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import arrowgraph as ag
from arrowgraph.core.arguments import as_ticks
from arrowgraph.timedelta import to_ticks

SECOND = ag.TimeDeltaDG("s")
MAY = int(datetime(2024, 5, 1, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("moment", "ticks"),
    [
        (np.datetime64("2024-05"), MAY),
        (np.datetime64("2024-05-01"), MAY),
        (np.datetime64("2024-05-01T02"), MAY + 7200),
        (np.datetime64("2024-05-01T00:00:00.000000001"), MAY + 1),
        (np.datetime64("1969-12-31T23:59:58.500"), -1),
        (pd.Timestamp("2024-05-01T02:00+02:00"), MAY),
        ("2024-05-01", MAY),
    ],
)
def test_one_moment_and_an_array_of_them_agree(moment, ticks):
    assert to_ticks(moment, SECOND) == ticks
    assert as_ticks(moment, SECOND).tolist() == ticks
    assert as_ticks([[moment, moment]], SECOND).tolist() == [[ticks, ticks]]


@pytest.mark.parametrize("missing", [pd.NaT, np.datetime64("NaT", "s")], ids=["pandas", "numpy"])
@pytest.mark.parametrize("convert", [to_ticks, as_ticks])
def test_a_missing_time_is_refused(convert, missing):
    with pytest.raises(ag.ArgumentError, match="missing"):
        convert(missing, SECOND)
