"""A newcomer's mistakes get a notice, or an error that names the way out."""

import datetime as dt
import re

import pytest

import arrowgraph as ag
from arrowgraph.decoders import Decoder
from tests.datasets import column, convert

SECONDS = 1_700_000_000


@pytest.fixture
def notices(tmp_path, capsys):
    def converted(source, **options):
        convert(source, tmp_path / "d", binary=False, **options)
        return capsys.readouterr().err

    return converted


def edges(*times, **more):
    return {"src": [0] * len(times), "dst": [1] * len(times), "time": times, **more}


class Tuples(Decoder):
    def decode(self, line):
        yield 0, 1, 0, 1.0, *line, []


@pytest.mark.parametrize(
    ("times", "unit", "parts"),
    [
        ((0, SECONDS * 10**3), "s", ["year 55840", "--time-unit ms"]),
        ((f"{SECONDS}000.5",), "s", [f"at {SECONDS}000.", "--time-unit ms"]),
        ((SECONDS * 10**9,), "ms", ["--time-unit ns"]),
        ((SECONDS,), "D", ["--time-unit s"]),
        ((SECONDS, SECONDS + 9), "ms", ["year 1970", "--time-unit s"]),
        ((1967, 2010), "Y", ["--time-format %Y "]),
        ((20240131,), "D", ["--time-format %Y%m%d"]),
        ((10**11,), "s", ["Check the unit"]),
    ],
)
def test_numbers_in_the_wrong_unit_get_a_notice(notices, times, unit, parts):
    said = notices(edges(*times), time_unit=unit)
    assert [part for part in parts if part not in said] == [], said


@pytest.mark.parametrize(
    ("times", "options"),
    [
        ((0, SECONDS), {"time_unit": "s"}),
        ((SECONDS * 10**3,), {"time_unit": "ms"}),
        ((0, SECONDS), {"time_unit": "ms"}),  # from the start of a recording
        ((SECONDS * 10**3,), {}),
        ((-SECONDS * 10,), {"time_unit": "s"}),
        (("9999-12-31",), {"time_unit": "s"}),
        ((dt.date(9999, 12, 31),), {"time_unit": "s"}),
        ((1967, 2010), {"time_unit": "D", "time_format": "%Y"}),
    ],
)
def test_sound_times_get_none(notices, times, options):
    assert notices(edges(*times), **options) == ""


def test_an_append_is_judged_by_its_own_times(notices):
    assert notices(edges(SECONDS), time_unit="s") == ""
    assert "--time-unit ms" in notices(edges(SECONDS * 10**3), mode="append")
    assert notices(edges(SECONDS), mode="append") == ""


def test_the_summary_names_the_unit_of_unix_times_that_have_none(tmp_path):
    assert "--time-unit ms" in repr(convert(edges(SECONDS * 10**3), tmp_path / "a", binary=False))
    assert "--time-unit" not in repr(convert(edges(1, SECONDS), tmp_path / "b", binary=False))


def test_edges_that_end_before_they_start_are_kept_with_a_notice(notices, tmp_path):
    assert notices(edges(5, 5, 5, 5, removed_at=[5, 6, -1, None])) == ""
    said = notices(edges(5, 5, removed_at=[4, 9]), mode="append")
    assert "removed before their time" in said
    assert column(ag.open(tmp_path / "d"), said[said.index("SELECT") :].replace("*", "eid")) == [4]


def test_records_get_these_notices_too(notices):
    assert notices([(5, None), (5, -1), (5, 6)], decoder=Tuples(), time_unit="s") == ""
    said = notices([(SECONDS * 10**3, 7)], decoder=Tuples(), mode="append")
    assert "removed before their time" in said and "--time-unit ms" in said


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Booking Date", "--time 'Booking Date'"),
        ("postedAt", "--time postedAt"),
        ("START_TIME", "--time START_TIME"),
        ("update", None),
        ("LAT", None),
        ("times_seen", None),
    ],
)
def test_a_column_that_sounds_like_a_time_is_pointed_out(notices, name, advice):
    table = {"src": [0], "dst": [1], name: ["x"]}
    said = notices(table)
    assert advice in said if advice else said == ""
    assert notices(table, time=False, mode="overwrite") == ""


