import csv
import io
import json
import os
import pty
import select
import subprocess
import sys
import termios

import duckdb
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from arrowgraph.cli import main
from arrowgraph.cli.sql import run_shell
from arrowgraph.exceptions import MissingDependencyError
from tests.inspection.graphs import NASTY, convert
from tests.support import need

COMMAND = [sys.executable, "-m", "arrowgraph"]
KEYS = [NASTY, "two\nlines, é", "c"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    table = {"src": KEYS, "dst": ["c"] * 3, "time": [1, 2, 3], "x": [0.5, None, float("nan")]}
    return convert(table, tmp_path_factory.mktemp("it's a [graph]"), time_unit="s").path


def sql(folder, *arguments, input=None, status=0):
    arguments = ["sql", *map(str, (folder, *arguments))]
    result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def in_terminal(arguments, *typed):
    """All that the command shows. `typed` has (text to wait for, keys to send) pairs."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    shown, typed = b"", list(typed)
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **streams) as process:
        os.close(theirs)
        try:
            while select.select([ours], [], [], 60)[0] and (more := os.read(ours, 65536)):
                shown += more
                if b"\x1b[c" in more:  # DuckDB's shell may ask what kind of terminal this is
                    os.write(ours, b"\x1b[?1;2c")
                if typed and typed[0][0] in shown:
                    os.write(ours, typed.pop(0)[1])
        except OSError:  # Linux's way to say that the other end has closed
            pass
        os.close(ours)
        assert process.wait(60) == 0, shown
    return shown.decode()


def test_a_table_in_a_pipe_has_every_row_on_one_line(folder):
    assert sql(folder, "SELECT time, x, src_key FROM edges WHERE time > 1").splitlines() == [
        "time     x  src_key",
        "----  ----  -------------",
        r"   2  NULL  two\nlines, é",
        "   3   nan  c",
    ]
    assert sql(folder, "FROM range(25000)").split()[2:] == list(map(str, range(25000)))
    assert sql(folder, "SELECT 1 AS a, 2 AS a WHERE false") == "a  a\n-  -\n"
    assert "100 rows" in sql(folder, "FROM range(100)", "--max-rows", 4)


def test_a_table_in_a_terminal_is_cut_to_fit(folder):
    shown = in_terminal(["sql", folder, "FROM range(1000)"])
    assert "1000 rows" in shown
    assert len(shown.splitlines()) < 60


def test_formats(folder):
    query = "SELECT src_key, x FROM edges"
    rows = list(csv.reader(io.StringIO(sql(folder, query, "--format", "csv"))))
    assert rows == [["src_key", "x"], [KEYS[0], "0.5"], [KEYS[1], ""], ["c", "nan"]]
    records = [{"src_key": key, "x": x} for key, x in zip(KEYS, [0.5, None, None], strict=True)]
    assert json.loads(sql(folder, query, "--format", "json")) == records
    assert list(map(json.loads, sql(folder, query, "--format", "jsonl").splitlines())) == records
    assert json.loads(sql(folder, f"{query} WHERE false", "--format", "json")) == []


def test_json_is_strict_at_any_depth(folder):
    query = """SELECT [[1.1::FLOAT, 'inf']] AS l, {'a b': ['nan'::DOUBLE], n: 1} AS s,
        NULL::STRUCT(x FLOAT) AS none, 1 AS l"""
    expected = {"l": [[1.1, None]], "s": {"a b": [None], "n": 1}, "none": None, "l_1": 1}
    assert json.loads(sql(folder, query, "--format", "jsonl")) == expected


def test_the_query_may_come_from_a_file_or_standard_input(folder, tmp_path):
    script = "CREATE TABLE mine AS SELECT 2 AS time; SET threads = 1;\n-- join\n"
    script += "SELECT count(*) AS n FROM edges JOIN mine USING (time); "
    script += "SELECT length('é; -- ') AS m; -- end"
    (tmp_path / "query.sql").write_text(script, encoding="utf-8-sig")
    expected = "n\n1\nm\n6\n"
    assert sql(folder, "--file", tmp_path / "query.sql", "--format", "csv") == expected
    assert sql(folder, "--format", "csv", input=script) == expected
    assert sql(folder, "-", "--format", "csv", input=script) == expected


def test_statements_that_are_no_select(folder):
    assert "src_key" in sql(folder, "DESCRIBE edges")
    assert "degrees" in sql(folder, "SHOW TABLES", "--format", "csv")
    assert (
        sql(folder, "PIVOT edges ON dst_key USING count(*) GROUP BY type", "--format", "csv")
        == "type,c\n0,3\n"
    )
    assert len(sql(folder, "EXPLAIN FROM edges").splitlines()) > 3


def test_output_files(folder, tmp_path):
    query = f"SELECT sum({2**62} + time) AS total, NULL::FLOAT[2] AS vector FROM edges"
    assert sql(folder, query, "--output", tmp_path / "out.parquet") == ""
    expected = [{"total": 3 * 2**62 + 6, "vector": None}]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    assert "exists already" in sql(folder, "SELECT 1", "-o", tmp_path / "out.parquet", status=1)
    sql(folder, "SELECT error('no')", "-o", tmp_path / "out.parquet", "--overwrite", status=1)
    assert "several" in sql(folder, "SELECT 1; SELECT 2", "-o", tmp_path / "two.csv", status=1)
    assert "no rows" in sql(folder, "SET threads = 1", "-o", tmp_path / "none.csv", status=1)
    assert os.listdir(tmp_path) == ["out.parquet"]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    sql(folder, "SELECT 1 AS a", "-o", tmp_path / "out.parquet", "--overwrite", "--format", "csv")
    assert (tmp_path / "out.parquet").read_text() == "a\n1\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["SELECT nope FROM edges"], 1, 'Binder Error: Referenced column "nope"'),
        (["SELEC 1"], 1, "Parser Error"),
        (["SELECT CASE WHEN range > 50000 THEN error('late') END FROM range(99999)"], 1, "late"),
        (["SELECT error('late') FROM edges", "--format", "csv"], 1, "late"),
        ([" -- nothing"], 1, "query is empty"),
        ([], 1, "query is empty"),
        (["SELECT 1", "--memory-limit", "lots"], 1, "not a size"),
        (["SELECT 1", "--format", "parquet"], 2, "needs --output"),
        (["SELECT 1", "--output", "out.xls"], 2, "--format"),
        (["SELECT 1", "--print-views"], 2, "only one"),
    ],
)
def test_errors_are_one_message(folder, arguments, status, message):
    assert message in sql(folder, *arguments, status=status)


@pytest.mark.parametrize("format", ["table", "csv"])
def test_a_reader_may_stop_early(folder, format):
    command = [*COMMAND, "sql", folder, f"FROM range({10**12})", "--format", format]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"range\n"
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (0, b"")


def test_output_may_be_appended_to_a_file(folder, tmp_path):
    (tmp_path / "log").write_text("before\n")
    with (tmp_path / "log").open("a") as log:
        subprocess.run(
            [*COMMAND, "sql", folder, "SELECT 1 AS a", "--format", "csv"], stdout=log, check=True
        )
    assert (tmp_path / "log").read_text() == "before\na\n1\n"


def test_printed_views_work_in_another_client(folder):
    connection = duckdb.connect()
    connection.execute(sql(folder, "--print-views"))
    connection.execute("CREATE TABLE mine AS SELECT ? AS key, 'found' AS note", [NASTY])
    assert connection.sql("SELECT note FROM neighbors('c') JOIN mine USING (key)").fetchall() == [
        ("found",)
    ]


def test_without_a_query_duckdbs_shell_has_the_views(folder):
    need("duckdb_cli")
    query = b"SELECT 'found' || count(*) FROM k_hop('c', 1);\r"
    shown = in_terminal(["sql", folder], (b" D ", query), (b"found3", b".quit\r"))
    assert "found3" in shown
    assert "Error" not in shown


def test_a_missing_shell_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *arguments, **options: None)
    with pytest.raises(MissingDependencyError, match="pip install duckdb-cli"):
        run_shell([], None)


@pytest.mark.parametrize("to_file", [False, True])
@pytest.mark.parametrize("escape", [False, True])
def test_formulas_in_csv_get_a_note_or_are_escaped(folder, tmp_path, to_file, escape):
    query = "SELECT if(range % 3 = 0, '=', '') || range AS a FROM range(300000)"
    options = ["--output", str(tmp_path / "out.csv")] if to_file else ["--format", "csv"]
    options += ["--escape-formulas"] * escape
    result = CliRunner().invoke(main, ["sql", str(folder), query, *options])
    lines = ((tmp_path / "out.csv").read_text() if to_file else result.stdout).split()
    start = "'=" if escape else "="
    assert lines == ["a", *(start * (n % 3 == 0) + str(n) for n in range(300_000))]
    assert ("100,000 cells" in result.stderr and "--escape-formulas" in result.stderr) != escape
