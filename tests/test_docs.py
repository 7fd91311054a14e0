"""Each page's blocks run, top to bottom, and its links lead somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.doc_pages import PAGES, Block, blocks_of, script_of, unprinted, write_demo_avro
from tests.forked import run_script
from tests.s3_server import running_s3
from tests.support import ROOT, need, shared

PEERS = ("dgl", "torch_geometric", "torch_frame", "tgm", "distributed", "lightning", "deltalake")


def name_of(page):
    return str(page.relative_to(ROOT))


def run_page(page, folder):
    """The folder gets what a reader has: the examples, the schemas and the data that it names."""
    blocks = blocks_of(page)
    script = script_of(blocks)
    for package in PEERS:
        if re.search(rf"(import|from) {package}\b", script):
            need(package)
    if re.search(r"pyg[( ]", script):
        need("torch_geometric")
    for name in ("examples", "schemas"):
        (folder / name).symlink_to(ROOT / name)
    if "CollegeMsg.txt" in script:
        (folder / "CollegeMsg.txt").symlink_to(shared("data/temporal/CollegeMsg.txt"))
    if "build/demo/" in script:
        write_demo_avro(folder)
    (folder / "page.py").write_text(script)
    status, output = run_script(folder / "page.py")
    assert status == 0, output
    assert unprinted(blocks, output) == [], output


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_blocks_run(page, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if "s3://" in script_of(blocks_of(page)):
        with running_s3(tmp_path_factory.mktemp("s3")):
            run_page(page, tmp_path)
    else:
        run_page(page, tmp_path)


@pytest.mark.parametrize(
    "blocks",
    [
        [Block("sh", "false | cat\ntrue")],
        [Block("python", "print('12 edges')"), Block("output", "13 edges")],
        [Block("python", "import duckdb as ds"), Block("sql", "FROM nowhere")],
    ],
)
def test_a_wrong_block_fails_its_page(blocks, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("".join(f"```{fence}\n{text}\n```\n" for fence, text in blocks))
    with pytest.raises(AssertionError):
        run_page(page, tmp_path)


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / (path or page.name)).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links_of(PAGES[0])}


def test_the_pages_that_the_code_names_are_there():
    text = "".join(path.read_text() for path in (ROOT / "arrowgraph").rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and named <= set(map(name_of, PAGES))
