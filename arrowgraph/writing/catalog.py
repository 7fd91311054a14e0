"""What a dataset remembers of its sources: an append repeats neither arguments nor files."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.mirror import Mirror
from arrowgraph.reading.rows.checked import TypeLabel
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.storage.files import checksum
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.meta import MAX_TYPES, Meta
from arrowgraph.storage.views import OWN_COLUMNS
from arrowgraph.timedelta import TimeDeltaDG

Entry = Mapping[str, Any]
Stored = Mapping[str, Any]

_TYPE_NAMES = ("edge_type", "src_type", "dst_type", "node_type")
_KEY_COLUMNS = ("src", "dst", "key")
_MAY_COME_LATER = ("row_key", "sequence", "deleted", "created_at")
_DETECTED_DECIMAL = "detected_decimal"


class Catalog:
    """The types, key spaces and arguments of a version in the making, which its sources add to.

    `base` is the version that an append continues, and `options` are a new dataset's. In
    `declared_spaces`, only the nodes that a row declares count as declared.
    """

    def __init__(self, base: Meta | None, options: Mapping[str, Any]) -> None:
        self.base = base
        self.options = dict(base.options if base else options)
        self.tables: list[Stored] = list(self.options.get("tables", ()))
        self.node_types = TypeNames("node", base.node_types if base else ())
        links = {each.type for each in base.relations if each.link} if base else set()
        self.edge_types = TypeNames("edge", base.edge_types if base else (), links)
        self.has_created_at = bool(base and base.has_created_at)
        self.typed_keys = bool(base and base.typed_keys)
        self.from_records: bool = self.options.get("from_records", False)
        self.declared_spaces: set[int] = set(self.options.get("declared_spaces", ()))
        self.sources = list(base.sources if base else ())
        self.split = base.split if base else None
        self.row_keys = {
            table: list(base.tables[table].row_keys if base else ()) for table in ("edges", "nodes")
        }

    def own_columns(self, table: str) -> tuple[str, ...]:
        """The names that no column of the user's can keep."""
        return (*OWN_COLUMNS[table], *[CREATED_AT] * (table == "nodes" and self.has_created_at))

    def stored_options(self) -> dict[str, Any]:
        return self.options | {
            "tables": self.tables,
            "from_records": self.from_records,
            "declared_spaces": sorted(self.declared_spaces),
        }


class TypeNames:
    """A type's number is its place in `names`. `kind`, "node" or "edge", names the default type.

    The types `links` belong to one foreign key each, so their names may repeat and find nothing.
    """

    def __init__(self, kind: str, names: Iterable[str] = (), links: Collection[int] = ()) -> None:
        self.kind, self.names, self.links = kind, list(names), set(links)
        self._numbers = {name: n for n, name in enumerate(self.names) if n not in self.links}

    def number(self, label: TypeLabel, origin: str) -> int:
        """A name gets the next free number. A number stays what it is, as DeepGNN needs."""
        if isinstance(label, str):
            return self._numbers[label] if label in self._numbers else self._add(label, origin)
        while len(self.names) <= label and str(len(self.names)) not in self._numbers:
            self._add(str(len(self.names)), origin)
        if label >= len(self.names) or self.names[label] not in (str(label), self.kind):
            raise InputError(
                f"{origin}: {self.kind} type {label} is given as a number, but other types have "
                f"names ({', '.join(map(repr, self.names[:5]))}). Use names for all, or numbers."
            )
        return label

    def default(self) -> int:
        """The type of rows that have none."""
        return 0 if self.names else self._add(self.kind, "")

    def add_link(self, name: str) -> int:
        self.links.add(number := self._append(name, "links"))
        return number

    def _add(self, name: str, origin: str) -> int:
        self._numbers[name] = self._append(name, origin)
        return self._numbers[name]

    def _append(self, name: str, origin: str) -> int:
        if "\0" in name:
            raise InputError(f"{origin}: the type {name!r} has a NUL character. Remove it.")
        if len(self.names) == MAX_TYPES:
            raise InputError(
                f"{origin}: there are more than {MAX_TYPES:,} {self.kind} types, which is the "
                "limit. Keep the type column as an ordinary one with --no-type (type=False)."
            )
        self.names.append(name)
        return len(self.names) - 1


def to_stored(spec: Edges | Nodes) -> dict[str, Any]:
    stored = {"kind": _kind(spec), **spec._given()}
    if isinstance(spec.time_unit, TimeDeltaDG):
        stored["time_unit"] = asdict(spec.time_unit)
    return stored


