"""Pickles a decoder with all that it reaches: its attributes, closures and a script's globals."""

import io
import linecache
import os
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle


def pickled(decoder: Any) -> bytes:
    """The same bytes for as long as the decoder does not change."""
    stream = io.BytesIO()
    _Pickler(stream).dump(decoder)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    """cloudpickle drops the name of a function's file, which a worker's traceback needs."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        name = value.co_filename
        cell = None if os.path.exists(name) else "".join(linecache.getlines(name))
        return _rebuild_code, (*self.dispatch_table[CodeType](value), name, cell)


def _rebuild_code(
    make: Callable[..., CodeType], arguments: tuple[Any, ...], name: str, cell: str | None
) -> CodeType:
    """`cell` is the source of code that has no file, as in a notebook."""
    if cell:
        linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
    return make(*arguments).replace(co_filename=name)
