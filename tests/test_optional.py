import ast
import re
import shlex
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from arrowgraph._optional import require
from arrowgraph.exceptions import MissingDependencyError
from tests.doc_pages import PAGES
from tests.support import ROOT

SOURCES = sorted((ROOT / "arrowgraph").rglob("*.py"))


def test_a_missing_package_gets_its_install_command():
    with pytest.raises(MissingDependencyError, match="Drawing needs absent.*pip install a-b$"):
        require("absent.part", "Drawing", "a-b")


def test_every_install_command_names_a_package_that_we_declare():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    declared = {canonicalize_name(Requirement(each).name) for group in groups for each in group}
    packages = [
        call.args[2].value
        for path in SOURCES
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "require"
        if isinstance(call.args[2], ast.Constant)
    ]
    assert "matplotlib" in packages
    for package in packages:
        words = shlex.split(package)
        assert shlex.join(words) == package  # a shell would expand bare brackets, or redirect
        names = {canonicalize_name(Requirement(word).name) for word in words}
        assert names <= declared | {"fsspec"}  # which torch brings


def test_nothing_sends_pip_to_an_index_for_arrowgraph():
    from_an_index = re.compile(r"""(pip install ['"]?arrowgraph\b|arrowgraph\[)(?!\S* @)""")
    pages = [*PAGES, *(ROOT / "examples").glob("*.py")]
    assert [path for path in (*SOURCES, *pages) if from_an_index.search(path.read_text())] == []
