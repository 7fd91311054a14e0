"""Each page's Python blocks run, top to bottom, and its links lead somewhere."""

import re

import pytest

from tests.forked import run_script
from tests.support import ROOT, need

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PEERS = ("dgl", "torch_geometric", "tgm", "distributed")


def code_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    code = code_of(page)
    for package in PEERS:
        if re.search(rf"(import|from) {package}\b", code):
            need(package)
    if "pyg(" in code:
        need("torch_geometric")
    (tmp_path / "page.py").write_text(code)
    status, output = run_script(tmp_path / "page.py")
    assert status == 0, output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