def test_people_and_things_in_one_key_space_get_a_notice(notices):
    table, ends = {"userId": [1], "movieId": [1]}, {"src": "userId", "dst": "movieId"}
    assert "--src-type user --dst-type movie" in notices(table, **ends)
    assert notices(table, **ends, src_type="user", dst_type="movie", mode="overwrite") == ""


def test_a_corrected_file_is_appended_aloud(notices, tmp_path):
    (file := tmp_path / "e.csv").write_text("src,dst,time\n1,2,3\n")
    assert notices(file) == ""
    file.write_text("src,dst,time\n1,20,3\n")
    assert "e.csv is in the dataset with other content" in notices(file, mode="append")
    assert "other content" not in notices(file, mode="append")
    assert ag.open(tmp_path / "d").num_edges == 2


def test_a_dataset_as_a_source_says_what_is_left_behind(notices, tmp_path):
    convert({"src": ["ann"], "dst": ["bob"]}, tmp_path / "first")
    assert "only its binaries are read" in notices(tmp_path / "first")


@pytest.mark.parametrize(
    ("texts", "options", "advice"),
    [
        (['{"client": {"ip": "a"}, "dst": 1}\n'], {"src": "IP"}, "Did you mean 'client.ip'"),
        (["src,dst,unit\n1,2,EUR\n"], {"features": ["unit"]}, "--categorical"),
        (["src,dst\n1,2\n", "id,label\n1,0\n"], {}, "TOML file"),
        (["1::2::5\n1::3::4\n"], {"header": False}, "only one column.*--delimiter"),
    ],
)
def test_an_error_names_the_way_out(notices, tmp_path, texts, options, advice):
    files = [tmp_path / f"{number}.txt" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    with pytest.raises(ag.ArrowGraphError, match=advice):
        notices(files, **options)


@pytest.mark.parametrize("key", ["NULL", "\\N", "nan"])
def test_a_key_that_spells_a_missing_value_gets_a_notice(notices, tmp_path, key):
    (tmp_path / "e.csv").write_text(f"src,dst\n1,2\n2,{key}\n")
    assert f"has the key {key}, which becomes a node" in notices(tmp_path / "e.csv")


def test_an_option_that_the_format_has_no_use_for_gets_a_notice(notices, tmp_path):
    (text := tmp_path / "a.csv").write_text("src;dst;time\n0;1;2\n")
    (lines := tmp_path / "a.jsonl").write_text('{"src": 0, "dst": 1, "time": 2}\n')
    for source, options, unused in [
        (text, {"sheet": "May", "delimiter": ";", "header": True}, ["sheet"]),
        (lines, {"skip_rows": 1, "encoding": "utf-8"}, ["skip_rows"]),
        ([ag.Edges(edges(1)), ag.Edges(text)], {"delimiter": ";"}, []),
        ([ag.Edges(edges(1)), ag.Edges(lines)], {"ragged": True}, ["ragged"]),
    ]:
        said = notices(source, mode="overwrite", **options)
        assert re.findall(r"\((\w+)=\) has no effect", said) == unused
    assert not notices([ag.Edges(edges(2))], mode="append")  # it only inherits ragged


def test_a_shared_time_unit_passes_over_timeless_edges(tmp_path):
    tables = [
        ag.Edges(edges(SECONDS)),
        ag.Edges({"src": [0], "dst": [1]}, time=False, edge_type="b"),
    ]
    dataset = convert(tables, tmp_path, time_unit="s", binary=False)
    assert column(dataset, "SELECT year(timestamp) FROM edges ORDER BY eid") == [2023, None]
