import numpy as np
import pytest

from arrowgraph.decoders import EdgeListDecoder
from arrowgraph.exceptions import ArgumentError, DecoderError
from tests.decoders.records import decoded, features


def test_an_edge_has_its_type_before_its_destination():
    assert decoded(EdgeListDecoder(), "1,-1,2,0.5") == [[1, -1, 2, 0.5, None, None, []]]
    assert decoded(EdgeListDecoder(), " 1 , 2 , 3.0 , 4 \r\n") == [[1, 3, 2, 4.0, None, None, []]]


@pytest.mark.parametrize("line", ["", "\n", " ", ",,,"])
def test_a_blank_line_yields_nothing(line):
    assert decoded(EdgeListDecoder(), line) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("float,1,0.1", [("float64", [0.1])]),
        (" f4 , 2 , 0.5 , inf", [("float32", [0.5, np.inf])]),
        ("bool,4,0,False,1,TRUE", [("bool", [False, False, True, True])]),
        ("int16,2/0,7,3,255,16", [[("int64", [7, 3]), ("int16", [255, 16])]]),
        ("int8,1/2,4,9,-1", [[("int64", [[4, 9]]), ("int8", [-1])]]),
        ("float32,0,int32,0/0,binary,0,binary,1,", [None, None, None, ""]),
        (r"binary,1,red\,green\,,int8,1,2", ["red,green,", ("int8", [2])]),
        (r"binary,1,a\\,binary,1,b\\\,c", [r"a\\", r"b\\,c"]),
        ("binary,1,a\\", ["a\\"]),
        ("int8,1,2.0,,,", [("int8", [2])]),
    ],
)
def test_features(text, expected):
    assert features(EdgeListDecoder(), f"1,-1,0,1,{text}") == expected


def test_defaults_stand_in_for_columns():
    decoder = EdgeListDecoder(
        1,
        2,
        0.5,
        0.25,
        default_node_feature_types=[np.float32, None, "binary", "int8"],
        default_node_feature_lens=[[2], [1, 0], [1], None],
        default_edge_feature_types=["uint8"],
    )
    assert decoded(decoder, "7,8,1,3") == [[7, 8, 2, 0.25, None, None, [("uint8", [3])]]]
    assert decoded(decoder, "7,-1") == [[7, -1, 1, 0.5, None, None, []]]
    assert features(decoder, "7,-1,1,2,int8,5,3,text,1,4,uint8,1,2") == [
        ("float32", [1, 2]),
        [("int64", [5]), ("int8", [3])],
        "text",
        ("int8", [4]),
        ("uint8", [2]),
    ]


@pytest.mark.parametrize(
    ("options", "rest", "times"),
    [
        ({"is_temporal": True}, ",3,9", [3, 9]),
        ({"is_temporal": True}, ",3,", [3, None]),
        ({"is_temporal": True, "default_created_at": 5}, ",9", [5, 9]),
        ({"is_temporal": True, "default_removed_at": -1}, ",3", [3, -1]),
        ({"default_created_at": 5}, "", [5, None]),
    ],
)
def test_times(options, rest, times):
    assert decoded(EdgeListDecoder(**options), f"1,0,2,1{rest}")[0][4:6] == times


def test_other_delimiters():
    decoder = EdgeListDecoder(delimiter="::", length_delimiter="x", binary_escape="^^")
    assert features(decoder, "1::-1::0::1::binary::1::a^^::b::int8::1x0::4::2") == [
        "a::b",
        [("int64", [4]), ("int8", [2])],
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("src,type,dst,weight", "node id must be an integer, not 'src'"),
        ("1;0;2;1", "the delimiter is ','"),
        ("9007199254740992.0,-1,0,1", "node id must be an integer"),
        ("1,0,2", "ends before the weight"),
        ("1,0,-1,1", "cannot have the destination -1"),
        ("1,0,2,1,5,9", "pass is_temporal=True"),
        ("1,0,2,1,int8,3,1,2", "Feature 0: Expected 3 values, but the line has only 2"),
        ("1,0,2,1,int8,1,1,2", "Feature 1: .* length of the feature before it"),
        ("1,0,2,1,int8,1,1,,int8,1,2", "Feature 1: Expected a dtype"),
        ("1,0,2,1,int8,1,1.5", "'1.5' is not a valid int8"),
        ("1,0,2,1,bool,1,maybe", "'maybe' is not a valid bool"),
        ("1,0,2,1,object,1,1", "Expected a dtype"),
        ("1,0,2,1,int8,-1", "length must be n or n/d, not '-1'"),
        ("1,0,2,1,binary,2,a,b", "length must be 0 or 1"),
        ({"src": 1}, "reads lines of text"),
    ],
)
def test_a_bad_line_says_what_is_wrong(line, message):
    with pytest.raises(DecoderError, match=message):
        decoded(EdgeListDecoder(), line)


@pytest.mark.parametrize(
    "feature", ["int8,1,128", "uint64,1,-1", "float16,1,1e6", "float32,1,1e39"]
)
def test_a_number_too_large_for_its_dtype_is_an_overflow(feature):
    with pytest.raises(OverflowError, match="does not fit") as caught:
        decoded(EdgeListDecoder(), f"1,0,2,1,{feature}")
    assert isinstance(caught.value, DecoderError)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ""},
        {"delimiter": "/"},
        {"default_node_feature_types": ["float33"]},
        {"default_edge_feature_lens": [2]},
        {"default_node_feature_types": ["int8", "int8"], "default_node_feature_lens": [[1]]},
    ],
)
def test_arguments_that_cannot_work_are_refused(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        EdgeListDecoder(**options)
