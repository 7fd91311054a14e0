"""Reading text in one format: a date by `strptime`'s directives, or a decimal number."""

from __future__ import annotations

import re

import numpy as np

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.times.parsed import BILLION, Group, Times

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling.encode(): number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], "sept" if number == 9 else name)
}
_SPACE = r"(?:\s|\xc2\xa0|\xe2\x80\xaf)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?"
_FRACTION = r"(?:[.,](?P<f>\d{1,18}))?"
_HALF_DAY = r"(?P<p>[ap])\.?m\.?"
_ZONE = (
    r"(?P<zone>(?:(?:utc|gmt)?(?P<sign>[+-])(?P<zH>\d\d?)(?::?(?P<zM>\d\d))?(?: [a-z]{3,5}|"
    r"\[[\w/+-]+\])?|(?P<abbreviation>z|[a-z]{2,5})))"
)
_CLOCK = (
    rf"(?:(?:[T_:]|,?{_SPACE}+(?:at )?)(?P<H>\d\d?)(?:[:.]?(?P<M>\d\d)"
    rf"(?:[:.]?(?P<S>\d\d){_FRACTION})?)?(?:{_SPACE}*{_HALF_DAY})?(?:{_SPACE}*{_ZONE})?|z)?"
)
_MONTH_NAME = rf"(?P<b>{'|'.join(name.decode() for name in _MONTHS)})\.?"
_DIRECTIVES = {
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "m": r"(?P<m>\d\d?)",
    "d": r"(?P<d>\d\d?)(?:st|nd|rd|th)?",
    "j": r"(?P<j>\d{1,3})",
    "b": _MONTH_NAME,
    "a": _WEEKDAY,
    "H": r"(?P<H>\d\d?)",
    "M": r"(?P<M>\d\d?)",
    "S": r"(?P<S>\d\d?)",
    "f": r"(?P<f>\d{1,18})",
    "p": _HALF_DAY,
    "z": _ZONE,
    "%": "%",
}
_SYNONYMS = {"B": "b", "h": "b", "A": "a", "e": "d", "I": "H", "k": "H", "l": "H", "Z": "z"}
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "D": "%m/%d/%y", "R": "%H:%M"}
_DIRECTIVE = re.compile(r"%[-:]?(.?)|(\s+)|(.)", re.DOTALL)
ISO = "%Y-%m-%d"

TOO_LARGE = "does not fit in 64 bits"
_TOO_FINE = "has more than nine decimals; round the column"


class DateSpelling:
    """A `strptime` format. One that names only a date allows any time of day after it."""

    def __init__(self, format: str) -> None:
        self.format = ISO if format.lower() in ("iso", "iso8601") else format
        self.description = f"a time in the format {self.format!r}"
        self.pattern = _compile(self.format)

    def read(self, group: Group, match: re.Match[bytes], times: Times) -> None:
        found = {name: text for name, text in match.groupdict().items() if text is not None}

        def field(name: str, default: int = 0) -> np.ndarray:
            return group.number(*match.span(name)) if name in found else np.full(1, default)

        if "y" in found:
            year = field("y")
            year += np.where(year < 69, 2000, 1900)
        else:
            year = field("Y")
        month = field("m", _MONTHS.get(found.get("b", b"").lower(), 1))
        months = (year - 1970) * 12 + month - 1
        first, following = _first_days(months), _first_days(months + (12 if "j" in found else 1))
        day = first + field("j" if "j" in found else "d", 1) - 1
        exists = (year > 0) & (month >= 1) & (month <= 12) & (day >= first) & (day < following)
        times.refuse(group.places[~exists], f"is not a real date in the format {self.format!r}")

        hour, minute, second = field("H"), field("M"), field("S")
        valid = (minute < 60) & (second < 60) & (hour * 3600 + minute * 60 + second <= 86_400)
        if "p" in found:
            valid = valid & (hour >= 1) & (hour <= 12)
            hour = hour % 12 + (12 if found["p"].lower() == b"p" else 0)
        offset = field("zH") * 3600 + field("zM") * 60
        valid = valid & (offset < 86_400) & (field("zM") < 60)
        invalid = np.broadcast_to(~valid, group.places.shape)
        times.refuse(group.places[invalid], "has a time of day or an offset that does not exist")
        if found.get("abbreviation", b"z").lower() not in (b"z", b"ut", b"utc", b"gmt"):
            times.refuse(
                group.places,
                "names its zone by an abbreviation that several zones may share; spell that out "
                "in time_format= and name the zone with time_zone=",
            )
        east = -offset if found.get("sign") == b"-" else offset
        times.whole[group.places] = day * 86_400 + (hour * 3600 + minute * 60 + second - east)
        times.is_local[group.places] = "zone" not in found
        if "f" in found:
            start, end = match.span("f")
            kept = min(end - start, 9)
            times.billionths[group.places] = group.number(start, start + kept) * 10 ** (9 - kept)
            finer = group.number(start + kept, end) != 0
            times.refuse(group.places[finer], "is finer than a nanosecond")


