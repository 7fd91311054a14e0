"""Listing, tagging, restoring and vacuuming a dataset's versions."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    ConcurrentWriteError,
    DatasetError,
    WriteError,
)
from arrowgraph.storage.commit import Transaction, locked, object_store, transaction
from arrowgraph.storage.history import History
from arrowgraph.storage.meta import Meta, TableMeta
from arrowgraph.storage.meta_file import read_newest
from arrowgraph.storage.parquet_files import write_parquet
from arrowgraph.storage.publication import published
from arrowgraph.storage.snapshot import Snapshot

KEEP = timedelta(days=7)


def list_versions(snapshot: Snapshot) -> list[dict[str, Any]]:
    history = snapshot.check_same_dataset().history
    return [
        {
            "version": each.version,
            "time": each.time and datetime.fromisoformat(each.time),
            "operation": each.operation,
            "num_edges": each.num_edges,
            "num_nodes": each.num_nodes,
            "tags": sorted(name for name, number in history.tags.items() if number == each.version),
        }
        for each in history.versions
    ]


def tag(snapshot: Snapshot, name: str, *, remove: bool = False) -> None:
    if not isinstance(name, str):
        raise ArgumentTypeError(f"A tag's name is text, not {name!r}.")
    if not (name.isprintable() and name == name.strip() and name.lstrip("-0123456789")):
        raise ArgumentError(
            f"{name!r} cannot be a tag. Choose printable text that is not a number, and has no "
            "space at either end."
        )
    with _changing(snapshot) as (work, _, history):
        tags = dict(history.tags)
        number = history.find(name if remove else snapshot.meta.version, snapshot.path).version
        if remove:
            del tags[name]
        elif tags.setdefault(name, number) != number:
            raise ArgumentError(
                f"The tag {name!r} names version {tags[name]} of {snapshot.path}. To move it, "
                "remove it first with --remove (remove=True)."
            )
        if tags != history.tags:
            work.commit_history(replace(history, tags=tags))


def restore(snapshot: Snapshot, version: int | str) -> Snapshot:
    """A new version that has the rows of an earlier one. It copies none of them."""
    with _changing(snapshot) as (work, newest, history):
        chosen = history.find(version, snapshot.path)
        if chosen.version == newest.meta.version:
            return newest
        old = Snapshot.of_version(snapshot.path, chosen, with_binaries=True)
        meta = _with_binaries_in_place(old.meta.restored(newest.meta), newest.meta)
        old.check_files(meta.files)
        if old.meta.is_blank and not newest.meta.is_blank:
            meta = _emptied(work, newest.meta, meta)
        tables = {**meta.tables, **_emptied_tables(work, newest.meta, meta)}
        restored = work.commit(replace(meta, tables=tables), operation="restore")
    if meta.deepgnn is None and meta.options.get("binary"):
        _note(f"The binaries are withdrawn until `arrowgraph compact {snapshot.path}`.")
    return restored


def vacuum(snapshot: Snapshot, keep: timedelta = KEEP) -> Snapshot:
    """Also removes what killed writers have left. Gives the newest version."""
    if not isinstance(keep, timedelta):
        raise ArgumentTypeError(f"keep is a timedelta, such as timedelta(days=7), not {keep!r}.")
    if keep < timedelta(0):
        raise ArgumentError(f"keep cannot be negative, as {keep} is.")
    with _changing(snapshot) as (work, newest, history):
        left = history.vacuumed(keep)
        if left == history and not work.unlisted(newest.meta, history):
            work.clear_up()
            return newest
        return work.commit_history(left, sweep=True)


def vacuum_after_commit(snapshot: Snapshot) -> None:
    """A failure is only noted, since the commit before it has succeeded."""
    try:
        vacuum(snapshot)
    except OSError as error:
        _note(f"Version {snapshot.meta.version} is committed, but the vacuum failed. {error}")


def with_published_binaries(snapshot: Snapshot) -> Snapshot:
    """The version with its binaries, if they are in place; finishes a publication cut short."""
    folder, meta = snapshot.path, snapshot.meta
    newest = read_newest(folder)
    if not newest.is_published:
        try:
            if isinstance(folder, Path):
                with locked(folder, may_exist=True) as disk:
                    newest = published(disk) or newest
            else:
                newest = published(object_store(folder)) or newest
        except ConcurrentWriteError:
            pass  # its writer is still at work
        except OSError as error:
            cause = error.__cause__ if isinstance(error, WriteError) else None
            raise DatasetError(
                f"Version {newest.meta.version} of {folder} is committed, but meta.json and the "
                f"binaries are not up to date, and finishing that failed ({cause or error}). Run "
                f"`arrowgraph vacuum {folder}` with the right to write there."
            ) from error
    current = Snapshot.of_newest(folder, newest).meta
    if (current.dataset_id, current.version) == (meta.dataset_id, meta.version):
        meta = replace(meta, binary_files=current.binary_files, deepgnn=current.deepgnn)
    return replace(snapshot, meta=_with_binaries_in_place(meta, current))


def _emptied(work: Transaction, newest: Meta, blank: Meta) -> Meta:
    """`blank`, which settled no ids, keys or times, with those that `newest` has settled."""
    tables = dict(blank.tables)
    for name in ("edges", "nodes"):
        table = newest.tables[name]
        tables[name] = replace(
            table,
            files=(write_parquet(work, name, 0, table.schema, []),),
            deletes=(),
            live_span=None,
            row_keys=blank.tables[name].row_keys,
            next_eid=blank.tables[name].next_eid,
        )
    return replace(
        newest.without_binaries(),
        version=blank.version,
        tables=tables,
        sources=blank.sources,
        node_counts=(0,) * len(newest.node_counts),
        edge_counts=(0,) * len(newest.edge_counts),
    )


def _emptied_tables(work: Transaction, newest: Meta, old: Meta) -> dict[str, TableMeta]:
    """The event tables that came after `old`, without rows, so that their `eid`s stay used."""
    emptied = {}
    for name, table in newest.tables.items():
        if name not in old.tables and table.number == "eid":
            schema = pa.schema(map(table.schema.field, ("eid", "id", "type", "time")))
            files = (write_parquet(work, name, 0, schema, []),)
            emptied[name] = TableMeta(schema, files, next_eid=table.eids_used)
    return emptied


def _with_binaries_in_place(meta: Meta, newest: Meta) -> Meta:
    """Appends only add binaries, so an earlier version's may still be there."""
    return meta if {*meta.binary_files} <= {*newest.binary_files} else meta.without_binaries()


@contextmanager
def _changing(snapshot: Snapshot) -> Iterator[tuple[Transaction, Snapshot, History]]:
    snapshot.check_same_dataset()
    with transaction(snapshot.path, may_exist=True) as work:
        snapshot.check_same_dataset()
        assert work.previous is not None and work.history is not None
        yield work, work.previous, work.history


def _note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)
