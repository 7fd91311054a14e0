"""Moving pending rows to a newer version: those that it holds go, and it is given the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import StaleDatasetError
from arrowgraph.reading.source import counted
from arrowgraph.storage.connection import Database
from arrowgraph.storage.feature_types import is_number, is_number_list
from arrowgraph.storage.features import single_array
from arrowgraph.storage.key_index import KeyIndex
from arrowgraph.storage.key_lookup import as_keys
from arrowgraph.storage.meta import ALWAYS, DataFile, Meta
from arrowgraph.storage.meta_file import read_newest
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch
from arrowgraph.storage.views import OWN_COLUMNS
from arrowgraph.writing.catalog import Catalog, identity
from arrowgraph.writing.pending.intake import PendingWriter, job_in_memory
from arrowgraph.writing.pending.state import FORM_BITS, MARK, Addition, Form, Pending
from arrowgraph.writing.removal import ends_of
from arrowgraph.writing.staging import Staged, StagedRows, describe

_KEY, _TYPE = "arrowgraph_key_of_", "arrowgraph_type_of_"


def replayed(old: Pending, rows: Mapping[str, pa.Table], new: Pending) -> Addition | None:
    """Those of `old`'s rows that the version of `new` does not hold, as an addition to it."""
    new.arrivals = old.arrivals
    versions = _versions_since(old.base, new.base)
    with job_in_memory(new) as job:
        catalog, chunks = Catalog(new.meta, {}), []
        for table, all_rows in rows.items():
            given = _with_keys(table, all_rows.filter(all_rows[MARK.name].is_valid()), old)
            given = given.take(pc.sort_indices(given[MARK.name]))
            if not len(given):
                continue
            if table == "nodes":
                held = _are_declared(given, old.meta, versions)
                left = given.filter(~held | _are_only_named(given, old, new))
            else:
                left = given.filter(~_are_committed(table, given, old, versions))
            left = _without_erased(table, left, old, new)
            forms = left[MARK.name].to_numpy() & (1 << FORM_BITS) - 1
            for number in np.unique(forms).tolist():
                own = left.filter(forms == number)
                chunks.append((own[MARK.name][0].as_py(), old.forms[number], own))
        if not chunks:
            return None
        known = list(map(identity, catalog.tables))
        catalog.tables += [t for t in old.meta.options["tables"] if identity(t) not in known]
        staged = Staged(from_records=any(form.chunk.from_records for _, form, _ in chunks))
        for _, form, own in sorted(chunks, key=lambda chunk: chunk[0]):
            staged.rows.append(_staged(form, own, old.meta, catalog, job.scratch))
        return PendingWriter(job, catalog, staged, new, is_replay=True).addition()


def _with_keys(table: str, rows: pa.Table, pending: Pending) -> pa.Table:
    """With the key and the type of each end, which kept ids go without."""
    for end in ends_of(table):
        keys, types = pending.keys.nodes(rows[end].to_numpy())
        rows = rows.append_column(_KEY + end, keys.cast(pending.meta.key_type))
        rows = rows.append_column(_TYPE + end, [types])
    return rows


def _stored_ids(
    rows: pa.Table, end: str, old: Meta, index: KeyIndex
) -> tuple[np.ndarray, np.ndarray]:
    """The ids in `index` of the nodes at one end, or -1; and whether they are declared."""
    keys, new = single_array(rows[_KEY + end]), index.meta
    if new.key_type != old.key_type:
        keys = as_keys(keys.to_numpy(zero_copy_only=False), new)
    if not (old.typed_keys and new.typed_keys):
        return index.find(keys)[::2]
    ids, declared = np.full(len(keys), -1), np.zeros(len(keys), bool)
    types = rows[_TYPE + end].to_numpy()
    for type in np.unique(types).tolist():
        if old.node_types[type] in new.node_types:
            places = np.flatnonzero(types == type)
            number = new.node_types.index(old.node_types[type])
            ids[places], _, declared[places] = index.find(keys.take(places), [number])
    return ids, declared


def _are_declared(rows: pa.Table, old: Meta, versions: Sequence[Snapshot]) -> np.ndarray:
    found = [_stored_ids(rows, "id", old, KeyIndex(each))[1] for each in versions]
    return np.asarray(np.logical_or.reduce(found))


