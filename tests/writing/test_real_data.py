"""Published graphs convert to the counts in shared/data/README.md."""

from datetime import datetime

import pytest

import arrowgraph as ag
from tests.support import shared

BY_POSITION = {"src": 0, "dst": 1}
GRAPHS = {
    "temporal/CollegeMsg.txt": (59_835, 1_899, {**BY_POSITION, "time": 2}),
    "temporal/collegemsg.csv.gz": (59_835, 1_899, {}),
    "temporal/soc-sign-bitcoinotc.csv.gz": (
        35_592,
        5_881,
        {**BY_POSITION, "time": 3, "time_unit": "s"},
    ),
    "temporal/out.munmun_digg_reply": (87_627, 30_398, {**BY_POSITION, "weight": 2, "time": 3}),
    "temporal/ml_enron.csv": (125_235, 184, {}),
    "temporal/wikipedia_nofeatures.csv": (157_474, 9_227, {}),
    "temporal/lastfm_excerpt.csv": (
        39,
        11 + 34,
        {"src_type": "user", "dst_type": "item", "features": [4]},
    ),
    "temporal/workplace_InVS15_tij.dat.gz": (78_249, 217, {"time": 0, "src": 1, "dst": 2}),
    "nycflights13/flights.csv.zip": (336_776, 107, {"time": "time_hour"}),
    "cora/cora.cites": (5_429, 2_708, {}),
}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    datasets = {}

    def convert(name):
        if name not in datasets:
            dest = tmp_path_factory.mktemp("real") / "graph"
            options = GRAPHS[name][2]
            datasets[name] = ag.convert(shared(f"data/{name}"), dest, progress=False, **options)
        return datasets[name]

    return convert


@pytest.mark.parametrize("name", GRAPHS)
def test_true_counts(converted, name):
    dataset = converted(name)
    assert (dataset.num_edges, dataset.num_nodes) == GRAPHS[name][:2]


@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [
        (
            "temporal/CollegeMsg.txt",
            "SELECT count(*) - count(DISTINCT (src, dst, time)) FROM edges",
            37,
        ),
        (
            "temporal/ml_enron.csv",
            "SELECT count(*) - count(DISTINCT (src, dst, time)) FROM edges",
            87_104,
        ),
        ("temporal/out.munmun_digg_reply", "SELECT count(*) FROM edges WHERE src = dst", 1_424),
        (
            "temporal/soc-sign-bitcoinotc.csv.gz",
            "SELECT time FROM edges WHERE eid = 0",
            1_289_241_911_728_360,
        ),
        (
            "temporal/lastfm_excerpt.csv",
            "SELECT max(len(comma_separated_list_of_features)) FROM edges",
            2,
        ),
        (
            "nycflights13/flights.csv.zip",
            "SELECT min(timestamp) FROM edges",
            datetime(2013, 1, 1, 10),
        ),
        ("nycflights13/flights.csv.zip", "SELECT count(*) - count(dep_delay) FROM edges", 8_255),
    ],
)
def test_quirks(converted, name, query, expected):
    assert converted(name).sql(query).fetchall() == [(expected,)]


def test_both_copies_of_collegemsg_agree_to_the_minute(converted):
    query = "SELECT src_key, dst_key, time // 60 FROM edges ORDER BY eid"
    seconds, dates = (converted(f"temporal/{n}") for n in ("CollegeMsg.txt", "collegemsg.csv.gz"))
    assert seconds.sql(query).fetchall() == dates.sql(query).fetchall()


def test_cora_with_its_words(tmp_path):
    tables = [
        ag.Nodes(shared("data/cora/cora.content"), key=0, features=range(1, 1434), label=1434),
        ag.Edges(shared("data/cora/cora.cites"), src=1, dst=0),
    ]
    dataset = ag.convert(tables, tmp_path / "cora", progress=False, binary=False)
    assert (dataset.num_edges, dataset.num_nodes) == (5_429, 2_708)
    assert dataset.sql("SELECT count(DISTINCT column1434) FROM nodes").fetchall() == [(7,)]


def test_workplace_with_its_departments(tmp_path):
    tables = [
        ag.Nodes(shared("data/temporal/workplace_InVS15_metadata.txt"), key=0, label=1),
        ag.Edges(shared("data/temporal/workplace_InVS15_tij.dat.gz"), time=0, src=1, dst=2),
    ]
    dataset = ag.convert(tables, tmp_path / "workplace", progress=False)
    assert (dataset.num_edges, dataset.num_nodes) == (78_249, 232)
