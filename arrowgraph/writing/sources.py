"""A conversion's sources as streams of rows, given what the dataset has already."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.files import expand
from arrowgraph.reading.mirror import Mirror
from arrowgraph.reading.opening import graph_tables, open_source
from arrowgraph.reading.pyg_graphs import with_edge_index
from arrowgraph.reading.relbench import RelBench, TableFile, read_relbench
from arrowgraph.reading.rows.changes import roles_of_deletes
from arrowgraph.reading.rows.checked import TypeLabel
from arrowgraph.reading.rows.roles import EDGE_ROLES, has_column, resolve_roles
from arrowgraph.reading.rows.rules import RecordRules, TableRules
from arrowgraph.reading.rows.ticks import ORDER_ONLY
from arrowgraph.reading.source import FORMAT_OPTIONS, ColumnRequest, Earlier, Source
from arrowgraph.reading.specs import SHARED_ARGUMENTS, Edges, Nodes, read_spec_file
from arrowgraph.reading.streams import (
    RowStream,
    decoder_stream,
    graph_record_stream,
    holds_graph_records,
    names_files,
    table_stream,
    time_columns,
)
from arrowgraph.reading.times.units import doubt_about_unit
from arrowgraph.storage.feature_types import is_text
from arrowgraph.storage.location import locate
from arrowgraph.storage.meta import Meta, span_of
from arrowgraph.storage.meta_file import META_NAME, is_dataset
from arrowgraph.storage.views import OWN_COLUMNS
from arrowgraph.timedelta import TimeDeltaDG, as_time_delta
from arrowgraph.writing.catalog import (
    Catalog,
    Ledger,
    check_link_targets,
    identity,
    links_of,
    node_types_of,
    remember,
    to_stored,
    use_of,
    usual_decimal,
    with_node_types,
    with_stored,
)
from arrowgraph.writing.job import Job
from arrowgraph.writing.key_spaces import NO_ROW_KEY

_ROLES = (*EDGE_ROLES, "key", "created_at")
_RECORDS = ["records"]  # the ledger's word for files that are read as graph records
_AVRO_SCHEMAS = "avro_schemas"
_RECORD_ARGUMENTS = {"time_unit", "encoding"}


class Sources:
    """Opens sources one after the other, and notes in `catalog` what each brings."""

    def __init__(self, job: Job, catalog: Catalog) -> None:
        self._job, self._catalog, self._base = job, catalog, catalog.base
        self.mirror = Mirror(job.work.scratch / "sources", absolute=job.cluster is not None)
        self._ledger = Ledger(catalog.sources, self.mirror, self.notify)
        self._upserts = job.settings.mode == "upsert"
        self._number_units: set[TimeDeltaDG] = set()
        self._relbench: RelBench | None = None

    def streams(
        self, spec: Edges, tables: Sequence[Edges | Nodes], decoder: Any
    ) -> Iterator[RowStream]:
        """`spec` has the arguments of `convert`, and `tables` is `listed_tables(spec)`."""
        if decoder is not None:
            return self._decoded(spec, decoder)
        specs = [
            replace(each, source=self.mirror.localize(each.source)) for each in tables or [spec]
        ]
        if not tables and (folder := _graph_folder(specs[0].source)):
            return self._binaries(spec, folder)
        if self._job.settings.dtypes:
            raise ArgumentError("dtypes describes a DeepGNN folder, and the source is none.")
        made_by = self._catalog.options.get("decoder")
        if made_by and not (tables or spec._given().keys() & {"src", "dst"}):
            # A name in meta.json is never imported: opening data must not run code.
            raise ArgumentError(
                f"The dataset was made with the decoder {made_by}. Give it again with --decoder "
                "(decoder=), or name the columns of a plain table with --src and --dst."
            )
        local = replace(spec, source=specs[0].source)
        if not tables and (database := read_relbench(local, self.notify)):
            self._relbench = database
            return self._tables(database.tables, plain=False)
        if not tables and (parts := graph_tables(local, self.notify)):
            return self._tables(parts, plain=False)
        return self._tables(specs, plain=not tables)

    def notify(self, notice: str) -> None:
        self._job.reporter.notice(self.mirror.reword(notice))

    def with_split(self, written: Meta) -> Meta:
        """`written` with the split that the source has brought, if any."""
        split = self._relbench and self._relbench.split(written.time_unit)
        return replace(written, split=split) if split else written

    def check_units(self, written: Meta) -> None:
        """Give a notice if the numeric times that went into `written` cannot be in their unit."""
        files = (file for table in written.tables.values() for file in table.files)
        span = span_of([file for file in files if file.version == written.version])
        if span is not None and len(self._number_units) == 1:
            (unit,) = self._number_units
            if doubt := doubt_about_unit(unit, span, written.time_unit):
                self.notify(doubt)

    def _tables(self, specs: Sequence[Edges | Nodes], *, plain: bool) -> Iterator[RowStream]:
        """`plain` says that the user gave one source, and not `Edges` and `Nodes`."""
        catalog = self._catalog
        given = specs
        specs = [with_stored(spec, catalog.tables, plain=plain) for spec in specs]
        specs = with_node_types(specs, self._base)
        check_link_targets(specs, self._base)
        catalog.typed_keys = None not in node_types_of(specs[0])
        unused = _UnusedOptions()
        for own, spec in zip(given, specs, strict=True):
            if isinstance(spec, Edges):
                spec = with_edge_index(spec, self.notify)
                if spec.time is False and len(specs) > 1:  # these are meant for the others
                    spec = replace(spec, time_unit=None, time_format=None, time_zone=None)
            source = self._open(spec)
            unused.note(own, source)
            if plain and spec._given().keys() <= _RECORD_ARGUMENTS and holds_graph_records(source):
                if new := self._new_files(spec, source, _RECORDS):
                    yield graph_record_stream(self._record_rules(spec), new)
                continue
            if self._upserts and isinstance(spec, Nodes) and not spec.time:
                spec = _only_what_it_has(spec, own, source)
            try:
                resolved = resolve_roles(spec, source, self.notify)
            except InputError as lack:
                yield from self._deletes_alone(spec, source, lack)
                continue
            if self._upserts and isinstance(resolved, Edges) and not resolved.row_key:
                raise ArgumentError(NO_ROW_KEY)
            if new := self._new_files(spec, source, use_of(to_stored(resolved))):
                rules = replace(self._table_rules(resolved, new), timeless=spec.time is False)
                stream = table_stream(rules, new, self._request(resolved, new))
                yield replace(stream, featureless="features" in spec._emptied())
        unused.report(self.notify)

    def _deletes_alone(
        self, spec: Edges | Nodes, source: Source, lack: InputError
    ) -> Iterator[RowStream]:
        """A feed that lacks columns, as JSON does where all rows are deletes, or else `lack`."""
        continues = identity(to_stored(spec)) in map(identity, self._catalog.tables)
        resolved = roles_of_deletes(spec, source) if continues and spec.deleted else None
        if resolved is None:
            raise lack
        if new := self._new_files(spec, source, use_of(to_stored(resolved))):
            spaces, label = self._spaces(spec, new), self._type_label(spec)
            rules = TableRules(resolved, spaces, label, {}, refusal=str(lack))
            yield table_stream(rules, new, self._request(resolved, new))

    def _decoded(self, spec: Edges, decoder: Any) -> Iterator[RowStream]:
        settings, files = self._job.settings, []
        if names_files(spec.source):
            files = expand(self.mirror.localize(spec.source))
            repeats = set(self._ledger.admit(files, _RECORDS))
            if not (files := [file for file in files if file not in repeats]):
                return
        made_by = decoder if isinstance(decoder, type) else type(decoder)
        self._catalog.options.setdefault("decoder", f"{made_by.__module__}:{made_by.__qualname__}")
        yield decoder_stream(
            self._record_rules(spec),
            spec.source,
            files,
            decoder,
            options=spec._read_options(settings.chunk_bytes),
            workers=settings.threads,
            insist=settings.workers is not None,
            skip_errors=settings.skip_errors,
        )

    def _binaries(self, spec: Edges, folder: Path) -> Iterator[RowStream]:
        from arrowgraph.reading.deepgnn_folder import read_deepgnn

        if is_dataset(folder):
            self.notify(
                f"{folder} is a dataset, and only its binaries are read: they have no keys, no "
                "names and no columns but the features. `arrowgraph export` copies everything."
            )
        settings = self._job.settings
        chunks = read_deepgnn(folder, settings.dtypes, settings.chunk_bytes)
        yield RowStream(self._record_rules(spec), lambda notify: chunks)

    def _open(self, spec: Edges | Nodes, **leaving_out: Any) -> Source:
        roles = [getattr(spec, role, None) for role in (*_ROLES, "row_key", "sequence")]
        mentioned = [
            each
            for each in (*roles, *spec.features, *links_of(spec))
            if isinstance(each, str) and not each.isdigit()
        ]
        decimal = usual_decimal(self._catalog.tables, spec)
        options = spec._read_options(self._job.settings.chunk_bytes, decimal)
        options = replace(options, earlier=self._earlier(spec))
        if isinstance(spec.source, TableFile):
            return spec.source.open(options)
        return open_source(spec.source, options, mentioned, **leaving_out)

    def _earlier(self, spec: Edges | Nodes) -> Earlier:
        if self._base is None:
            return Earlier()
        own = identity(to_stored(spec))
        table = self._base.tables.get(own[0])
        columns = {*(table.schema.names if table else ())} - {*OWN_COLUMNS[own[0]]}
        for stored in (each for each in self._base.options["tables"] if identity(each) == own):
            columns |= {stored[role] for role in _ROLES if stored.get(role)}
        paths = [each["path"] for each in self._base.sources if each["use"][0] == own[0]]
        schemas = self._base.options.get(_AVRO_SCHEMAS, {}).get(json.dumps(own), ())
        return Earlier(sorted(columns), list(map(self.mirror.restore, paths)), schemas)

    def _remember_avro_schemas(self, spec: Edges | Nodes, texts: Sequence[str]) -> None:
        """An append's aliases and defaults relate to these."""
        tables, table = self._catalog.options.get(_AVRO_SCHEMAS, {}), identity(to_stored(spec))
        readings = tables.get(json.dumps(table), [])
        if not set(texts) <= {text for reading in readings for text in reading}:
            readings = [*readings, list(texts)]
            self._catalog.options[_AVRO_SCHEMAS] = tables | {json.dumps(table): readings}

    def _new_files(self, spec: Edges | Nodes, source: Source, use: Sequence[Any]) -> Source | None:
        keyed = bool(getattr(spec, "row_key", None)) or (self._upserts and use[0] == "nodes")
        repeats = self._ledger.admit(
            source.files, use, keyed=keyed, again=keyed and self._upserts and not spec.sequence
        )
        if not repeats:
            return source
        return self._open(spec, without=repeats) if len(repeats) < len(source.files) else None

    def _record_rules(self, spec: Edges | Nodes) -> RecordRules:
        if extra := sorted(spec._given().keys() - _RECORD_ARGUMENTS):
            raise ArgumentError(
                f"Graph records bring their own columns, so leave out {', '.join(extra)}."
            )
        if self._catalog.typed_keys:
            raise ArgumentError(
                "The dataset has a key space for each node type, so it cannot take graph records, "
                "whose ids share one. Append Edges and Nodes, or convert to another folder."
            )
        unit = spec.time_unit or (self._base.time_unit if self._base else ORDER_ONLY)
        self._number_units.add(as_time_delta(unit))
        return RecordRules(as_time_delta(unit))

    def _spaces(self, spec: Edges | Nodes, source: Source) -> list[int]:
        return [
            0 if name is None else self._catalog.node_types.number(name, source.name)
            for name in node_types_of(spec)
        ]

    def _table_rules(self, spec: Edges | Nodes, source: Source) -> TableRules:
        catalog, spaces = self._catalog, self._spaces(spec, source)
        # Writing a column back to some nodes does not make the others second class.
        counts = self._base.node_counts if self._upserts and self._base else ()
        if isinstance(spec, Nodes) and not spec.time and not any(counts[spaces[0] :][:1]):
            catalog.declared_spaces.add(spaces[0])
        fixed = self._base.time_unit if self._base and self._base.temporal else None
        times = time_columns(spec, source, fixed)
        time = times.get("time") or times.get("created_at")
        if time and (unit := time.number_unit):
            self._number_units.add(unit)
        settled = replace(spec, time_format=time.format) if time else spec
        remember(catalog.tables, settled, source.decimal)
        self._remember_avro_schemas(settled, source.traits.avro_schemas)
        label, ignored = self._type_label(spec), self._looked_up(spec, source)
        return TableRules(spec, spaces, label, times, ignored, text_key=self._has_text_key(spec))

    def _has_text_key(self, spec: Edges | Nodes) -> bool:
        """A night's keys may happen to be all numbers, where earlier ones were not."""
        stored = self._base.tables["edges"].schema if self._base else ()
        name = str(getattr(spec, "row_key", None) or "").casefold()
        return any(each.name.casefold() == name and is_text(each.type) for each in stored)

    def _looked_up(self, spec: Edges | Nodes, source: Source) -> list[str]:
        """The columns that `Dataset.node_table` has added, if the source is one of its tables."""
        names = source.schema.names
        if not (self._upserts and self._base and getattr(spec, "key", None) == "key"):
            return []
        if names[:2] != ["id", "key"] or "original_id" in self._base.tables["nodes"].schema.names:
            return []
        own = ["id", *["type_name"] * (names[2:3] == ["type_name"])]
        self.notify(f"Nodes are found by their key, so these are not stored: {', '.join(own)}.")
        return own

    def _type_label(self, spec: Edges | Nodes) -> TypeLabel:
        if isinstance(spec, Nodes):
            return spec.node_type or self._catalog.node_types.default()
        return spec.edge_type or "edge"

    def _request(self, spec: Edges | Nodes, source: Source) -> ColumnRequest:
        roles = [getattr(spec, role, False) for role in _ROLES if role not in ("type", "weight")]
        verbatim = {str(name) for name in (*roles, *spec.categorical, *links_of(spec)) if name}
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
        return ColumnRequest(verbatim, numeric, notify=self.notify)


