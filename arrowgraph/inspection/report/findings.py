"""What in the facts could spoil an experiment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from arrowgraph.inspection.report.columns import Column
from arrowgraph.inspection.report.facts import Facts
from arrowgraph.inspection.wording import counted, share, shortened, time_text

_MANY_UNSEEN_NODES = 0.1
_FEW_UNSEEN_EDGES = 0.2
_MOST_UNSEEN_EDGES = 0.5
_SMALL_PART = 0.02


@dataclass(frozen=True)
class Finding:
    """A check's outcome. A warning has `advice`, and perhaps the `sql` that lists the rows."""

    headline: str
    advice: str | None = None
    sql: str | None = None


def find(facts: Facts) -> list[Finding]:
    """Every check that applies, warnings first."""
    checks = [_rows, _dangling, _older, _duplicates, _self_loops, _features, _split_sizes]
    # Each link comes with a new node and with its reverse, so these would always fail.
    if not all(each.relation.link for each in facts.relations if each.timed):
        checks += [_ties, _unseen]
    found = [finding for check in checks for finding in check(facts)]
    return sorted(found, key=lambda finding: finding.advice is None)


def _rows(facts: Facts) -> Iterator[Finding]:
    if not facts.num_edges:
        yield Finding("The graph has no edges", "Check the source and the columns chosen.")
    rejects = facts.meta.tables.get("rejects")
    if rejects and rejects.rows:
        yield Finding(
            f"{counted(rejects.rows, 'row')} of the source rejected",
            "They are not in the graph.",
            "SELECT * FROM rejects",
        )


def _dangling(facts: Facts) -> Iterator[Finding]:
    links = [each for each in facts.relations if each.relation.link]
    for link in (each for each in links if each.dangling.count):
        child, _, parent = facts.meta.triple(link.relation)
        count = link.dangling.count
        yield Finding(
            f"{counted(count, 'dangling key')} in {child}.{link.label} "
            f"({share(count, count + link.edges)})",
            f"No {parent} has such a key, so these rows have no edge to one.",
            link.dangling.sql,
        )
    if links and not any(each.dangling.count for each in links):
        yield Finding("No dangling keys")


def _older(facts: Facts) -> Iterator[Finding]:
    for each in (each for each in facts.relations if each.older.count):
        (child, name, parent), count = facts.meta.triple(each.relation), each.older.count
        if each.relation.link:
            headline = f"{counted(count, 'row')} older than what {child}.{each.label} points to"
            advice = (
                f"Their edges exist only from the later time. If the created_at of {parent} is "
                "really the time of a last change, its columns may leak the future."
            )
        else:
            headline = f"{counted(count, 'edge')} of {name} older than an end's created_at"
            advice = "They lead to a node before it exists. One of the two times is wrong."
        yield Finding(f"{headline} ({share(count, each.edges)})", advice, each.older.sql)
    if facts.meta.has_created_at and not any(each.older.count for each in facts.relations):
        yield Finding("No row is older than what it points to")


def _duplicates(facts: Facts) -> Iterator[Finding]:
    if not (duplicates := facts.duplicates):
        yield Finding("No duplicate edges")
        return
    same = "ends, type and time" if facts.meta.temporal else "ends and type"
    yield Finding(
        f"{counted(duplicates, 'duplicate edge')} ({share(duplicates, facts.num_edges)})",
        f"They repeat another edge's {same}, so they count twice in losses, metrics and samples.",
        "SELECT src_key, dst_key, type_name, time, count(*) AS copies FROM edges "
        "GROUP BY src, dst, src_key, dst_key, type_name, time HAVING count(*) > 1",
    )


def _self_loops(facts: Facts) -> Iterator[Finding]:
    if not (loops := facts.pairs.self_loops):
        yield Finding("No self-loops")
        return
    yield Finding(
        f"{counted(loops, 'self-loop')} ({share(loops, facts.num_edges)})",
        'They are trivial to predict. dg.where("src != dst") leaves them out. If sources and '
        "destinations are different kinds of thing, convert with src_type and dst_type.",
        "SELECT * FROM edges WHERE src = dst",
    )


