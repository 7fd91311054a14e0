import json
import logging

import pytest
import torch

from arrowgraph.compat import logging as compat_logging
from arrowgraph.util import logging as logs


@pytest.fixture(autouse=True)
def disabled_logging(monkeypatch):
    monkeypatch.delenv("TGM_LOGGING_ENABLED", raising=False)
    monkeypatch.setattr(compat_logging, "_handlers", [])
    logger = logging.getLogger("arrowgraph")
    level = logger.level
    yield
    for handler in compat_logging._handlers:
        logger.removeHandler(handler)
        handler.close()
    logger.setLevel(level)


def records(path):
    lines = path.read_text().splitlines()
    return [json.loads(line.partition(" DEBUG ")[2]) for line in lines if " DEBUG {" in line]


def test_metrics_are_silent_until_enabled(caplog):
    with caplog.at_level(logging.DEBUG):
        logs.log_metric("loss", 1.0)
    assert not caplog.records


def test_the_console_gets_lines_and_the_file_gets_json_too(tmp_path, capsys):
    path = tmp_path / "new" / "run.log"
    logs.enable_logging(log_file_path=path)
    logs.log_metrics_dict({"loss": torch.tensor(0.25), "100%": 3}, epoch=2, extra={"split": "val"})
    console = capsys.readouterr().err
    assert "epoch 2: loss=0.25" in console and "epoch 2: 100%=3" in console
    assert "{" not in console
    assert records(path) == [
        {"metric": "loss", "value": 0.25, "epoch": 2, "split": "val"},
        {"metric": "100%", "value": 3, "epoch": 2, "split": "val"},
    ]


def test_enabling_twice_does_not_double_the_lines(capsys):
    logs.enable_logging()
    logs.enable_logging()
    logs.log_metric("loss", 1)
    assert capsys.readouterr().err.count("loss=1") == 1


def test_decorators_work_bare_and_with_a_level(tmp_path, capsys):
    @logs.log_gpu
    @logs.log_latency
    def train(value):
        return value + 1

    @logs.log_gpu(level=logging.DEBUG)
    @logs.log_latency(level=logging.DEBUG)
    def evaluate():
        return "done"

    logs.enable_logging(log_file_path=tmp_path / "run.log")
    assert (train(1), evaluate(), train.__name__) == (2, "done", "train")
    console = capsys.readouterr().err
    assert "train latency=" in console and "evaluate" not in console
    names = {record["metric"] for record in records(tmp_path / "run.log")}
    assert {"train latency", "evaluate latency"} <= names


def test_the_environment_can_enable_logging(monkeypatch, capsys):
    monkeypatch.setenv("TGM_LOGGING_ENABLED", "1")
    logs.log_metric("mrr", 0.5)
    assert "mrr=0.5" in capsys.readouterr().err
