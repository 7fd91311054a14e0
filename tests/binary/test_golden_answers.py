import numpy as np
import pytest

from arrowgraph.binary import MemoryGraph
from tests.binary import golden
from tests.binary.answers import assert_same, sorted_rows


def as_arrays(stored):
    if isinstance(stored, dict):
        return np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])
    return list(map(as_arrays, stored)) if isinstance(stored, list) else stored


@pytest.mark.parametrize("case", golden.CASES)
def test_every_answer_of_the_real_engine(case):
    graph = MemoryGraph(golden.folder(case))
    queries = golden.read(case, "expected.json")
    assert queries
    for query in queries:
        method = query["method"]
        found, expected = getattr(graph, method)(**query["args"]), as_arrays(query["result"])
        if method == "lastn_neighbors":
            found, expected = sorted_rows(*found), sorted_rows(*expected)
        assert_same(found, expected, f"{method}({query['args']})", 1e-5 * ("neighbors" in method))
