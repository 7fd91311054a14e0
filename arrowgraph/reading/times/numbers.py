"""Numbers written as text, read digit by digit and never through a float."""

from __future__ import annotations

import re

import numpy as np

from arrowgraph.reading.times.digits import Group
from arrowgraph.reading.times.parsed import BILLION, Times

TOO_LARGE = "does not fit in 64 bits"
_TOO_FINE = "has more than nine decimals; round the column"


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
