"""Reading a conversion's sources into staged rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.feeds import (
    Feed,
    Stream,
    decoder_feed,
    graph_record_feed,
    names_files,
    table_feed,
)
from arrowgraph.reading.files import expand
from arrowgraph.reading.mirror import Mirror
from arrowgraph.reading.opening import open_source
from arrowgraph.reading.rows.checked import CheckedChunk, TypeLabel
from arrowgraph.reading.rows.roles import EDGE_ROLES, read_column, resolve_roles
from arrowgraph.reading.rows.rules import RecordRules, TableRules
from arrowgraph.reading.rows.ticks import ORDER_ONLY, TimeColumn, never_as_null
from arrowgraph.reading.rows.values import doubt_about_key, union_as_text
from arrowgraph.reading.source import ColumnRequest, Source
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.reading.times.units import doubt_about_unit
from arrowgraph.storage.feature_types import is_text
from arrowgraph.storage.meta import Meta, span_of
from arrowgraph.storage.meta_file import is_dataset
from arrowgraph.timedelta import TimeDeltaDG, as_time_delta
from arrowgraph.writing.key_spaces import node_types_of, with_node_types
from arrowgraph.writing.ledger import Ledger
from arrowgraph.writing.staging import StagedChunk, stage_chunk
from arrowgraph.writing.stored_specs import (
    identity,
    remember,
    to_stored,
    use_of,
    usual_decimal,
    with_stored,
)
from arrowgraph.writing.tasks import Job
from arrowgraph.writing.type_names import TypeNames
from arrowgraph.writing.version import Intake

_RECORDS = ["records"]  # the ledger's word for files that are read as graph records
_RECORD_ARGUMENTS = {"time_unit", "encoding"}


class Reading:
    """Fills `intake` from sources. `base` is the version that an append adds to."""

    def __init__(self, job: Job, base: Meta | None) -> None:
        self._job, self._base = job, base
        self.mirror = Mirror(job.work.scratch / "sources", absolute=job.cluster is not None)
        self._ledger = Ledger(base.sources if base else (), self.mirror, self._notify)
        options = dict(base.options) if base else {**job.settings.stored(), "tables": []}
        options["tables"] = list(options["tables"])
        self.intake = Intake(
            node_types=TypeNames("node", base.node_types if base else ()),
            edge_types=TypeNames("edge", base.edge_types if base else ()),
            typed_keys=bool(base and base.typed_keys),
            from_records=options.get("from_records", False),
            declared_spaces=set(options.get("declared_spaces", ())),
            options=options,
            sources=self._ledger.entries,
            split=base.split if base else None,
        )
        self._rows_read = 0
        self._number_units: set[TimeDeltaDG] = set()

    def read_tables(self, specs: Sequence[Edges | Nodes], *, plain: bool) -> None:
        """`plain` says that the user gave one source, and not `Edges` and `Nodes`."""
        stored = self.intake.options["tables"]
        specs = with_node_types(
            [with_stored(spec, stored, plain=plain) for spec in specs], self._base
        )
        self.intake.typed_keys = None not in node_types_of(specs[0])
        for spec in specs:
            source = self._open(spec)
            if (
                plain
                and spec._given().keys() <= _RECORD_ARGUMENTS
                and self._read_if_records(spec, source)
            ):
                continue
            resolved = resolve_roles(spec, source, self._notify)
            if source_left := self._new_files(spec, source, use_of(to_stored(resolved))):
                self._read_table(resolved, source_left)

    def read_decoded(self, spec: Edges, decoder: Any) -> None:
        settings, files = self._job.settings, []
        if names_files(spec.source):
            files = expand(self.mirror.localize(spec.source))
            repeats = set(self._ledger.admit(files, _RECORDS))
            if not (files := [file for file in files if file not in repeats]):
                return
        made_by = decoder if isinstance(decoder, type) else type(decoder)
        self.intake.options.setdefault("decoder", f"{made_by.__module__}:{made_by.__qualname__}")
        feed = decoder_feed(
            spec.source,
            files,
            decoder,
            options=spec._read_options(settings.chunk_bytes),
            workers=settings.threads,
            insist=settings.workers is not None,
            skip_errors=settings.skip_errors,
        )
        self._read_records(spec, feed)

    def read_binaries(self, spec: Edges, folder: Path) -> None:
        from arrowgraph.reading.deepgnn_folder import read_deepgnn

        if is_dataset(folder):
            self._notify(
                f"{folder} is a dataset, and only its binaries are read: they have no keys, no "
                "names and no columns but the features. `arrowgraph export` copies everything."
            )
        settings = self._job.settings
        chunks = read_deepgnn(folder, settings.dtypes, settings.chunk_bytes)
        self._read_records(spec, Feed(lambda notify: chunks))

    def stage(self, rules: Callable[[Any], CheckedChunk], feed: Feed) -> None:
        job, intake, first = self._job, self.intake, len(self.intake.rows)
        job.reporter.stage("Reading")
        for staged in self._staged(rules, feed):
            intake.rows += staged.rows
            for rows in staged.rows:
                if doubt := doubt_about_key(rows.text_key or ""):
                    self._notify(f"{rows.origin} {doubt}")
            intake.rejects += [staged.rejects] if staged.rejects else []
            if staged.from_records:
                intake.from_records = True
                intake.declared_spaces.add(0)
            for notice in staged.notices:
                self._notify(notice)
            self._rows_read += sum(rows.count for rows in staged.rows)
            job.reporter.update(staged.progress, f"{self._rows_read:,} rows")
        # Node records go first, so that dense ids do not depend on where the chunks were cut.
        intake.rows[first:] = sorted(intake.rows[first:], key=lambda rows: rows.table != "nodes")
        intake.options.update(
            from_records=intake.from_records, declared_spaces=sorted(intake.declared_spaces)
        )

    def check_units(self, written: Meta) -> None:
        """Give a notice if the numeric times that went into `written` cannot be in their unit."""
        span = span_of([file for file in written.files if file.version == written.version])
        if span is not None and len(self._number_units) == 1:
            (unit,) = self._number_units
            if doubt := doubt_about_unit(unit, span, written.time_unit):
                self._notify(doubt)

    def _staged(self, rules: Callable[[Any], CheckedChunk], feed: Feed) -> Iterator[StagedChunk]:
        job = self._job
        task = partial(stage_chunk, rules, job.work.scratch, job.settings.skip_errors)
        files = feed.by_file() if job.cluster is not None else ()
        if not files:
            yield from job.map_here(task, map(self.mirror.rename, feed.whole(self._notify)))
            return
        for done, (chunks, notices) in enumerate(
            job.map(partial(_stage_file, task, self.mirror), files), 1
        ):
            for notice in notices:
                self._notify(notice)
            yield from (replace(chunk, progress=done / len(files)) for chunk in chunks)

    def _notify(self, notice: str) -> None:
        self._job.reporter.notice(self.mirror.reword(notice))

    def _open(self, spec: Edges | Nodes, **leaving_out: Any) -> Source:
        roles = [getattr(spec, role, None) for role in (*EDGE_ROLES, "key")]
        mentioned = [
            each
            for each in (*roles, *spec.features)
            if isinstance(each, str) and not each.isdigit()
        ]
        decimal = usual_decimal(self.intake.options["tables"], spec)
        options = spec._read_options(self._job.settings.chunk_bytes, decimal)
        return open_source(spec.source, options, mentioned, **leaving_out)

    def _new_files(self, spec: Edges | Nodes, source: Source, use: Sequence[Any]) -> Source | None:
        if not (repeats := self._ledger.admit(source.files, use)):
            return source
        return self._open(spec, without=repeats) if len(repeats) < len(source.files) else None

    def _read_if_records(self, spec: Edges | Nodes, source: Source) -> bool:
        if not {"src", "dst", "type", "weight"} <= set(source.schema.names):
            return False  # spares most conversions the import
        from arrowgraph.reading.decoding.graph_records import is_graph_records

        if not is_graph_records(source.schema):
            return False
        if source_left := self._new_files(spec, source, _RECORDS):
            self._read_records(spec, graph_record_feed(source_left))
        return True

    def _read_records(self, spec: Edges | Nodes, feed: Feed) -> None:
        if extra := sorted(spec._given().keys() - _RECORD_ARGUMENTS):
            raise ArgumentError(
                f"Graph records bring their own columns, so leave out {', '.join(extra)}."
            )
        if self.intake.typed_keys:
            raise ArgumentError(
                "The dataset has a key space for each node type, so it cannot take graph records, "
                "whose ids share one. Append Edges and Nodes, or convert to another folder."
            )
        unit = spec.time_unit or (self._base.time_unit if self._base else ORDER_ONLY)
        self._number_units.add(as_time_delta(unit))
        self.stage(RecordRules(as_time_delta(unit)), feed)

    def _read_table(self, spec: Edges | Nodes, source: Source) -> None:
        intake = self.intake
        names = node_types_of(spec)
        spaces = [
            0 if name is None else intake.node_types.number(name, source.name) for name in names
        ]
        if isinstance(spec, Nodes) and not spec.time:
            intake.declared_spaces.add(spaces[0])
        fixed = self._base.time_unit if self._base and self._base.temporal else None
        times = {
            role: TimeColumn(name, spec, source.decimal, fixed, partial(_times, source, name, role))
            for role in ("time", "removed_at")
            if (name := getattr(spec, role, ""))
        }
        if times and (unit := times["time"].number_unit):
            self._number_units.add(unit)
        rules = TableRules(spec, spaces, self._type_label(spec), times)
        self.stage(rules, table_feed(source, self._wanted(spec, source)))
        settled = replace(spec, time_format=times["time"].format) if times else spec
        remember(intake.options["tables"], settled, source.decimal)

    def _type_label(self, spec: Edges | Nodes) -> TypeLabel:
        if isinstance(spec, Nodes):
            return spec.node_type or self.intake.node_types.default()
        return spec.edge_type or "edge"

    def _wanted(self, spec: Edges | Nodes, source: Source) -> ColumnRequest:
        roles = [getattr(spec, role, False) for role in ("src", "dst", "key", "time", "removed_at")]
        verbatim = {str(name) for name in (*roles, *spec.categorical) if name}
        if self._base is not None:
            # Digits in a column that the dataset has as text are text, whatever this file suggests.
            stored = self._base.tables.get(identity(to_stored(spec))[0])
            text = (
                {each.name.casefold() for each in stored.schema if is_text(each.type)}
                if stored
                else ()
            )
            verbatim |= {name for name in source.schema.names if name.casefold() in text}
            if isinstance(spec, Edges) and not all(
                map(str.isdigit, set(self._base.edge_types) - {"edge"})
            ):
                verbatim.add(str(spec.type))
        numeric = {str(name) for name in (*spec.features, spec.weight) if name} - verbatim
        return ColumnRequest(verbatim, numeric, notify=self._notify)


def _times(source: Source, name: str, role: str) -> Iterator[pa.Array]:
    top = [name] if name in source.schema.names else None  # a nested one needs its parent
    for chunk in source.chunks(ColumnRequest(verbatim=[name], only=top)):
        column = union_as_text(read_column(chunk, name, required=False))
        yield never_as_null(column) if role == "removed_at" else column


def _stage_file(
    task: Callable[[Any], StagedChunk], mirror: Mirror, stream: Stream
) -> tuple[list[StagedChunk], list[str]]:
    notices: list[str] = []
    return [task(mirror.rename(chunk)) for chunk in stream(notices.append)], notices