def _are_only_named(rows: pa.Table, old: Pending, new: Pending) -> np.ndarray:
    """Whether the version has the node without any value, so that its live row must stay.

    Where a type has no node table, an edge that names a node declares it.
    """
    meta, ids = new.base.meta, _stored_ids(rows, "id", old.meta, new.keys.stored)[0]
    spaces = new.keys.stored.nodes(ids)[1] if meta.typed_keys else np.zeros(len(ids), int)
    named = (ids >= 0) & ~np.isin(spaces, meta.options["declared_spaces"])
    named &= _have_values(rows, _users_columns(old.meta))
    if named.any() and (names := _users_columns(meta)):
        files, _ = _since(old.base.meta, meta, "nodes")
        for batch in new.base.scan("nodes", ["id", *names], files):
            named &= ~np.isin(ids, batch["id"].to_numpy()[_have_values(batch, names)])
    return np.asarray(named)


def _users_columns(meta: Meta) -> list[str]:
    return [name for name in meta.tables["nodes"].schema.names if name not in OWN_COLUMNS["nodes"]]


def _have_values(rows: pa.Table | pa.RecordBatch, names: Sequence[str]) -> np.ndarray:
    filled = [np.asarray(_null_if_blank(rows[name]).is_valid()) for name in names]
    return np.asarray(np.logical_or.reduce([np.zeros(len(rows), bool), *filled]))


def _without_erased(table: str, rows: pa.Table, old: Pending, new: Pending) -> pa.Table:
    """After an erasure, no pending row may bring back a node that has left the dataset.

    A node may have been committed and erased since, which leaves no trace. So if anything has been
    committed, all rows of unknown nodes go: the innocent ones come back with their commit.
    """
    before, now = old.base.meta, new.base.meta
    since = (v for v in read_newest(new.base.path).history.versions if v.version > before.version)
    if not any(each.operation == "erase" or each.erasures for each in since):
        return rows
    has_grown = now.max_node_id > before.max_node_id or _eids_used(now) > _eids_used(before)
    stays = np.ones(len(rows), bool)
    for end in ends_of(table):
        was, known = (_stored_ids(rows, end, old.meta, p.keys.stored)[0] >= 0 for p in (old, new))
        stays &= known | ~(was | has_grown)
    if gone := int((~stays).sum()):
        new.reporter.notice(
            f"{counted(gone, 'live row')} let go from the {table}, for naming a node that may have "
            "been erased."
        )
    return rows.filter(stays)


def _eids_used(meta: Meta) -> int:
    return sum(table.eids_used for table in meta.tables.values() if table.number == "eid")


def _versions_since(old: Snapshot, new: Snapshot) -> list[Snapshot]:
    """`new`, after each version between them whose rows the next one may lack."""
    kept = read_newest(new.path).history.versions
    between = [each for each in kept if old.meta.version < each.version <= new.meta.version]
    found = []
    for version, following in pairwise(between):
        if following.operation not in ("append", "compact"):
            with suppress(StaleDatasetError):
                found.append(Snapshot.of_version(new.path, version))
    return [*found, new]


def _are_committed(
    table: str, rows: pa.Table, old: Pending, versions: Sequence[Snapshot]
) -> np.ndarray:
    """Each row that has been committed since `old`'s version stands for one pending row like it."""
    held, seen = np.zeros(len(rows), bool), np.empty(0, np.int64)
    if table == "edges":
        held = _have_committed_keys(rows, old, versions)
    for snapshot in versions:
        if table not in snapshot.meta.tables or not len(places := np.flatnonzero(~held)):
            continue
        ours = _in_terms_of(snapshot, table, rows.take(places), old.meta)
        if not (batches := list(_candidates(snapshot, table, ours, old.base.meta))):
            continue
        theirs = pa.Table.from_batches(batches)
        # The first row with an `eid` is the one that was appended.
        eids, firsts = np.unique(theirs["eid"].to_numpy(), return_index=True)
        theirs, seen = theirs.take(firsts[~np.isin(eids, seen)]), np.union1d(seen, eids)
        if len(theirs):
            held[places[_matches(ours, theirs)]] = True
    return held


