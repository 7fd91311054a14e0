import pytest

from arrowgraph.decoders import TsvDecoder
from arrowgraph.exceptions import DecoderError
from tests.decoders.records import decoded, features


def test_missing_columns_are_zero_and_edges_are_sorted():
    assert decoded(TsvDecoder(), "") == []
    assert decoded(TsvDecoder(), "1\r\n") == [[1, -1, 0, 0.0, None, None, []]]
    edges = decoded(TsvDecoder(), "1\t\t\t\t2,1|9,0,2| 3, 0, 0.5 |")[1:]
    assert [edge[1:4] for edge in edges] == [[3, 0, 0.5], [9, 0, 2.0], [2, 1, 0.0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f:0.5 2;;d:0.1", [("float32", [0.5, 2]), None, ("float64", [0.1])]),
        ("i:1  2; u8: 3 ;f:", [("int64", [1, 2]), ("uint8", [3]), ("float32", [])]),
        ("b:12:30 h;b:", ["12:30 h", ""]),
        ('"b:a\t""b"""', ['a\t"b"']),
        ('b:5" disk', ['5" disk']),
    ],
)
def test_features(text, expected):
    assert features(TsvDecoder(), f"1\t0\t1\t{text}\t") == expected


@pytest.mark.parametrize("rest", ["b:a,b", "label,b:a,b", ",b:a,b"])
def test_an_edges_features_may_follow_a_label_and_hold_commas(rest):
    assert decoded(TsvDecoder(), f"1\t0\t1\t\t2,0,1,{rest}")[1][6] == ["a,b"]


def test_a_quoted_column_has_no_length_limit():
    edges = "|".join(f"{dst},0" for dst in range(30_000))
    assert len(list(TsvDecoder().decode(f'1\t0\t1\t\t"{edges}"'))) == 30_001


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,0,1.0", "separated by tabs"),
        ("1\t0\t1\tf:1;x:2", "Feature 1: Expected code:values, not 'x:2'"),
        ("1\t0\t1\t0.5 2", "Expected code:values"),
        ("1\t0\t1\t\t2,0|3", "Edge 1: The edge type must be an integer"),
        ("1\t0\t1\t\t\textra", "has 6 columns"),
    ],
)
def test_a_bad_line_says_what_is_wrong(line, message):
    with pytest.raises(DecoderError, match=message):
        decoded(TsvDecoder(), line)
