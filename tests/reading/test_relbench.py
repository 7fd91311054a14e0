"""RelBench's folders convert with no options."""

import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arrowgraph.exceptions import ArgumentError, InputError, NotFoundError
from tests.datasets import column, convert, rows


def days(*years):
    return pa.array([year and datetime(year, 1, 1) for year in years], pa.timestamp("ns"))


TABLES = {
    "drivers": {"driverId": [0, 1], "name": ["Ada", "Bo"]},
    "races": {"raceId": [0, 1, 2, 3], "date": days(1950, 2005, 2010, 2011), "time": [*"abcd"]},
    "results": {
        "raceId": [0, 1, 1, 2, 3],
        "driverId": [0, None, 1, 1, 0],
        "points": [9.0, 6.0, 4.0, 3.0, 2.0],
        "date": days(1950, 2005, None, 2010, 2011),
    },
}
ROLES = {
    "drivers": ["driverId", None, {}],
    "races": ["raceId", "date", {}],
    "results": [None, "date", {"raceId": "races", "driverId": "drivers"}],
}
MANIFEST = """
name: tiny
manifest_version: 1
val_timestamp: 2005-01-01
test_timestamp: '2010-01-01T00:00:00'
tables:
  drivers: {pkey: driverId}
  races: {pkey: raceId, time_col: date, fkeys: {}}
  results:
    pkey: null
    time_col: date
    fkeys: {raceId: races, driverId: drivers}
"""


def write(folder, manifest=None):
    (folder / "db").mkdir(parents=True)
    for name, columns in TABLES.items():
        keys = ("pkey_col", "time_col", "fkey_col_to_pkey_table")
        metadata = None if manifest else dict(zip(keys, map(json.dumps, ROLES[name]), strict=True))
        pq.write_table(pa.table(columns, metadata=metadata), folder / "db" / f"{name}.parquet")
    if manifest:
        (folder / "manifest.yaml").write_text(manifest)
    return folder


@pytest.mark.parametrize(("manifest", "inside"), [(MANIFEST, ""), (None, ""), (None, "db")])
def test_both_layouts_give_the_same_graph(tmp_path, capsys, manifest, inside):
    ds = convert(write(tmp_path / "tiny", manifest) / inside, tmp_path / "g")
    assert "results.parquet: 1 row is left out, as in RelBench" in capsys.readouterr().err
    assert ds.sql("FROM node.races").fetchall()[0] == (0, datetime(1950, 1, 1), "a")
    assert column(ds, "SELECT row_number FROM node.results") == [0, 1, 3, 4]
    query = "SELECT row_number, driverId, year(time) FROM edge.f2p_driverId"
    assert rows(ds, query) == [(0, 0, 1950), (3, 1, 2010), (4, 0, 2011)]
    info = ds.info()
    assert (info["num_nodes"], info["num_edges"], info["time"]["unit"]) == (10, 14, "s")
    assert [each["column"] for each in info["tables"]["nodes"]["features"]] == ["points"]
    if manifest:  # a cut-off belongs to the part that it ends
        assert [part.num_edge_events for part in ds.graph(engine="sql").split()] == [6, 4, 4]
        assert convert(tmp_path / "tiny" / "db", tmp_path / "g", mode="append").version == 1


def test_named_columns_read_the_files_as_one_table_of_edges(tmp_path):
    folder = write(tmp_path / "tiny") / "db"
    for name in ("drivers", "races"):
        (folder / f"{name}.parquet").unlink()
    assert convert(folder, tmp_path / "g", src="raceId", dst="points", time=False).num_edges == 5


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("version: 1", "version: 2", InputError, "manifest_version 2"),
        ("tables:", "tables: [", InputError, "cannot be read as YAML"),
        pytest.param(MANIFEST, "\n", InputError, "is empty", id="empty"),
        ("tables:", "table:", InputError, "needs `tables`"),
        ("  drivers:", "  pilots:", NotFoundError, "there is no .*pilots.parquet"),
        ("  drivers:", "  ../db/drivers:", InputError, "It needs a file's name"),
        ("pkey: raceId", "pkey: no", InputError, "quote a name like 'no'"),
        ("pkey: raceId", "pkey: race", InputError, "no column 'race' for key"),
        ("raceId: races", "raceId: race", ArgumentError, "'race', which no table has"),
        ("2005-01-01", "2015-01-01", InputError, "a val_timestamp and then a test_timestamp"),
        ("2005-01-01", "soon", InputError, "They are soon and"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, old, new, error, message):
    with pytest.raises(error, match=message):
        convert(write(tmp_path / "tiny", MANIFEST.replace(old, new)), tmp_path / "g")


def test_a_misspelt_role_is_named(tmp_path, capsys):
    folder = write(tmp_path / "tiny", MANIFEST.replace("time_col: date,", "time: date,"))
    convert(folder, tmp_path / "g", binary=False)
    assert "'races' has 'time', which is not read" in capsys.readouterr().err


def test_a_stray_file_among_the_tables_is_named(tmp_path):
    folder = write(tmp_path / "tiny")
    pq.write_table(pa.table({"x": [1]}), folder / "db" / "notes.parquet")
    with pytest.raises(InputError, match="notes.parquet lacks the RelBench metadata"):
        convert(folder, tmp_path / "g")