def _first_days(months: np.ndarray) -> np.ndarray:
    """Days from 1970 to the start of each month, which is counted from January 1970."""
    low = int(months.min())
    span = np.arange(low, int(months.max()) + 1).astype("datetime64[M]")
    return span.astype("datetime64[D]").view(np.int64)[months - low]


def _compile(format: str) -> re.Pattern[bytes]:
    spelled = re.sub(r"%(.)", lambda found: _SHORTHANDS.get(found[1], found[0]), format)
    pieces, used = [], []
    for found in _DIRECTIVE.finditer(spelled):
        directive, space, literal = found.groups()
        if directive is None:
            # Values arrive with their digits blurred.
            pieces.append(
                f"{_SPACE}+" if space else r"\d" if literal.isdigit() else re.escape(literal)
            )
            continue
        directive = _SYNONYMS.get(directive, directive)
        if directive not in _DIRECTIVES or (directive in used and directive != "%"):
            raise ArgumentError(
                f"time_format {format!r} has {found[0]!r}, which is unknown or repeated. Use "
                "%Y %y %m %b %d %j %a %H %I %M %S %f %p %z, as in '%d/%m/%Y %H:%M'."
            )
        used.append(directive)
        pieces.append(_DIRECTIVES[directive])
        if directive == "S" and "%f" not in spelled:
            pieces.append(_FRACTION)
    if not {"Y", "y"} & set(used):
        raise ArgumentError(
            f"time_format {format!r} has no year (%Y or %y); an example is '%d/%m/%Y %H:%M'. "
            "For times that are numbers, give time_unit= alone."
        )
    if "%I" in spelled and "p" not in used:
        raise ArgumentError(f"time_format {format!r} has a 12-hour clock (%I) and needs %p too.")
    if "a" not in used:
        pieces.insert(0, rf"(?:{_WEEKDAY},?{_SPACE}+)?")
    if not set("HMSfpz") & set(used):
        pieces.append(_CLOCK)
    elif "z" not in used:
        pieces.append(rf"(?:{_SPACE}*{_ZONE})?")
    return re.compile("".join(pieces).encode(), re.IGNORECASE)


class NumberSpelling:
    """Integers, decimals and scientific notation."""

    format = None
    description = "a number"

    def __init__(self, decimal: str) -> None:
        # The other mark is read as a decimal mark too, unless it may group thousands.
        grouped = rf"[+-]?\d{{1,3}}[{'.' if decimal == ',' else ','}]\d{{3}}$"
        self.pattern = re.compile(
            rf"(?!{grouped})(?P<sign>[+-]?)(?=[.,]?\d)(?P<whole>\d{{0,60}})"
            r"(?:[.,](?P<part>\d{0,60}))?"
            r"(?:[eE](?P<direction>[+-]?)(?P<exponent>\d{1,4}))?".encode()
        )

    def read(self, group: Group, match: re.Match[bytes], times: Times) -> None:
        if match["exponent"] is None:
            _read_digits(group, match, 0, times)
            return
        exponents = group.number(*match.span("exponent"))
        direction = -1 if match["direction"] == b"-" else 1
        for exponent in np.unique(exponents).tolist():
            _read_digits(group.where(exponents == exponent), match, direction * exponent, times)


def _read_digits(group: Group, match: re.Match[bytes], exponent: int, times: Times) -> None:
    positions = [*range(*match.span("whole")), *range(*match.span("part"))]
    highest = len(match["whole"]) - 1 + exponent
    whole = np.zeros(len(group.places), np.uint64)
    billionths = np.zeros(len(group.places), np.int32)
    for place, position in enumerate(positions):
        power, digit = highest - place, group.digit(position)
        if power > 18 or power < -9:
            times.refuse(group.places[digit != 0], TOO_LARGE if power > 0 else _TOO_FINE)
        elif power >= 0:
            whole += digit * np.uint64(10**power)
        else:
            billionths += digit * np.int32(10 ** (9 + power))
    is_negative = match["sign"] == b"-"
    if is_negative:
        whole += billionths > 0
        billionths = -billionths % BILLION
    times.refuse(group.places[whole > np.uint64(2**63 - 1 + is_negative)], TOO_LARGE)
    times.whole[group.places] = (-whole if is_negative else whole).view(np.int64)
    times.billionths[group.places] = billionths
