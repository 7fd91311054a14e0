"""`Edges` and `Nodes` from a TOML file. schemas/graph_toml.schema.json describes the same."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import ArrowGraphError, InputError, NotFoundError
from arrowgraph.reading.specs import SHARED_ARGUMENTS, Edges, Nodes
from arrowgraph.storage.location import Location, Remote, locate

_TABLES: dict[str, type[Edges] | type[Nodes]] = {"edges": Edges, "nodes": Nodes}


def read_spec_file(path: Location) -> list[Edges | Nodes]:
    """The file's tables, in its order. Their sources are relative to the file."""
    try:
        document = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {str(path)!r}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 TOML: {error}.") from None
    _check_keys(document, [*_TABLES, *SHARED_ARGUMENTS], str(path))
    shared = {name: value for name, value in document.items() if name not in _TABLES}
    specs = []
    for kind in (name for name in document if name in _TABLES):
        entries = document[kind] if isinstance(document[kind], list) else [document[kind]]
        for number, entry in enumerate(entries, 1):
            place = f"{path}, [[{kind}]] number {number}"
            if not isinstance(entry, dict):
                raise InputError(f"{place} must be a table with a source, not {entry!r}.")
            specs.append(_spec(_TABLES[kind], shared | entry, path.parent, place))
    if not specs:
        raise InputError(f"{path} has no [[edges]] or [[nodes]] table.")
    return specs


def _spec(
    cls: type[Edges] | type[Nodes], entry: dict[str, Any], folder: Location, place: str
) -> Edges | Nodes:
    _check_keys(entry, [item.name for item in fields(cls)], place)
    for name in ("source", *(["key"] if cls is Nodes else [])):
        if name not in entry:
            raise InputError(f'{place} needs a {name}: add the line {name} = "...".')
    sources = entry["source"] if isinstance(entry["source"], list) else [entry["source"]]
    if not all(isinstance(each, str) for each in sources):
        raise InputError(f"{place}: source must be a path or a list of paths, in quotes.")
    entry["source"] = [_beside(folder, each) for each in sources]
    try:
        return cls(**entry)
    except ArrowGraphError as error:
        raise InputError(f"{place}: {error}") from None


def _beside(folder: Location, source: str) -> str | Path:
    place = locate(source)
    if isinstance(place, Path) and not place.is_absolute():
        place = folder / place
    return place.uri if isinstance(place, Remote) else place


def _check_keys(table: Mapping[str, Any], allowed: Collection[str], place: str) -> None:
    for name in (name for name in table if name not in allowed):
        close = difflib.get_close_matches(name.lower(), allowed, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(allowed)}."
        raise InputError(f"{place}: unknown key {name!r}. {hint}")
