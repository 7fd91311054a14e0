import random
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.times.parser import TimeParser
from arrowgraph.timedelta import TimeDeltaDG

MOMENT = int(datetime(2024, 1, 31, 14, 5, tzinfo=UTC).timestamp())
MIDNIGHT = MOMENT - MOMENT % 86_400


def detected(*chunks, **options):
    arrays = [pa.array(chunk) for chunk in chunks]
    parser = TimeParser("t", arrays[0].type, **options)
    parser.detect(lambda: iter(arrays))
    return parser


def parse(values, **options):
    """Each value as an exact number of ticks, or as the reason why it is none."""
    parsed = detected(values, **options).parse(pa.array(values))
    parts = [0] * len(values) if parsed.billionths is None else parsed.billionths.tolist()
    assert all(0 <= part < 10**9 for part in parts)
    times = [w + Fraction(p, 10**9) for w, p in zip(parsed.whole.tolist(), parts, strict=True)]
    reasons = dict(parsed.bad)
    return [reasons.get(place, each) for place, each in enumerate(times)]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T14:05:00Z",
        "2024-01-31 14:05",
        " 2024-1-31 14:05:00.000 ",
        "2024-01-31T19:35:00+05:30",
        "2024-01-31 09:05:00 -0500",
        "2024-01-31 15:05:00+01",
        "2024-01-31 14:05:00 UTC",
        "2024-01-31 15:05:00 +0100 CET",
        "2024-01-31T15:05+01:00[Europe/Paris]",
        "20240131T140500Z",
        "2024/01/31 14:05:00",
        "2024年1月31日 14:05",
        "31/01/2024 14:05",
        "31-01-2024 14:05",
        "31.01.2024, 14:05:00",
        "31/01/24 14:05",
        "1/31/2024 2:05:00 PM",
        "1/31/24 2:05\u202fp.m.",
        "31 Jan 2024 14:05",
        "31-JAN-24 14:05",
        "January 31st, 2024 at 2:05pm",
        "Wed, 31 Jan 2024 14:05:00 GMT",
        "Wed Jan 31 14:05:00 2024",
        "Wed Jan 31 14:05:00 +0000 2024",
        "31/Jan/2024:07:05:00 -0700",
    ],
)
def test_spellings_are_detected_and_their_format_is_reusable(text):
    parser = detected([text])
    assert (parser.is_calendar, parser.unit) == (True, TimeDeltaDG("s"))
    assert parse([text]) == parse([text], format=parser.format) == [MOMENT]


def test_one_column_may_mix_offsets_and_precision():
    texts = ["2024-01-31", "2024-01-31T01:00+01:00", "2024-01-30 24:00", "2024-01-31 00:00:00,25"]
    assert parse(texts) == [MIDNIGHT] * 3 + [MIDNIGHT + Fraction(1, 4)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2023-02-29", "not a real date"),
        ("2024-13-01", "not a real date"),
        ("2024-01-31 24:01", "time of day"),
        ("2024-01-31 13:00 PM", "time of day"),
        ("2024-01-31 10:00 CST", "time_zone="),
        ("2024-01-31 10:00:00.0000000001", "finer than a nanosecond"),
        ("31/01/2024", "has '31/01/2024', which is not a time in the format '%Y-%m-%d'"),
        ("1706709900", "is not a time"),
        ("", "has no time"),
        (None, "has no time"),
    ],
)
def test_bad_dates(text, reason):
    *good, bad = parse(["2024-01-31", "2024-01-31", text])
    assert good == [MIDNIGHT] * 2 and reason in bad


def test_ambiguous_dates_name_the_option():
    with pytest.raises(InputError, match="'03/04/2020'.*time_format='%d/%m/%Y' or .*'%m/%d/%Y'"):
        detected(["01/01/2020"], ["03/04/2020"])
    with pytest.raises(InputError, match="'%d/%m/%y' or time_format='%y/%m/%d'"):
        detected(["24/01/13", "24/01/31"])
    assert parse(["03/04/2020 00:00"], format="%d/%m/%Y") == parse(["2020-04-03"])
    assert parse(["03.04.2020"]) == parse(["2020-04-03"])
    assert detected(["01/01/2020"]).format is None


def test_detection_reads_only_as_far_as_it_must():
    chunks = iter(map(pa.array, [[None, ""], ["03/04/2020"], ["03/13/2020"], ["unread"]]))
    parser = TimeParser("t", pa.string())
    parser.detect(lambda: chunks)
    assert (parser.format, next(chunks).to_pylist()) == ("%m/%d/%Y", ["unread"])


def test_two_digit_years_run_from_1969_to_2068():
    assert parse(["12/31/68", "1/1/69"]) == parse(["2068-12-31", "1969-01-01"])


