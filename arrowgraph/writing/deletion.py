"""New versions without some rows: `delete` and `expire`."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import duckdb
import numpy as np

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, QueryError
from arrowgraph.storage.connection import Database
from arrowgraph.storage.location import Location
from arrowgraph.storage.macros import all_statements, tables_read
from arrowgraph.storage.snapshot import FILE, VERSION, Snapshot
from arrowgraph.storage.views import view_query
from arrowgraph.writing.binaries import withdrawn
from arrowgraph.writing.job import Job, changing_job
from arrowgraph.writing.removal import Removal
from arrowgraph.writing.settings import Settings


def delete(
    folder: Location, where: str, table: str, settings: Settings, *, progress: bool
) -> Snapshot:
    """Remove the rows of the view `table` that pass `where`, and with a node all that is its."""
    if not (isinstance(where, str) and where.strip()):
        refusal = ArgumentError if isinstance(where, str) else ArgumentTypeError
        raise refusal(f"where must be an SQL condition like \"src_key = 'ann'\", not {where!r}.")
    with _removing(folder, settings, progress) as (job, old, database, removal):
        tables = [name for name in old.meta.tables if name != "rejects"]
        if table not in tables:
            raise ArgumentError(f"table must be one of {', '.join(tables)}, not {table!r}.")
        for name in {table, *tables_read(old.meta, where)}:
            old.check_contents(name)
        own = f"struct_pack({_packed(old, table)}) AS arrowgraph_row"
        view = view_query(old.meta, table, old.table_sql(table, located=True), own)
        try:
            rows = database.cursor().sql(view).set_alias(table)
            condition = duckdb.SQLExpression(where)
            if (kind := str(rows.select(condition).types[0])) != "BOOLEAN":  # or all but 0 is true
                raise QueryError(f"Nothing was deleted: {where!r} is no condition, but {kind}.")
            rows.filter(condition).select("unnest(arrowgraph_row)").to_table("arrowgraph_chosen")
        except (duckdb.OutOfMemoryException, duckdb.IOException):
            raise
        except duckdb.Error as error:
            raise QueryError(f"Nothing was deleted, because the condition fails: {error}") from None
        removal.mark_rows(table, f"SELECT {removal.columns(table)} FROM arrowgraph_chosen")
        if table == "nodes" and removal.count(table):
            removal.mark_with_nodes("SELECT id FROM dead_nodes")
        return _commit(job, old, removal, "delete", f"No row of {table} passes the condition")


def expire(folder: Location, before: Any, settings: Settings, *, progress: bool) -> Snapshot:
    """Remove all that is strictly earlier than `before`, but each node's last such event."""
    if isinstance(before, np.datetime64):
        before = str(before)
    elif isinstance(before, np.generic):
        before = before.item()
    if isinstance(before, bool) or not isinstance(before, int | float | str | datetime.date):
        raise ArgumentTypeError(f"before must be ticks, a date or a time, not {before!r}.")
    with _removing(folder, settings, progress) as (job, old, database, removal):
        if not old.meta.temporal:
            raise ArgumentError("This graph has no times, so nothing expires. Use delete.")
        try:
            query = "SELECT arrowgraph_ticks(?, true)::BIGINT"
            ((ticks,),) = database.cursor().execute(query, [before]).fetchall()
        except duckdb.Error as error:
            raise ArgumentError(f"before={before!r} is not a time of this graph: {error}") from None
        if ticks is None:
            raise ArgumentError(f"before={before!r} is not a time of this graph.")
        for table in old.meta.tables.keys() - {"nodes", "rejects"}:
            older = f'"time" < {ticks:d}'
            if table == "node_events":
                old.check_contents(table, ["eid", "id", "time"])
                older += f""" AND eid NOT IN (
                    SELECT arg_max(eid, ("time", eid)) FROM {old.table_sql(table)}
                    WHERE {older} GROUP BY id)"""
            removal.mark(table, older)
        return _commit(job, old, removal, "expire", "Nothing is that old")


def _packed(old: Snapshot, table: str) -> str:
    stored = old.meta.tables[table]
    own = ["declared"] if table == "nodes" else ["time"] * old.meta.temporal
    return ", ".join(f'stored."{name}"' for name in (stored.number, "type", *own, FILE, VERSION))


@contextmanager
def _removing(
    folder: Location, settings: Settings, progress: bool
) -> Iterator[tuple[Job, Snapshot, Database, Removal]]:
    with (
        changing_job(folder, settings, progress=progress) as (job, old),
        job.database(all_statements(old)) as database,
    ):
        job.reporter.stage("Finding the rows")
        yield job, old, database, Removal(job, old, database)


def _commit(job: Job, old: Snapshot, removal: Removal, operation: str, nothing: str) -> Snapshot:
    if not any(map(removal.count, old.meta.tables)):
        job.reporter.notice(f"{nothing}, so the dataset stays as it is.")
        return old
    meta = removal.applied(replace(old.meta, version=job.work.version))
    if removal.outdates_binaries:
        meta = withdrawn(job, meta)
    return job.work.commit(meta, operation=operation)
