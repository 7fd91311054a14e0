"""Telling a row of names from a row of values."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from arrowgraph.reading.cells import MISSING, is_number

Cells = Sequence[str]

_SOURCES = frozenset({"src", "source", "from", "sender", "origin", "head", "u", "node1", "start"})
_TARGETS = frozenset(
    {"dst", "target", "to", "receiver", "dest", "destination", "tail", "v", "i", "node2", "end"}
)
_OTHERS = (
    "id key name label type class category relation weight rating score value time timestamp ts t "
    "date datetime node user item subject predicate object parent child"
)
_USUAL_NAMES = _SOURCES | _TARGETS | frozenset(_OTHERS.split())
NEO4J_END = re.compile(r"[^:]*+:(START|END)_ID(?:\((.+)\))?")
_NAME_CHARACTERS = 256
_DATE = re.compile(r"\d{1,4}[-/.: ]\w{1,9}[-/.: ]\d|[A-Za-z]{3,9}\.?,? .*\d{4}")


def is_value(cell: str) -> bool:
    """A number, a date, a truth value or a list: nothing that people name a column."""
    return (
        is_number(cell)
        or bool(_DATE.match(cell))
        or cell.lower() in ("true", "false")
        or cell.startswith("[")
    )


def usual_names(row: Cells) -> int:
    """How many cells are names that graph tables commonly have."""
    return sum(len(word) > 1 and word in _USUAL_NAMES for word in set(map(_stem, row)))


def names_both_ends(row: Cells) -> bool:
    words = set(map(_stem, row))
    return bool(words & _SOURCES and words & _TARGETS)


def is_header(row: Cells, below: Sequence[Cells], mentioned: Collection[str]) -> bool | None:
    """Whether `row` names the columns of the rows `below`; None if nothing tells."""
    if any(cell.casefold() in mentioned for cell in row if not is_value(cell)):
        return True
    columns = [[cell for cell in column if _is_filled(cell)] for column in zip(*below, strict=True)]
    pairs = list(zip(row, columns, strict=False))
    values = [cell for cell in row if is_value(cell)]
    text_above_values = any(
        _is_filled(cell) and not is_value(cell) and mostly_values(column) for cell, column in pairs
    )
    if values:
        # pandas numbers the columns that have no name.
        first = 0 if values[0] == "0" else 1
        counts_up = values == [str(number) for number in range(first, first + len(values))]
        if counts_up and len(values) > 1 and (text_above_values or not row[0]):
            return True
        return usual_names(row) >= (1 if text_above_values else 2) and not _recurs(row, below)
    if text_above_values or names_both_ends(row):
        return True
    if _recurs(row, below):
        return False
    if usual_names(row):
        return True
    return _differs_in_kind(pairs)


def _stem(name: str) -> str:
    """`from` for `FromNodeId`, `user` for `user_id`, `start` for Neo4j's `:START_ID(Person)`."""
    if neo4j := NEO4J_END.fullmatch(name):
        return neo4j[1].lower()
    word = re.sub(r"[\W_]", "", name[:_NAME_CHARACTERS].lower())
    return re.sub(r"(?<=.)(node|user)?(id|key|name)?$", "", word, count=1)


def _is_filled(cell: str) -> bool:
    return bool(cell) and cell not in MISSING


def mostly_values(column: Sequence[str]) -> bool:
    return sum(map(is_value, column[:50])) > 0.6 * len(column[:50])


def _recurs(row: Cells, below: Sequence[Cells]) -> bool:
    words = {cell for cell in row if cell and not is_value(cell)}
    return any(cell in words for other in below if other != row for cell in other)


def _differs_in_kind(pairs: Sequence[tuple[str, Sequence[str]]]) -> bool | None:
    """Codes such as `u17`, `JFK` or addresses have a look that a name above them lacks."""
    verdicts = set()
    for cell, column in pairs:
        for look in (r".*\d.*", r".*[@:/].*", r"[A-Z]{2,4}"):
            if cell and column and all(re.fullmatch(look, other) for other in column):
                verdicts.add(not re.fullmatch(look, cell))
    return max(verdicts, default=None)
