"""History: versions, tags, restoring, vacuums, and readers that outlive changes."""

import json
import pickle
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.cli.app import main
from arrowgraph.data import DGDataLoader
from arrowgraph.storage import meta_file
from arrowgraph.storage.commit import transaction
from tests.datasets import assert_tidy, column, convert, files_of, random_edges, rows
from tests.faults import strike
from tests.writing.model import holders

EDGES = "FROM edges ORDER BY eid"
NOW = timedelta(0)


def append(folder, count):
    return convert(random_edges(count, seed=count, text_keys=True), folder, mode="append")


def numbers(dataset):
    return [each["version"] for each in dataset.versions()]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    made = tmp_path_factory.mktemp("three")
    for count in (30, 20, 10):
        append(made, count)
    return made


@pytest.fixture
def folder(original, tmp_path):
    """Three versions, with 30, 50 and 60 edges."""
    return shutil.copytree(original, tmp_path / "d")


def test_every_version_is_listed_and_opens_by_number_or_tag(folder):
    ag.open(folder, version=2).tag("paper").tag("paper")
    newest = ag.open(folder).compact(progress=False)
    listed = newest.versions()
    assert [(v["version"], v["operation"], v["num_edges"], v["tags"]) for v in listed] == [
        (1, "create", 30, []),
        (2, "append", 50, ["paper"]),
        (3, "append", 60, []),
        (4, "compact", 60, []),
    ]
    assert NOW < datetime.now(UTC) - listed[-1]["time"] < timedelta(hours=1)
    for version, count in ((1, 30), ("paper", 50), (4, 60)):
        opened = pickle.loads(pickle.dumps(ag.open(folder, version=version)))
        assert rows(opened, EDGES) == rows(newest, EDGES)[:count]
        opened.verify()


def test_a_vacuum_keeps_the_tagged_the_recent_and_the_newest(folder):
    first, second = ag.open(folder, version=1).tag("keep"), ag.open(folder, version=2)
    expected, compacted = rows(first, EDGES), first.compact(progress=False)
    before = files_of(folder)
    assert numbers(compacted.vacuum()) == [1, 2, 3, 4] and files_of(folder) == before
    (folder / "edges/v000009-0123abcd-00000.parquet").write_text("a killed writer's")
    (folder / "edges/mine.parquet").write_text("the user's")
    assert numbers(second.vacuum(NOW)) == [1, 4]
    (folder / "edges/mine.parquet").unlink()
    assert_tidy(folder)
    assert len(list((folder / "_versions").iterdir())) == 3
    assert rows(ag.open(folder, version="keep"), EDGES) == expected
    for use in (
        lambda: second.sql(EDGES),
        second.graph,
        lambda: second.tag("late"),
        lambda: first.restore(2),
        lambda: ag.open(folder, version=2),
    ):
        with pytest.raises(ag.StaleDatasetError, match=r"Version 2 of .* was vacuumed"):
            use()
    assert numbers(first.tag("keep", remove=True).vacuum(NOW)) == [4]


