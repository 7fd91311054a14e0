"""The public surface as lines of text, and how two such texts differ."""

import inspect
import re
from pathlib import Path

import click

import arrowgraph as ag
from arrowgraph.cli import main
from tests.public import surface
from tests.support import ROOT

PINNED = Path(__file__).with_name("promised.txt")
UPDATE = "python -m tests.public"

_HEADER = f"# What users may rely on. Written by `{UPDATE}`; a line must never go.\n"


def current():
    lines = [line for name in surface.names() for line in _name_lines(name)]
    for result, (_, attributes) in surface.RESULTS.items():
        lines += [f"{result}.{name}" for name in attributes.split()]
    info = ag.open(ROOT / "tests/storage/released/format-1").info()
    lines += [f"Dataset.info()[{key}]" for key in sorted(info)]
    lines += [f"$ arrowgraph {surface.usage(option)}" for option in main.params]
    lines += [line for command in surface.commands() for line in _command_lines(command)]
    return _HEADER + "".join(f"{line}\n" for line in lines)


def changes(pinned, now):
    """In words; empty if the two texts promise the same."""
    before, after = (
        {_subject(line): line for line in text.splitlines() if not line.startswith("#")}
        for text in (pinned, now)
    )
    groups = {
        "Removed. This breaks a promise to users, so put it back:": [
            line for subject, line in before.items() if subject not in after
        ],
        "Changed. This breaks a promise to users, unless every old use works as before:": [
            f"was {line}\n  now {after[subject]}"
            for subject, line in before.items()
            if after.get(subject, line) != line
        ],
        "Added. Once released it stays for good, so make it private unless users need it:": [
            line for subject, line in after.items() if subject not in before
        ],
    }
    return "\n".join("\n  ".join([title, *lines]) for title, lines in groups.items() if lines)


def _subject(line):
    """A command with its option's first long name, or a dotted name."""
    command = re.match(r"(\$ arrowgraph(?: [a-z]+)?)(?: -\w,)?( --[\w-]+)?", line)
    if command:
        return command[1] + (command[2] or "")
    return re.match(r"[\w.]+(\(\)(\.\w+|\[\w+\]))?", line)[0]


def _name_lines(name):
    path, value = f"{name.module}.{name.name}", name.value
    if name.same_as:
        yield f"{path} is {name.same_as}"
    elif inspect.isclass(value):
        bases = ", ".join(map(surface.class_name, surface.bases(value)))
        yield path + surface.constructor(value) + (f": {bases}" if bases else "")
        for member in sorted(surface.own_members(value), key=lambda member: member.name):
            on_class = "  [on the class]" if member.kind == "class method" else ""
            yield f"{path}.{member.name}{member.detail}{on_class}"
    elif callable(value):
        yield path + surface.signature(value)
    else:
        yield f"{path} = {value!r}" if isinstance(value, int | str) else path


def _command_lines(command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield " ".join(["$ arrowgraph", command.name, *map(surface.usage, arguments)])
    for option in (each for each in command.params if each not in arguments):
        default = surface.default_of(option)
        notes = ["repeatable"] * option.multiple + ([f"default {default}"] if default else [])
        line = f"$ arrowgraph {command.name} {surface.usage(option)}"
        yield line + "".join(f"  [{note}]" for note in notes)
