"""What a text file declares in its first lines: Excel's hint, Matrix Market, KONECT and Zeek."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from arrowgraph.exceptions import InputError
from arrowgraph.reading.lines import Block
from arrowgraph.reading.source import ONE_DIRECTION

_EXCEL = re.compile(rb'"?sep=([\t-~])"?[,;\t]*\n', re.IGNORECASE)
_MATRIX_MARKET = re.compile(
    rb"%?%MatrixMarket +matrix +(\w+)(.*)\n(?:%.*\n|\s*?\n)*+(.*)\n", re.IGNORECASE
)
_KONECT = re.compile(rb"% *(sym|asym|bip)\b.*\n")
_ZEEK_SEPARATOR = re.compile(rb"#separator (?:\\x([0-7][0-9a-fA-F])|([!-~])) *\n")


@dataclass(frozen=True)
class Banner:
    """The first `lines` lines hold no rows. With `comments`, no marked line is a row.

    `id_spaces` names the kinds of node at the two ends, if the file numbers them apart.
    """

    lines: int = 0
    delimiter: str | None = None
    header: Sequence[str] | None = None
    comments: bool | None = None
    null_values: Sequence[str] = ()
    row_count: int | None = None
    id_spaces: tuple[str, str] | None = None
    notices: Sequence[str] = ()


def read_banner(head: Block, origin: str) -> Banner:
    if hint := _EXCEL.match(head.data):
        return Banner(lines=1, delimiter=hint[1].decode())
    if matrix := _MATRIX_MARKET.match(head.data):
        return _matrix_market(matrix, origin)
    if konect := _KONECT.match(head.data):
        undirected = [f"{origin} declares an undirected graph. {ONE_DIRECTION}"]
        return Banner(
            id_spaces=("left", "right") if konect[1] == b"bip" else None,
            notices=undirected if konect[1] == b"sym" else (),
        )
    if zeek := _ZEEK_SEPARATOR.match(head.data):
        return _zeek(head, zeek[2].decode() if zeek[2] else chr(int(zeek[1], 16)))
    return Banner()


def _matrix_market(found: re.Match[bytes], origin: str) -> Banner:
    sizes, symmetry = found[3].split(), b"".join(found[2].split()[1:]).decode().lower()
    if found[1].lower() != b"coordinate":
        raise InputError(
            f"{origin} is a dense Matrix Market array, and no list of edges. Save it in the "
            "coordinate format, as scipy.io.mmwrite does with a sparse matrix."
        )
    if len(sizes) != 3 or not all(size.isdigit() and len(size) < 20 for size in sizes):
        raise InputError(
            f"{origin}: after Matrix Market's banner must come the numbers of rows, columns and "
            f"entries, not {found[3][:60].decode(errors='ignore')!r}."
        )
    rows, columns, entries = map(int, sizes)
    triangle = f"{origin} is {symmetry}, so it stores only one triangle. {ONE_DIRECTION}"
    return Banner(
        lines=found[0].count(b"\n"),
        row_count=entries,
        id_spaces=("row", "column") if rows != columns else None,
        notices=[triangle] if symmetry not in ("", "general") else (),
    )


def _zeek(head: Block, separator: str) -> Banner:
    lines = (line.strip().split(separator) for line in head.data.decode().split("\n"))
    declared = {name: values for name, *values in lines if name.startswith("#")}
    return Banner(
        delimiter=separator,
        header=declared.get("#fields"),
        comments=True,
        null_values=declared.get("#unset_field", ()),
    )
