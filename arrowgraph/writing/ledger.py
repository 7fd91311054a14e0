"""The files that a dataset has taken in, so that an append can be run again."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import InputError
from arrowgraph.reading.mirror import Mirror
from arrowgraph.storage.files import checksum

Entry = Mapping[str, Any]


class Ledger:
    """`entries` has the dataset's files, and `admit` adds to it."""

    def __init__(self, entries: list[Entry], mirror: Mirror, notify: Callable[[str], None]) -> None:
        self._entries, self._mirror, self._notify = entries, mirror, notify
        self._earlier = list(entries)

    def admit(self, files: Sequence[Path], use: Sequence[Any]) -> list[Path]:
        """Record `files` as read for `use`, and give back those that were, by their content."""
        same_use = [entry for entry in self._earlier if entry["use"] == list(use)]
        by_path = {entry["path"]: entry for entry in same_use}
        partitions = defaultdict(list)
        for entry in same_use:
            partitions[entry["checksum"]].append(_partition(entry))
        repeats, changed = [], []
        for file in filter(Path.is_file, files):
            try:
                path = self._mirror.reword(os.path.abspath(file))
                entry = _entry(file, path, by_path.get(path))
            except OSError as error:
                raise InputError(f"Cannot read {file}: {error.strerror}.") from error
            if any(_partition(entry) <= each for each in partitions[entry["checksum"]]):
                repeats.append(file)
            else:
                self._entries.append({**entry, "use": list(use)})
                changed += [file] if path in by_path else []
        if changed:
            self._notify(
                f"{_subject(changed)} in the dataset with other content. The new rows are added "
                "and the old ones stay, so for a correction, convert again with --overwrite."
            )
        if repeats:
            self._notify(f"{_subject(repeats)} already in the dataset, and skipped.")
        return repeats


def _subject(files: Sequence[Path]) -> str:
    return f"{files[0]} and {len(files) - 1:,} more files are" if files[1:] else f"{files[0]} is"


def _partition(entry: Entry) -> set[str]:
    """Folders like `day=2` become columns, so equal bytes under another one are other rows."""
    return {name for name in Path(entry["path"]).parent.parts if "=" in name}


def _entry(file: Path, path: str, before: Entry | None) -> Entry:
    status = file.stat()
    entry = {"path": path, "size": status.st_size, "modified": status.st_mtime_ns}
    if before is not None:
        if entry.items() <= before.items():
            return before  # so that a nightly glob does not read all the old files again
        grown = 0 < before["size"] < status.st_size
        if grown and checksum(file, before["size"]) == before["checksum"]:
            raise InputError(
                f"{file} has grown since it was taken in, so its first rows are in the dataset "
                "already. Append only the new rows, from a file of their own, or use --overwrite."
            )
    return {**entry, "checksum": checksum(file)}
