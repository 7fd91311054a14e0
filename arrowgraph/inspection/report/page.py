"""The facts as one HTML page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from arrowgraph.inspection.report import charts, schema
from arrowgraph.inspection.report.columns import Column
from arrowgraph.inspection.report.facts import Facts
from arrowgraph.inspection.report.findings import Finding
from arrowgraph.inspection.report.markup import STYLE, Markup, table, tag
from arrowgraph.inspection.summary import Summary
from arrowgraph.inspection.wording import counted, is_untyped, share, time_text

# The policy has the browser refuse any script and any request.
OPENING = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="generator" content="arrowgraph report">
"""
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_MOST_TYPES = 20


def render(summary: Summary, facts: Facts, findings: Sequence[Finding]) -> str:
    name = Path(summary["path"]).name
    sections = [
        _findings(findings),
        *_schema(facts),
        *_charts(facts),
        *_splits(facts),
        _types("Edge types", "edges", summary["edge_types"]),
        _types("Node types", "nodes", summary["node_types"]),
        _columns(facts.columns),
        _section("Dataset", None, table(["", ""], summary.lines(), text_columns=2), wide=True),
    ]
    main = tag(
        "main",
        tag("h1", name),
        tag("p", f"Version {summary['version']}. Time: {dict(summary.lines())['time']}."),
        _tiles(facts),
        tag("div", *sections, class_="grid"),
    )
    head = tag("title", f"{name}: arrowgraph report") + tag("style", Markup(STYLE))
    return f"{OPENING}{_HEAD}{head}\n{tag('body', main)}</html>\n"


def _section(title: str, note: str | None, body: Markup | None, *, wide: bool = False) -> Markup:
    explained = None if note is None else tag("p", note)
    return tag("section", tag("h2", title), explained, body, class_="wide" if wide else "half")


def _tiles(facts: Facts) -> Markup:
    edges, pairs = facts.num_edges, facts.pairs.count
    figures = {
        "edges": f"{edges:,}",
        "nodes": f"{facts.num_nodes:,}",
        "distinct pairs": f"{pairs:,}",
        "repeated edges": share(edges - pairs, edges),
        "mean degree": f"{2 * edges / max(facts.num_nodes, 1):,.1f}",
        "isolated nodes": f"{facts.nodes.isolated:,}",
    }
    tiles = (tag("div", tag("b", value), name, class_="tile") for name, value in figures.items())
    return tag("div", *tiles, class_="tiles")


def _findings(findings: Sequence[Finding]) -> Markup:
    def item(finding: Finding) -> Markup:
        if finding.advice is None:
            return tag("li", finding.headline, class_="passed")
        sql = finding.sql and tag("details", tag("summary", "SQL"), tag("code", finding.sql))
        advice = tag("p", finding.advice)
        return tag("li", tag("b", finding.headline), advice, sql, class_="warning")

    warnings = sum(finding.advice is not None for finding in findings)
    title = f"Checks: {counted(warnings, 'warning') if warnings else 'no warnings'}"
    return _section(title, None, tag("ul", *map(item, findings)), wide=True)


def _schema(facts: Facts) -> Iterator[Markup]:
    meta = facts.meta
    if is_untyped(meta.node_types) and is_untyped(meta.edge_types):
        return
    notes = [
        meta.has_created_at and "Blue types have a created_at.",
        meta.temporal and "Dashed arrows have no time.",
        any(each.relation.link for each in facts.relations)
        and "A foreign key points at its parent; each has a reverse too, which is not drawn.",
        any(each.dangling.count or each.older.count for each in facts.relations)
        and "Orange arrows have a warning.",
        len(meta.node_types) > schema.MOST_TYPES
        and f"These are the {schema.MOST_TYPES} largest of {len(meta.node_types):,} node types.",
    ]
    note = " ".join(each for each in notes if isinstance(each, str)) or None
    yield _section("Schema", note, schema.picture(meta, facts.relations), wide=True)


