import re

from tests.support import peer, shared

OUTPUT = re.compile(r"Batch\[\w+\]\($|Graph\($|Hello, ")
CODE = re.compile(r"import |class |# |for \w+ in |print\(|[\w.]+ = |\w+\.\w+\(\)$")


def split_tutorial(text):
    """The page's code, and the lines that it shows as printed. An output runs to a blank line."""
    code, printed, state = [], [], "prose"
    for line in text.splitlines():
        if state == "output":
            state = "output" if line else "prose"
        elif OUTPUT.match(line):
            state = "output"
        elif line and not line.startswith(" "):
            state = "code" if CODE.match(line) else "prose"
        {"code": code, "output": printed, "prose": []}[state].append(line)
    return "\n".join(code), printed


def test_the_tutorial_prints_the_same_text(capsys):
    peer("dgl")
    code, printed = split_tutorial(shared("reference/tutorial-batches.txt").read_text())
    assert len(printed) == 56
    capsys.readouterr()
    exec(code.replace("import terrace as ter", "import arrowgraph as ter"), {"__name__": __name__})
    assert capsys.readouterr().out.splitlines() == printed
