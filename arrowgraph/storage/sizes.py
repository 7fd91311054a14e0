"""Byte counts as people write them."""

import re

from arrowgraph.exceptions import ArgumentError

_PREFIXES = "KMGT"


def parse_size(size: int | str) -> int:
    """Bytes in `"2GB"` (powers of 1000), `"512 MiB"` (powers of 1024) or a plain count."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if match is None or float(match[1]) == 0:
        raise ArgumentError(f"{size!r} is not a size. Write it like '2GB' or '512MiB'.")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, len(_PREFIXES))
    return f"{size / 1000**power:.1f} {_PREFIXES[power - 1]}B" if power else f"{size} B"
