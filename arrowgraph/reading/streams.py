"""What reading hands over: a source's chunks, with the check that turns each into rows."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowgraph.reading.cells import with_nulls
from arrowgraph.reading.files import expand
from arrowgraph.reading.rows.checked import CheckedChunk
from arrowgraph.reading.rows.roles import read_column
from arrowgraph.reading.rows.rules import RecordRules, TableRules
from arrowgraph.reading.rows.ticks import TimeColumn, never_as_null
from arrowgraph.reading.rows.values import union_as_text
from arrowgraph.reading.source import ColumnRequest, Source, counted
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.timedelta import TimeDeltaDG

Notify = Callable[[str], None]
Chunks = Callable[[Notify], Iterable[Any]]


@dataclass(frozen=True)
class RowStream:
    """`chunks` reads all of a source here. Each of `by_file`, if any, reads one file, anywhere.

    `check` may run on any thread or machine. `featureless`: the user asked for no features.
    `summary` gives the notices that count rows, from the number that went to each table.
    """

    check: Callable[[Any], CheckedChunk]
    chunks: Chunks
    by_file: Callable[[], Sequence[Chunks]] = tuple
    featureless: bool = False
    summary: Callable[[Mapping[str, int]], Iterable[str]] = lambda counts: ()


def table_stream(rules: TableRules, source: Source, request: ColumnRequest) -> RowStream:
    def chunks(part: Source, plain: ColumnRequest, notify: Notify) -> Iterable[Any]:
        return part.chunks(replace(plain, notify=notify))

    plain = ColumnRequest(request.verbatim, request.numeric)
    return RowStream(
        rules,
        partial(chunks, source, plain),
        lambda: [partial(chunks, part, plain) for part in source.split(request)],
        summary=partial(_node_rows_notices, rules.spec, source.name),
    )


def _node_rows_notices(spec: Edges | Nodes, name: str, counts: Mapping[str, int]) -> Iterator[str]:
    if isinstance(spec, Edges) and spec.node_rows is None and counts.get("nodes"):
        yield (
            f"{name}: {counted(counts['nodes'], 'row')} read as DeepGNN's node records, because "
            f"{spec.dst!r} is -1. --no-node-rows (node_rows=False) keeps them as edges."
        )


def time_columns(
    spec: Edges | Nodes, source: Source, fixed: TimeDeltaDG | None
) -> dict[str, TimeColumn]:
    """A reader for each of the table's time roles. With `fixed`, all times go into that unit."""
    return {
        role: TimeColumn(
            name, spec, source.decimal, fixed, partial(_times, source, name, role, spec.null_values)
        )
        for role in ("time", "removed_at", "created_at")
        if (name := getattr(spec, role, ""))
    }


def holds_graph_records(source: Source) -> bool:
    if not {"src", "dst", "type", "weight"} <= set(source.schema.names):
        return False  # spares most conversions the import
    from arrowgraph.reading.decoding.graph_records import is_graph_records

    return is_graph_records(source.schema)


def graph_record_stream(rules: RecordRules, source: Source) -> RowStream:
    from arrowgraph.reading.decoding.graph_records import graph_records

    def chunks(part: Source, notify: Notify) -> Iterable[Any]:
        return graph_records(part)

    return RowStream(
        rules,
        partial(chunks, source),
        lambda: [partial(chunks, part) for part in source.split(ColumnRequest())],
    )


def decoder_stream(
    rules: RecordRules, source: Any, files: Sequence[Path], decoder: Any, **options: Any
) -> RowStream:
    """`files` are those of `source`, if it is files; `options` go to `decode_records`."""
    from arrowgraph.reading.decoding.driver import allows_processes, decode_records

    def chunks(records: Any, own: dict[str, Any], notify: Notify) -> Iterable[Any]:
        return decode_records(records, decoder, notify=notify, **options | own)

    alone = {"workers": 1, "insist": False}
    shared = files if options["insist"] or allows_processes(decoder) else ()  # among a cluster
    return RowStream(
        rules,
        partial(chunks, list(files) or source, {}),
        lambda: [partial(chunks, [file], alone) for file in shared if file.is_file()],
    )


def names_files(source: Any) -> bool:
    """Whether a decoder's source is files: a list of strings may also be its lines."""
    if not (isinstance(source, list | tuple) and source):
        return isinstance(source, str | os.PathLike)
    if not isinstance(first := source[0], str):
        return isinstance(first, os.PathLike)
    try:
        return bool(re.fullmatch(r"[a-z][a-z0-9+]+://[^\t,]+", first) or expand(first))
    except (OSError, ValueError):
        return False


def _times(source: Source, name: str, role: str, nulls: Sequence[str] | None) -> Iterator[pa.Array]:
    top = [name] if name in source.schema.names else None  # a nested one needs its parent
    for chunk in source.chunks(ColumnRequest(verbatim=[name], only=top)):
        column = with_nulls(union_as_text(read_column(chunk, name, required=False)), nulls)
        yield never_as_null(column) if role == "removed_at" else column
