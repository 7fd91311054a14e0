import re
import runpy
import sys

from tests.support import ROOT, peer, shared


def test_graphsage_learns_cora(tmp_path, monkeypatch, capsys):
    peer("torch_geometric")
    arguments = [shared("data/cora"), tmp_path / "cora", "--splits", 1, "--epochs", 10]
    monkeypatch.setattr(sys, "argv", ["node_classification.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples/node_classification.py"), run_name="__main__")
    accuracy = re.search(r"mean test accuracy: ([\d.]+)", capsys.readouterr().out)[1]
    assert float(accuracy) > 0.72  # the commonest topic has 0.30
