"""`write_report`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from arrowgraph._optional import require
from arrowgraph.inspection.output import new_file
from arrowgraph.inspection.queries import connected
from arrowgraph.inspection.report.facts import measure
from arrowgraph.inspection.report.findings import find
from arrowgraph.inspection.report.neighborhood import node_with_key
from arrowgraph.inspection.report.timeline import check_ratios
from arrowgraph.inspection.summary import summarize
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.snapshot import Snapshot

_DEFAULT_MEMORY = "2GB"
# The rest is for Python, Matplotlib and the buffers that DuckDB does not count.
_DUCKDB_SHARE = 0.65


def write_report(
    snapshot: Snapshot,
    path: str | os.PathLike[str],
    *,
    memory_limit: int | str | None = None,
    split: Sequence[float] | None = None,
    node: int | str | None = None,
    node_type: str | None = None,
    overwrite: bool = False,
    on_step: Callable[[str], None] = lambda step: None,
) -> list[str]:
    """Write one self-contained HTML page, and return the headlines of its warnings.

    `memory_limit` (2GB if left out) is for the whole work. `split` has the shares of training,
    validation and test that the checks assume (left out: the dataset's own split). `node` is the
    key of the node whose neighbourhood is drawn. An earlier report at `path` is replaced; any
    other file only with `overwrite`.
    """
    require("matplotlib", "The report", "matplotlib")
    from arrowgraph.inspection.report.page import OPENING, render

    if split is not None:
        check_ratios(split)
    for_duckdb = int(parse_size(memory_limit or _DEFAULT_MEMORY) * _DUCKDB_SHARE)
    on_step("Checking the files")
    with new_file(path, overwrite=overwrite or _starts_with(path, OPENING)) as scratch:
        with connected(snapshot, for_duckdb, checked=snapshot.meta.tables) as connection:
            center = None if node is None else node_with_key(connection, node, node_type)
            facts = measure(connection, snapshot, split, center, on_step)
        on_step("Drawing")
        findings = find(facts)
        scratch.write_bytes(render(summarize(snapshot), facts, findings).encode())
    return [finding.headline for finding in findings if finding.advice]


def _starts_with(path: str | os.PathLike[str], text: str) -> bool:
    target = Path(path).expanduser()
    try:
        if not target.is_file():
            return False
        with target.open("rb") as file:
            return file.read(len(text)) == text.encode()
    except OSError:
        return False
