import json
import os
import pty
import subprocess
import sys

import fastavro
import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli import main
from arrowgraph.cli.convert import command
from tests.datasets import files_of, rows

SCHEMA = {
    "type": "record",
    "name": "Message",
    "fields": [{"name": name, "type": "long"} for name in ("sender", "receiver", "sent_at")],
}


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "e.csv").write_text("a,b,at,x,y\n1,2,20,0.5,1\n2,1,10,1.5,2\n")
    (tmp_path / "late.csv").write_text("a,b,at,x,y\n2,0,5,2.5,3\n")
    (tmp_path / "text.csv").write_text("src,dst,time\n1,2,10\n2,1,soon\n")
    with open("m.avro", "wb") as file:
        records = ({"sender": n % 7, "receiver": n % 5, "sent_at": n} for n in range(9000))
        fastavro.writer(file, SCHEMA, records)
    (tmp_path / "cut.avro").write_bytes((tmp_path / "m.avro").read_bytes()[:-900])
    (tmp_path / "full").mkdir()
    (tmp_path / "full/notes.txt").write_text("mine")


def test_convert_append_compact_and_verify():
    roles = ["--src", "a", "--dst", "1", "--time", "at", "--time-unit", "s", "--features", "x,y"]
    done = run("convert", "e.csv", "d", *roles)
    assert done.exit_code == 0
    for part in ("src=a, dst=b, time=at", "features=[x, y]", "1970-01-01 00:00:10", "kept"):
        assert part in done.stdout
    assert run("convert", "late.csv", "d", "--append", "--quiet").output == ""
    assert "version 3" in run("compact", "d").stdout
    assert run("compact", "d", "--quiet").stdout == ""
    assert run("verify", "d").stdout.startswith("OK")
    assert rows(ag.open("d"), "SELECT eid, time FROM edges") == [(2, 5), (1, 10), (0, 20)]
    assert json.loads(run("info", "d", "--json").stdout)["num_edges"] == 3


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["absent.csv", "d"], ["absent.csv", "no file"]),
        (["e.csv", "d", "--src", "a", "--dst", "c"], ["e.csv", "no column 'c'", "'a', 'b'"]),
        (["cut.avro", "d"], ["cut.avro", "block", "cut"]),
        (["text.csv", "d"], ["text.csv", "line 3", "soon"]),
        (["m.avro", "full"], ["full", "not empty", "notes.txt"]),
        (["m.avro", "full", "--overwrite"], ["full", "not a dataset"]),
        (["m.avro", "e.csv"], ["e.csv", "is a file"]),
        (["m.avro", "e.csv/d"], ["e.csv/d", "Not a directory"]),
        (["m.avro", "d", "--decoder", "absent:Decoder"], ["absent:Decoder", "No module"]),
        (["m.avro", "d", "--append", "--overwrite"], ["not both"]),
        (["m.avro"], ["then the folder DEST"]),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(tmp_path, arguments, parts):
    before = files_of(tmp_path)
    done = run("convert", *arguments)
    assert done.exit_code != 0
    assert done.stderr.count("Error:") == 1
    assert [part for part in parts if part not in done.stderr] == [], done.stderr
    assert files_of(tmp_path) == before
    assert not (tmp_path / "d").exists()


def test_the_command_has_every_argument_of_the_function():
    import inspect

    arguments = set(inspect.signature(ag.convert).parameters) - {"mode", "progress"}
    assert arguments <= {option.name for option in command.params}


def test_a_terminal_shows_progress_and_convert_never_imports_torch():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-X", "importtime", "-m", "arrowgraph", "convert", "m.avro", "d"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):
            while chunk := reader.read(65536):
                shown += chunk
    assert process.returncode == 0
    for part in (b"Reading", b"9,000 rows", b"100%", b"src=sender"):
        assert part in shown
    assert b" pyarrow" in shown and b" torch" not in shown


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("FROM transfers", "The views are: edges, nodes, degrees."),
        ("SELECT A FROM edges", "'a' is called src_key here"),
        ("FROM edges WHERE time > '2024-01-15'", "Compare dates with timestamp"),
    ],
)
def test_a_query_in_the_source_s_words_gets_a_hint(query, hint):
    roles = ["--src", "a", "--dst", "b", "--time", "at", "--time-unit", "s", "--no-binary"]
    run("convert", "e.csv", "d", *roles)
    assert hint in run("sql", "d", query).stderr


def test_lists_of_columns_are_written_alike_everywhere(tmp_path):
    run("convert", "e.csv", "d", "--src", "a", "--dst", "b", "--no-binary")
    run("export", "d", "out.csv", "--columns", "y, x", "--columns", "at")
    assert (tmp_path / "out.csv").read_text().startswith("src,dst,y,x,at\n")
