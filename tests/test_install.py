"""The README's main job from an installed copy, outside the checkout: `make test-install`."""

import ctypes
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from itertools import chain

import pytest

from tests.doc_pages import blocks_of, script_of, unprinted, write_demo_avro
from tests.support import ROOT

README = ROOT / "README.md"
_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def obey_permissions():
    """Without this capability, root cannot write to a read-only folder either."""
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", folder)

    def install(self, requirement):
        """Returns the package's folder. Only what it declares is installed with it."""
        pip = self.folder / "bin/pip"
        run(pip, "uninstall", "--yes", "arrowgraph")
        run(pip, "install", "--constraint", ROOT / "requirements/lock.txt", requirement)
        (package,) = self.folder.glob("lib/*/site-packages/arrowgraph")
        return package

    def run(self, program, *arguments, cwd):
        path = os.pathsep.join([str(self.folder / "bin"), os.defpath])
        variables = {"HOME": str(cwd / "home"), "LANG": "C.UTF-8", "PATH": path}
        command = self.folder / "bin" / program, *arguments
        return run(*command, cwd=cwd, env=variables, preexec_fn=obey_permissions)

    def do_the_main_job(self, folder):
        write_demo_avro(folder)
        blocks = blocks_of(README)
        shown = self.run("python", "-c", script_of(blocks), cwd=folder)
        assert "9 1091 323 1012" in " ".join(shown.split()) and unprinted(blocks, shown) == []
        assert "<svg" in (folder / "build/report.html").read_text()


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (path,) = folder.iterdir()
    return path


@pytest.fixture
def git_url(tmp_path_factory):
    """The working tree as a repository of its own, since a checkout may have no history."""
    folder = tmp_path_factory.mktemp("repository")
    git = "git", "--git-dir", folder / ".git", "--work-tree", ROOT
    run("git", "init", folder)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=tests", "-c", "user.email=", "commit", "-m", "The working tree")
    return folder.as_uri().replace("file://", "git+file://localhost")  # an older pip wants a host


@pytest.mark.install
def test_the_wheel_has_the_schemas_and_the_mark_for_types(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    schemas = {f"arrowgraph/schemas/{path.name}" for path in (ROOT / "schemas").iterdir()}
    sources = {str(path.relative_to(ROOT)) for path in (ROOT / "arrowgraph").rglob("*.py")}
    assert names == sources | schemas | {"arrowgraph/py.typed"}


@pytest.mark.install
def test_the_main_job_from_a_wheel_in_a_read_only_folder(environment, wheel, tmp_path):
    package = environment.install(f"{wheel}[report]")
    run("chmod", "-R", "a-w", package)
    try:
        environment.do_the_main_job(tmp_path)
    finally:
        run("chmod", "-R", "u+w", package)
    assert not any(package.rglob("*.nbi")) and any((tmp_path / "home").rglob("*.nbi"))


@pytest.mark.install
def test_the_main_job_from_a_git_url_on_a_read_only_dataset_too(environment, git_url, tmp_path):
    environment.install(f"arrowgraph[report] @ {git_url}")
    environment.do_the_main_job(tmp_path)
    run("chmod", "-R", "a-w", tmp_path / "build/messages")
    code = "import arrowgraph as ag; print(len(ag.open('build/messages').graph().edge_src))"
    assert environment.run("python", "-c", code, cwd=tmp_path) == "59835\n"
    assert any((tmp_path / "home/.cache/arrowgraph").iterdir())
    run("chmod", "-R", "u+w", tmp_path / "build/messages")


def test_the_lowest_pins_are_the_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    bounds = re.findall(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", "\n".join(chain(*groups)))
    pins = re.findall(r"^(.+)==(.+)", (ROOT / "requirements/lowest.txt").read_text(), re.M)
    assert len(bounds) > 15 and set(bounds) <= set(pins)
