import re
import runpy
import sys

import arrowgraph as ag
from tests.support import ROOT, shared


def test_counting_pairs_beats_chance_on_real_messages(tmp_path, monkeypatch, capsys):
    source = shared("data/temporal/CollegeMsg.txt")
    ag.convert(source, tmp_path / "ds", names=["src", "dst", "time"], binary=False, progress=False)
    monkeypatch.setattr("arrowgraph.hooks.RecipeRegistry._recipes", {})
    monkeypatch.setattr(sys, "argv", ["custom_hook.py", str(tmp_path / "ds")])
    runpy.run_path(str(ROOT / "examples/custom_hook.py"), run_name="__main__")
    lines = re.findall(r"(\w+): AUC ([\d.]+) on ([\d,]+) edges", capsys.readouterr().out)
    assert [key for key, _, _ in lines] == ["train", "val", "test"]
    assert all(float(auc) > 0.65 for _, auc, _ in lines)
    assert sum(int(edges.replace(",", "")) for _, _, edges in lines) == 59_835
