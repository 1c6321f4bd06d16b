"""Dates and times in a table's cells. A spelling with two readings is refused, never guessed."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

from llmforecast.common import clock
from llmforecast.tables.cells import CellType, Parser, items, shown, word

_MAX_CHARS = 80
_ORDERS = frozenset({"dmy", "mdy", "ymd"})
_MONTHS = {name[:size]: n for n, name in enumerate(clock.MONTHS, 1) for size in (3, 4, None)}
_NUMERIC = re.compile(r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_DAY, _MONTH = r"(?P<d>\d{1,2})(?:st|nd|rd|th)?", r"(?P<m>[a-z]{3,9})"
_NAMED = [
    re.compile(r"[-/., ]+".join(parts))
    for parts in (
        (_DAY + "(?: of)?", _MONTH, r"(?P<y>\d{4}|\d\d)"),
        (_MONTH, _DAY, r"(?P<y>\d{4})"),
        (r"(?P<y>\d{4})", _MONTH, _DAY),
    )
]
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ")
_TIME = re.compile(
    r"(?:,? (?:at )?|t)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d?)(?P<part>[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)?$"
)


def _split_time(written: str) -> tuple[str, re.Match[str] | None]:
    written = _WEEKDAY.sub("", " ".join(written.split()))
    at = _TIME.search(written)
    return written[: at.start()] if at else written, at


def _time(at: re.Match[str]) -> time:
    hour = int(at["hour"])
    if at["half"] and hour <= 12:
        hour = hour % 12 + (12 if at["half"] == "pm" else 0)
    second = f"{int(at['second'] or 0):02}{at['part'] or ''}"
    return time.fromisoformat(f"{hour:02}:{at['minute']}:{second}{at['offset'] or ''}")


def _date(y: str, m: str | int, d: str) -> date:
    if len(y) not in (2, 4):
        raise ValueError("no year")
    return date(int(y) + (0 if len(y) == 4 else 2000 if int(y) < 69 else 1900), int(m), int(d))


def _readings(written: str) -> dict[str, date]:
    """What an all-digit date means in each order that fits it. One that starts with its year has none."""
    found: dict[str, date] = {}
    if (match := _NUMERIC.fullmatch(written)) and len(match[1]) <= 2:
        for order in _ORDERS:
            with suppress(ValueError):
                found[order] = _date(**dict(zip(order, match.group(1, 3, 4), strict=True)))
    return found


def _orders(values: Iterable[object]) -> frozenset[str]:
    """The orders that fit every date of a column."""
    orders = _ORDERS
    for value in {value for value in values if isinstance(value, str) and len(value) <= _MAX_CHARS}:
        if readings := _readings(_split_time(word(value))[0]):
            orders = orders.intersection(readings)
    return orders


def _plain_date(written: str) -> date:
    if (match := _NUMERIC.fullmatch(written)) and len(match[1]) == 4:
        return _date(*match.group(1, 3, 4))
    for pattern in _NAMED:
        if (match := pattern.fullmatch(written)) and match["m"] in _MONTHS:
            return _date(match["y"], _MONTHS[match["m"]], match["d"])
    if re.fullmatch(r"(?:19|20)\d{6}", written):
        return date.fromisoformat(written)
    raise ValueError("no date")


def _parse_date_or_time(value: object, orders: frozenset[str]) -> date | datetime:
    written = word(value)
    if re.fullmatch(r"\d{5}(?:[.,]\d+)?", written):
        raise ValueError(
            f"is {shown(value)}, which looks like a spreadsheet's day count: format it as a date such as 2027-06-30"
        )
    if unix := re.fullmatch(r"([12]\d{9})(?:\d{3})?(?:\.\d+)?", written):
        return datetime.fromtimestamp(int(unix[1]), UTC)
    day_part, at = _split_time(written) if len(written) <= _MAX_CHARS else ("", None)
    readings = _readings(day_part)
    days = sorted({day for order, day in readings.items() if order in orders or not orders})
    if len(days) > 1:
        why = "" if orders else " (the column has dates in more than one order)"
        either = " or ".join(map(str, days))
        raise ValueError(f"is {shown(value)}, which is ambiguous{why}: write {either}")
    try:
        day = days[0] if days else _plain_date(day_part)
        return clock.in_utc(datetime.combine(day, _time(at))) if at else day
    except (ValueError, OverflowError):
        raise ValueError(
            f"should be a date such as 2027-06-30 or 2027-06-30 18:00 UTC, not {shown(value)}"
        ) from None


def day_of(when: date | datetime) -> date:
    return when.date() if isinstance(when, datetime) else when


def _moment(when: date | datetime) -> datetime:
    return when if isinstance(when, datetime) else clock.end_of(when)


def _day_for(header: str, values: Sequence[object]) -> Parser:
    orders = _orders(values)
    return lambda value: day_of(_parse_date_or_time(value, orders))


def _moment_for(header: str, values: Sequence[object]) -> Parser:
    orders = _orders(values)
    return lambda value: _moment(_parse_date_or_time(value, orders))


def _day_or_moment_for(header: str, values: Sequence[object]) -> Parser:
    orders = _orders(values)

    def parse(value: object) -> date | datetime:
        when = _parse_date_or_time(value, orders)
        return day_of(when) if when == clock.start_of(day_of(when)) else when

    return parse


def _days(value: object) -> list[object]:
    """Split a list of dates. The comma in `June 30, 2027` separates nothing."""
    return items(value, re.compile(r",(?! ?\d{4} ?(?:,|$))").split)


def _days_for(header: str, values: Sequence[object]) -> Parser:
    every: list[object] = []
    for value in values:
        with suppress(ValueError):  # reported when its row is read
            every += _days(value)
    parse = _day_for(header, every)
    return lambda value: [parse(item) for item in _days(value)]


DAY = CellType(_day_for)
DAYS = CellType(_days_for)
DAY_OR_MOMENT = CellType(_day_or_moment_for)
"""Midnight counts as no time, since exports write a bare day so."""
MOMENT = CellType(_moment_for)
"""A day with no time means its end, as everywhere in a question."""
