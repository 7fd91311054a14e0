import numpy as np
import pytest

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from tests.binary.answers import assert_same

SLOTS = [4, 0, 1, 2, 3, 9, -1]


def expected_strings(rows):
    values = np.frombuffer(b"".join(slot for row in rows for slot in row), np.uint8)
    return values, np.array([list(map(len, row)) for row in rows])


def expected_dense(rows):
    padded = [b"".join(slot[:12].ljust(12, b"\0") for slot in row) for row in rows]
    return np.frombuffer(b"".join(padded), np.int32).reshape(len(rows), -1)


def expected_sparse(slots):
    indices, values = [], []
    for item, slot in enumerate(slots):
        numbers = int.from_bytes(slot[:4], "little")
        points = np.frombuffer(slot[8 : 8 + 8 * numbers], np.int64).reshape(-1, 2)
        indices += [[item, *point] for point in points.tolist()]
        values += np.frombuffer(slot[8 + 8 * numbers :], np.int16).tolist()
    return [np.array(indices)], [np.array(values, np.int16)], np.array([2])


@pytest.mark.parametrize("time", [None, 0, 7, 30])
def test_node_features_match_the_model(case, time):
    graph, model, nodes = case.graph, case.model, case.model.ids
    times = None if time is None else [time] * len(nodes)
    whole = [[model.node_slot(node, slot, time) for slot in SLOTS] for node in nodes]
    first = [[model.node_slot(node, slot, time, False) for slot in SLOTS] for node in nodes]
    assert_same(graph.node_string_features(nodes, SLOTS, np.uint8, times), expected_strings(whole))
    dense = graph.node_features(nodes, [[slot, 3] for slot in SLOTS], np.int32, times)
    assert_same(dense, expected_dense(first))
    sparse = graph.node_sparse_features(nodes, [2], np.int16, times)
    assert_same(sparse, expected_sparse([row[SLOTS.index(2)] for row in whole]))


@pytest.mark.parametrize("time", [None, 7])
def test_edge_features_match_the_model(case, time):
    graph, model = case.graph, case.model
    edges = [(src, dst, type_) for src in model.ids for dst in model.ids for type_ in (0, 3)]
    ends, times = np.array(edges).T, None if time is None else [time] * len(edges)
    rows = [[model.edge_slot(*edge, slot, time) for slot in SLOTS] for edge in edges]
    assert_same(graph.edge_string_features(*ends, SLOTS, np.uint8, times), expected_strings(rows))
    dense = graph.edge_features(*ends, [[slot, 3] for slot in SLOTS], np.int32, times)
    assert_same(dense, expected_dense(rows))
    sparse = graph.edge_sparse_features(*ends, [2], np.int16, times)
    assert_same(sparse, expected_sparse([row[SLOTS.index(2)] for row in rows]))


def test_a_graph_without_features_needs_no_feature_files(graph_of, tmp_path):
    graph = graph_of([(1, -1, 0, 1), (1, 2, 0, 1)])
    for path in tmp_path.glob("*_features_*"):
        path.unlink()
    graph = type(graph)(tmp_path)
    assert graph.node_features([1], [[0, 2]], np.float32).tolist() == [[0, 0]]
    assert graph.edge_string_features([1], [2], [0], [0], np.uint8)[1].tolist() == [[0]]
    empty = [np.empty(0, np.int64)], [np.empty(0, np.int8)], np.array([0])
    assert_same(graph.edge_sparse_features([1], [2], [0], [0], np.int8), empty)


def test_empty_queries(case):
    assert case.graph.node_features([], [[0, 2], [1, 1]], np.float32).shape == (0, 3)
    assert case.graph.node_features([1, 2], [], np.float32).shape == (2, 0)
    assert case.graph.edge_string_features([], [], [], [0], np.uint8)[1].shape == (0, 1)


def test_slots_of_another_form_are_refused(graph_of):
    flat, square = ((np.zeros(shape, np.int64), np.ones(2, np.int8)) for shape in (2, (2, 2)))
    graph = graph_of(
        [(1, -1, 0, 1, 0, 0, [np.ones(9, np.float16), flat]), (2, -1, 0, 1, 0, 0, [None, square])]
    )
    with pytest.raises(ArgumentError, match="18 bytes in .*node_features_0_0.data.* sparse int8"):
        graph.node_sparse_features([1], [0], np.int8)
    with pytest.raises(ArgumentError, match="sparse int16"):
        graph.node_sparse_features([1], [1], np.int16)
    with pytest.raises(ArgumentError, match="Feature 1 of node 1 .* 1 coordinates"):
        graph.node_sparse_features([1, 2], [1], np.int8)
    with pytest.raises(ArgumentError, match="whole float32 elements"):
        graph.node_string_features([2, 1], [0], np.float32)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (([1.5], [[0, 1]], np.float32), ArgumentTypeError),
        (([1], [0, 1], np.float32), ArgumentError),
        (([1], [[0, -1]], np.float32), ArgumentError),
        (([1], [[0, 1], [1]], np.float32), ArgumentError),
        (([1], [[0, 1]], object), ArgumentTypeError),
        (([1], [[0, 1]], "nonsense"), ArgumentTypeError),
        (([1], [[0, 1]], np.float32, [1, 2]), ArgumentError),
    ],
)
def test_bad_arguments(graph_of, arguments, error):
    with pytest.raises(error):
        graph_of([(1, -1, 0, 1)]).node_features(*arguments)
