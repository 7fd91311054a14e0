"""Setting checked rows aside, with all that the later stages must know about them.

Ids, type numbers, the time unit and the final columns depend on the whole input. So each chunk is
staged on its own, with its keys and local codes for its types, and these are settled afterwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.reading.mirror import Mirror
from arrowgraph.reading.rows.checked import CheckedChunk, Keyed, Rows, TypeLabel, is_null, settle
from arrowgraph.reading.rows.values import as_integers, doubt_about_key
from arrowgraph.reading.streams import Chunks, Notify, RowStream
from arrowgraph.storage.feature_types import is_number_list, kind_of
from arrowgraph.storage.features import single_array
from arrowgraph.storage.graph_schema import CREATED_AT, Named
from arrowgraph.storage.spill import Scratch, Spill
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.writing.job import Job

# In place of an `eid`: the row gets the next one, or it only brings its nodes.
NEW, OUTDATED = -1, -2

_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


@dataclass(frozen=True)
class StagedColumn:
    """One of the user's columns.

    `lengths` has an entry for each local type with a value here: for a list of numbers, the
    shortest and longest cell that is not empty; else, or if all are empty, (0, 0).
    """

    field: pa.Field
    lengths: Mapping[int, tuple[int, int]]
    categories: Sequence[str] | None
    is_link: bool = False


@dataclass(frozen=True)
class StagedRows:
    """`Rows`, set aside. `timed` is None where all times are 0, which suits a static graph too.

    `spaces` has the key space of each key column. The keys are all int64, from `key_range[0]` to
    `key_range[1]`, or else all text, and `text_key` is the first that is not an integer.
    `unnumbered` of the rows get no new `eid`, and `Rows.own` then has an `eid` column.
    `integer_keys` says of each key column whether it has integers alone.
    """

    table: str
    spill: Spill
    origin: str
    unit: str
    count: int
    size: int
    spaces: Sequence[int]
    key_range: tuple[int, int] | None
    text_key: str | None
    type_labels: Sequence[TypeLabel]
    time_unit: TimeDeltaDG | None
    timed: bool | None
    has_removals: bool
    columns: Sequence[StagedColumn]
    features: Sequence[str]
    labels: Sequence[str]
    keyed: Keyed | None
    is_deletes: bool
    from_records: bool
    integer_keys: Sequence[bool]
    has_created_at: bool
    links: Mapping[str, str]
    timeless: bool
    named: Sequence[Named] | None
    featureless: bool = False
    unnumbered: int = 0

    def read(self) -> tuple[list[pa.Array], pa.Table, list[pa.ChunkedArray]]:
        """The key columns, `Rows.own`, and the user's columns."""
        table, keys = self.spill.read(), len(self.spaces)
        columns, users = table.columns, table.num_columns - len(self.columns)
        return (
            [*map(single_array, columns[:keys])],
            table.select(range(keys, users)),
            columns[users:],
        )

    def key_and_sequence(self) -> tuple[pa.Array, pa.Array | None]:
        """For rows that are `keyed`."""
        assert self.keyed is not None
        keys, _, values = self.read()
        named = {each.field.name: value for each, value in zip(self.columns, values, strict=True)}
        key, sequence = (
            single_array(named[name]) if name else None
            for name in (self.keyed.key, self.keyed.sequence)
        )
        return keys[0] if key is None else key, sequence

    def only(
        self, chosen: np.ndarray, scratch: Scratch, eids: np.ndarray | None = None
    ) -> StagedRows | None:
        """The `chosen` rows, if any, in place of these. `eids` has one for each of these."""
        unnumbered = 0 if eids is None else int((eids[chosen] != NEW).sum())
        if chosen.all() and not unnumbered:
            return self
        table = self.spill.read()
        self.spill.discard()
        if not chosen.any():
            return None
        if unnumbered:
            table = table.add_column(len(self.spaces), "eid", [eids])
        table = table.filter(chosen)
        return replace(
            self,
            spill=scratch.put(table),
            count=table.num_rows,
            size=table.nbytes,
            key_range=self.key_range and _range(table.columns[: len(self.spaces)]),
            unnumbered=unnumbered,
        )


