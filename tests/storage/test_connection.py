import subprocess
import sys

import duckdb
import pytest

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.connection import Database
from arrowgraph.storage.sizes import format_size, parse_size

FORK = """
import gc, os, sys
from arrowgraph.storage.connection import Database

database = Database(["CREATE VIEW v AS FROM range(3000000)"])
cursor = database.cursor()
cursor.sql("SELECT sum(range) FROM v").fetchall()
if pid := os.fork():
    assert cursor.sql("SELECT count(*) FROM v").fetchall() == [(3000000,)]
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
del cursor
assert database.cursor().sql("SELECT count(*) FROM v").fetchall() == [(3000000,)]
database.close()
del database
gc.collect()
"""


def test_a_forked_child_gets_its_own_connection_and_exits_cleanly():
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=120)


GARBAGE = """
import gc, os, signal, sys
from arrowgraph.storage.connection import Database

gc.disable()
circle = [Database(threads=2, memory_limit="1GB").cursor()]
circle[0].sql("SELECT sum(range) FROM range(1000000)").fetchall()
circle.append(circle)
del circle
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(60)
assert Database().cursor().sql("SELECT 1").fetchall() == [(1,)]
gc.collect()
"""


def test_a_forked_child_never_collects_a_connection_that_its_parent_dropped():
    subprocess.run([sys.executable, "-c", GARBAGE], check=True, timeout=120)


def test_no_extension_is_ever_fetched():
    query = "SELECT current_setting('autoinstall_known_extensions'), current_setting('TimeZone')"
    assert Database().cursor().sql(query).fetchall() == [(False, "UTC")]


def test_python_variables_are_not_tables():
    cursor = Database().cursor()
    local = cursor.sql("SELECT 1")  # noqa: F841
    with pytest.raises(duckdb.CatalogException):
        cursor.sql("FROM local")


def test_sizes():
    assert list(map(parse_size, ["2GB", "1.5 kib", "3M", 7])) == [2 * 10**9, 1536, 3 * 10**6, 7]
    assert list(map(format_size, [999, 1500, 2 * 10**9])) == ["999 B", "1.5 KB", "2.0 GB"]
    with pytest.raises(ArgumentError):
        parse_size("-1GB")
