"""The front door: `convert`, `open` and `Dataset`.

Most imports wait for the method that needs them, so that a query never loads torch or numba.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from arrowgraph.exceptions import ArgumentTypeError
from arrowgraph.inspection.summary import summarize
from arrowgraph.reading.specs import NOT_GIVEN, Edges
from arrowgraph.storage.open_version import OpenVersion
from arrowgraph.storage.snapshot import Snapshot

if TYPE_CHECKING:
    import duckdb
    import numpy as np
    import pyarrow as pa

    from arrowgraph.core import DGraph
    from arrowgraph.data.stream import BatchStream, Item
    from arrowgraph.inspection.verification import Verified
    from arrowgraph.reading.specs import Column, OptionalColumn
    from arrowgraph.timedelta import TimeDeltaDG

PathLike = str | os.PathLike[str]


def open(
    path: PathLike, *, version: int | str | None = None, memory_limit: int | str | None = None
) -> Dataset:
    """The dataset's newest version, or the `version` with this number or tag. No rows are read.

    `memory_limit`, like `"2GB"`, bounds its queries and the building of its index.
    """
    return Dataset(Snapshot.open(path, version), memory_limit)


def convert(
    source: Any,
    dest: PathLike,
    *,
    src: Column | None = None,
    dst: Column | None = None,
    time: OptionalColumn = None,
    type: OptionalColumn = None,
    weight: OptionalColumn = None,
    removed_at: OptionalColumn = None,
    features: Sequence[Column] = NOT_GIVEN,
    categorical: Sequence[Column] = NOT_GIVEN,
    time_unit: TimeDeltaDG | str | None = None,
    time_format: str | None = None,
    time_zone: str | None = None,
    src_type: str | None = None,
    dst_type: str | None = None,
    edge_type: str | None = None,
    names: Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    escape: str | None = None,
    comments: bool | None = None,
    ragged: bool | None = None,
    null_values: Sequence[str] | None = None,
    sheet: str | None = None,
    node_rows: bool | None = None,
    row_key: Column | None = None,
    sequence: OptionalColumn = None,
    deleted: str | Literal[False] | None = None,
    ids: Literal["keep", "dense"] | None = None,
    decoder: Any = None,
    dtypes: Mapping[str, Any] | None = None,
    partitions: int | None = None,
    binary: bool = True,
    mode: Literal["create", "overwrite", "append", "upsert"] = "create",
    on_error: Literal["raise", "skip"] = "raise",
    memory_limit: int | str | None = None,
    workers: int | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Dataset:
    """Stream `source` into the dataset folder `dest`, in bounded memory, and commit it in one step.

    `source` is a path, glob, folder or list of them; an Arrow table or stream; a DataFrame; records
    for a `decoder`; `Edges` and `Nodes`, or a TOML file of them; or a DeepGNN or RelBench folder.
    Rows may be in any order. A column is a name, a dotted path or a 0-based position. Left out, it
    is found by its usual names; False says that there is none. With `progress`, a terminal shows a
    bar, and the end a summary. docs/reference/conversion.md describes every argument, and
    docs/reference/changes.md `row_key`, `sequence`, `deleted` and upserts.
    """
    given = locals()
    from dataclasses import fields

    from arrowgraph.writing.conversion import convert_source
    from arrowgraph.writing.settings import Settings

    spec = Edges(**{item.name: given[item.name] for item in fields(Edges)})
    settings = Settings(**{item.name: given[item.name] for item in fields(Settings)})
    dataset = Dataset(convert_source(spec, dest, settings, progress=progress), memory_limit)
    if progress:
        print(dataset)
    return dataset


class Dataset:
    """One version of a dataset folder, from `open` or `convert`.

    It keeps that version while the folder changes, and raises `StaleDatasetError` once the version
    has been vacuumed or overwritten. A pickled copy sees the same version.
    """

    def __init__(self, snapshot: Snapshot, memory_limit: int | str | None = None) -> None:
        if not isinstance(snapshot, Snapshot):
            raise ArgumentTypeError("A Dataset comes from arrowgraph.open(path) or from convert.")
        self._open, self._memory_limit = OpenVersion(snapshot, memory_limit), memory_limit

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._snapshot, self._memory_limit)

    def __repr__(self) -> str:
        return repr(self.info())

    def _repr_html_(self) -> str:
        return summarize(self._snapshot)._repr_html_()

    @property
    def path(self) -> Path | str:
        """The folder as an absolute `Path` or, in an object store, as its URI."""
        path = self._snapshot.path
        return path if isinstance(path, Path) else str(path)

    @property
    def version(self) -> int:
        """1 at first, and one more with each commit."""
        return self._snapshot.meta.version

    @property
    def num_edges(self) -> int:
        """How many edges there are, repeated ones included."""
        return self._snapshot.meta.tables["edges"].rows

    @property
    def num_nodes(self) -> int:
        """How many nodes there are. A graph's `num_nodes` is the highest id plus one."""
        return self._snapshot.meta.tables["nodes"].rows

    def info(self) -> dict[str, Any]:
        """Counts, time span, schema and sizes, as a dict of JSON values that prints as a table."""
        return summarize(self._snapshot)

    def verify(self) -> Verified:
        """Read every file, and give their number and size. A `DatasetError` names any damage."""
        from arrowgraph.inspection.verification import verify

        return verify(self._open.current(), self._memory_limit)

    def compact(self, *, partitions: int | None = None, progress: bool = True) -> Dataset:
        """Merge the folder's changes into few files, `vacuum`, and give the new version."""
        from arrowgraph.writing.compaction import compact

        return self._changed(compact, partitions, progress=progress)

    def versions(self) -> list[dict[str, Any]]:
        """The versions that the folder keeps now, oldest first.

        Each has its `version`, `time`, `operation`, `num_edges`, `num_nodes` and `tags`.
        """
        from arrowgraph.storage.versions import list_versions

        return list_versions(self._snapshot)

    def tag(self, name: str, *, remove: bool = False) -> Dataset:
        """Name this version, which keeps it from vacuums, or `remove` that name. Gives itself."""
        from arrowgraph.storage.versions import tag

        tag(self._snapshot, name, remove=remove)
        return self

    def restore(self, version: int | str) -> Dataset:
        """A new version with the rows of the one that has this number or tag."""
        from arrowgraph.storage.versions import restore

        return Dataset(restore(self._snapshot, version), self._memory_limit)

    def vacuum(self, keep: timedelta = timedelta(days=7)) -> Dataset:
        """Remove untagged versions superseded longer ago than `keep`, and give the newest."""
        from arrowgraph.storage.versions import vacuum

        return Dataset(vacuum(self._snapshot, keep), self._memory_limit)

    def delete(
        self,
        where: str,
        table: Literal["edges", "nodes", "node_events", "node_labels"] = "edges",
        *,
        progress: bool = True,
    ) -> Dataset:
        """Commit the newest version without the rows of `table` that pass the SQL `where`.

        A node takes its edges, events and labels with it. Earlier versions keep the rows.
        """
        from arrowgraph.writing.deletion import delete

        return self._changed(delete, where, table, progress=progress)

    def expire(self, before: int | str | date, *, progress: bool = True) -> Dataset:
        """Commit the newest version without the edges, events and labels earlier than `before`.

        That is ticks, or a time (UTC unless it says otherwise). The nodes stay, each with its last
        event before then.
        """
        from arrowgraph.writing.deletion import expire

        return self._changed(expire, before, progress=progress)

    def erase(
        self,
        keys: Any,
        type: str | int | None = None,
        cascade: str | Sequence[str] = (),
        *,
        progress: bool = True,
    ) -> Dataset:
        """Take nodes, with their edges, events and labels, out of every file of every version.

        `keys` and `type` are as in `to_ids`. Their direct neighbours over the edge types in
        `cascade` go too. It cannot be undone. docs/reference/changes.md says what it cannot reach.
        """
        from arrowgraph.writing.erasure import erase

        return self._changed(erase, keys, type, cascade, progress=progress)

    def sql(self, query: str, params: Any = None) -> duckdb.DuckDBPyRelation:
        """A lazy DuckDB relation over the views `edges` and `nodes`; errors are DuckDB's own.

        `params` fills the query's `?` or `$name` places.
        """
        return self._open.cursor().sql(query, params=params)

    def attach(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        """Define the views and macros, as temporary ones, on the caller's own connection."""
        return self._open.attach(connection)

    def graph(
        self,
        features: str | Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
        label: str | Sequence[str] | None = None,
        columns: str | Sequence[str] = (),
        engine: Literal["index", "sql"] = "index",
        *,
        reads: Literal["auto", "mapped", "planned"] = "auto",
        node_features: str | Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
        missing: float = 0.0,
    ) -> DGraph:
        """A lazy view of all events.

        `features` are the columns of `edge_x` (left out: those given to `convert`), `label` those
        of `edge_y`, and `columns` any more for the batch. `engine="sql"` builds no index.

        `node_features` are columns of `nodes` or `node_events`; loaders give the latter as of each
        seed's time. Either may be a dict by type, in which a type that is left out keeps its own.
        A feature may be an SQL expression over one row, such as "ln(amount) AS size". `missing`
        stands for a missing number in all of them: pass NaN to tell it from 0.

        `reads` is how loaders read the index: "mapped" suits one that fits in memory, "planned"
        one that does not, and "auto" chooses by the memory that is available. The batches are the
        same.
        """
        from arrowgraph.core.opening import open_graph

        chosen: dict[str, Any] = {"features": features, "label": label, "columns": columns}
        chosen |= {"node_features": node_features, "missing": missing}
        return open_graph(self._open.current(), **chosen, engine=engine, reads=reads)

    def batches(
        self,
        query: str,
        cls: type[Item],
        batch_size: int,
        *,
        params: Any = None,
        shuffle: bool = False,
        seed: int | None = None,
        shuffle_buffer: int = 65_536,
        drop_last: bool = False,
        fill_null: Any = None,
        prefetch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        distributed: bool = False,
    ) -> BatchStream[Item]:
        """The query's rows as `Batch[cls]`, streamed anew for each pass.

        Columns and `fill_null` are as in `Batch.from_arrow`, and `params` as in `sql`. `shuffle`
        draws rows from a pool of `shuffle_buffer`, by `seed` and the epoch. With `rank` and
        `world_size`, or `distributed=True`, the ranks divide each `batch_size` rows among them.
        `prefetch` batches are made ahead on a thread. A bad query raises DuckDB's own error when a
        pass begins.
        """
        from arrowgraph.data.stream import stream_query

        return stream_query(
            self._open,
            query,
            params,
            cls,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            shuffle_buffer=shuffle_buffer,
            drop_last=drop_last,
            fill_null=fill_null,
            prefetch=prefetch,
            rank=rank,
            world_size=world_size,
            distributed=distributed,
        )

    def to_ids(
        self, keys: Any, type: str | int | None = None, missing: str | int = "raise"
    ) -> np.ndarray:
        """The int64 ids of `keys`, in their shape.

        `type` is needed where each node type has its own keys. An unknown key raises, unless
        `missing` is the id to give instead, such as -1.
        """
        from arrowgraph.storage.key_lookup import ids_of

        return ids_of(self._open.keys(), keys, type, missing)[()]

    def to_keys(self, ids: Any) -> np.ndarray:
        """The keys of `ids`, in their shape. The padding id -1 gives None, in an object array."""
        from arrowgraph.storage.key_lookup import keys_of

        return keys_of(self._open.keys(), ids)[()]

    def node_table(self, ids: Any, **columns: Any) -> pa.Table:
        """Results under the users' own keys: `ds.node_table(ids, embedding=tensor)`.

        The table has `id`, `key`, `type_name` if there are several node types, and `columns`, each
        with one row an id. It shares memory with contiguous CPU tensors.
        """
        from arrowgraph.storage.key_lookup import node_table

        return node_table(self._open.keys(), ids, columns)

    def report(
        self,
        path: PathLike,
        *,
        split: Sequence[float] | None = None,
        node: int | str | None = None,
        node_type: str | None = None,
        overwrite: bool = False,
        memory_limit: int | str | None = None,
    ) -> list[str]:
        """Write one self-contained HTML page on the graph, and give the headlines of its warnings.

        `split` has the shares of training, validation and test that the checks assume (left out:
        the dataset's own). `node` is the key of the node whose neighbourhood is drawn. An earlier
        report at `path` is replaced; any other file only with `overwrite`.
        """
        from arrowgraph.inspection.report import write_report

        return write_report(
            self._open.current(),
            path,
            split=split,
            node=node,
            node_type=node_type,
            overwrite=overwrite,
            memory_limit=self._memory_limit if memory_limit is None else memory_limit,
        )

    def export(
        self,
        dest: PathLike,
        *,
        where: str | None = None,
        limit: int | None = None,
        format: Literal["avro", "csv", "jsonl", "parquet", "dataset"] | None = None,
        table: Literal["edges", "nodes", "node_events", "node_labels"] = "edges",
        columns: Sequence[str] | None = None,
        timestamps: bool = False,
        escape_formulas: bool = False,
        overwrite: bool = False,
        memory_limit: int | str | None = None,
    ) -> int:
        """Write the edges that pass `where` as a file or a smaller dataset, and count the rows.

        `limit` keeps the first so many. Left out, `format` is what `dest` ends in, and a name
        without a suffix is a dataset. A file holds one `table` under the original keys, with your
        own `columns` (left out: all) and with times as ticks or as `timestamps`. `dest` appears
        whole or not at all, and replaces nothing without `overwrite`. `escape_formulas` makes a
        CSV file safe for a spreadsheet.
        """
        from arrowgraph.inspection.export import export

        return export(
            self._open.current(),
            dest,
            where=where,
            limit=limit,
            format=format,
            table=table,
            columns=columns,
            timestamps=timestamps,
            escape_formulas=escape_formulas,
            overwrite=overwrite,
            memory_limit=self._memory_limit if memory_limit is None else memory_limit,
        )

    def to_networkx(
        self,
        *,
        where: str | None = None,
        limit: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> Any:
        """The edges that pass `where`, or the first `limit` of them, as a NetworkX `MultiDiGraph`.

        A node is its key, or `(type, key)` if several types have their own keys. An edge's key is
        its `eid`, and `columns` (left out: all of your own) are among its attributes.
        """
        from arrowgraph.inspection.interop import to_networkx

        return to_networkx(self._open.current(), where=where, limit=limit, columns=columns)

    def to_pyg(
        self,
        kind: str | type | None = None,
        *,
        where: str | None = None,
        limit: int | None = None,
        features: str | Sequence[str] | None = None,
        label: str | None = None,
    ) -> Any:
        """The edges that pass `where`, or the first `limit` of them, as one of PyG's graphs.

        `kind` is "data", "hetero" or "temporal", or PyG's class. Left out, it is `HeteroData` with
        several node types, `TemporalData` for other graphs with times, and else `Data`. `features`
        and `label` name edge columns, as in `graph`.
        """
        from arrowgraph.inspection.pyg import to_pyg

        return to_pyg(
            self._open.current(), kind, where=where, limit=limit, features=features, label=label
        )

    def to_dask(self) -> Any:
        """The `edges` view as a lazy Dask DataFrame, with one partition a Parquet file."""
        from arrowgraph.inspection.interop import to_dask

        return to_dask(self._open.current())

    @property
    def _snapshot(self) -> Snapshot:
        return self._open.snapshot

    def _changed(self, change: Callable[..., Snapshot], *arguments: Any, **more: Any) -> Dataset:
        from arrowgraph.writing.settings import Settings

        settings = Settings(memory_limit=self._memory_limit)
        changed = change(self._open.current().path, *arguments, settings, **more)
        return Dataset(changed, self._memory_limit)
