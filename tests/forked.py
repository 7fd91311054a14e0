"""A script in a process of its own, without the seconds that importing torch takes each time."""

import multiprocessing
import os
import runpy
import sys

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["torch", "numba", "pandas", "torch_geometric"])  # those that exist


def run_script(path):
    """Its exit status and output. It runs in its own folder, and imports arrowgraph itself."""
    output = path.with_suffix(".log")
    process = _SERVER.Process(target=_run, args=(path, output, dict(os.environ)))
    process.start()
    try:
        process.join()
    finally:
        process.kill()
    return process.exitcode, output.read_text()


def _run(path, output, environment):
    os.environ.clear()
    os.environ.update(environment)  # the server has those of its first use
    multiprocessing.set_start_method(None, force=True)  # the platform's, as a user's script has
    os.chdir(path.parent)
    with output.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = [path.name]
    runpy.run_path(path.name, run_name="__main__")