def _features(facts: Facts) -> Iterator[Finding]:
    features = [column for column in facts.columns if column.role == "feature" and column.rows]
    if missing := [column for column in features if column.missing]:
        listed = [f"{_name(each)} ({share(each.missing, each.rows)})" for each in missing]
        yield Finding(
            f"Missing values in {counted(len(missing), 'feature')}: {shortened(listed)}",
            "A missing number reaches the model as 0, and a missing category as -1.",
        )
    used = [column for column in facts.columns if column.role != "other"]
    if broken := [column for column in used if column.not_finite]:
        listed = [f"{_name(each)} ({counted(each.not_finite, 'value')})" for each in broken]
        yield Finding(
            f"NaN, infinite or null numbers in {shortened(listed)}",
            "One NaN or infinity in a batch makes the loss NaN. Numbers beyond float32 count too.",
        )
    if constant := [column for column in used if column.constant or column.flat_dimensions]:
        yield Finding(
            f"Constant features or labels: {shortened(_constant_names(constant))}",
            "They carry no signal, and standardising them divides by zero.",
        )
    if features and not (missing or broken or constant):
        yield Finding("No missing or constant features")


def _name(column: Column) -> str:
    return f"{column.table}.{column.name}"


def _constant_names(columns: Sequence[Column]) -> list[str]:
    return [
        _name(each)
        + (
            ""
            if each.constant
            else f" ({each.flat_dimensions:,} of {each.dimensions:,} dimensions)"
        )
        for each in columns
    ]


def _split_sizes(facts: Facts) -> Iterator[Finding]:
    for split in facts.splits:
        for part, edges in (("training", split.train_edges), ("test", split.test_edges)):
            if edges < _SMALL_PART * facts.timed_edges:
                yield Finding(
                    f"The split {split.name} leaves {counted(edges, 'edge')} "
                    f"({share(edges, facts.timed_edges)}) in the {part} part",
                    "Edges are spread unevenly over time. Compare the splits below.",
                )


def _ties(facts: Facts) -> Iterator[Finding]:
    ties = [tie for split in facts.splits for tie in split.ties]
    for tie in ties:
        yield Finding(
            f"A split boundary at {float(tie.share):.4g} of the edges falls inside a run of "
            f"{tie.run.length:,} equal times",
            f"All are at {time_text(tie.run.time, facts.meta.time_unit)}. A cut by row number "
            f"would put {tie.before:,} of them before the boundary and leak them into the later "
            "part. arrowgraph's splits keep the run whole, which shifts the parts' sizes.",
            f"SELECT * FROM edges WHERE time = {tie.run.time}",
        )
    if facts.splits and not ties:
        yield Finding("No split boundary falls inside a run of equal times")


def _unseen(facts: Facts) -> Iterator[Finding]:
    """Of the first split, which is the one that `split()` makes."""
    if not facts.splits or not (split := facts.splits[0]).test_edges:
        return
    edges = facts.pairs.unseen_test_edges[0]
    advice = None
    if edges >= _MOST_UNSEEN_EDGES * split.test_edges:
        advice = "Most test edges join a new pair, so a model must generalise to score well."
    elif edges < _FEW_UNSEEN_EDGES * split.test_edges:
        advice = "Memorising the training pairs scores well here. Compare with such a baseline."
    yield Finding(f"{share(edges, split.test_edges)} of test edges never seen in training", advice)
    nodes, tested = facts.nodes.unseen_test_nodes[0], facts.nodes.test_nodes[0]
    advice = "A learned embedding per node is untrained for them. Report their scores apart."
    yield Finding(
        f"{share(nodes, tested)} of test nodes never seen in training",
        advice if nodes >= _MANY_UNSEEN_NODES * tested else None,
    )
