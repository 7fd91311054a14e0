"""A page of the manual as one script. What follows a block's opening fence says what it does:

| Fence | The block |
|---|---|
| `python` | runs, with the names of the blocks above it |
| `sh` | runs in bash, and every command must succeed |
| `sql` | runs on the page's latest `ds`, and its rows are shown |
| `toml shop.toml`, `csv ratings.csv`, ... | is written to that file |
| `output` | has lines that the page's blocks must print |
| `text` | is no code |

A line `<!-- not run: REASON -->` above a block leaves it out.
"""

import re
import runpy
from typing import NamedTuple

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```([^\n]*)\n(.*?)^```$", re.M | re.S)


class Block(NamedTuple):
    fence: str
    text: str


def blocks_of(page):
    found = _BLOCK.findall(page.read_text())
    return [Block(fence, text) for left_out, fence, text in found if not left_out]


def script_of(blocks):
    return "\n".join(_as_python(block) for block in blocks if block.fence not in ("text", "output"))


def _as_python(block):
    match block.fence.split():
        case ["python"]:
            return block.text
        case ["sh"]:
            command = ["bash", "-e", "-o", "pipefail", "-c", block.text]
            return f"__import__('subprocess').run({command!r}, check=True)"
        case ["sql"]:
            return f"ds.sql({block.text!r}).show()"
        case [_, name] if "." in name:
            return f"__import__('pathlib').Path({name!r}).write_text({block.text!r})"
    raise ValueError(f"The tests cannot run a block that opens with ```{block.fence}")


def unprinted(blocks, output):
    """The lines of `output` blocks that were not printed, however they are spaced."""
    printed = " ".join(output.split())
    shown = [line for fence, text in blocks if fence == "output" for line in text.splitlines()]
    return [line for line in shown if " ".join(line.split()) not in printed]


def write_demo_avro(folder):
    """The file that `make demo` leaves."""
    path = folder / "build/demo/messages.avro"
    path.parent.mkdir(parents=True)
    runpy.run_path(str(ROOT / "examples/demo.py"))["write_avro"](path)
