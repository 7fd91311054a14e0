"""Erasing nodes from every file of every version that is kept."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgraph.exceptions import ArgumentError, UnknownKeyError
from arrowgraph.reading.rows.checked import REJECTS
from arrowgraph.storage.key_lookup import as_keys, as_numpy, key_space
from arrowgraph.storage.live_rows import LiveRows, among
from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import DataFile, Meta, RowKey, TableMeta
from arrowgraph.storage.publication import remove_index
from arrowgraph.storage.snapshot import Snapshot, conform, tombstone_schema
from arrowgraph.writing.assembly import count_types
from arrowgraph.writing.binaries import withdrawn
from arrowgraph.writing.job import Job, changing_job
from arrowgraph.writing.links import link_columns, pointing_at
from arrowgraph.writing.removal import ends_of, fewer, rewritten, span_without
from arrowgraph.writing.settings import Settings

_NO_REASON = "(erased)"

Mask = Callable[[pa.RecordBatch], np.ndarray]


def erase(
    folder: Location,
    keys: Any,
    node_type: str | int | None,
    cascade: str | Sequence[str],
    settings: Settings,
    *,
    progress: bool,
) -> Snapshot:
    """Erase the nodes with `keys`, and their neighbours over the edge types in `cascade`."""
    given = as_numpy(list(keys) if isinstance(keys, set | frozenset) else keys).ravel()
    with changing_job(folder, settings, progress=progress) as (job, old):
        eraser = _Eraser(job, old, job.work.kept())
        relations = [cascade] if isinstance(cascade, str) else list(cascade)
        known = list(dict.fromkeys(name for each in eraser.kept for name in each.meta.edge_types))
        for name in relations:
            if name not in known:
                raise ArgumentError(
                    f"There is no relation {name!r} to cascade over. The edge types are: "
                    f"{', '.join(map(repr, known[:20]))}."
                )
        # After a restore, only an earlier version may know the type.
        knowing = [each.meta for each in eraser.kept if node_type in each.meta.node_types]
        typed = knowing[-1] if knowing else old.meta
        space = key_space(typed, node_type)
        texts = as_keys(given, old.meta).cast(pa.string())
        if not len(given):
            job.reporter.notice("No key is given, so the dataset stays as it is.")
            return old
        job.reporter.stage("Finding the nodes")
        found = eraser.find(None if space is None else typed.node_types[space], texts.drop_null())
        unknown = given[~np.asarray(pc.is_in(texts, pa.array(found, pa.string())))].tolist()
        eraser.add_neighbors(relations)
        job.reporter.stage("Erasing")
        cleaned = eraser.cleaned()
        # A node that was deleted and vacuumed may have left its categories behind.
        if len(unknown) == len(given) and not eraser.blanks_categories:
            if job.work.history is not None and not job.work.history.is_complete:
                remove_index(old.path, old.meta.dataset_id)  # it may be of a vacuumed version
            raise UnknownKeyError(
                f"No version of the dataset has the key {unknown[0]!r}"
                f"{' or any of the others' if unknown[1:] else ''}, so nothing was erased."
            )
        if unknown:
            job.reporter.notice(
                f"No version has {len(unknown):,} of the {len(given):,} keys, such as "
                f"{unknown[0]!r}."
            )
        newest = replace(cleaned[old.meta.version], version=job.work.version)
        return job.work.commit(withdrawn(job, newest), operation="erase", rewritten=cleaned)


class _Eraser:
    """Versions share most files, so each file is read and cleaned once."""

    def __init__(self, job: Job, newest: Snapshot, kept: Sequence[Snapshot]) -> None:
        self._job, self._newest, self.kept = job, newest, kept
        self._files: dict[str, dict[str, tuple[Snapshot, DataFile]]] = defaultdict(dict)
        for snapshot in kept:  # a later version knows at least an earlier one's columns of a file
            for table, stored in snapshot.meta.tables.items():
                self._files[table] |= {f.path: (snapshot, f) for f in stored.files if f.rows}
        self._ids = np.empty(0, np.int64)
        self._keys: dict[str | None, set[str]] = defaultdict(set)  # by node type, if it has its own
        self._numbers = count()
        self._cleaned: dict[str, DataFile] = {}
        self._removed: dict[str, pa.Table] = {}
        self._row_keys: dict[tuple[str | None, ...], set[str]] = defaultdict(set)  # by source
        self._highest: dict[str, int] = {}
        self._categories: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.blanks_categories = False

    def find(self, type_name: str | None, keys: pa.Array) -> list[str]:
        """Take in all ids that `keys` have had, and give the keys that occur anywhere."""
        space = type_name if self._newest.meta.typed_keys else None
        found = self._add_nodes(
            lambda meta, batch, texts: (
                _is_in(texts, keys)
                & (type_name is None or _has_type(batch, meta.node_types, [type_name]))
            )
        )
        deleted = {
            file
            for snapshot in self.kept
            for key in snapshot.meta.tables["nodes"].row_keys
            if space is None or key.source == (space,)
            for file in key.deleted
        }
        for batch in self._newest.read(list(deleted), pa.schema([("key", pa.string())])):
            found |= set(batch["key"].filter(_is_in(batch["key"], keys)).to_pylist())
        for snapshot, file in self._files["nodes"].values():  # a dangling key has no node
            for batch in snapshot.scan("nodes", ["type", *link_columns(snapshot.meta)], [file]):
                for name, rows in pointing_at(batch, snapshot.meta, {space: keys}):
                    found |= set(batch[name].filter(rows).cast(pa.string()).to_pylist())
        for snapshot, file in self._files["rejects"].values():
            for batch in snapshot.scan("rejects", ["reason"], [file]):
                words = pc.list_flatten(pc.split_pattern_regex(batch["reason"], r"""[\s'",;]+"""))
                found |= set(words.filter(_is_in(words, keys)).to_pylist())
        spaces = self._newest.meta.node_types[:1] if self._newest.meta.typed_keys else [None]
        self._keys[space or spaces[0]] |= found
        return list(found)

    def add_neighbors(self, relations: Sequence[str]) -> None:
        """Those of any kept version, but not one that the relation now gives only to others."""
        if not relations:
            return
        once = [np.empty(0, np.int64)]
        for snapshot, file in self._files["edges"].values():
            for batch in snapshot.scan("edges", ["src", "dst", "type"], [file]):
                near, far = _both_ways(batch, snapshot.meta, relations)
                once.append(far[among(near, self._ids)])
        former = np.unique(np.concatenate(once))
        ours, others = np.zeros((2, len(former)), bool)
        for batch in LiveRows(self._newest, "edges").scan(["src", "dst", "type"]):
            near, far = _both_ways(batch, self._newest.meta, relations)
            concerned, erased = among(far, former), among(near, self._ids)
            ours[former.searchsorted(far[concerned & erased])] = True
            others[former.searchsorted(far[concerned & ~erased])] = True
        ids = former[ours | ~others]
        self._add_nodes(lambda meta, batch, texts: among(batch["id"].to_numpy(), ids))
        for space, keys in list(self._keys.items()):  # a neighbour's key may have had other ids
            self.find(space, pa.array(keys, pa.string()))

    def cleaned(self) -> dict[int, Meta]:
        """Stage the cleaned files, and give each kept version with them."""
        for table, files in self._files.items():
            for snapshot, file in files.values():
                if table == "rejects":
                    self._blank_reasons(snapshot, file)
                else:
                    self._clean_rows(snapshot, table, file)
        return {snapshot.meta.version: self._version(snapshot) for snapshot in self.kept}

    def _add_nodes(
        self, chosen: Callable[[Meta, pa.RecordBatch, pa.Array], np.ndarray]
    ) -> set[str]:
        found = set()
        for snapshot, file in self._files["nodes"].values():
            meta = snapshot.meta
            columns = ["id", "type", *["key"] * (meta.ids == "dense")]
            for batch in snapshot.scan("nodes", columns, [file]):
                texts = batch["key" if meta.ids == "dense" else "id"].cast(pa.string())
                rows = batch.append_column("text", texts).filter(chosen(meta, batch, texts))
                self._ids = np.union1d(self._ids, rows["id"].to_numpy())
                for number, text in zip(
                    rows["type"].to_pylist(), rows["text"].to_pylist(), strict=True
                ):
                    self._keys[meta.node_types[number] if meta.typed_keys else None].add(text)
                    found.add(text)
        return found

    def _clean_rows(self, snapshot: Snapshot, table: str, file: DataFile) -> None:
        stored = snapshot.meta.tables[table]
        row_keys = [key for key in stored.row_keys if key.column in stored.schema.names]

        def goes(batch: pa.RecordBatch) -> np.ndarray:
            ends = [among(batch[end].to_numpy(), self._ids) for end in ends_of(table)]
            return np.asarray(np.logical_or.reduce(ends))

        links = link_columns(snapshot.meta) if table == "nodes" else []
        erased = {space: pa.array(keys, pa.string()) for space, keys in self._keys.items()}

        def blanked(batch: pa.RecordBatch) -> pa.RecordBatch:
            """Without the erased keys among its foreign keys."""
            for name, rows in pointing_at(batch, snapshot.meta, erased) if links else ():
                place = batch.schema.get_field_index(name)
                batch = batch.set_column(
                    place, batch.field(place), pc.if_else(rows, None, batch[name])
                )
            return batch

        hit, read = False, [*ends_of(table), *stored.categories, *["type"] * bool(links), *links]
        for batch in snapshot.scan(table, list(dict.fromkeys(read)), [file]):
            clean = blanked(batch)
            stays = clean.filter(~goes(batch))
            hit |= len(stays) < len(batch) or clean is not batch
            for name in stored.categories:
                self._categories[table, name].update(
                    stays[name].unique().cast("string").to_pylist()
                )
            if table == "nodes" and len(stays):
                self._highest[file.path] = stays["id"][-1].as_py()
        if hit:
            own = [*tombstone_schema(stored).names[:-1], "type", *["declared"] * (table == "nodes")]
            wanted = [*own, *(str(key.column) for key in row_keys)]
            removed = self._filter(snapshot, file, stored.schema, goes, wanted, blanked)
            for key in row_keys:
                keys = removed[key.column].filter(np.isin(removed["type"].to_numpy(), key.types))
                self._row_keys[key.source].update(keys.cast(pa.string()).drop_null().to_pylist())
            versions = pa.repeat(file.version, len(removed))
            self._removed[file.path] = removed.select(own).append_column("version", versions)

    def _filter(
        self,
        snapshot: Snapshot,
        file: DataFile,
        schema: pa.Schema,
        goes: Mask,
        wanted: list[str],
        changed: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
    ) -> pa.Table:
        """Stage `file` without some rows, and give their `wanted` columns."""
        snapshot.check_checksum(file)  # or the damage would get a new checksum
        with (snapshot.path / file.path).open("rb") as source:
            written = pq.read_schema(source)  # an earlier version must find the types that it knows
        wanted = list(dict.fromkeys(wanted))
        removed = [schema.empty_table().select(wanted)]

        def rows() -> Iterable[pa.Table]:
            for batch in snapshot.read([file], written):
                going = goes(batch)
                removed.append(conform(pa.table(batch.filter(going)), removed[0].schema))
                yield pa.table(changed(batch.filter(~going)))

        self._cleaned[file.path] = rewritten(self._job, file, next(self._numbers), written, rows())
        return pa.concat_tables(removed)

    def _blank_reasons(self, snapshot: Snapshot, file: DataFile) -> None:
        """A reason may quote any value of a row, and nothing says whose row it was."""
        rows = (
            pa.table(
                [batch["file"], batch["row"], pa.repeat(_NO_REASON, len(batch))], schema=REJECTS
            )
            for batch in snapshot.scan("rejects", files=[file])
        )
        self._cleaned[file.path] = rewritten(self._job, file, next(self._numbers), REJECTS, rows)

    def _version(self, snapshot: Snapshot) -> Meta:
        meta, tables = snapshot.meta, {}
        lost: dict[str, Counter[int]] = defaultdict(Counter)
        for table, stored in meta.tables.items():
            removed = [self._removed[f.path] for f in stored.files if f.path in self._removed]
            if removed:
                live, stored = self._without(snapshot, table, pa.concat_tables(removed))
                lost[table] = count_types(live["type"].to_numpy())
            tables[table] = replace(
                stored,
                files=self._swapped(stored.files),
                row_keys=tuple(self._forgetting(snapshot, key) for key in stored.row_keys),
                # The codes of the other values stay, for the models that have learnt them.
                categories={
                    name: tuple(
                        value if value in self._categories[table, name] else f"(erased {code})"
                        for code, value in enumerate(values)
                    )
                    for name, values in stored.categories.items()
                },
            )
            self.blanks_categories |= tables[table].categories != stored.categories
        highest = meta.max_node_id
        if meta.ids == "keep":  # it is a key too
            highest = max(self._highest.get(f.path, -1) for f in meta.tables["nodes"].files)
        return replace(
            meta,
            tables=tables,
            max_node_id=highest,
            node_counts=fewer(meta.node_counts, lost["nodes"]),
            edge_counts=fewer(meta.edge_counts, lost["edges"]),
        )

    def _without(
        self, snapshot: Snapshot, table: str, removed: pa.Table
    ) -> tuple[pa.Table, TableMeta]:
        """Those of the `removed` rows that were live, and the table without their tombstones."""
        stored = snapshot.meta.tables[table]
        schema, pair = tombstone_schema(stored), [stored.number, "version"]

        def goes(batch: pa.RecordBatch) -> np.ndarray:
            rows = pa.table(batch).select(pair).append_column("row", [np.arange(len(batch))])
            found = rows.join(removed.select(pair), pair, join_type="left semi")["row"].to_numpy()
            return np.isin(np.arange(len(batch)), found)

        live = removed
        for file in stored.deletes:
            if file.path not in self._removed:
                self._removed[file.path] = schema.empty_table().select(pair)
                if any(goes(batch).any() for batch in snapshot.read([file], schema)):
                    self._removed[file.path] = self._filter(snapshot, file, schema, goes, pair)
            if len(self._removed[file.path]):
                live = live.join(self._removed[file.path], pair, join_type="left anti")
        if declared := [self._removed[f.path] for f in stored.declaring if f.path in self._removed]:
            replaced = np.sort(pa.concat_tables(declared)["id"].to_numpy())
            live = live.filter(
                np.asarray(live["declared"]) | ~among(live["id"].to_numpy(), replaced)
            )
        deletes = tuple(file for file in self._swapped(stored.deletes) if file.rows)
        span = None
        if deletes and "time" in schema.names:
            eids = np.sort(live["eid"].to_numpy())
            times = live["time"].to_numpy()
            span = span_without(snapshot, table, times, lambda numbers: among(numbers, eids))
        used = stored.eids_used if stored.number == "eid" else None
        return live, replace(stored, deletes=deletes, live_span=span, next_eid=used)

    def _forgetting(self, snapshot: Snapshot, key: RowKey) -> RowKey:
        """`key` without the remembered deletes of the nodes and of their edges."""
        if key.column is None:
            texts = self._keys[key.source[0]]
        else:  # an edge's row key may be the key of one of its ends
            ends = self._keys.values() if _may_name_a_node(snapshot.meta, key) else ()
            texts = self._row_keys[key.source].union(*ends)
        erased, schema = pa.array(texts, pa.string()), pa.schema([("key", pa.string())])
        for file in key.deleted:
            if file.path in self._cleaned:
                continue
            self._cleaned[file.path] = file
            if any(_is_in(batch["key"], erased).any() for batch in snapshot.read([file], schema)):
                self._filter(snapshot, file, schema, lambda rows: _is_in(rows["key"], erased), [])
        return replace(key, deleted=self._swapped(key.deleted))

    def _swapped(self, files: Sequence[DataFile]) -> tuple[DataFile, ...]:
        swapped = []
        for file in files:
            new = replace(self._cleaned.get(file.path, file), replaces=file.replaces)
            # A file from before the graph had times does not tell that by itself.
            swapped.append(
                replace(new, timeless=new.rows or 0) if file.timeless == file.rows else new
            )
        return tuple(swapped)


def _may_name_a_node(meta: Meta, key: RowKey) -> bool:
    """Whether a row key that reads like a node's key is more than a coincidence of numbers."""
    own = (each for each in meta.options["tables"] if each.get("edge_type") == key.source[0])
    if any(each.get("row_key", 0) in (each.get("src"), each.get("dst")) for each in own):
        return True
    stored = meta.tables["edges"].schema
    is_number = key.column in stored.names and pa.types.is_integer(stored.field(key.column).type)
    return meta.key_type == "string" and not is_number


def _is_in(texts: pa.Array, keys: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(texts, keys))


def _has_type(batch: pa.RecordBatch, names: Sequence[str], chosen: Sequence[str]) -> np.ndarray:
    return np.isin(batch["type"], [n for n, name in enumerate(names) if name in chosen])


def _both_ways(
    batch: pa.RecordBatch, meta: Meta, relations: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """One end and the other end of the relations' edges, each edge in both directions."""
    edges = batch.filter(_has_type(batch, meta.edge_types, relations))
    src, dst = edges["src"].to_numpy(), edges["dst"].to_numpy()
    return np.concatenate([src, dst]), np.concatenate([dst, src])
