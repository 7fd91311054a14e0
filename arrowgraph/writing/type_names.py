"""The append-only lists of node and edge types."""

from collections.abc import Iterable

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.checked import TypeLabel
from arrowgraph.storage.meta import MAX_TYPES


class TypeNames:
    """A type's number is its place in `names`. `kind`, "node" or "edge", names the default type."""

    def __init__(self, kind: str, names: Iterable[str] = ()) -> None:
        self.kind = kind
        self._numbers = {name: number for number, name in enumerate(names)}
        self.names = list(self._numbers)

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

    def _add(self, name: str, origin: str) -> int:
        if "\0" in name:
            raise InputError(f"{origin}: the type {name!r} has a NUL character. Remove it.")
        if len(self.names) == MAX_TYPES:
            raise InputError(
                f"{origin}: there are more than {MAX_TYPES:,} {self.kind} types, which is the "
                "limit. Keep the type column as an ordinary one with --no-type (type=False)."
            )
        self._numbers[name] = len(self.names)
        self.names.append(name)
        return self._numbers[name]
