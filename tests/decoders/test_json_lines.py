import copy
import json
import pickle

import numpy as np
import pytest

from arrowgraph.decoders import JsonDecoder, VersionedFeature
from arrowgraph.exceptions import ArgumentError, DecoderError
from tests.binary import plain
from tests.decoders.records import comparable, decoded, features


def node(**members):
    return json.dumps({"node_id": 1, "node_type": 0, "node_weight": 1, "edge": [], **members})


def edge(dst, kind=0, **members):
    return {"src_id": 1, "dst_id": dst, "edge_type": kind, "weight": 0.5, **members}


def test_a_line_may_be_text_bytes_or_a_dict():
    expected = [[1, -1, 0, 1, 0, -1, []], [1, 2, 0, 0.5, 0, -1, []]]
    line = node(edge=[edge(2.0)], comment="ignored", float_feature=None)
    for form in (line, line.encode(), json.loads(line)):
        assert decoded(JsonDecoder(), form) == expected
    assert decoded(JsonDecoder(), " \n") == []


def test_edges_are_sorted_and_take_their_nodes_times():
    edges = [
        edge(2, kind=1),
        edge(3, created_at=5, removed_at=-1),
        edge(4, created_at=5, removed_at=7),
        edge(6, created_at=None),
        edge(5),
    ]
    found = decoded(JsonDecoder(), node(created_at=4, removed_at=9, edge=edges))
    assert [(each[1], *each[4:6]) for each in found] == [
        (-1, 4, 9),
        (5, 4, 9),
        (6, 4, 9),
        (4, 5, 7),
        (3, 5, -1),
        (2, 4, 9),
    ]


def test_groups_share_one_list_of_features():
    line = node(
        float_feature={"3": [0.5], "4": []},
        binary_feature={"0": "text"},
        uint8_feature={"5": [2.0]},
        sparse_double_feature={"2": {"coordinates": [[1, 2]], "values": [0.1]}},
    )
    assert features(JsonDecoder(), line) == [
        "text",
        None,
        [("int64", [[1, 2]]), ("float64", [0.1])],
        ("float32", [0.5]),
        ("float32", []),
        ("uint8", [2]),
    ]


def test_a_versioned_feature_is_its_bytes_and_remembers_its_versions():
    versions = [{"created_at": 5, "values": [1, 2]}, {"created_at": 2, "values": [7]}]
    ((*_, (feature,)),) = JsonDecoder().decode(node(int16_feature={"0": versions}))
    expected = plain.Versions([(2, np.int16([7])), (5, np.int16([1, 2]))])
    for same in (
        feature,
        pickle.loads(pickle.dumps(feature)),
        copy.deepcopy(feature),
        copy.copy(feature),
    ):
        assert same.tobytes() == plain.payload(expected)
        assert comparable(same) == comparable(expected)
    assert feature[:4].versions == ()


@pytest.mark.parametrize(
    "versions", [[], [(1, np.int8([1])), (2, np.int16([1]))], [(0.5, np.int8([1]))]]
)
def test_versions_that_cannot_be_stored_are_refused(versions):
    with pytest.raises(ArgumentError):
        VersionedFeature(versions)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[1]", "must be an object"),
        ('{"id": 1}', r"'node_id' is missing; there are \['id'\]"),
        (node(node_id="7"), "'node_id' must be an integer, not '7'"),
        (node(node_id=1e16), "'node_id' must be an integer"),
        (node(edge=[edge(2), {"src_id": 1}]), "Edge 1: The key 'dst_id' is missing"),
        (node(edge=[edge(-1)]), "cannot have the destination -1"),
        (node(float_feature={"a": [1]}), "has the id 'a'"),
        (node(float_feature={"999999999": [1]}), "ids go from 0 to 4095"),
        (node(float_feature={"0": [1]}, binary_feature={"0": "x"}), "Feature 0 is given twice"),
        (node(int8_feature={"0": [1.5]}), r"int8_feature\['0'\]: 1.5 is not a valid int8"),
        (node(int64_feature={"0": [1e18]}), "not a valid int64"),
        (node(float_feature={"0": [None]}), "None is not a valid float32"),
        (node(sparse_int8_feature={"0": {"coordinates": [[1], [1, 2]]}}), "equally long"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_says_what_is_wrong(line, message):
    with pytest.raises(DecoderError, match=message):
        decoded(JsonDecoder(), line)


def test_an_unknown_group_is_a_key_error_that_lists_the_known_ones():
    with pytest.raises(KeyError, match="^'int_feature' is not a group.*int32_feature"):
        decoded(JsonDecoder(), node(int_feature={"0": [1]}))
