"""The Python blocks of the first release's pages run unchanged, and print what they did then."""

from pathlib import Path

import pytest

from tests.doc_pages import blocks_of, script_of
from tests.forked import run_script
from tests.released.programs import PAGES, unpack
from tests.support import need


@pytest.mark.long
@pytest.mark.parametrize("name", PAGES)
def test_a_page_prints_the_same(name, tmp_path):
    for package in ("dgl", "torch_geometric") * (name in ("docs/batches.md", "docs/inspect.md")):
        need(package)
    page = unpack(tmp_path / "release") / name
    (tmp_path / "page.py").write_text(
        script_of([block for block in blocks_of(page) if block.fence == "python"])
    )
    status, output = run_script(tmp_path / "page.py")
    assert status == 0, output
    then = Path(__file__).with_name("printed") / f"{page.stem}.txt"
    expected = then.read_text().splitlines() if then.exists() else []
    printed = iter(output.replace(f"{tmp_path}/", "").splitlines())
    # In order, among the notices of standard error.
    assert [line for line in expected if line not in printed] == []
