"""Checked rows, in the one shape that every kind of source is brought to, and the bad ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.storage.features import take_rows
from arrowgraph.storage.graph_schema import Named
from arrowgraph.timedelta import TimeDeltaDG

# A type as the source gives it: a name, or the very number that it must keep.
TypeLabel = str | int

REJECTS = pa.schema([("file", pa.string()), ("row", pa.int64()), ("reason", pa.string())])
CORRECT_OR_SKIP = 'Correct it, or set such rows aside with --on-error skip (on_error="skip").'


@dataclass(frozen=True)
class Keyed:
    """How a table's rows are matched with stored ones: edges by the column `key`, nodes by theirs.

    `source` has the table's type names. `key` and `sequence` are among the user's columns.
    """

    source: tuple[str | None, ...]
    key: str | None
    sequence: str | None


@dataclass(frozen=True)
class Rows:
    """Rows of one chunk, bound for the dataset's table `table`.

    `own` has `row` (the place in the file), `type` (a position in `type_labels`) and, as the table
    needs them, `weight`, `time` and `removed_at`, the last two in ticks of `time_unit`. `keys` has
    the source and destination, or the one node, each as its key space and its int64 or string
    keys. `values` has the user's columns; `features`, `labels` and `categorical` name some of them.
    `time_optional` says that all times being 0 means "no times", as in DeepGNN. With
    `is_deletes`, there is only what `keyed` needs.

    Nodes may have `created_at` in `own`, and `links` from some of `values` to node types.
    `timeless` edges may stand beside timed rows. `named` has the table's columns in order, with
    an empty `stored` for those of `values`.
    """

    table: str
    own: pa.Table
    keys: Sequence[tuple[int, pa.Array]]
    type_labels: Sequence[TypeLabel]
    values: pa.Table = field(default_factory=lambda: pa.table({}))
    time_unit: TimeDeltaDG | None = None
    time_optional: bool = False
    features: Sequence[str] = ()
    labels: Sequence[str] = ()
    categorical: Sequence[str] = ()
    keyed: Keyed | None = None
    is_deletes: bool = False
    links: Mapping[str, str] = field(default_factory=dict)
    timeless: bool = False
    named: Sequence[Named] | None = None

    def only(self, chosen: np.ndarray) -> Rows:
        """The rows where `chosen` is true."""
        if chosen.all():
            return self
        rows = np.flatnonzero(chosen)
        return replace(
            self,
            own=take_rows(self.own, rows),
            keys=[(space, keys.take(rows)) for space, keys in self.keys],
            values=take_rows(self.values, rows),
        )


@dataclass(frozen=True)
class CheckedChunk:
    """What one chunk of a source came to. `from_records` says that it held graph records."""

    rows: Sequence[Rows]
    origin: str
    unit: str
    rejects: pa.Table
    from_records: bool = False
    notices: Sequence[str] = ()
    progress: float | None = None


class Screen:
    """Collects the bad rows of one chunk, each with the first reason found.

    `places` has each row's place in the file, and `good` is true for the rows not refused so far.
    `unread` are the rows that the reader has refused already.
    """

    def __init__(
        self, origin: str, unit: str, places: np.ndarray, unread: Sequence[tuple[int, str]] = ()
    ) -> None:
        self.origin, self.unit, self.places = origin, unit, places
        self.good = np.ones(len(places), bool)
        self._found = [REJECTS.empty_table()]
        if unread:
            rows, reasons = zip(*unread, strict=True)
            self._add(pa.array(rows, pa.int64()), pa.array(reasons, pa.string()))

    def refuse(self, bad: np.ndarray, reason: str, values: pa.Array | None = None) -> None:
        """Refuse the rows where `bad` is true. Given `values`, the reason ends with the row's."""
        if not (bad := bad & self.good).any():
            return
        reasons = pa.repeat(reason, int(bad.sum()))
        if values is not None:
            shown = values.filter(bad).cast(pa.string()).fill_null("nothing")
            reasons = pc.binary_join_element_wise(reasons, shown, " ")
        self.good &= ~bad
        self._add(pa.array(self.places[bad]), reasons)

    def refuse_each(self, positions: np.ndarray, reasons: Sequence[str]) -> None:
        new = self.good[positions]
        self.good[positions] = False
        self._add(pa.array(self.places[positions[new]]), pa.array(reasons, pa.string()).filter(new))

    def error(self, position: int, reason: str) -> InputError:
        """An error about one row that skipping must not hide."""
        return InputError(f"{self.origin}, {self.unit} {self.places[position]}: {reason}")

    def _add(self, rows: pa.Array, reasons: pa.Array) -> None:
        origin = self.origin.encode(errors="backslashreplace").decode()  # names need not be UTF-8
        self._found.append(pa.table([pa.repeat(origin, len(rows)), rows, reasons], schema=REJECTS))

    @property
    def rejects(self) -> pa.Table:
        return pa.concat_tables(self._found)


def settle(rejects: pa.Table, unit: str, skip_errors: bool) -> pa.Table:
    """One chunk's rejects in file order or, unless they are to be skipped, an error."""
    if not rejects.num_rows:
        return rejects
    rejects = rejects.take(np.argsort(rejects["row"].to_numpy(), kind="stable"))
    if skip_errors:
        return rejects
    file, row, reason = rejects.slice(0, 1).to_pylist()[0].values()
    raise InputError(f"{file}, {unit} {row}: {reason.rstrip('.')}. {CORRECT_OR_SKIP}")


def is_null(column: pa.Array) -> np.ndarray:
    if not column.null_count:
        return np.zeros(len(column), bool)
    return np.asarray(column.is_null())
