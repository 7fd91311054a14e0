"""Streams of chunks, whole or a file at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from arrowgraph.reading.files import expand
from arrowgraph.reading.source import ColumnRequest, Source

Notify = Callable[[str], None]
Stream = Callable[[Notify], Iterable[Any]]


@dataclass(frozen=True)
class Feed:
    """`whole` gives all chunks here. Each of `by_file`, if any, gives one file's, anywhere."""

    whole: Stream
    by_file: Callable[[], Sequence[Stream]] = tuple


def table_feed(source: Source, wanted: ColumnRequest) -> Feed:
    def stream(part: Source, plain: ColumnRequest, notify: Notify) -> Iterable[Any]:
        return part.chunks(replace(plain, notify=notify))

    plain = ColumnRequest(wanted.verbatim, wanted.numeric)
    return Feed(
        partial(stream, source, plain),
        lambda: [partial(stream, part, plain) for part in source.split(wanted)],
    )


def graph_record_feed(source: Source) -> Feed:
    from arrowgraph.reading.decoding.graph_records import graph_records

    def stream(part: Source, notify: Notify) -> Iterable[Any]:
        return graph_records(part)

    return Feed(
        partial(stream, source),
        lambda: [partial(stream, part) for part in source.split(ColumnRequest())],
    )


def decoder_feed(source: Any, files: Sequence[Path], decoder: Any, **options: Any) -> Feed:
    """`files` are those of `source`, if it is files; `options` go to `decode_records`."""
    from arrowgraph.reading.decoding.driver import decode_records

    def stream(records: Any, own: dict[str, Any], notify: Notify) -> Iterable[Any]:
        return decode_records(records, decoder, notify=notify, **options | own)

    alone = {"workers": 1, "insist": False}
    return Feed(
        partial(stream, list(files) or source, {}),
        lambda: [partial(stream, [file], alone) for file in files if file.is_file()],
    )


def names_files(source: Any) -> bool:
    """Whether a decoder's source is files: a list of strings may also be its lines."""
    if not (isinstance(source, list | tuple) and source):
        return isinstance(source, str | os.PathLike)
    if not isinstance(first := source[0], str):
        return isinstance(first, os.PathLike)
    try:
        return bool(re.fullmatch(r"[a-z][a-z0-9+]+://[^\t,]+", first) or expand(first))
    except (OSError, ValueError):
        return False
