"""Everything that the report measures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.report.columns import Column, measure_columns
from arrowgraph.inspection.report.neighborhood import (
    Neighborhood,
    measure_neighborhood,
    typical_node,
)
from arrowgraph.inspection.report.splits import Split, measure_splits
from arrowgraph.inspection.report.structure import (
    Nodes,
    Pairs,
    count_duplicates,
    measure_nodes,
    measure_pairs,
)
from arrowgraph.inspection.report.timeline import Timeline, measure_timeline
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Facts:
    """Small, whatever the size of the graph. A static graph has no timeline and no splits."""

    meta: Meta
    timeline: Timeline | None
    splits: list[Split]
    duplicates: int
    pairs: Pairs
    nodes: Nodes
    columns: list[Column]
    neighborhood: Neighborhood | None

    @property
    def num_edges(self) -> int:
        return self.meta.tables["edges"].rows

    @property
    def num_nodes(self) -> int:
        return self.meta.tables["nodes"].rows


def measure(
    connection: Connection,
    snapshot: Snapshot,
    ratios: Sequence[float] | None = None,
    center: int | None = None,
    on_step: Callable[[str], None] = lambda step: None,
) -> Facts:
    """`center` is the id of the node to draw. `on_step` hears what is measured next."""
    meta = snapshot.meta
    on_step("Counting edges over time")
    timeline = measure_timeline(connection, meta)
    splits = measure_splits(connection, timeline, ratios, meta) if timeline else []
    on_step("Looking for duplicates")
    duplicates = count_duplicates(connection, timeline)
    on_step("Counting pairs of nodes")
    pairs = measure_pairs(connection, timeline, splits)
    on_step("Counting degrees")
    nodes = measure_nodes(connection, meta.tables["nodes"].rows, splits)
    on_step("Measuring features")
    columns = measure_columns(connection, snapshot)
    on_step("Walking a neighbourhood")
    if center is None:
        center = typical_node(connection)
    neighborhood = None if center is None else measure_neighborhood(connection, center)
    return Facts(meta, timeline, splits, duplicates, pairs, nodes, columns, neighborhood)