class _UnusedOptions:
    """Notices for options without an effect. One that tables may share needs one on any of them."""

    def __init__(self) -> None:
        self._used: set[tuple[str, Any]] = set()
        self._unused: dict[tuple[str, Any], str] = {}

    def note(self, spec: Edges | Nodes, source: Source) -> None:
        for name, value in spec._given().items():
            if name in source.takes and name in SHARED_ARGUMENTS:
                self._used.add((name, value))
            elif name in FORMAT_OPTIONS - source.takes:
                self._unused.setdefault((name, value), source.name)

    def report(self, notify: Callable[[str], None]) -> None:
        for (name, value), origin in self._unused.items():
            if (name, value) not in self._used:
                notify(
                    f"--{name.replace('_', '-')} ({name}=) has no effect on {origin}, whose "
                    "format has no use for it."
                )


def _only_what_it_has(spec: Nodes, given: Edges | Nodes, source: Source) -> Nodes:
    """An upsert of nodes may bring any columns, so it inherits roles only for those."""
    changes: dict[str, Any] = {}
    for name in {"features", "categorical", "label"} - given._given().keys():
        changes[name] = tuple(each for each in getattr(spec, name) if has_column(source, each))
    for name in {"weight", "sequence", "created_at"} - given._given().keys():
        if not has_column(source, getattr(spec, name)):
            changes[name] = False
    changes["links"] = {
        name: to
        for name, to in links_of(spec).items()
        if name in links_of(given) or has_column(source, name)
    }
    if given.deleted is None and spec.deleted:
        words = set(re.findall(r"\w+", spec.deleted.casefold())) - {str(spec.key).casefold()}
        if not any(name.casefold() in words for name in source.schema.names):
            changes["deleted"] = False
    return replace(spec, **changes)