def _charts(facts: Facts) -> Iterator[Markup]:
    def chart(title: str, note: str, draw: Callable[[Any], None], height: float = 2.6) -> Markup:
        return _section(title, note, Markup(charts.svg(title, draw, 6.2, height)))

    if facts.timeline:
        yield chart(
            "Activity over time",
            f"The dashed lines mark the split {facts.splits[0].name}.",
            partial(charts.draw_activity, facts=facts),
        )
        yield chart(
            "New and repeated edges",
            "An edge is new if no earlier one has its source and destination.",
            partial(charts.draw_novelty, facts=facts),
        )
    if facts.num_edges:
        nodes = facts.nodes
        yield chart(
            "Degree distribution",
            f"Log-log. The highest are {max(nodes.out_degrees):,} out and "
            f"{max(nodes.in_degrees):,} in.",
            partial(charts.draw_degrees, facts=facts),
            height=3.7,
        )
    if near := facts.neighborhood:
        some = f"The busiest {len(near.branches)} of its"
        yield chart(
            f"Neighbourhood of {near.keys[near.center]}",
            f"{some if len(near.branches) < near.neighbors else 'Its'} "
            f"{counted(near.neighbors, 'neighbour')}, and some of theirs.",
            partial(charts.draw_neighborhood, near=near),
            height=3.7,
        )


def _splits(facts: Facts) -> Iterator[Markup]:
    def of(part: int, whole: int) -> str:
        return f"{part:,} ({share(part, whole)})"

    rows = [
        [
            f"{split.name}: {split.call}",
            *(time_text(t, facts.meta.time_unit) for t in (split.train_end, split.test_start)),
            of(split.train_edges, facts.timed_edges),
            of(split.val_edges, facts.timed_edges),
            of(split.test_edges, facts.timed_edges),
            of(facts.pairs.unseen_test_edges[number], split.test_edges),
            of(facts.nodes.unseen_test_nodes[number], facts.nodes.test_nodes[number]),
        ]
        for number, split in enumerate(facts.splits)
    ]
    header = ["split", "validation from", "test from", "training", "validation", "test"]
    header += ["unseen test edges", "unseen test nodes"]
    note = "A test edge is unseen if no training edge has its source and destination."
    if rows:
        yield _section("Splits", note, table(header, rows, text_columns=3), wide=True)


def _types(title: str, noun: str, counts: Mapping[str, int]) -> Markup:
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    if len(others := ranked[_MOST_TYPES:]) > 1:
        ranked[_MOST_TYPES:] = [(f"{len(others):,} other types", sum(n for _, n in others))]
    total, most = sum(counts.values()), max([1, *(count for _, count in ranked)])
    rows = [
        [
            name,
            tag("span", class_="bar", style=f"width: {count / most:.1%}"),
            f"{count:,}",
            share(count, total),
        ]
        for name, count in ranked
    ]
    return _section(title, None, table(["type", "", noun, "share"], rows, text_columns=2))


def _columns(columns: Sequence[Column]) -> Markup:
    if not columns:
        return _section(
            "Features", "The dataset has no features or other columns.", None, wide=True
        )
    header = ["column", "role", "type", "missing", "min", "max", "mean", "std", "notes"]
    ranked = sorted(columns, key=lambda column: column.role == "other")
    rows = table(header, map(_column_row, ranked), text_columns=3)
    note = "For a list of numbers, the statistics are over all its numbers."
    return _section("Features", note, rows, wide=True)


def _column_row(column: Column) -> list[str]:
    numbers = (column.least, column.most, column.mean, column.deviation)
    flat = column.flat_dimensions and not column.constant
    notes = [
        column.constant and "constant",
        column.dimensions and counted(column.dimensions, "dimension"),
        flat and f"{column.flat_dimensions:,} constant",
        column.not_finite and f"{column.not_finite:,} not finite",
        not column.constant and column.distinct and f"about {column.distinct:,} distinct",
    ]
    return [
        f"{column.table}.{column.name}",
        column.role,
        str(column.type),
        share(column.missing, column.rows),
        *("" if number is None else f"{number:.6g}" for number in numbers),
        ", ".join(note for note in notes if isinstance(note, str)),
    ]