@dataclass
class Staged:
    """Rows in the order that gives ids and `eid`s. `from_records`: some were graph records."""

    rows: list[StagedRows] = field(default_factory=list)
    rejects: list[Spill] = field(default_factory=list)
    from_records: bool = False
    notices: Sequence[str] = ()
    progress: float | None = None
    deletes: list[StagedRows] = field(default_factory=list)


def stage(job: Job, streams: Iterable[RowStream], mirror: Mirror) -> Staged:
    """Read, check and set aside all rows. `mirror` gives downloaded files their URIs back."""
    whole, count = Staged(), 0

    def notify(notice: str) -> None:
        job.reporter.notice(mirror.reword(notice))

    for stream in streams:
        job.reporter.stage("Reading")
        task = partial(_stage_chunk, stream.check, mirror, job.scratch, job.settings.skip_errors)
        found: list[StagedRows] = []
        for chunk in _each_chunk(job, task, stream, notify):
            found += [replace(rows, featureless=stream.featureless) for rows in chunk.rows]
            whole.rejects += chunk.rejects
            whole.from_records |= chunk.from_records
            for notice in chunk.notices:
                notify(notice)
            count += sum(rows.count for rows in chunk.rows)
            job.reporter.update(chunk.progress, f"{count:,} rows")
        whole.deletes += [rows for rows in found if rows.is_deletes]
        found = [rows for rows in found if not rows.is_deletes]
        counts = Counter[str]()
        for rows in found:
            counts[rows.table] += rows.count
        for notice in stream.summary(counts):
            notify(notice)
        # Node records go first, so that dense ids do not depend on where the chunks were cut.
        whole.rows += sorted(found, key=lambda rows: rows.table != "nodes")
    return whole


def stage_rejects(rejects: pa.Table, unit: str, scratch: Scratch, skip_errors: bool) -> list[Spill]:
    """Set one chunk's bad rows aside or, unless they are to be skipped, raise for the first."""
    return [scratch.put(settle(rejects, unit, skip_errors))] if rejects.num_rows else []


def _each_chunk(
    job: Job, task: Callable[[Any], Staged], stream: RowStream, notify: Notify
) -> Iterator[Staged]:
    files = stream.by_file() if job.cluster is not None else ()
    if not files:
        yield from job.map_here(task, stream.chunks(notify))
        return
    for done, (chunks, notices) in enumerate(job.map(partial(_stage_file, task), files), 1):
        yield Staged(notices=notices, progress=(done - 1) / len(files))
        yield from (replace(chunk, progress=done / len(files)) for chunk in chunks)


def _stage_file(task: Callable[[Any], Staged], chunks: Chunks) -> tuple[list[Staged], list[str]]:
    notices: list[str] = []
    return [task(chunk) for chunk in chunks(notices.append)], notices


def _stage_chunk(
    check: Callable[[Any], CheckedChunk],
    mirror: Mirror,
    scratch: Scratch,
    skip_errors: bool,
    chunk: Any,
) -> Staged:
    checked = check(mirror.rename(chunk))
    rejects = stage_rejects(checked.rejects, checked.unit, scratch, skip_errors)
    rows = [_stage_rows(each, checked, scratch) for each in checked.rows if each.own.num_rows]
    doubts = (doubt_about_key(each.text_key or "") for each in rows)
    notices = [*(f"{checked.origin} {doubt}" for doubt in doubts if doubt), *checked.notices]
    return Staged(rows, rejects, checked.from_records, notices, checked.progress)


