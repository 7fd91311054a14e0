"""What meta.json says about a dataset or a DeepGNN folder, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import DatasetError, NotFoundError
from arrowgraph.inspection.wording import (
    counted,
    is_untyped,
    moment_text,
    printable,
    shortened,
    unit_text,
)
from arrowgraph.reading.times.units import unix_unit
from arrowgraph.storage.location import absolute, locate
from arrowgraph.storage.meta import Feature, Meta, TableMeta
from arrowgraph.storage.meta_file import is_dataset
from arrowgraph.storage.sizes import format_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.views import view_schema

_ROLES = (
    *("key", "src", "dst", "time", "created_at", "type", "weight", "removed_at"),
    *("row_key", "sequence"),
)
_ROLE_LISTS = ("features", "categorical", "label")
_SETTINGS = ("node_type", "src_type", "dst_type", "edge_type", "links", "time_format", "deleted")
_MOST_SOURCES = 6
_MOST_COLUMNS = 24
_MOST_SLOTS = 24


class Summary(dict[str, Any]):
    """A dict of plain JSON values that prints as a short table, in a terminal or a notebook."""

    def lines(self) -> list[tuple[str, str]]:
        """(label, text) pairs. Long lists are cut short here; the dict has them whole."""
        return [(label, printable(text)) for label, text in self._lines()]

    def __repr__(self) -> str:
        lines = self.lines()
        width = max(len(label) for label, _ in lines)
        rows = (f"  {label:<{width}}  {text}" for label, text in lines)
        return "\n".join([printable(self._title()), *rows])

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left; vertical-align: top"'
        rows = "".join(
            f"<tr><th {cell}>{escape(label)}</th><td {cell}>{escape(text)}</td></tr>"
            for label, text in self.lines()
        )
        return f"<table><caption {cell}>{escape(self._title())}</caption>{rows}</table>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # IPython would otherwise print it as any other dict

    def _title(self) -> str:
        return f"Dataset {self['path']} (version {self['version']})"

    def _lines(self) -> Iterator[tuple[str, str]]:
        return _dataset_lines(self)


def summarize(snapshot: Snapshot) -> Summary:
    """Counts, time span, schema and sizes. They come from meta.json, so no rows are read.

    `bytes` counts the files of this version, and not the index, which is derived.
    """
    meta = snapshot.meta
    parquet = sum(file.size for table in meta.tables.values() for file in table.all_files)
    binary = sum(file.size for file in meta.binary_files)
    return Summary(
        path=str(snapshot.path),
        dataset_id=meta.dataset_id,
        version=meta.version,
        num_edges=meta.tables["edges"].rows,
        num_nodes=meta.tables["nodes"].rows,
        num_rejects=meta.tables["rejects"].rows if "rejects" in meta.tables else 0,
        edge_types=_by_name(meta.edge_types, meta.edge_counts),
        node_types=dict(zip(meta.node_types, meta.node_counts, strict=False)),
        relations=[list(meta.triple(each)) for each in meta.relations],
        timeless_edges=meta.timeless_edges,
        time=_time(meta),
        ids=meta.ids,
        key_type=meta.key_type,
        typed_keys=meta.typed_keys,
        max_node_id=meta.max_node_id,
        decoder=meta.options.get("decoder"),
        columns_chosen=[_chosen(table) for table in meta.options.get("tables", ())],
        tables={name: _table(meta, name, table) for name, table in meta.tables.items()},
        binary_partitions=len(meta.deepgnn["partitions"]) if meta.deepgnn else 0,
        bytes={"parquet": parquet, "binary": binary, "total": parquet + binary},
    )


def _by_name(names: Sequence[str], counts: Sequence[int]) -> dict[str, int]:
    """The links of several tables may share a name."""
    totals = dict.fromkeys(names, 0)
    for name, count in zip(names, counts, strict=False):
        totals[name] += count
    return totals


def _time(meta: Meta) -> dict[str, Any] | None:
    if not meta.temporal:
        return None
    first, last = meta.time_span or (None, None)
    unit = meta.time_unit
    return {
        "unit": unit.unit,
        "tick": unit.value,
        "first": first,
        "last": last,
        "first_utc": None if first is None else moment_text(first, unit),
        "last_utc": None if last is None else moment_text(last, unit),
    }


def _chosen(table: Mapping[str, Any]) -> dict[str, Any]:
    names = ("kind", *_ROLES, *_ROLE_LISTS, *_SETTINGS)
    given = {name: table.get(name) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
        if value is not False and value not in (None, [], ())
    }


def _table(meta: Meta, name: str, table: TableMeta) -> dict[str, Any]:
    return {
        "rows": table.rows,
        "files": len(table.files),
        "bytes": sum(file.size for file in table.all_files),
        "schema": view_schema(meta, name),
        "features": list(map(_feature, table.features)),
        "labels": list(map(_feature, table.labels)),
    }


def _feature(feature: Feature) -> dict[str, Any]:
    types = None if feature.types is None else list(feature.types)
    return {"column": feature.column, "kind": feature.kind, "width": feature.width, "types": types}


def _dataset_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    tables = summary["tables"]
    yield "edges", f"{summary['num_edges']:,}{by_type(summary['edge_types'])}"
    yield "nodes", f"{summary['num_nodes']:,}{by_type(summary['node_types'])}"
    for name in ("node_events", "node_labels"):
        if name in tables:
            yield name.replace("_", " "), f"{tables[name]['rows']:,}"
    if rejects := summary["num_rejects"]:
        yield "rejected", f"{counted(rejects, 'row')}; SELECT * FROM rejects gives the reasons"
    always = summary["timeless_edges"]
    yield (
        "time",
        _time_text(summary["time"]) + f"; {counted(always, 'timeless edge')}" * bool(always),
    )
    yield "ids", _ids_text(summary)
    if summary["decoder"]:
        yield "decoder", str(summary["decoder"])
    chosen = summary["columns_chosen"]
    for number, table in enumerate(chosen[:_MOST_SOURCES]):
        yield "" if number else "columns", _chosen_text(table, name_kind=len(chosen) > 1)
    if len(chosen) > _MOST_SOURCES:
        yield "", f"and {counted(len(chosen) - _MOST_SOURCES, 'more table')}"
    for name, table in tables.items():
        for role in ("features", "labels"):
            if table[role]:
                label = f"{name.removesuffix('s').replace('_', ' ')} {role}"
                yield label, _features_text(table[role])
    for name, table in tables.items():
        columns = [f"{column} {kind}" for column, kind in table["schema"].items()]
        yield f"{name} view", shortened(columns, _MOST_COLUMNS)
    yield "partitions", _partitions_text(summary)
    yield "on disk", _bytes_text(summary["bytes"])


def by_type(counts: Mapping[str, int]) -> str:
    if is_untyped(counts):
        return ""
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    listed = shortened([f"{name}: {count:,}" for name, count in ranked])
    return f" in {counted(len(counts), 'type')} ({listed})"


def _time_text(time: Mapping[str, Any] | None) -> str:
    if time is None:
        return "none (a static graph)"
    unit = unit_text(time["unit"], time["tick"])
    if time["first"] is None:
        return f"no events ({unit})"
    if time["unit"] == "r" and (likely := unix_unit(time["first"], time["last"])):
        unit += f"; for Unix times, convert with --time-unit {likely}"
    if time["first_utc"] and time["last_utc"]:
        return f"{time['first_utc']} to {time['last_utc']} UTC ({unit})"
    return f"{time['first']} to {time['last']} ({unit})"


def _ids_text(summary: Summary) -> str:
    if summary["ids"] == "keep":
        return f"kept: the keys are the ids, up to {summary['max_node_id']:,}"
    spaces = ", one key space for each node type" if summary["typed_keys"] else ""
    return f"dense: 0 to {summary['max_node_id']:,}, made from {summary['key_type']} keys{spaces}"


def _chosen_text(table: Mapping[str, Any], *, name_kind: bool) -> str:
    parts = [f"{role}={table[role]}" for role in _ROLES if role in table]
    parts += [
        f"{role}=[{shortened(list(map(str, table[role])))}]"
        for role in _ROLE_LISTS
        if role in table
    ]
    if table.get("time_format") == "%Y-%m-%d":  # which takes a time of day too, and doesn't look it
        table = {**table, "time_format": "iso"}
    parts += [f"{name}={table[name]!r}" for name in _SETTINGS if name in table]
    return (f"{table['kind']}: " if name_kind else "") + ", ".join(parts)


def _features_text(features: Sequence[Mapping[str, Any]]) -> str:
    def described(feature: Mapping[str, Any]) -> str:
        if feature["kind"] != "dense":
            return f"{feature['column']} ({feature['kind']})"
        return feature["column"] + (f"[{feature['width']}]" if feature["width"] != 1 else "")

    return shortened(list(dict.fromkeys(map(described, features))))


def _partitions_text(summary: Summary) -> str:
    binary = summary["binary_partitions"]
    binaries = counted(binary, "DeepGNN partition") if binary else "no DeepGNN binaries"
    return f"{counted(summary['tables']['edges']['files'], 'Parquet file')} of edges, {binaries}"


def _bytes_text(sizes: Mapping[str, int]) -> str:
    total, parquet, binary = (format_size(sizes[part]) for part in ("total", "parquet", "binary"))
    return f"{total} (Parquet {parquet}, binaries {binary})" if sizes["binary"] else total


class DeepGNNSummary(Summary):
    """`path`, and the keys of `binary.mapped.summarize`."""

    def _title(self) -> str:
        return f"DeepGNN folder {self['path']}"

    def _lines(self) -> Iterator[tuple[str, str]]:
        for kind in ("edge", "node"):
            counts = {str(number): n for number, n in enumerate(self[f"{kind}_count_per_type"])}
            yield f"{kind}s", f"{self[f'{kind}_count']:,}{by_type(counts)}"
        watermark = self["watermark"]
        yield "time", "none (a static graph)" if watermark is None else f"watermark {watermark}"
        for kind in ("edge", "node"):
            slots = list(map(_slot_text, self[f"{kind}_slots"]))
            yield f"{kind} slots", shortened(slots, _MOST_SLOTS) or "none"
        yield "partitions", f"{self['partition_count']:,}"
        yield "for SQL", f"arrowgraph convert {self['path']} DEST --dtypes node.0=float32"


def summarize_folder(folder: str, version: int | str | None = None) -> Summary:
    try:
        return summarize(Snapshot.open(folder, version))
    except (DatasetError, NotFoundError):
        # Imported only now, so that a dataset's summary starts fast.
        from arrowgraph.binary import mapped as binaries
        from arrowgraph.reading.deepgnn_folder import is_deepgnn_folder

        path = absolute(locate(folder))
        if version is not None or not isinstance(path, Path):
            raise
        if is_dataset(path) or not is_deepgnn_folder(path):
            raise
    return DeepGNNSummary(path=str(path), **binaries.summarize(path))


def _slot_text(slot: Mapping[str, int]) -> str:
    least, most = slot["min_bytes"], slot["max_bytes"]
    size = counted(most, "byte") if least == most else f"{least:,} to {most:,} bytes"
    return f"{slot['slot']}: {size} in {counted(slot['rows'], 'row')}"
