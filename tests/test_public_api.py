"""The public names and signatures stay as they are, and the reference pages show them."""

import importlib
import inspect
import subprocess
import sys

import pytest

import arrowgraph as ag
from tests.public import pages, promises, surface


def test_the_promises_are_kept():
    if found := promises.changes(promises.PINNED.read_text(), promises.current()):
        pytest.fail(f"{found}\nIf all of this is meant, run: {promises.UPDATE}", pytrace=False)


def test_each_kind_of_change_is_named():
    pinned = "ag.f(a)\nag.C()\nag.C.size\n$ arrowgraph sql DATASET\n$ arrowgraph sql --rows N"
    now = "ag.f(b)\nag.C()\nag.C.width\n$ arrowgraph sql DATASET\n$ arrowgraph sql -r, --rows N"
    lines = [line.partition(". ")[0].strip() for line in promises.changes(pinned, now).split("\n")]
    assert lines == [
        *("Removed", "ag.C.size"),
        *("Changed", "was ag.f(a)", "now ag.f(b)"),
        *("was $ arrowgraph sql --rows N", "now $ arrowgraph sql -r, --rows N"),
        *("Added", "ag.C.width"),
    ]


def test_no_line_of_the_promises_hides_another():
    lines = promises.current().splitlines()[1:]
    assert len(promises.changes("\n".join(lines), "").splitlines()) == 1 + len(lines)


def test_the_reference_pages_are_current():
    stale = [path.name for path, text in pages.current().items() if path.read_text() != text]
    assert not stale, f"Run: {promises.UPDATE}"


def test_the_reference_has_every_name():
    page = next(text for path, text in pages.current().items() if path.name == "api.md")
    forms = ("`{}(", "{}`", "### {}\n")
    names = {each.name for each in surface.names()}
    assert {name for name in names if not any(form.format(name) in page for form in forms)} == set()


def test_every_function_class_and_method_has_a_docstring():
    bare = set()
    for name in (each for each in surface.names() if callable(each.value)):
        if not surface.summary(name.value):
            bare.add(name.name)
        for member in surface.members(name.value) if inspect.isclass(name.value) else ():
            if member.kind.endswith("method") and not member.doc:
                bare.add(f"{name.name}.{member.name}")
    assert bare == set()


@pytest.mark.parametrize("path", ["arrowgraph", "arrowgraph.binary"])
def test_dir_shows_the_lazy_exports_and_no_internals(path):
    module = importlib.import_module(path)
    shown = {name for name in dir(module) if not name.startswith("__")}
    modules = {name for name in shown if f"{path}.{name}" in surface.MODULES}
    assert shown == {*module.__all__, *modules}
    assert all(getattr(module, name).__name__ == f"{path}.{name}" for name in modules)


def test_the_package_exports_every_error():
    classes = {name for name, value in vars(ag.exceptions).items() if inspect.isclass(value)}
    assert classes == set(ag.exceptions.__all__) <= set(ag.__all__)


def test_importing_and_listing_load_nothing_heavy():
    code = """if True:
        import sys, arrowgraph as ag
        assert "DGraph" in dir(ag) and "MemoryGraph" in dir(ag.binary)
        print(ag.__version__, *{"torch", "numba", "duckdb", "pyarrow"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [ag.__version__]


def test_a_dataset_is_not_made_from_a_path():
    with pytest.raises(ag.ArgumentTypeError, match=r"arrowgraph\.open"):
        ag.Dataset("messages")
