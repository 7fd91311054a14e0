"""Handing over to DuckDB's own shell."""

import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from arrowgraph.exceptions import MissingDependencyError
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.sql import quote_text, with_plain_uris


def script(statements: Sequence[str]) -> str:
    """The statements for any DuckDB client."""
    return "".join(f"{with_plain_uris(statement)};\n" for statement in statements)


def run_shell(statements: Sequence[str], memory_limit: str | None) -> int:
    """Start the shell with `statements` run, and give its exit status."""
    folders = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    shell = shutil.which("duckdb", path=folders)
    if shell is None:
        raise MissingDependencyError(
            "Without a query, `arrowgraph sql` starts DuckDB's shell, and there is no `duckdb` on "
            "the PATH. Install it with: pip install duckdb-cli"
        )
    with tempfile.TemporaryDirectory(prefix="arrowgraph-") as folder:
        settings = [
            "SET autoinstall_known_extensions = false",
            "SET TimeZone = 'UTC'",
            f"SET temp_directory = {quote_text(str(Path(folder, 'spill')))}",
        ]
        if memory_limit:
            settings.append(f"SET memory_limit = '{parse_size(memory_limit)}B'")
        start = Path(folder, "start.sql")
        start.write_text(script([*settings, *statements]), encoding="utf-8")
        # -init would take the place of the user's own ~/.duckdbrc.
        with subprocess.Popen([shell, "-cmd", f".read {quote_text(str(start))}"]) as process:
            previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the shell's
            try:
                return process.wait()
            finally:
                signal.signal(signal.SIGINT, previous)
