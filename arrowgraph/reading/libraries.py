"""Tables in formats that a library owns: Delta through deltalake, workbooks through calamine."""

from __future__ import annotations

import csv
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from arrowgraph._optional import require
from arrowgraph.exceptions import ArrowGraphError, InputError
from arrowgraph.reading.columnar import in_chunks, requested_places, tidy_schema
from arrowgraph.reading.files import natural_order
from arrowgraph.reading.source import Chunk, ColumnRequest, ReadOptions, Source, Spellings

_BATCH_ROWS = 8192
_READ_ANEW = "Convert the whole table again, with --overwrite (mode='overwrite')."


class DeltaSource(Source):
    """The live rows of a Delta table's newest version, as of the time when it was opened.

    `files` are its live data files, less those `without`, which were read earlier.
    """

    def __init__(self, folder: Path, options: ReadOptions, without: Collection[Path]) -> None:
        self._deltalake = require("deltalake", f"Reading the Delta table {folder}", "deltalake")
        self.name, self._chunk_bytes = str(folder), options.chunk_bytes
        with reporting_errors(folder, "a Delta table"):
            self._table = self._deltalake.DeltaTable(folder.absolute())
            try:
                self._dataset = self._table.to_pyarrow_dataset()
            except self._deltalake.exceptions.DeltaProtocolError:
                self._dataset = None  # deletion vectors and mapped columns need its own engine
            paths = self._table.get_add_actions().column("path").to_pylist()
            stored = pa.schema(self._table.schema().to_arrow())
        live = {folder / unquote(path) for path in paths}
        self.files = sorted(live - set(without), key=lambda path: natural_order(str(path)))
        self.schema = tidy_schema(stored, options, self.name, Spellings())
        inside = os.path.join(os.path.abspath(folder), "")
        earlier = {path for path in options.earlier.paths if path.startswith(inside)}
        if gone := earlier - set(map(os.path.abspath, live)):
            raise InputError(
                f"{folder}: rows that were taken in have since been deleted or rewritten (such as "
                f"those of {min(gone)}), so an append cannot tell which are new. {_READ_ANEW}"
            )
        if earlier and self._dataset is None:
            raise InputError(
                f"{folder} has deletion vectors or mapped columns, so an append cannot tell which "
                f"of its rows are new. {_READ_ANEW}"
            )

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        places = requested_places(self.schema, request)
        with reporting_errors(self.name, "a Delta table"):
            for table, rows in in_chunks(self._batches(), self.schema, self._chunk_bytes):
                yield Chunk(table.select(places), self.name, rows)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if self._dataset is None:
            # One partition, so that the order of the rows, and so the ids, are the same each time.
            engine = self._deltalake.QueryBuilder({"datafusion.execution.target_partitions": "1"})
            rows = engine.register("source", self._table).execute("SELECT * FROM source")
            yield from pa.RecordBatchReader.from_stream(rows)
            return
        from pyarrow.dataset import ParquetFragmentScanOptions

        streamed = ParquetFragmentScanOptions(
            use_buffered_stream=True,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        fragments = {Path(self.name, each.path): each for each in self._dataset.get_fragments()}
        for path in self.files:
            yield from fragments[path].to_batches(
                self._dataset.schema,
                batch_size=_BATCH_ROWS,
                batch_readahead=1,
                fragment_scan_options=streamed,
            )


def csv_options(options: ReadOptions) -> dict[str, Any]:
    """How to read what `write_sheet` writes."""
    return {
        "delimiter": ",",
        "encoding": "utf-8",
        "escape": None,
        "comments": bool(options.comments),
    }


def write_sheet(path: Path, target: Path, options: ReadOptions) -> list[str]:
    """Write a workbook's sheet as CSV, whose reader finds header and types; give any notices."""
    calamine = require("python_calamine", f"Reading the workbook {path}", "python-calamine")
    with reporting_errors(path, "a workbook"), path.open("rb") as file:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        shown = [
            each.name
            for each in workbook.sheets_metadata
            if each.visible == calamine.SheetVisibleEnum.Visible
            and each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        name = options.sheet or next(iter(shown), None)
        if name not in workbook.sheet_names:
            sheets = ", ".join(map(repr, workbook.sheet_names))
            raise InputError(f"{path} has no sheet {name!r}. Give one of {sheets} with sheet=.")
        sheet = workbook.get_sheet_by_name(name)
    with target.open("w", encoding="utf-8", errors="replace", newline="") as file:
        rows = sheet.iter_rows() if sheet.height else ()
        decimal = options.decimal or "."
        csv.writer(file).writerows([_cell_text(cell, decimal) for cell in row] for row in rows)
    if options.sheet or not (others := [each for each in shown if each != name]):
        return []
    return [
        f"{path}: the sheet {name!r} is read, and not {', '.join(map(repr, others[:10]))}. "
        "--sheet (sheet=) chooses another."
    ]


def _cell_text(cell: Any, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A workbook has only floats, so the key 7 arrives as 7.0.
    if cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    text = repr(cell)
    text += "0" * (text[-4:-3] == "." and "e" not in text)  # 1.234 might pass for a thousand
    return text.replace(".", decimal)


@contextmanager
def reporting_errors(origin: object, what: str) -> Iterator[None]:
    try:
        yield
    except (ArrowGraphError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own, and lets built-in ones out
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise InputError(f"Cannot read {origin} as {what} ({cause}).") from error
