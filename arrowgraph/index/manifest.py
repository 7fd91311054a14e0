"""The record that publishes a folder of arrays, and the checks of its files against it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from arrowgraph.index.arrays import CHUNK_BYTES
from arrowgraph.storage.meta import DataFile

_FORMAT = b"index 2"
_FILE = "manifest"
# Up to here a file is checksummed on every opening. A larger one, only if it has been touched.
ALWAYS_CHECKED_BYTES = 32 << 20


@dataclass(frozen=True)
class Checkpoint:
    """The arrays as they were for a table's first `files` files.

    `sizes` are in bytes. `checksums` cover what was added since the checkpoint before.
    """

    files: int
    fingerprint: str
    sizes: dict[str, int]
    checksums: dict[str, str]
    notes: dict[str, Any]

    def covers_start_of(self, files: Sequence[DataFile]) -> bool:
        return self.fingerprint == fingerprint(files[: self.files])


@dataclass
class Manifest:
    """Arrays only ever grow, so every checkpoint stays readable."""

    folder: Path
    dataset_id: str
    version: int
    checkpoints: list[Checkpoint] = field(default_factory=list)
    stamps: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Manifest | None:
        """None if it is missing, damaged or of another format."""
        try:
            checksum, _, text = (folder / _FILE).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(text):
            return None
        stored = json.loads(text)
        stored["checkpoints"] = [Checkpoint(**each) for each in stored["checkpoints"]]
        return cls(folder, **stored)

    def publish(self) -> None:
        """Vouch for the files as they are now, in one step."""
        self.stamps = {name: self._stamp(name) for name in self.checkpoints[-1].sizes}
        stored = asdict(self)
        del stored["folder"]
        text = json.dumps(stored).encode()
        staged = self.folder / f"{_FILE}.new"
        staged.write_bytes(_checksum(text) + b"\n" + text)
        os.replace(staged, self.folder / _FILE)

    def checkpoint_for(self, files: Sequence[DataFile]) -> Checkpoint | None:
        wanted = fingerprint(files)
        return next((each for each in self.checkpoints if each.fingerprint == wanted), None)

    def is_untouched(self) -> bool:
        try:
            return all(self._stamp(name) == stamp for name, stamp in self.stamps.items())
        except OSError:
            return False

    def is_intact(self) -> bool:
        untouched = self.is_untouched()
        try:
            return all(
                (untouched and size > ALWAYS_CHECKED_BYTES) or self._has_its_checksums(name)
                for name, size in self.checkpoints[-1].sizes.items()
            )
        except OSError:
            return False

    def _has_its_checksums(self, name: str) -> bool:
        with open(self.folder / name, "rb") as file:
            for checkpoint in self.checkpoints:
                checksum = xxhash.xxh3_64()
                while left := checkpoint.sizes[name] - file.tell():
                    if not (data := file.read(min(left, CHUNK_BYTES // 16))):
                        return False
                    checksum.update(data)
                if checksum.hexdigest() != checkpoint.checksums[name]:
                    return False
        return True

    def _stamp(self, name: str) -> list[int]:
        status = (self.folder / name).stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def fingerprint(files: Sequence[DataFile]) -> str:
    """Of the files' contents: a restored dataset may reach one version number in two ways."""
    return xxhash.xxh3_128_hexdigest(repr([(file.rows, file.checksum) for file in files]).encode())


def _checksum(text: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(_FORMAT + text).encode()
