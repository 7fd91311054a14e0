import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli import main
from tests.inspection.graphs import convert, random_rows


@pytest.fixture
def ds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return convert(random_rows(0), "graph", features=["amount"], binary=True)


def run(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_info_shows_what_the_dataset_does(ds):
    assert run("info", "graph") == f"{ds!r}\n"
    assert json.loads(run("info", "graph", "--json")) == ds.info()


def test_a_deepgnn_folder_has_info_and_says_how_to_get_sql(ds):
    document = json.loads((ds.path / "meta.json").read_text())
    del document["arrowgraph"]
    (ds.path / "meta.json").write_text(json.dumps(document))
    amounts = sum(row["amount"] is not None for row in random_rows(0))
    assert f"0: 8 bytes in {amounts} rows" in run("info", "graph")
    assert json.loads(run("info", "graph", "--json"))["edge_count"] == 120
    assert "arrowgraph convert" in run("sql", "graph", "SELECT 1", status=1)


@pytest.mark.parametrize(
    "arguments", [["info"], ["sql", "SELECT 1"], ["report"], ["export", "o.csv"]]
)
def test_a_missing_or_damaged_dataset_is_named(ds, arguments):
    command, *more = arguments
    assert "nowhere does not exist" in run(command, "nowhere", *more, status=1)
    (ds.path / "meta.json").write_text("{")
    assert "meta.json" in run(command, "graph", *more, status=1)


def test_export(ds):
    assert (
        run("export", "graph", "out.csv", "--limit", "5", "--columns", "")
        == "Wrote 5 edges to out.csv\n"
    )
    assert "--overwrite" in run("export", "graph", "-o", "out.csv", status=1)
    assert "14 nodes" in run("export", "graph", "out.csv", "--table", "nodes", "--overwrite")
    run("export", "graph", "trial", "--where", "eid < 10")
    assert ag.open("trial").num_edges == 10
    assert "destination" in run("export", "graph", status=2)


def test_report(ds):
    shown = run("report", "graph", "--node", "n3", "--split", "0.5,0.25,0.25")
    assert "warning: Missing values in 1 feature: edges.amount" in shown
    assert "Neighbourhood of n3" in (ds.path.parent / "report.html").read_text()
    assert "three numbers" in run("report", "graph", "--split", "half", status=2)
    assert "needs --node" in run("report", "graph", "--node-type", "user", status=2)


def test_looking_imports_neither_torch_nor_numba(ds):
    script = """if True:
        import sys
        from arrowgraph.cli import main
        def check(banned, *commands):
            for command in commands:
                main(command, standalone_mode=False)
            assert not banned & set(sys.modules), banned & set(sys.modules)
        check({"torch", "numba", "pandas"}, ["info", "graph"], ["sql", "graph", "FROM degrees"])
        check({"torch", "numba"}, ["report", "graph"], ["export", "graph", "out.avro"])
        check({"torch"}, ["export", "graph", "trial"])"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
