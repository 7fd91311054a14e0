"""A hook written as a query."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import torch

from arrowgraph.batching import Batch, DFRow
from arrowgraph.batching.buffers import array_of
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.lookups import cursor, edges_sql
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import StatelessHook, as_array, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook
from arrowgraph.index.store import query_errors
from arrowgraph.sampling.sorted_rows import as_rows, find_rows
from arrowgraph.storage.connection import Database


@hook
class SQLHook(StatelessHook):
    """Runs one SELECT for each batch, and sets its columns named in `produces` on the batch.

    The query sees `batch` (this batch's edges) and `history` (all edges before them, whatever the
    split), with the columns of the `edges` view and the graph's predicate, and the dataset's other
    views. Attributes named in `requires` have a row for each edge and become columns of `batch`.
    `params` fills the query's `?` or `$name` placeholders.

    Rows arrive in the query's order: `ORDER BY time, eid` is that of the batch. With `per_edge`,
    they are matched to the batch's edges by a column `eid`, and an edge without a row gets nulls.
    Columns convert as in `Batch.from_arrow`: a null is an error unless `fill_null` covers it.
    """

    def __init__(
        self,
        query: str,
        produces: str | Iterable[str],
        requires: str | Iterable[str] = (),
        id: str | None = None,
        *,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        per_edge: bool = False,
        fill_null: Any = None,
    ) -> None:
        self._arguments = as_settings(locals())
        _check_is_one_select(query)
        self._query = query
        self._params = params
        self._per_edge = per_edge
        self._fill_null = fill_null
        self._id = id
        self._columns = _names(produces)
        if not self._columns:
            raise ArgumentError("produces must name at least one column of the query")
        self._produces.update(self._columns)
        self._requires.update(_names(requires))

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, settings=self._arguments)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        with query_errors(), cursor(dg) as connection:
            self._make_batch_table(connection, dg, batch)
            connection.execute(f"CREATE TEMP VIEW history AS {edges_sql(dg.context.history)}")
            result = connection.sql(self._query, params=self._params).to_arrow_table()
        names = result.schema.names
        for name in (*self._columns, *(["eid"] if self._per_edge else [])):
            if names.count(name) != 1:
                raise ArgumentError(
                    f"{self!r} needs one column {name!r}, but its query gives {names}. "
                    "Name the columns with AS."
                )
        if self._per_edge:
            result = self._by_edge(result, as_array(batch.eid))
        values = Batch.from_arrow(DFRow, result.select(self._columns), fill_null=self._fill_null)
        if not batch.edge_src.is_cpu:
            values = values.to(batch.edge_src.device)
        for name in self._columns:
            self.add_batch_attribute(batch, name, values.asdict()[name])
        return batch

    def _make_batch_table(
        self, connection: duckdb.DuckDBPyConnection, dg: DGraph, batch: DGBatch
    ) -> None:
        source = f"({edges_sql(dg)})"
        if self._requires:
            added = sorted(self._requires - set(connection.sql(source).columns))
            columns = {name: self._as_column(batch, name) for name in added}
            eids = as_array(batch.eid).astype(np.int64)
            connection.register("batch_attributes", pa.table({"eid": eids, **columns}))
            source += " JOIN batch_attributes USING (eid)"
        connection.execute(f'CREATE TEMP TABLE batch AS FROM {source} ORDER BY "time", eid')

    def _as_column(self, batch: DGBatch, name: str) -> pa.Array:
        value, edges = getattr(batch, name), len(batch.edge_src)
        if value is None and not edges:
            return pa.nulls(0)
        if not isinstance(value, torch.Tensor) or value.ndim not in (1, 2) or len(value) != edges:
            found = list(value.shape) if isinstance(value, torch.Tensor) else type(value).__name__
            raise ArgumentError(
                f"{self!r} cannot make {name!r} a column of `batch`: it must be a tensor of shape "
                f"[{edges}] or [{edges}, D], and is {found}"
            )
        flat = array_of(value)
        return flat if value.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, value.shape[1])

    def _by_edge(self, result: pa.Table, eids: np.ndarray) -> pa.Table:
        result = result.sort_by("eid")
        given = result["eid"].cast(pa.int64()).fill_null(-1).to_numpy()
        rows = find_rows(as_rows(given), as_rows(eids))
        if np.count_nonzero(rows >= 0) != len(given):
            raise ArgumentError(
                f"With per_edge, each row of {self!r}'s result needs the eid of a different edge "
                "of `batch`. Some eids repeat or come from elsewhere; try GROUP BY batch.eid."
            )
        return result.take(pa.array(rows, mask=rows < 0))


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else sorted(set(names))


def _check_is_one_select(query: str) -> None:
    with query_errors(), Database() as database:
        statements = database.cursor().extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise ArgumentError(f"An SQLHook's query must be one SELECT statement, not {query!r}")
