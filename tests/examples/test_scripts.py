"""Each example, in a short form."""

import re
import runpy
import subprocess
import sys

import pytest

import arrowgraph as ag
from tests.datasets import convert, rows
from tests.released.programs import in_both_releases
from tests.support import ROOT, need, shared

pytestmark = pytest.mark.long


@pytest.fixture
def run(examples, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(examples / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    source, names = shared("data/temporal/CollegeMsg.txt"), ["src", "dst", "time"]
    return convert(source, tmp_path_factory.mktemp("messages"), names=names, time_unit="s")


def figure(label, text):
    return float(re.search(rf"{label}:? ([\d.]+)", text)[1])


@in_both_releases
def test_the_demo_beats_memorisation(examples, tmp_path):
    command = [sys.executable, examples / "demo.py", tmp_path, "--epochs", "1"]
    shown = subprocess.check_output(command, text=True)
    assert "59,835" in shown and "9 sent 1,091 messages" in shown
    assert figure("validation AP", shown) > 0.9 and figure("test AP", shown) > 0.9
    if examples.parent == ROOT:
        before, changed, first = re.findall(r"^Version \d.*: (.*)", shown, re.MULTILINE)
        assert before == first == "[389, 466, 465, 391, 194]"
        assert changed == "[177, 389, 466, 465, 391]"


@in_both_releases
def test_edgebank_gives_the_published_figures_on_collegemsg(run, messages):
    assert run("edgebank.py", messages.path) == "test AP 76.20, AUC 77.30\n"


@in_both_releases
def test_edgebank_gives_the_published_figure_on_wikipedia(run, tmp_path):
    convert(shared("data/temporal/wikipedia_nofeatures.csv"), tmp_path, binary=False)
    assert figure("test AP", run("edgebank.py", tmp_path)) == 90.37


def test_ranking_is_audited_and_beats_chance_for_new_nodes_too(run, messages):
    shown = run("ranking.py", messages.path, "--epochs", 1, "--negatives", 20)
    assert shown.startswith("leaks: none") and "over 8,976 edges" in shown
    assert figure("all nodes: MRR", shown) > 0.6 and figure("new nodes: MRR", shown) > 0.6


@in_both_releases
def test_graphmixer_beats_edgebank_after_one_epoch(run, messages):
    shown = run("graphmixer.py", messages.path, "--epochs", 1)
    assert figure("test AP", shown) > 88
    assert re.search(r"[\d.]+% of it waiting for data", shown)


@in_both_releases
def test_graphsage_learns_cora(run, tmp_path):
    need("torch_geometric")
    short = "--splits", 1, "--epochs", 10
    shown = run("node_classification.py", shared("data/cora"), tmp_path / "cora", *short)
    assert figure("mean test accuracy", shown) > 0.72  # the commonest topic has 0.30


@in_both_releases
def test_flights_go_from_toml_to_sql_to_a_loader(run, tmp_path):
    shown = run("flights.py", shared("data/nycflights13"), tmp_path)
    assert re.search(r"ORD .* Chicago Ohare Intl .* 17283", shown)
    ((known,),) = rows(
        ag.open(tmp_path / "graph"),
        "SELECT count(*) FROM edges WHERE month = 12 AND type_name = 'flew_to' AND src_key <> 'NA'",
    )
    assert f"December: {known:,} flights on 31 days" in shown
    assert figure("AUC", shown) > 0.8


@in_both_releases
def test_a_custom_decoder_gives_one_graph_three_ways(run, tmp_path):
    counts = re.findall(r"(\d+) by ", run("custom_decoder.py", tmp_path, 500))
    assert len(counts) == 3 and len(set(counts)) == 1 and int(counts[0]) > 0


@in_both_releases
def test_counting_pairs_in_a_custom_hook_beats_chance(run, messages, monkeypatch):
    monkeypatch.setattr("arrowgraph.hooks.RecipeRegistry._recipes", {})
    shown = run("custom_hook.py", messages.path)
    lines = re.findall(r"(\w+): AUC ([\d.]+) on ([\d,]+) edges", shown)
    assert [key for key, _, _ in lines] == ["train", "val", "test"]
    assert all(float(auc) > 0.65 for _, auc, _ in lines)
    assert sum(int(edges.replace(",", "")) for _, _, edges in lines) == 59_835


def test_link_prediction_scores_the_same_with_planned_reads(run, tmp_path):
    source = shared("data/temporal/wikipedia_nofeatures.csv")
    dataset = convert(source, tmp_path / "wikipedia", src="u", dst="i", time="ts", binary=False)
    mapped, planned = (
        run("link_prediction.py", dataset.path, "--epochs", 0, "--reads", reads)
        for reads in ("mapped", "planned")
    )
    assert mapped == planned and 0 < figure("test AP", planned) < 1


def test_a_change_feed_gives_the_table_in_any_order(run, tmp_path):
    in_order, shuffled = run("change_feed.py", tmp_path).splitlines()
    assert in_order.removeprefix("in-order") == shuffled.removeprefix("shuffled")
    assert figure("in-order", in_order) > 100 and in_order.endswith("as the table: True")
    assert "before" not in ag.open(tmp_path / "shuffled").sql("FROM edges").columns


def test_a_live_graph_gives_the_offline_scores(run, tmp_path):
    short = "--epochs", 1, "--events", 500, "--commit-every", 200
    shown = run("serving.py", shared("data/temporal/CollegeMsg.txt"), tmp_path, *short)
    assert "replayed 500 messages" in shown and figure("wins", shown) > 0.8
    assert figure("offline scores", shown) < 1e-5


def test_formula_1_gives_relbenchs_tables_and_baselines_and_a_gnn_learns(
    run, tmp_path, monkeypatch
):
    shown = run("formula1.py", shared("data/f1"), tmp_path / "f1")
    # This copy of the files has 7 more drivers, 1 more constructor and 5 fewer of their results.
    assert f"{74_063 + 7 + 1 - 5:,} nodes, and {169_421 - 2 * 5:,} edges each way" in shown
    assert re.findall(r"([\d,]+) train, (\d+) validation, (\d+) test", shown) == [
        ("11,411", "566", "702"),
        ("1,353", "588", "726"),
        ("7,453", "499", "760"),
    ]
    published = [
        *(0.4466549553506075, 0.42766798418972335, 0.7037063649665551, 0.6203098871237458),
        *(1.2100312405289475, 1.2124724463339913, 0.6423358173653105, 0.6261411175411443),
        1.6975032510530375,
    ]
    scores = list(map(float, re.findall(r"(?:AUROC|NMAE) ([\d.]+)", shown)))
    assert scores == pytest.approx(published, abs=1e-12, rel=0)

    need("torch_geometric")
    monkeypatch.syspath_prepend(ROOT / "examples")
    shown = run("formula1_gnn.py", tmp_path / "f1", "driver-dnf", "--seeds", 1, "--epochs", 1)
    # After one epoch of six. The share of a driver's last ten races scores 61.4, frozen.
    assert 65 < figure("test, frozen: AUROC", shown) < figure("test, rolling: AUROC", shown)