def test_age_counts_from_when_a_version_was_superseded_and_compact_vacuums(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("arrowgraph.storage.commit.now", lambda: "2020-01-01T00:00:00+00:00")
        append(tmp_path, 3)
        old = append(tmp_path, 4)
    assert numbers(old.compact(progress=False)) == [2, 3]


def test_a_restore_reuses_no_id_and_no_eid(folder):
    convert({"src": ["gone"], "dst": ["n1"], "time": [5]}, folder, mode="append")
    events = ag.Nodes(
        {"id": ["n1"], "time": [3], "heat": [0.5]}, key="id", time="time", features=["heat"]
    )
    newest = convert([events], folder, mode="append")
    restored = newest.restore(1)
    assert (restored.version, restored.versions()[-1]["operation"]) == (6, "restore")
    for query in (EDGES, "FROM nodes ORDER BY id"):
        assert rows(restored, query) == rows(ag.open(folder, version=1), query)
    assert len(restored.graph().materialize().eid) == MemoryGraph(folder).meta.edge_count == 30
    restored.verify()
    assert restored.restore(6).version == 6

    convert({"src": ["new"], "dst": ["n1"], "time": [5]}, folder, mode="append")
    grown = convert([events], folder, mode="append")
    assert rows(grown, "SELECT eid, src FROM edges WHERE eid >= 30") == [(61, newest.num_nodes)]
    assert len(grown.graph().materialize().node_x) == 1
    assert column(grown, f"SELECT eid FROM {grown._snapshot.table_sql('node_events')}") == [1]
    grown.vacuum(NOW).verify()
    assert_tidy(folder)


def test_a_restore_withdraws_binaries_that_are_no_longer_there(folder, capsys):
    restored = ag.open(folder).compact(progress=False).restore(2)
    assert "withdrawn" in capsys.readouterr().err
    assert not [path for path in folder.iterdir() if "_0" in path.name]
    assert "edge_count" not in json.loads((folder / "meta.json").read_text())
    append(folder, 5).verify()
    restored.compact(progress=False).verify()
    assert MemoryGraph(folder).meta.edge_count == 55


def test_an_overwrite_removes_all_history(folder):
    old = ag.open(folder).tag("old")
    assert numbers(convert(random_edges(3), folder, mode="overwrite")) == [4]
    assert_tidy(folder)
    assert len(list((folder / "_versions").iterdir())) == 1
    with pytest.raises(ag.StaleDatasetError, match="removed by an overwrite"):
        ag.open(folder, version=3)
    for use in (old.versions, old.vacuum, lambda: old.tag("x"), lambda: old.restore(4)):
        with pytest.raises(ag.StaleDatasetError, match="was overwritten"):
            use()


def test_an_open_dataset_follows_its_version_into_cleaned_files(folder):
    opened = ag.open(folder, version=2)
    key, snapshot = rows(opened, "SELECT src_key FROM edges")[0][0], opened._snapshot
    others = rows(opened, f"FROM edges WHERE '{key}' NOT IN (src_key, dst_key) ORDER BY eid")
    before = set((folder / "_versions").iterdir())
    ag.open(folder).erase([key], progress=False)
    assert rows(opened, EDGES) == others
    assert not before & set((folder / "_versions").iterdir())
    with pytest.raises(ag.StaleDatasetError, match="version=2 gives this version without them"):
        snapshot.check_current()


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_a_loader_and_its_checkpoint_outlive_changes(folder, engine):
    def loader(**chosen):
        return DGDataLoader(ag.open(folder, **chosen).graph(engine=engine), batch_size=10)

    def eids(batches):
        return [batch.eid.tolist() for batch in batches]

    expected, running = eids(loader()), loader()
    batches = iter(running)
    next(batches)
    state = pickle.loads(pickle.dumps(running.state_dict()))
    eids(DGDataLoader(append(folder, 7).compact(progress=False).restore(1).graph(), 10))
    assert (eids(batches), eids(running)) == (expected[1:], expected)
    with pytest.raises(ag.ArgumentError, match=r"arrowgraph.open\(path, version=3\)"):
        loader().load_state_dict(state)
    resumed = loader(version=3)
    resumed.load_state_dict(state)
    assert eids(resumed) == expected[1:]


def test_a_query_reads_meta_json_only_after_a_change(folder, monkeypatch):
    opened, reads, read = ag.open(folder), [], meta_file._root_bytes
    opened.to_keys([0])
    monkeypatch.setattr(meta_file, "_root_bytes", lambda place: reads.append(place) or read(place))
    opened.to_keys([0])
    rows(opened, EDGES)
    assert reads == []
    append(folder, 1)
    reads.clear()
    for _ in range(3):
        rows(opened, EDGES)
    assert len(reads) == 1


def test_a_copy_that_lacks_the_staged_binaries_offers_none(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("arrowgraph.storage.stores.Disk.promote", lambda *_: strike("full"))
        ag.open(folder).compact(progress=False)
    shutil.rmtree(folder / ".arrowgraph-staging")
    with transaction(folder, may_exist=True) as work:
        assert (work.previous.meta.version, work.previous.meta.deepgnn) == (4, None)
    ag.open(folder).vacuum().verify()
    assert_tidy(folder)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda ds: ag.open(ds.path, version="x"), ag.NotFoundError, r"no tag 'x'.*\['a'\]"),
        (lambda ds: ag.open(ds.path, version="2"), ag.NotFoundError, "as an int"),
        (lambda ds: ds.restore(4), ag.NotFoundError, "no version 4: its newest is 3"),
        (lambda ds: ds.restore(0), ag.NotFoundError, "no version 0"),
        (lambda ds: ds.restore(True), ag.ArgumentTypeError, "a number or a tag"),
        (lambda ds: ds.tag("12"), ag.ArgumentError, "cannot be a tag"),
        (lambda ds: ds.tag(""), ag.ArgumentError, "cannot be a tag"),
        (lambda ds: ds.tag(3), ag.ArgumentTypeError, "is text"),
        (lambda ds: ds.tag("a"), ag.ArgumentError, "names version 1"),
        (lambda ds: ds.tag("b", remove=True), ag.NotFoundError, "no tag 'b'"),
        (lambda ds: ds.vacuum(7), ag.ArgumentTypeError, "timedelta"),
        (lambda ds: ds.vacuum(timedelta(-1)), ag.ArgumentError, "negative"),
    ],
)
def test_bad_input_changes_nothing(folder, use, error, message):
    ag.open(folder, version=1).tag("a")
    before = files_of(folder)
    with pytest.raises(error, match=message):
        use(ag.open(folder))
    assert files_of(folder) == before


def test_a_damaged_version_file_is_named_and_stops_a_vacuum(folder):
    compacted = ag.open(folder).tag("keep").compact(progress=False)
    (folder / "_versions/00000003.json.zst").write_bytes(b"not what was written")
    before = files_of(folder)
    for use in (lambda: ag.open(folder, version=3), lambda: compacted.vacuum(NOW)):
        with pytest.raises(ag.DatasetError, match=r"00000003\.json\.zst cannot be read"):
            use()
    assert files_of(folder) == before


