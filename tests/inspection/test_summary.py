import json
import shutil

import pytest

import arrowgraph as ag
from tests.inspection.graphs import NASTY, convert, convert_in_parts, random_rows, shop


def test_it_agrees_with_the_data(tmp_path):
    rows = random_rows(0, removals=True)
    ds = convert_in_parts(rows, tmp_path, time_unit="s", features=["amount"], binary=True)
    info = ds.info()
    assert json.loads(json.dumps(info)) == info
    assert (info["num_edges"], info["num_nodes"], info["version"]) == (120, 14, 2)
    assert info["edge_types"] == dict(
        ds.sql("SELECT type_name, count(*) FROM edges GROUP BY 1").fetchall()
    )
    times = [row["time"] for row in rows]
    assert (info["time"]["first"], info["time"]["last"]) == (min(times), max(times))
    files = [
        path for path in tmp_path.rglob("[!.]*") if path.is_file() and ".json" not in path.name
    ]
    assert info["bytes"]["total"] == sum(path.stat().st_size for path in files)
    assert info["binary_partitions"] == 2
    for text in (str(info), repr(ds), ds._repr_html_()):
        for expected in ("120 in 2 types", "2020-09-13 12:26:40", "dense", "src=src", "amount"):
            assert expected in text


@pytest.mark.parametrize("unit", [None, "s", "ns"])
@pytest.mark.parametrize("shape", [{"keys": "kept"}, {"removals": True}])
def test_the_schema_is_that_of_the_views(tmp_path, shape, unit):
    ds = convert(random_rows(0, **shape), tmp_path, time_unit=unit)
    for table, described in ds.info()["tables"].items():
        schema = ds.sql(f"FROM {table} LIMIT 0").to_arrow_table().schema
        assert list(described["schema"].items()) == [(each.name, str(each.type)) for each in schema]


def test_it_reads_only_meta_json(tmp_path):
    before = shop(tmp_path).info()
    shutil.rmtree(tmp_path / "edges")
    shutil.rmtree(tmp_path / "nodes")
    assert ag.open(tmp_path).info() == before
    assert "user: 3, item: 3" in str(before)


def test_it_stays_short_with_many_types_and_columns(tmp_path):
    columns = {f"c{number}": [1.0] * 300 for number in range(200)}
    table = {"src": range(300), "dst": range(300), "type": [f"t{n}" for n in range(300)], **columns}
    info = convert(table, tmp_path, features=list(columns)).info()
    assert len(str(info)) < 1500
    assert "and 292 more" in str(info)
    assert "static" in str(info)
    assert len(info["edge_types"]) == 300


def test_users_text_stays_text(tmp_path):
    info = convert(
        {"src": [1], "dst": [2], "type": [NASTY + "\x1b[2J"], NASTY: [1]}, tmp_path
    ).info()
    assert "<script>" not in info._repr_html_()
    assert "&lt;script&gt;" in info._repr_html_()
    assert NASTY + r"\x1b[2J" in str(info)


def test_rejected_rows_are_counted(tmp_path):
    (tmp_path / "in.csv").write_text("src,dst,time\n1,2,3\n1,,4\n")
    info = convert(tmp_path / "in.csv", tmp_path / "out", on_error="skip").info()
    assert info["num_rejects"] == 1
    assert "1 row;" in str(info)