def remember(tables: list[Stored], spec: Edges | Nodes, decimal: str) -> None:
    """Add `spec` to `tables` unless it continues one. `decimal` is the mark that its files had."""
    stored = to_stored(spec)
    if identity(stored) not in map(identity, tables):
        tables.append(stored | ({_DETECTED_DECIMAL: decimal} if decimal == "," else {}))
    for place, each in enumerate(tables):
        if identity(each) == identity(stored):
            later = {name: stored[name] for name in _MAY_COME_LATER if stored.get(name)}
            if "links" in stored:
                later["links"] = each.get("links", {}) | stored["links"]
            tables[place] = {**each, **later}


def usual_decimal(tables: Sequence[Stored], spec: Edges | Nodes) -> str | None:
    """After a file with `1.234,5`, the `1.234` of the next is no fraction."""
    same = (each for each in tables if identity(each) == identity(to_stored(spec)))
    return next((each.get(_DETECTED_DECIMAL) for each in same), None)


def identity(stored: Stored) -> list[Any]:
    """What makes two tables the same table of the graph."""
    if stored["kind"] == "nodes" and stored.get("time"):
        kind = (
            "node_labels" if stored.get("label") and not stored.get("features") else "node_events"
        )
    else:
        kind = stored["kind"]
    return [kind, *(stored.get(name) for name in _TYPE_NAMES)]


def use_of(stored: Stored) -> list[Any]:
    """What a file was read as. One file may give, say, edges in both directions."""
    return [
        *identity(stored),
        *(stored[name] for name in (*_KEY_COLUMNS, "sheet") if name in stored),
    ]


def with_stored(spec: Edges | Nodes, tables: Sequence[Stored], *, plain: bool) -> Edges | Nodes:
    """`spec` with what it leaves out taken from the stored table that it continues, if any.

    A `plain` source, one not given as `Edges`, always continues an edge table.
    """
    given = to_stored(spec)
    same_kind = [each for each in tables if each["kind"] == given["kind"]]
    if isinstance(spec, Nodes):
        same_kind = [each for each in same_kind if identity(each)[0] == identity(given)[0]]
    matching = [each for each in same_kind if _agree(each, given, _TYPE_NAMES)]
    if len(matching) > 1:
        matching = [each for each in matching if _agree(each, given, _KEY_COLUMNS)] or matching
    if plain and len(matching := matching or same_kind) > 1:
        names = ", ".join(repr(each.get("edge_type")) for each in matching)
        raise ArgumentError(
            f"The dataset was made from several edge tables ({names}). Say which one these rows "
            "continue with --edge-type (edge_type=), or pass Edges(...) or a TOML file."
        )
    if len(matching) != 1:
        return spec
    own = given.keys() | spec._emptied()
    inherited = {name: value for name, value in matching[0].items() if name not in own}
    inherited.pop(_DETECTED_DECIMAL, None)
    if "links" in given:  # a link stays one
        named = {str(name).casefold() for name in given["links"]}
        earlier = matching[0].get("links", {}).items()
        inherited["links"] = {k: to for k, to in earlier if k.casefold() not in named}
        inherited["links"] |= given["links"]
    if "edge_type" in given:
        inherited.pop("type", None)
    elif given.get("type", False) is not False:
        inherited.pop("edge_type", None)
    elif not _agree(matching[0], given, ("src_type", "dst_type")):
        inherited.pop("edge_type", None)  # edges between other node types are of another type
    if "time_unit" in inherited:
        inherited["time_unit"] = TimeDeltaDG(**inherited["time_unit"])
    return replace(spec, **inherited)


def node_types_of(spec: Edges | Nodes) -> list[str | None]:
    return [spec.src_type, spec.dst_type] if isinstance(spec, Edges) else [spec.node_type]


def links_of(spec: Edges | Nodes) -> Mapping[Any, str]:
    return getattr(spec, "links", None) or {}


def check_link_targets(specs: Sequence[Edges | Nodes], base: Meta | None) -> None:
    known = [
        *(base.node_types if base else ()),
        *(n for spec in specs for n in node_types_of(spec)),
    ]
    for spec in specs:
        for column, to in links_of(spec).items():
            if to not in known:
                raise ArgumentError(
                    f"links points {column!r} at the node type {to!r}, which no table has. The "
                    f"types are: {', '.join(map(repr, dict.fromkeys(known)))}. Correct the name, "
                    "or add that table, even an empty one."
                )


