"""The reference pages. What stands above a page's marker is written by hand, and is kept."""

import inspect
import re
import textwrap
from collections import defaultdict

import click

from tests.public import surface
from tests.public.promises import UPDATE
from tests.support import ROOT

MARKER = f"<!-- The rest of this page is written from the code by `{UPDATE}`. -->\n"

# A title, the module to import from, the start of the modules that define its names, and guides.
_SECTIONS = (
    ("Datasets", "", ("dataset", "reading"), "conversion sources inspection"),
    ("Graphs", "", ("core", "timedelta"), "graphs features"),
    ("Batches", "", ("batching", "data.stream"), "batches"),
    ("Loaders and data", ".data", (), "graphs batches"),
    ("More splits", ".data.split", (), ""),
    ("Hooks", ".hooks", (), "hooks graphs"),
    ("The hook registry", ".hooks.registry", (), ""),
    ("PyG's loaders", ".pyg", (), "pyg"),
    ("Decoders", ".decoders", (), "decoders"),
    ("DeepGNN's binaries", ".binary", (), "deepgnn"),
    ("Seeding", ".util.seed", (), ""),
    ("Logging", ".util.logging", (), ""),
)
_MOVES = {"to", "cpu", "cuda", "pin_memory"}  # described once, above the marker


def current():
    """Each page's text, by its path."""
    folder = ROOT / "docs/reference"
    blocks = {folder / "api.md": _api(), folder / "commands.md": _commands()}
    return {
        path: path.read_text().partition(MARKER)[0] + "\n".join([MARKER, *filter(None, rest)])
        for path, rest in blocks.items()
    }


def _api():
    described = [name for name in surface.names() if not name.same_as]
    for title, suffix, sources, guides in _SECTIONS:
        module, starts = f"arrowgraph{suffix}", tuple(f"arrowgraph.{each}" for each in sources)
        chosen = [
            name
            for name in described
            if name.module == module and name.value.__module__.startswith(starts or "")
        ]
        links = ", ".join(f"[{guide}]({guide}.md)" for guide in guides.split())
        yield f"## {title}\n"
        yield f"From `{module}`." + (f" See {links}.\n" if links else "\n")
        yield from _objects(chosen)
    yield "## Errors\n"
    yield "From `arrowgraph.exceptions` or `arrowgraph`.\n"
    errors = [name.value for name in described if name.module == "arrowgraph.exceptions"]
    yield _table(
        ("Error", "Is a", "Means"),
        [(f"`{error.__name__}`", _bases(error), surface.summary(error)) for error in errors],
    )
    yield "## Constants\n"
    constants = [name for name in described if not callable(name.value)]
    yield _table(("Name", "Value"), [(f"`{c.module}.{c.name}`", _value(c)) for c in constants])
    yield from _other_names()


def _objects(chosen):
    """A table of those that need one line, then a section for each class with more to it."""
    brief = [name for name in chosen if not _listed(name.value)]
    yield _table(
        ("Name", "What it is"), [(f"`{_call(name)}`", _about(name.value)) for name in brief]
    )
    for name in (each for each in chosen if each not in brief):
        yield f"### {name.name}\n"
        call = _call(name)
        yield f"`{call}`\n" if call != name.name else ""
        yield _wrapped(_about(name.value))
        yield _table(
            ("Member", "What it is"),
            [(f"`{_use(name, member)}`", member.doc) for member in _listed(name.value)],
        )
    for result, (_, attributes) in surface.RESULTS.items():
        if any(result.startswith(f"{name.name}.") for name in chosen):
            yield _wrapped(f"`{result}` has {_code(attributes.split())}.")


def _listed(value):
    """The members that get a row of their own."""
    if not inspect.isclass(value):
        return []
    left_out = _MOVES if _moves(value) else ()
    return [each for each in surface.own_members(value) if each.doc and each.name not in left_out]


def _moves(cls):
    return {each.name for each in surface.own_members(cls)} >= _MOVES


def _call(name):
    describe = surface.constructor if inspect.isclass(name.value) else surface.signature
    return name.name + describe(name.value)


def _use(name, member):
    owner = f"{name.name}." if member.kind == "class method" else ""
    return owner + member.name + member.detail


def _about(value):
    if not inspect.isclass(value):
        return surface.summary(value)
    rest = [each for each in surface.own_members(value) if not each.doc]
    # A hook has `requires` and `produces` from its base. Here they only hold other names.
    sets = {m.name: re.findall(r"\w+", m.detail) for m in rest if m.detail.startswith(" = {")}
    has = [
        each.name + each.detail * (each.kind == "method")
        for each in rest
        if each.kind != "operator" and not sets.get(each.name)
    ]
    arguments = set(re.findall(r"(?:\(|, )(\w+)", surface.constructor(value)))
    if len(arguments) > 3 and arguments <= set(has):
        has = ["its arguments as attributes", *(f"`{n}`" for n in has if n not in arguments)]
    else:
        has = [f"`{name}`" for name in has]
    facts = {
        "Extends": _bases(value),
        "Produces": _code(sets.get("produces", ())),
        "Has": ", ".join(has),
        "Allows": _code(surface.OPERATORS[each.name] for each in rest if each.kind == "operator"),
        "Moves": "as a tensor does" * _moves(value),
    }
    sentences = (f"{start} {end}." for start, end in facts.items() if end)
    return " ".join([surface.summary(value), *sentences])


def _bases(cls):
    return _code(map(surface.class_name, surface.bases(cls)))


def _value(constant):
    is_units = isinstance(constant.value, dict)
    return "A `TimeDeltaDG` for each dataset's name" if is_units else f"`{constant.value!r}`"


def _other_names():
    by_module = defaultdict(list)
    for name in surface.names():
        original = (name.same_as or "").rpartition(".")[2]
        if name.same_as and not (name.module == "arrowgraph" and "exceptions" in name.same_as):
            renamed = f" (`{original}`)" if original != name.name else ""
            by_module[name.module].append(f"`{name.name}`{renamed}")
    yield "## Other paths and spellings\n"
    yield "These are the same objects, for [scripts that come from TGM](from-tgm.md).\n"
    yield _table(("Module", "Also has"), [(f"`{m}`", ", ".join(n)) for m, n in by_module.items()])


def _commands():
    for command in surface.commands():
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        words = ["arrowgraph", command.name, *map(surface.usage, arguments), "[OPTIONS]"]
        yield f"## {command.name}\n"
        yield f"`{' '.join(words)}`\n"
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            if paragraph.startswith("\b"):  # click's mark for lines to show as they are
                yield f"```text\n{textwrap.dedent(paragraph[2:])}\n```\n"
            else:
                yield _wrapped(paragraph)
        options = [each for each in command.params if each not in arguments]
        yield _table(("Option", "Meaning"), [(f"`{surface.usage(o)}`", _help(o)) for o in options])


def _help(option):
    text = re.sub(r"\s*\[default: (.*)\]", r" Default: \1.", option.help or "")
    default = surface.default_of(option)
    return (text + (f" Default: `{default}`." if default else "")).strip()


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def _wrapped(text):
    return textwrap.fill(text, 100, break_on_hyphens=False) + "\n"


def _table(titles, rows):
    cells = [[cell.replace("|", "\\|") for cell in row] for row in (titles, *rows)]
    lines = [f"| {' | '.join(row)} |\n" for row in cells]
    return "".join([lines[0], "|---" * len(titles) + "|\n", *lines[1:]]) if rows else ""