def _have_committed_keys(rows: pa.Table, old: Pending, versions: Sequence[Snapshot]) -> np.ndarray:
    """Whether an edge since `old`'s version had the row key, whatever became of that edge."""
    held, types = np.zeros(len(rows), bool), rows["type"].to_numpy()
    read: set[DataFile] = set()
    for snapshot in versions:
        meta, (files, first_eid) = snapshot.meta, _since(old.base.meta, snapshot.meta, "edges")
        files = [file for file in files if file not in read]
        for key in meta.tables["edges"].row_keys:
            if key.column is None or key.column not in rows.schema.names:
                continue
            read.update(files)
            names = {meta.edge_types[number] for number in key.types}
            ours = single_array(rows[key.column]).cast(pa.string())
            is_keyed = np.array([name in names for name in old.meta.edge_types])[types]
            for batch in snapshot.scan("edges", ["eid", "type", key.column], files):
                is_new = batch["eid"].to_numpy() >= first_eid
                theirs = batch[key.column].filter(is_new & np.isin(batch["type"], key.types))
                if len(theirs):
                    found = pc.is_in(ours, theirs.cast(pa.string()), skip_nulls=True)
                    held |= is_keyed & np.asarray(found)
    return held


def _since(base: Meta, meta: Meta, table: str) -> tuple[list[DataFile], int]:
    """The table's files that `base` lacks, and the first `eid` that was given after it."""
    earlier = base.tables.get(table) if meta.dataset_id == base.dataset_id else None
    known = {file.path for file in earlier.files} if earlier else ()
    files = [file for file in meta.tables[table].files if file.rows and file.path not in known]
    return files, earlier.eids_used if earlier else 0


