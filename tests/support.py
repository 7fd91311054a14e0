"""Real data, optional peers and the length of fuzzing.

A test skips without the data or a peer, except in CI, where it fails.
"""

import importlib
import importlib.util
import os
from pathlib import Path

import pytest

from arrowgraph.storage import files

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must run every test")
    pytest.skip(reason, allow_module_level=True)


def shared(relative):
    """A path under ../shared, such as "data/temporal/CollegeMsg.txt"."""
    path = SHARED / relative
    if not path.exists():
        missing(f"../shared/{relative} is not there")
    return path


def need(package):
    """Check that a peer is installed, without importing it."""
    if importlib.util.find_spec(package) is None:
        missing(f"{package} is not installed")


def peer(module):
    """Import an optional peer."""
    need(module.partition(".")[0])
    return importlib.import_module(module)


def pyg_lib_python():
    """The interpreter of the environment that has PyG's compiled sampler."""
    python = Path(os.environ.get("PYG_LIB_PYTHON") or ROOT / "build/pyg-lib/bin/python")
    if not python.exists():
        missing("there is no environment with pyg-lib, which `make pyg-lib` makes")
    return python


def fuzz_seeds(count):
    """`count` seeds, times ARROWGRAPH_FUZZ_FACTOR. A test that uses them has "fuzz" in its name."""
    return range(count * int(os.environ.get("ARROWGRAPH_FUZZ_FACTOR", "1")))


def skip_syncs():
    """No test cuts the power, and waiting for the disk is half of a small write's time."""
    os.fsync = lambda descriptor: None
    files._sync_file_range = None
