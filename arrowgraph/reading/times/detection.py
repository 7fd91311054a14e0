"""Reading a text column in one spelling, and finding out which spelling it has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.times.formats import ISO, DateSpelling, NumberSpelling
from arrowgraph.reading.times.parsed import Group, Times, groups_of

Spelling = NumberSpelling | DateSpelling

_FORMATS = (
    ISO,
    *("%Y/%m/%d", "%Y.%m.%d", "%Y. %m. %d.", "%Y年%m月%d日", "%Y%m%d", "%Y-%m"),
    *(
        mark.join(order)
        for mark in "/-."
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *(mark.join(("%y", "%m", "%d")) for mark in "/-."),
    *(mark.join(("%d", "%b", year)) for mark in " -/" for year in ("%Y", "%y")),
    *("%b %d, %Y", "%b %d %Y", "%Y-%b-%d", "%d%b%Y", "%d. %m. %Y"),
    *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"),
)
_SCREENED_VALUES = 2000


def read_text(groups: Sequence[Group], count: int, spelling: Spelling) -> Times:
    times = Times(count)
    unmatched = [np.empty(0, np.intp)]
    for group in groups:
        if match := spelling.pattern.fullmatch(group.shape):
            spelling.read(group, match, times)
        else:
            unmatched.append(group.places)
    times.refuse(np.concatenate(unmatched), f"is not {spelling.description}")
    return times


@dataclass
class _Rival:
    spelling: Spelling
    read: int = 0
    earliest: int = 2**63
    latest: int = -(2**63)


def detect_spelling(
    name: str, columns: Iterable[pa.StringArray], decimal: str
) -> tuple[Spelling, bool] | None:
    """The spelling that reads most values, and whether the values single it out.

    Reads on only while two spellings tie. None if there are no values.
    """
    rivals: list[_Rival] = []
    telling = None  # a value that the rivals read differently
    for values in columns:
        values = values.drop_null()
        if not len(values):
            continue
        rivals = rivals or _plausible(name, values[:_SCREENED_VALUES], decimal)
        if len(rivals) == 1:
            break
        groups = groups_of(values)
        results = [read_text(groups, len(values), rival.spelling) for rival in rivals]
        for rival, times in zip(rivals, results, strict=True):
            good = times.whole[~times.is_bad]
            rival.read += len(good)
            if len(good):
                rival.earliest = min(rival.earliest, int(good.min()))
                rival.latest = max(rival.latest, int(good.max()))
        most = max(rival.read for rival in rivals)
        leading = [
            times for rival, times in zip(rivals, results, strict=True) if rival.read == most
        ]
        rivals = _conventional([rival for rival in rivals if rival.read == most])
        if len(rivals) == 1:
            break
        differs = np.flatnonzero(np.any([t.whole != leading[0].whole for t in leading], axis=0))
        if telling is None and len(differs):
            telling = values[differs[0]].as_py()
    if len(rivals) > 1 and telling is not None:
        choices = " or ".join(f"time_format={rival.spelling.format!r}" for rival in rivals)
        raise InputError(
            f"The dates in column {name!r} are ambiguous: in {telling!r}, nothing tells which "
            f"number is the day and which the month. Choose with {choices}."
        )
    return (rivals[0].spelling, len(rivals) == 1) if rivals else None


def _plausible(name: str, values: pa.StringArray, decimal: str) -> list[_Rival]:
    shapes = [group.shape for group in groups_of(values)]
    number = NumberSpelling(decimal)
    others = [shape for shape in shapes if not number.pattern.fullmatch(shape)]
    spellings: list[Spelling] = [number] if len(others) < len(shapes) else []
    if others:
        iso = DateSpelling(ISO)  # spares most columns the compiling of the others
        dates = [iso] if all(map(iso.pattern.fullmatch, others)) else map(DateSpelling, _FORMATS)
        spellings += [date for date in dates if any(map(date.pattern.fullmatch, others))]
    if not spellings:
        raise InputError(
            f"Column {name!r} holds values such as {values[0].as_py()[:60]!r}, which are neither "
            "numbers nor dates in a known spelling. Give their format, as in "
            "time_format='%d/%m/%Y %H:%M', or choose another column with time=."
        )
    return [_Rival(spelling) for spelling in spellings]


def _conventional(tied: list[_Rival]) -> list[_Rival]:
    """Without the rivals that lose a tie by custom."""
    if isinstance(tied[0].spelling, NumberSpelling):
        return tied[:1]
    formats = [rival.spelling.format or "" for rival in tied]
    shortest = min(rival.latest - rival.earliest for rival in tied if rival.spelling.format)
    kept = []
    for rival, format in zip(tied, formats, strict=True):
        # Where dates have dots, the day comes first.
        if format.startswith("%m.") and any(other.startswith("%d.") for other in formats):
            continue
        # A two-digit year seldom comes first: it competes only if the dates then lie closest.
        span = rival.latest - rival.earliest
        if format.startswith("%y") and len(tied) > 1 and (span > shortest or span == 0):
            continue
        kept.append(rival)
    return kept
