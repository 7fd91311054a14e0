"""HTML in which text is escaped unless it is marked as markup."""

from collections.abc import Iterable, Sequence
from html import escape

from arrowgraph.inspection.wording import printable


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, *children: str | None, **attributes: str) -> Markup:
    """An element. Children that are None are left out; `class_` stands for `class`."""
    said = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inside = "".join(
        child if isinstance(child, Markup) else escape(printable(child))
        for child in children
        if child is not None
    )
    return Markup(f"<{name}{said}>{inside}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> Markup:
    """A table whose columns after the first `text_columns` hold numbers."""

    def row(cell: str, values: Sequence[str]) -> Markup:
        kinds = ["text" if place < text_columns else "number" for place in range(len(values))]
        return tag("tr", *(tag(cell, v, class_=k) for v, k in zip(values, kinds, strict=True)))

    body = tag("tbody", *(row("td", values) for values in rows))
    return tag("div", tag("table", tag("thead", row("th", header)), body), class_="scrolls")