def _stage_rows(rows: Rows, chunk: CheckedChunk, scratch: Scratch) -> StagedRows:
    keys, key_range, text_key = [as_integers(each) for _, each in rows.keys], None, None
    integer_keys = [each is not None for each in keys]
    if all(integer_keys):
        key_range = _range(keys)
    else:
        keys = [each.cast(pa.string()) for _, each in rows.keys]
        text_key = _first_text(keys)
    own, labels = rows.own, rows.type_labels
    if len(labels) > 1:  # types that only refused rows had must not become types of the dataset
        used = pc.dictionary_encode(single_array(own["type"]))
        own = own.set_column(own.schema.get_field_index("type"), "type", used.indices)
        labels = [labels[code] for code in used.dictionary.to_pylist()]
    types = own["type"].to_numpy()
    values = list(map(single_array, rows.values.columns))
    names = [*map(str, range(len(keys))), *own.schema.names, *map(str, range(len(values)))]
    table = pa.table([*keys, *own.columns, *values], names)
    removals = "removed_at" in own.schema.names and own["removed_at"].null_count < len(types)
    categorical = set(rows.categorical)
    return StagedRows(
        table=rows.table,
        spill=scratch.put(table),
        origin=chunk.origin,
        unit=chunk.unit,
        count=table.num_rows,
        size=table.nbytes,
        spaces=[space for space, _ in rows.keys],
        key_range=key_range,
        text_key=text_key,
        type_labels=labels,
        time_unit=rows.time_unit,
        timed=_timed(rows, removals),
        has_removals=removals,
        columns=[
            replace(
                describe(each, column, types, len(labels), each.name in categorical),
                is_link=each.name in rows.links,
            )
            for each, column in zip(rows.values.schema, values, strict=True)
        ],
        features=rows.features,
        labels=rows.labels,
        keyed=rows.keyed,
        is_deletes=rows.is_deletes,
        from_records=chunk.from_records,
        integer_keys=integer_keys,
        has_created_at=CREATED_AT in own.schema.names,
        links=rows.links,
        timeless=rows.timeless,
        named=rows.named,
    )


def _range(keys: Sequence[pa.Array]) -> tuple[int, int] | None:
    ends = [end for each in keys for end in pc.min_max(each).as_py().values()]
    return (min(ends), max(ends)) if ends else None


def _first_text(columns: Sequence[pa.Array]) -> str:
    """The first key that is not an integer, row by row. There is one."""
    for start in range(0, len(columns[0]), 4096):
        pieces = [column.slice(start, 4096) for column in columns]
        plain = np.column_stack([pc.match_substring_regex(each, _PLAIN_INTEGER) for each in pieces])
        if not plain.all():
            break
    row, end = divmod(int(plain.argmin()), len(columns))
    return str(pieces[end][row].as_py())


def _timed(rows: Rows, has_removals: bool) -> bool | None:
    versioned = any(kind_of(column.type) == "versioned" for column in rows.values.schema)
    if not {"time", CREATED_AT} & {*rows.own.schema.names}:
        return False if rows.table == "edges" and not rows.timeless else None
    if rows.time_optional and not (has_removals or versioned or rows.own["time"].to_numpy().any()):
        return None
    return True


def describe(
    field: pa.Field, column: pa.Array, types: np.ndarray, type_count: int, categorical: bool
) -> StagedColumn:
    present = list(range(type_count))
    if column.null_count:
        present = np.flatnonzero(np.bincount(types[~is_null(column)])).tolist()
    spans = dict.fromkeys(present, (0, 0))
    if is_number_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        if lengths.min() == lengths.max():
            spans = dict.fromkeys(present, (int(lengths[0]), int(lengths[0])))
        else:
            filled = pa.table({"type": types, "n": lengths}).filter(lengths > 0).group_by("type")
            for each in filled.aggregate([("n", "min"), ("n", "max")]).to_pylist():
                spans[each["type"]] = each["n_min"], each["n_max"]
    categories = (
        pc.unique(column.drop_null().cast(pa.string())).to_pylist() if categorical else None
    )
    return StagedColumn(field, spans, categories)
