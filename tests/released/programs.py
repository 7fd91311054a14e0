"""The first release's README, docs and examples, as `git archive ab95ff9` gives them.

`printed/` has what each page's blocks printed on that release, without the working folder and the
sizes on disk, which follow pyarrow and unseeded values. Neither is ever written again.
"""

import zipfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).with_name("first.zip")
PAGES = [name for name in zipfile.ZipFile(ARCHIVE).namelist() if name.endswith(".md")]

# For a test of an example that the first release had: it runs today's script, and that one.
in_both_releases = pytest.mark.parametrize("examples", ["today", "first release"], indirect=True)


def unpack(folder):
    zipfile.ZipFile(ARCHIVE).extractall(folder)
    return folder