def test_formats():
    assert parse([20240131], format="%Y%m%d") == parse(["2024-031"], format="%Y-%j") == [MIDNIGHT]
    assert parse(["14h05 31|1|24"], format="%Hh%M %d|%m|%y") == [MOMENT]
    assert parse(["2024-01-31 09:05 EST"], format="%F %R EST", zone="-05:00") == [MOMENT]
    for format in ("%d/%m", "%Y %Q", "%Y %I:%M", "%Y %Y", "yyyy-MM-dd"):
        with pytest.raises(ArgumentError, match="time_format"):
            detected(["x"], format=format)


@pytest.mark.parametrize("values", [["soon"], [True], [[1]]])
def test_columns_that_hold_no_times(values):
    with pytest.raises(InputError, match="Column 't'.*time="):
        detected(values)


@pytest.mark.parametrize("seed", range(3))
def test_random_dates_agree_with_datetime(seed):
    rng = random.Random(seed)
    start = datetime(1000, 1, 1, tzinfo=UTC)
    moments = [start + timedelta(microseconds=rng.randrange(28 * 10**16)) for _ in range(500)]
    exact = [
        Fraction((m - start) // timedelta.resolution, 10**6) + int(start.timestamp())
        for m in moments
    ]
    for format in ("%Y-%m-%dT%H:%M:%S.%f%z", "%m/%d/%Y %I:%M:%S.%f %p", "%A, %d %B %Y %H:%M:%S.%f"):
        texts = [moment.strftime(format) for moment in moments]
        assert parse(texts) == parse(texts, format=format) == exact
    assert parse(moments) == exact


@pytest.mark.parametrize("name", ["America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo"])
def test_local_times_agree_with_zoneinfo(name, monkeypatch, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as machine:
        machine.setenv("TZ", "Asia/Tokyo")
        time.tzset()
    zone = ZoneInfo(name)
    moments = [datetime(2017, 1, 1) + timedelta(minutes=25 * step) for step in range(21_100)]
    for values in (moments, [moment.isoformat() for moment in moments]):
        faults = set()
        for moment, got in zip(moments, parse(values, zone=name), strict=True):
            early, late = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
            if early == late:
                assert got == early
            else:
                assert ("comes twice" if early < late else "does not exist") in got
                faults.add(early < late)
        assert faults == {True, False}


def test_a_zone_leaves_times_with_an_offset_alone():
    assert parse(["2024-01-31T14:05Z", "2024-01-31 15:05"], zone="Europe/Paris") == [MOMENT] * 2
    assert parse(pa.array([MOMENT], pa.timestamp("s", "Asia/Tokyo")), zone="+02:00") == [MOMENT]
    with pytest.raises(ArgumentError, match="Unknown time_zone 'Mars'"):
        detected([1], zone="Mars")


def test_arrow_types():
    assert (
        parse([date(2024, 1, 31)])
        == parse(pa.array([date(2024, 1, 31)], pa.date64()))
        == [MIDNIGHT]
    )
    assert parse(pa.array([-1], pa.timestamp("ns"))) == [Fraction(-1, 10**9)]
    assert parse([timedelta(milliseconds=1500)]) == parse([Decimal("1.50")]) == [1.5]
    assert parse(pa.array(["2024-01-31"]).dictionary_encode()) == [MIDNIGHT]
    assert parse(pa.array([0.1, 1082040960.0], pa.float32())) == [Fraction(1, 10), 1082040960]
    assert "64 bits" in parse(pa.array([2**63], pa.uint64()))[0]


def test_numbers_take_the_given_unit():
    assert (detected(["5"]).unit, detected(["5"]).is_calendar) == (TimeDeltaDG("r"), False)
    assert detected([5], unit=TimeDeltaDG("h")).unit == TimeDeltaDG("h")
    assert parse(["1,25", "1,250", "1.25"], decimal=",") == [1.25] * 3
    assert "not a number" in parse(["1", "1.250"], decimal=",")[1]
    assert "not a number" in parse(["1", "1,250"])[1]


@pytest.mark.parametrize("seed", range(3))
def test_random_numbers_are_exact(seed):
    rng = random.Random(seed)
    decimals = [
        Decimal(rng.randrange(-(10**19), 10**19) // 10 ** rng.randrange(19)).scaleb(
            -rng.randrange(1, 10)
        )
        for _ in range(500)
    ]
    for spelling in ("f", "e"):
        assert parse([format(each, spelling) for each in decimals]) == list(map(Fraction, decimals))
    floats = [round(rng.uniform(-2e9, 2e9), rng.randrange(7)) for _ in range(500)]
    assert parse(floats) == [Fraction(repr(each)) for each in floats]


def test_the_ends_of_the_range():
    ends = [2**63 - 1, -(2**63)]
    assert parse(list(map(str, ends))) == ends
    for text in (str(2**63), f"{-(2**63)}.5", "1e19", "9" * 30):
        assert "64 bits" in parse([text])[0]
    assert "nine decimals" in parse(["0.0000000001"])[0]
    for bad in (
        ["1", "0x10"],
        ["1", "1_000"],
        ["1", "."],
        [1.0, float("nan")],
        [1.0, float("inf")],
    ):
        assert "not a number" in parse(bad)[1]
