"""The page's HTML and style. Text is escaped unless it is `Markup` already."""

from collections.abc import Iterable, Sequence
from html import escape

from arrowgraph.inspection.wording import printable

STYLE = """
* { box-sizing: border-box }
body { margin: 0; background: #f4f6f8; color: #1d2530; font: 15px/1.45 system-ui, sans-serif }
main { max-width: 1180px; margin: 0 auto; padding: 24px 20px 48px; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px }
h2 { margin: 0 0 2px; font-size: 16px }
p { margin: 0 0 10px; color: #566170; font-size: 13.5px }
code { font: 12px/1.4 ui-monospace, monospace; color: #3a4350; user-select: all }
svg { display: block; width: 100%; height: auto }
.grid { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 14px }
@media (max-width: 760px) { .grid { grid-template-columns: minmax(0, 1fr) } }
section, .tile { background: #fff; border: 1px solid #e0e5eb; border-radius: 8px }
section { padding: 14px 16px; break-inside: avoid }
.wide { grid-column: 1 / -1 }
.tiles { display: flex; flex-wrap: wrap; gap: 14px; margin: 14px 0 }
.tile { flex: 1 1 130px; padding: 10px 16px; color: #566170; font-size: 13.5px }
.tile b { display: block; color: #1d2530; font-size: 22px }
ul { margin: 8px 0 0; padding: 0; list-style: none; columns: 2 420px; column-gap: 28px }
li { position: relative; padding: 0 0 9px 26px; break-inside: avoid }
li p { margin: 0 }
li::before { position: absolute; left: 0; top: 2px; width: 18px; height: 18px; border-radius: 50%;
  color: #fff; font: bold 12px/18px sans-serif; text-align: center }
.warning::before { content: "!"; background: #d9701c }
.passed::before { content: "\\2713"; background: #3d9970 }
summary { color: #2a6fb0; font-size: 13px; cursor: pointer }
.scrolls { overflow: auto; max-height: 560px }
table { width: 100%; border-collapse: collapse; font-size: 13.5px }
th, td { padding: 5px 16px 5px 0; border-bottom: 1px solid #edf0f3; vertical-align: top }
th { position: sticky; top: 0; background: #fff; color: #566170; overflow-wrap: normal }
.text { text-align: left; min-width: 9em }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.schema text { font-size: 12px; fill: #566170; text-anchor: middle }
.schema .name { font-size: 13px; font-weight: 600; fill: #1d2530 }
.schema .label { fill: #1d2530; stroke: #fff; stroke-width: 5px; paint-order: stroke }
.schema .timed { fill: #e4eef8; stroke: #2a6fb0 }
.schema .timeless { fill: #f4f6f8; stroke: #8b95a1 }
.schema .sound { stroke: #6d7886; color: #6d7886 }
.schema .faulty { stroke: #d9701c; color: #d9701c; stroke-width: 1.8px }
.schema .dashed { stroke-dasharray: 5 4 }
.schema polygon { fill: currentColor }
.bar { display: block; height: 10px; margin-top: 5px; min-width: 1px; background: #2a6fb0 }
"""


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
