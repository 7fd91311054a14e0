"""JSON files as one typed table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading import limits
from arrowgraph.reading.cells import text_buffers, tidy
from arrowgraph.reading.json.documents import STRING_MARK, Document, document_blocks, find_document
from arrowgraph.reading.json.records import Parsed, RecordParser
from arrowgraph.reading.lines import Block, read_blocks
from arrowgraph.reading.source import Chunk, ReadOptions, Spellings, given_names, unique_names
from arrowgraph.reading.text_source import Leaf, TextSource


class JsonSource(TextSource[Document | None]):
    """Opening one reads all of it, as any record may bring a new column."""

    columns_come_late = True
    takes = frozenset({"names", "encoding", "decimal"})

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        documents = {path: self._document(path, options.encoding) for path in files}
        self._spellings = Spellings()
        super().__init__(documents, options, options.decimal or ".")
        if not self.schema:
            raise InputError(self.traits.advice or f"{self.name} has no records.")

    def _document(self, path: Path, encoding: str | None) -> Document | None:
        return find_document(path, encoding)

    def _text_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        origin, by_line = str(path), self._forms[path] is None
        parser = RecordParser(origin, by_line, block_bytes, path.stat().st_size)
        names: dict[str, str] = {}
        for parsed in parser.parse_all(self._blocks(path, block_bytes, notify)):
            if pa.types.is_struct(parsed.records.type):
                yield self._from_objects(parsed, names, origin)
            else:
                yield self._from_arrays(parsed, names, origin)

    def _blocks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Block]:
        origin, document, encoding = str(path), self._forms[path], self._options.encoding
        chunk_bytes = self._options.chunk_bytes
        if document is not None:
            if document.field:
                notify(f"{origin}: the rows are those of its list {document.field!r}.")
            yield from document_blocks(path, document, encoding, block_bytes, chunk_bytes, notify)
            return
        for block in read_blocks(path, origin, encoding, block_bytes, notify):
            # Only a block's first line can be longer than the block's usual size.
            end = block.data.find(b"\n")
            limits.check_json_record(block.data, end, chunk_bytes, origin, block.first_line)
            yield block

    def _cells(self, leaf: Leaf) -> pa.StringArray:
        return tidy(leaf.cells.cast(pa.string()))

    def _has_strings(self, leaf: Leaf) -> bool:
        text = text_buffers(leaf.cells.drop_null())[1]
        return bool((text == ord(STRING_MARK)).any())  # numbers have no spaces

    def _from_objects(self, parsed: Parsed, names: dict[str, str], origin: str) -> Chunk:
        """`names` has the column of each key that the file has had so far."""
        keys = parsed.records.type.names
        if keys and self._options.names is not None:
            raise ArgumentError(f"The objects of {origin} name their fields, so leave out names=.")
        if not names.keys() >= set(keys):
            seen = list(dict.fromkeys([*names, *keys]))
            names.update(zip(seen, self._spellings.align(unique_names(seen, origin)), strict=True))
        columns = {
            names[key]: _unmarked(column)
            for key, column in zip(keys, parsed.records.flatten(), strict=True)
        }
        if not columns:
            rejects = [(line, "the record is empty") for line in parsed.lines.tolist()]
            return Chunk(pa.table({}), origin, parsed.lines[:0], "line", parsed.rejects + rejects)
        return Chunk(pa.table(columns), origin, parsed.lines, "line", parsed.rejects)

    def _from_arrays(self, parsed: Parsed, names: dict[str, str], origin: str) -> Chunk:
        """Items are columns by position, and the first record says how many."""
        widths = pc.list_value_length(parsed.records).to_numpy()
        if not names:
            given, count = self._options.names, int(widths[0])
            self.named = given is not None
            columns = given_names(given or [""] * count, count, origin)
            names.update(zip(columns, columns, strict=True))
        fits = widths == len(names)
        rejects = [
            (line, f"expected {len(names)} items, found {width}")
            for line, width in zip(parsed.lines[~fits].tolist(), widths[~fits], strict=True)
        ]
        items = _unmarked(parsed.records.filter(fits).flatten())
        table = pa.table(
            {
                name: items.take(np.arange(at, len(items), len(names)))
                for at, name in enumerate(names)
            }
        )
        return Chunk(table, origin, parsed.lines[fits], "line", rejects)


def _unmarked(array: pa.Array) -> pa.Array:
    """With the true names of nested fields. Parquet cannot hold an object that has none."""
    mask = array.is_null() if array.null_count else None
    if pa.types.is_list(array.type) and pa.types.is_nested(array.type.value_type):
        return pa.ListArray.from_arrays(array.offsets, _unmarked(array.values), mask=mask)
    if not pa.types.is_struct(array.type):
        return array
    if not array.type.num_fields:
        return pa.nulls(len(array))
    names = unique_names(array.type.names, "an object")
    return pa.StructArray.from_arrays(list(map(_unmarked, array.flatten())), names, mask=mask)