def test_the_commands(folder, tmp_path):
    def run(command, *arguments, code=0):
        result = CliRunner().invoke(main, [command, str(folder), *arguments])
        assert result.exit_code == code, result.output
        return result.output

    run("tag", "first", "--version", "1")
    assert run("versions").splitlines()[1].split()[3:5] == ["create", "30"]
    count = "SELECT count(*) AS n FROM edges"
    assert run("sql", count, "--version", "first", "--format", "csv").split() == ["n", "30"]
    assert json.loads(run("info", "--version", "2", "--json"))["version"] == 2
    assert "Wrote 50 edges" in run("export", str(tmp_path / "copy"), "--version", "2")
    assert MemoryGraph(tmp_path / "copy").meta.edge_count == 50
    assert "OK" in run("verify", "--version", "first")
    assert "Version 4 has the rows of first" in run("restore", "first")
    assert "is not a time" in run("vacuum", "--keep", "7", code=2)
    assert "Removed 0 versions" in run("vacuum", "--keep", "1h")
    assert "Removed 2 versions, and kept 2" in run("vacuum", "--keep", "0")
    assert "was vacuumed" in run("report", "--version", "2", code=1)
    run("tag", "first", "--remove")
    assert [each["tags"] for each in json.loads(run("versions", "--json"))] == [[], []]


@pytest.mark.parametrize("first_is_small", [True, False])
def test_with_many_types_small_appends_share_partitions(tmp_path, monkeypatch, first_is_small):
    monkeypatch.setattr(
        "arrowgraph.writing.binaries._SMALL_TAIL_BYTES", 5000 + first_is_small * 10**6
    )
    typed = random_edges(200).append_column("type", [[number % 40 for number in range(200)]])
    convert(typed, tmp_path, partitions=2, features=["x"])
    counts = []
    for number in (3, 39, 3, 40):
        row = {"src": [60 + number], "dst": [1], "time": [7], "x": typed["x"][:1], "type": [number]}
        convert(row, tmp_path, mode="append").verify()
        counts.append(sum(path.is_file() for path in tmp_path.iterdir()))
    partitions = 2 if first_is_small else 4
    assert counts == [counts[0]] * 3 + [counts[0] + partitions]
    assert MemoryGraph(tmp_path).meta.partition_count == partitions
    assert len(list(tmp_path.glob("edge_*.alias"))) == 41 * partitions
    ag.open(tmp_path).restore(3).verify()


@pytest.mark.parametrize("file_bytes", [4000, 1 << 20])
def test_small_files_read_once_give_the_rows_of_the_plain_views(tmp_path, monkeypatch, file_bytes):
    class Row(ag.Batchable):
        eid: int

    def seen(order):
        opened = ag.open(tmp_path)
        stream = opened.batches("SELECT eid FROM edges", Row, 50, shuffle=True, seed=1)
        tables = [
            opened.sql(f"FROM {view} {order}").to_arrow_table() for view in ("edges", "nodes")
        ]
        loaded = len(rows(opened, "FROM duckdb_tables()"))
        return loaded, tables, [batch.eid.tolist() for batch in stream]

    def bundles():
        return list(tmp_path.glob(".index/bundle-*"))

    def check(order):
        with monkeypatch.context() as patch:
            patch.setattr("arrowgraph.storage.bundles._FEWEST_FILES", 99)
            plain = seen(order)
        loaded = seen(order)
        assert plain[0] == 0 < loaded[0] and loaded[1:] == plain[1:]

    monkeypatch.setattr("arrowgraph.storage.bundles._FILE_BYTES", file_bytes)
    monkeypatch.setattr("arrowgraph.storage.bundles._TABLE_BYTES", 4 * file_bytes)
    monkeypatch.setattr("arrowgraph.storage.bundles._FEWEST_FILES", 3)
    convert(random_edges(900), tmp_path, binary=False)
    for number in range(7):
        row = {"src": [70 + number], "dst": [1], "time": [number], "x": [0.1]}
        convert(row | {f"c{number % 3}": [f"only {number}"]}, tmp_path, mode="append")
    assert len(bundles()) == 2
    check("")
    for time in (1, 2, 3):
        ag.open(tmp_path).delete(f"time IN ({time}, 500, 501)", progress=False)
    assert len(bundles()) == 3 and holders("only 4", tmp_path / ".index")
    ag.open(tmp_path).erase([74], progress=False)
    assert not holders("only 4", tmp_path)
    check("ORDER BY 1")  # leaving out deleted rows is a join, which has no order
    for path in bundles():
        path.write_bytes(path.read_bytes().replace(b"only", b"ONLY"))
    check("ORDER BY 1")
    ag.open(tmp_path).compact(progress=False)
    assert not bundles()