def listed_tables(spec: Edges) -> list[Edges | Nodes]:
    """The `Edges` and `Nodes` that the source is or lists, if any."""
    entries = spec.source if isinstance(spec.source, list | tuple) else [spec.source]
    tables: list[Edges | Nodes] = []
    for entry in entries:
        if isinstance(entry, Edges | Nodes):
            tables.append(entry)
        elif isinstance(entry, str | os.PathLike) and os.fspath(entry).lower().endswith(".toml"):
            tables += read_spec_file(locate(entry))
        elif tables or any(isinstance(each, Edges | Nodes) for each in entries):
            raise ArgumentError(
                "Beside Edges, Nodes or a TOML file, each source must be one of those too."
            )
        else:
            return []
    shared = spec._given()
    if tables and (own := sorted(shared.keys() - set(SHARED_ARGUMENTS))):
        raise ArgumentError(
            f"Give {', '.join(own)} to each Edges or Nodes, not to the whole conversion."
        )
    return [replace(table, **shared | table._given()) for table in tables]


def _graph_folder(source: Any) -> Path | None:
    """The source as a folder of DeepGNN binaries, if it is one."""
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(
        folder := Path(source).expanduser()
    ):
        return None
    if not ((folder / META_NAME).exists() or any(folder.glob("neighbors_*.index"))):
        return None
    from arrowgraph.reading.deepgnn_folder import is_deepgnn_folder

    if is_deepgnn_folder(folder):
        return folder
    if is_dataset(folder):
        raise ArgumentError(
            f"{folder} is a dataset already. To copy it or a part of it, use `arrowgraph export`."
        )
    return None