def _in_terms_of(snapshot: Snapshot, table: str, rows: pa.Table, old: Meta) -> dict[str, pa.Array]:
    """The columns that say what a row is, with the ids, types and ticks of `snapshot`."""
    new, index = snapshot.meta, KeyIndex(snapshot)
    columns = {end: pa.array(_stored_ids(rows, end, old, index)[0]) for end in ends_of(table)}
    if table == "edges":
        links = {each.type for each in new.relations if each.link}
        known = {name: n for n, name in enumerate(new.edge_types) if n not in links}
        numbers = [known.get(name, -1) for name in old.edge_types]
        columns["type"] = pa.array(numbers, pa.int32()).take(single_array(rows["type"]))
    for name in old.tables[table].schema.names:
        is_compared = name in ("time", "removed_at", "weight") or name not in OWN_COLUMNS[table]
        if is_compared and rows[name].null_count < len(rows):
            columns[name] = single_array(rows[name])
    units = old.time_unit, new.time_unit  # which differ only after an overwrite
    if units[0] != units[1] and all(unit.is_time_ordered for unit in units):
        up, down = (unit.nanoseconds for unit in units)
        for name in columns.keys() & {"time", "removed_at"}:
            given = columns[name].to_pylist()
            ticks = [each if each in (None, ALWAYS) else each * up // down for each in given]
            columns[name] = pa.array(ticks, pa.int64())
    return columns


def _candidates(
    snapshot: Snapshot, table: str, ours: Mapping[str, pa.Array], base: Meta
) -> Iterator[pa.RecordBatch]:
    """The rows since `base` that have one of our times and first ends; dead ones too."""
    stored, (files, first_eid) = snapshot.meta.tables[table], _since(base, snapshot.meta, table)
    if "time" in ours and "time" in stored.schema.names:
        first, last = pc.min_max(ours["time"]).as_py().values()
        files = [f for f in files if f.extent[0] <= last and f.extent[1] >= first]
    names = ["eid", *(name for name in ours if name in stored.schema.names)]
    for batch in snapshot.scan(table, names, files):
        wanted = batch["eid"].to_numpy() >= first_eid
        for name in {*names} & {"time", ends_of(table)[0]} if wanted.any() else ():
            wanted &= np.asarray(pc.is_in(batch[name], ours[name]))
        if wanted.any():
            yield batch.filter(wanted)


def _matches(ours: Mapping[str, pa.Array], theirs: pa.Table) -> np.ndarray:
    """The places of our rows that each have a row of theirs. Of equal ones, the first go first."""
    pairs = [
        _comparable(column, theirs[name] if name in theirs.schema.names else pa.nulls(len(theirs)))
        for name, column in ours.items()
    ]
    names = [f"c{number}" for number in range(len(pairs))]
    listed = ", ".join(names)
    alike = " AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in names)
    with Database() as database:
        cursor = database.cursor()
        for side, name in enumerate(("ours", "theirs")):
            columns = [pair[side] for pair in pairs]
            cursor.register(name, pa.table([*columns, np.arange(len(columns[0]))], [*names, "n"]))
        found = cursor.sql(f"""
            SELECT n FROM (
                SELECT *, row_number() OVER (PARTITION BY {listed} ORDER BY n) AS nth FROM ours
            ) a JOIN (SELECT {listed}, count(*) AS times FROM theirs GROUP BY ALL) b
            ON {alike} WHERE nth <= times""")
        return np.asarray(found.to_arrow_table()["n"].to_numpy())


def _comparable(*columns: pa.Array | pa.ChunkedArray) -> list[pa.Array | pa.ChunkedArray]:
    """In one type. Fractions count as they do in a tensor: a text file may have rounded them."""
    kinds = [each.type for each in columns if each.type != pa.null()]
    if all(map(is_number, kinds)) and any(map(pa.types.is_floating, kinds)):
        return [_null_if_blank(each.cast(pa.float32(), safe=False)) for each in columns]
    if all(map(is_number_list, kinds)):
        return [each.cast(pa.list_(pa.float32()), safe=False) for each in columns]
    for kind in (*kinds, pa.string()):
        with suppress(pa.ArrowException):
            return [_null_if_blank(each.cast(kind)) for each in columns]
    return list(columns)


def _null_if_blank(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """On the way to a commit, pandas makes a null of NaN, and a text file of empty text."""
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if column.type in (pa.string(), pa.large_string()):
        return pc.if_else(pc.equal(column, ""), None, column)
    return column


def _staged(
    form: Form, rows: pa.Table, old: Meta, catalog: Catalog, scratch: Scratch
) -> StagedRows:
    """As they were staged when they arrived, in the key spaces of `catalog`."""
    chunk = form.chunk
    keys = [single_array(rows[_KEY + end]) for end in ends_of(chunk.table)]
    types = pc.dictionary_encode(single_array(rows["type"]))
    names = old.edge_types if chunk.table == "edges" else old.node_types
    labels = [_label(names, number) for number in types.dictionary.to_pylist()]
    own = {"row": rows[MARK.name].to_numpy() >> FORM_BITS, "type": types.indices}
    own |= {name: rows[name] for name in form.own if name not in own and name in rows.schema.names}
    values, columns, codes = [], [], types.indices.to_numpy()
    for column, name in zip(chunk.columns, form.stored, strict=True):
        values.append(single_array(rows[name]))
        field = column.field.with_type(values[-1].type)
        described = describe(field, values[-1], codes, len(labels), column.categories is not None)
        columns.append(replace(described, is_link=column.is_link))
    listed = [*map(str, range(len(keys))), *own, *map(str, range(len(values)))]
    table = pa.table([*keys, *own.values(), *values], listed)
    spaces = chunk.spaces
    if old.typed_keys:
        spaces = [catalog.node_types.number(old.node_types[each], chunk.origin) for each in spaces]
    if chunk.table == "nodes":
        catalog.declared_spaces.update(
            {*spaces} if chunk.spaces[0] in old.options["declared_spaces"] else ()
        )
    return replace(
        chunk,
        spill=scratch.put(table),
        origin="the live graph's rows",
        count=len(table),
        size=table.nbytes,
        spaces=spaces,
        text_key=keys[0][0].as_py() if old.key_type == "string" else None,
        type_labels=labels,
        time_unit=chunk.time_unit and old.time_unit,
        columns=columns,
    )


def _label(names: Sequence[str], number: int) -> str | int:
    """A type that was given as a number keeps it."""
    return number if names[number] == str(number) else names[number]
