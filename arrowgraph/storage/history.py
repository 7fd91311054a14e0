"""Which versions a dataset keeps, and their tags, as frozen values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime, timedelta
from numbers import Integral
from typing import Any

from arrowgraph.exceptions import ArgumentTypeError, NotFoundError, StaleDatasetError
from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import Meta


@dataclass(frozen=True)
class Version:
    """A kept version, whose `Meta` is in `file`. Format 1 recorded no `time` or `operation`.

    `erasures` counts how often its files were replaced by cleaned ones.
    """

    version: int
    file: str
    num_edges: int
    num_nodes: int
    operation: str | None = None
    time: str | None = None
    superseded: str | None = None
    erasures: int = 0

    @classmethod
    def of(cls, meta: Meta, file: str, **more: Any) -> Version:
        rows = meta.tables["edges"].rows, meta.tables["nodes"].rows
        return cls(meta.version, file, *rows, **more)

    def erased(self, meta: Meta, file: str) -> Version:
        times = {"time": self.time, "superseded": self.superseded}
        return Version.of(meta, file, operation=self.operation, erasures=self.erasures + 1, **times)


@dataclass(frozen=True)
class History:
    """The state after the commit with the number `commit`, which the writer `token` made.

    A tag or a vacuum is a commit too, but makes no version. `versions` ascend, and `first` is
    the one that began this dataset.
    """

    commit: int
    token: str
    first: int
    versions: tuple[Version, ...]
    tags: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """Whether every version of this dataset is still kept."""
        kept, are_known = len(self.versions), self.versions[0].time is not None
        return are_known and kept == self.versions[-1].version - self.first + 1

    def get(self, number: int) -> Version | None:
        return next((each for each in reversed(self.versions) if each.version == number), None)

    def find(self, version: int | str, folder: Location) -> Version:
        """The kept version with this number or tag. The error says why there is none."""
        if isinstance(version, str):
            if version not in self.tags:
                known = f"Its tags are {sorted(self.tags)}." if self.tags else "It has no tags."
                hint = " Give a version's number as an int." * version.isdecimal()
                raise NotFoundError(f"{folder} has no tag {version!r}. {known}{hint}")
            version = self.tags[version]
        if isinstance(version, bool) or not isinstance(version, Integral):
            raise ArgumentTypeError(f"A version is a number or a tag's name, not {version!r}.")
        if found := self.get(int(version)):
            return found
        newest, listing = self.versions[-1].version, f"`arrowgraph versions {folder}` lists"
        if not 1 <= version <= newest:
            raise NotFoundError(
                f"{folder} has no version {version}: its newest is {newest}, and {listing} all."
            )
        if version >= self.first:
            cause = "was vacuumed. A tag keeps a version from that"
        elif self.versions[0].time is None:
            cause = "is from before the dataset kept its history"
        else:
            cause = "was removed by an overwrite"
        raise StaleDatasetError(f"Version {version} of {folder} {cause}; {listing} the kept ones.")

    def with_version(self, new: Version) -> History:
        *older, last = self.versions
        return replace(self, versions=(*older, replace(last, superseded=new.time), new))

    def vacuumed(self, keep: timedelta) -> History:
        """Without the untagged versions that were superseded longer ago than `keep`."""
        present, tagged = datetime.now(UTC), set(self.tags.values())

        def stays(version: Version) -> bool:
            if version.superseded is None or version.version in tagged:
                return True
            # Another writer's clock may be ahead of ours.
            return max(present - datetime.fromisoformat(version.superseded), timedelta(0)) < keep

        return replace(self, versions=tuple(filter(stays, self.versions)))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "versions": [vars(each) for each in self.versions]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> History:
        known = {item.name for item in fields(Version)}
        versions = tuple(
            Version(**{key: each[key] for key in known & each.keys()})
            for each in stored["versions"]
        )
        if not versions:
            raise ValueError("it lists no version")
        return cls(
            int(stored["commit"]), stored["token"], stored["first"], versions, dict(stored["tags"])
        )


def now() -> str:
    return datetime.now(UTC).isoformat()
