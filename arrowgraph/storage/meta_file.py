"""Reading and replacing meta.json."""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import ArrowGraphError, DatasetError, FormatVersionError, NotFoundError
from arrowgraph.storage.files import sync
from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import FORMAT_VERSION, Meta

META_NAME = "meta.json"


def is_dataset(folder: Location) -> bool:
    """Whether `folder` has a meta.json of ours, of any format version."""
    try:
        return "arrowgraph" in _document(folder, _read_bytes(folder))
    except (NotFoundError, DatasetError):
        return False


def read_meta(folder: Location) -> Meta:
    return _parse(folder, _read_bytes(folder))


def read_identity(folder: Location) -> tuple[str, int, int]:
    """The present `dataset_id`, `base_version` and `version`. It is cheap to ask again."""
    return _identity(folder, _read_bytes(folder))


@lru_cache(maxsize=4)
def _identity(folder: Location, data: bytes) -> tuple[str, int, int]:
    meta = _parse(folder, data)
    return meta.dataset_id, meta.base_version, meta.version


def _parse(folder: Location, data: bytes) -> Meta:
    document, path = _document(folder, data), folder / META_NAME
    if "arrowgraph" not in document:
        if "binary_data_version" in document:
            raise DatasetError(
                f"{folder} holds DeepGNN binaries but no Parquet. Make a dataset of it with: "
                f"arrowgraph convert {folder} DEST --dtypes node.0=float32 (one dtype a feature "
                "slot; slots without one are kept as bytes)."
            )
        raise DatasetError(f"{folder} is not a dataset: its {META_NAME} is another program's.")
    try:
        written = document["arrowgraph"]["format_version"]
        if written > FORMAT_VERSION:
            raise FormatVersionError(
                f"{folder} is in format version {written}, and this arrowgraph reads up to "
                f"version {FORMAT_VERSION}. Upgrade arrowgraph to open it."
            )
        meta = Meta.from_json(document)
        _check(meta)
    except FormatVersionError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        raise _damaged(path, f"{type(error).__name__}: {error}") from error
    return meta


def encode(document: Any) -> bytes:
    return json.dumps(document).encode()  # an indent would give up the C encoder


def write_json(path: Path, document: Any, *, via: Path) -> None:
    """Replace `path` in one step, durably. `via` is a scratch path on the same file system."""
    with via.open("wb") as file:
        file.write(encode(document))
        file.flush()
        os.fsync(file.fileno())
    os.replace(via, path)
    sync(path.parent)


def _read_bytes(folder: Location) -> bytes:
    path = folder / META_NAME
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        if not isinstance(folder, Path):
            cause = f"has no {META_NAME}."
        elif folder.is_file():
            cause = f"is a file. Make a dataset of it with: arrowgraph convert {folder} DEST"
        else:
            cause = f"has no {META_NAME}." if folder.is_dir() else "does not exist."
        raise NotFoundError(f"No dataset here: {folder} {cause}") from None
    except ArrowGraphError:
        raise
    except OSError as error:
        raise _damaged(path, str(error)) from error


def _document(folder: Location, data: bytes) -> dict[str, Any]:
    path = folder / META_NAME
    try:
        document = json.loads(data)
    except ValueError as error:
        raise _damaged(path, str(error)) from error
    if not isinstance(document, dict):
        raise _damaged(path, "it is not a JSON object")
    return document


def _check(meta: Meta) -> None:
    for table in ("edges", "nodes"):
        if not meta.tables[table].files:
            raise ValueError(f"it lists no file of {table}")
    for name in meta.tables.keys() - {"edges", "nodes", "node_events", "node_labels", "rejects"}:
        raise ValueError(f"it lists an unknown table {name!r}")
    for file in meta.files:
        # An overwrite deletes the listed files, so none may lie elsewhere.
        if Path(file.path).is_absolute() or ".." in Path(file.path).parts:
            raise ValueError(f"it lists {file.path!r}, which is outside the dataset")


def _damaged(path: Location, cause: str) -> DatasetError:
    return DatasetError(
        f"{path} cannot be read ({cause}). Restore it, or convert the source again."
    )
