"""Output files that appear whole or not at all, and replace nothing unasked."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from arrowgraph.exceptions import ArgumentError, ArrowGraphError, DestinationError, WriteError
from arrowgraph.storage.location import locate
from arrowgraph.storage.meta_file import META_NAME, is_dataset, read_meta, sync


@contextmanager
def new_file(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the block ends without an error."""
    if not isinstance(local := locate(path), Path):
        raise ArgumentError(f"{path} is in an object store. Write a local file, and upload that.")
    final = Path(os.path.realpath(local))
    scratch = final.with_name(f".arrowgraph-{uuid.uuid4().hex}")
    try:
        _check_free(path, final, overwrite)
        final.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        yield scratch
        sync(scratch)
        if not overwrite:
            # Unlike a rename, a link fails if the name was taken meanwhile. Not every file system
            # has links, so any failure leads back to the plain check.
            with suppress(OSError):
                os.link(scratch, final)
                return
        _check_free(path, final, overwrite)
        os.replace(scratch, final)
    except ArrowGraphError:
        raise
    except OSError as error:
        raise WriteError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _check_free(path: str | os.PathLike[str], final: Path, overwrite: bool) -> None:
    if not final.exists():
        return
    if not final.is_file():
        kind = "a folder" if final.is_dir() else "not an ordinary file"
        raise DestinationError(f"{path} is {kind}. Give the name of a file to write.")
    for folder in filter(is_dataset, final.parents[:2]):
        own = {META_NAME, *(file.path for file in read_meta(folder).files)}
        if final.relative_to(folder).as_posix() in own:
            raise DestinationError(
                f"{path} is a part of the dataset {folder}. Choose another name."
            )
    if not overwrite:
        raise DestinationError(
            f"{path} exists already. Choose another name, or replace it with --overwrite "
            "(overwrite=True)."
        )