def with_node_types(specs: Sequence[Edges | Nodes], base: Meta | None) -> list[Edges | Nodes]:
    """Either no table names a node type or all do. Where there is only one, it is filled in."""
    if any(len({name is None for name in node_types_of(spec)}) > 1 for spec in specs):
        raise ArgumentError("Give both src_type and dst_type, or neither.")
    named = {name for spec in specs for name in node_types_of(spec) if name is not None}
    if any(map(links_of, specs)) and not (named or (base and base.typed_keys)):
        raise ArgumentError("links point at node types, so give each Nodes its node_type.")
    if base is not None:
        if named and not base.typed_keys:
            raise ArgumentError(
                "The dataset's nodes share one key space, so an append cannot name node types. "
                "Leave them out, or convert all the tables again with --overwrite."
            )
        named |= set(base.node_types if base.typed_keys else ())
    if not named or all(None not in node_types_of(spec) for spec in specs):
        return list(specs)
    if len(named) > 1:
        raise ArgumentError(
            f"There are several node types ({', '.join(map(repr, sorted(named)))}), so each Edges "
            "needs src_type and dst_type, and each Nodes a node_type. On the command line, a "
            "table of nodes goes in a TOML file."
        )
    (only,) = named
    return [
        replace(spec, src_type=only, dst_type=only)
        if isinstance(spec, Edges)
        else replace(spec, node_type=only)
        for spec in specs
    ]


def _kind(spec: Edges | Nodes) -> str:
    return "edges" if isinstance(spec, Edges) else "nodes"


def _agree(stored: Stored, given: Stored, names: Sequence[str]) -> bool:
    return all(stored.get(name) == given[name] for name in names if name in given)


class Ledger:
    """`entries` has the dataset's files, and `admit` adds to it."""

    def __init__(self, entries: list[Entry], mirror: Mirror, notify: Callable[[str], None]) -> None:
        self._entries, self._mirror, self._notify = entries, mirror, notify
        self._earlier = list(entries)

    def admit(
        self, files: Sequence[Path], use: Sequence[Any], *, keyed: bool = False, again: bool = False
    ) -> list[Path]:
        """Record `files` as read for `use`, and give back those that were, by their content.

        Rows that are `keyed` come to no harm by arriving twice. With `again`, none is given back.
        """
        same_use = [entry for entry in self._earlier if entry["use"] == list(use)]
        by_path = {entry["path"]: entry for entry in same_use}
        partitions = defaultdict(list)
        for entry in same_use:
            partitions[entry["checksum"]].append(_partition(entry))
        repeats, changed = [], []
        for file in filter(Path.is_file, files):
            try:
                path = self._mirror.reword(os.path.abspath(file))
                entry = _entry(file, path, by_path.get(path), may_grow=keyed)
            except OSError as error:
                raise InputError(f"Cannot read {file}: {error.strerror}.") from error
            if any(_partition(entry) <= each for each in partitions[entry["checksum"]]):
                repeats += [] if again else [file]
            else:
                self._entries.append({**entry, "use": list(use)})
                changed += [file] if path in by_path and not keyed else []
        if changed:
            self._notify(
                f"{_subject(changed)} in the dataset with other content. The new rows are added "
                "and the old ones stay, so for a correction, use --row-key and --upsert, or "
                "convert again with --overwrite."
            )
        if repeats:
            self._notify(f"{_subject(repeats)} already in the dataset, and skipped.")
        return repeats


def _subject(files: Sequence[Path]) -> str:
    return f"{files[0]} and {len(files) - 1:,} more files are" if files[1:] else f"{files[0]} is"


def _partition(entry: Entry) -> set[str]:
    """Folders like `day=2` become columns, so equal bytes under another one are other rows."""
    return {name for name in Path(entry["path"]).parent.parts if "=" in name}


def _entry(file: Path, path: str, before: Entry | None, *, may_grow: bool) -> Entry:
    status = file.stat()
    entry = {"path": path, "size": status.st_size, "modified": status.st_mtime_ns}
    if before is not None:
        if entry.items() <= before.items():
            return before  # so that a nightly glob does not read all the old files again
        grown = 0 < before["size"] < status.st_size and not may_grow
        if grown and checksum(file, before["size"]) == before["checksum"]:
            raise InputError(
                f"{file} has grown since it was taken in, so its first rows are in the dataset "
                "already. Append only the new rows, from a file of their own, or use --overwrite."
            )
    return {**entry, "checksum": checksum(file)}
