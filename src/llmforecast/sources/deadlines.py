"""The deadline that a market's title states, which outranks an end date that contradicts it."""

import calendar
import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from llmforecast.common import clock

_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in clock.MONTHS) + "|sept"
_DAY = r"[0-3]?\d(?!\d)"
DEADLINE = re.compile(
    rf"\b(?P<word>on or before|by|before)\s+(?:the\s+)?(?P<end>end\s+of\s+)?(?:"
    rf"(?:(?P<day_first>{_DAY})(?:st|nd|rd|th)?\s+)?(?P<month>{_MONTH})\b\.?"
    rf"(?:\s+(?P<day>{_DAY})(?:st|nd|rd|th)?)?(?:,?\s+(?P<year>20\d\d))?"
    r"|(?P<iso>20\d\d-\d\d-\d\d)|Q(?P<quarter>[1-4])\s+(?P<of>20\d\d)|(?P<whole>20\d\d))(?![\w%])",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<![\w$.,])(in )?(20\d\d)(?![\w%])")
_DAY_SPAN = timedelta(days=1)
_SLACK = timedelta(days=2)  # a deadline is in New York's time, and an end date in UTC
_SETTLING = timedelta(days=14)  # how long after its deadline a market may be set to end
_LINGERING = timedelta(days=60)  # a deadline this shortly before today and the listed end is not next year's
_FAR = timedelta(days=731)  # a date further off, as in "pledge net zero by 2050", is not this market's


class Deadline(NamedTuple):
    """The first and the last day that the words can mean. "By March" may or may not take in March."""

    first: date
    last: date


def deadline_of(
    found: re.Match[str], rules: str, opens_at: datetime | None, listed: date | None
) -> Deadline | None:
    """Read a match of `DEADLINE`. A missing year comes from the rules, else the `listed` end, else is the next."""
    if found["year"] or not found["month"]:
        return _in_year(found, int(found["year"] or found["of"] or found["whole"] or 0))
    day = found["day"] or found["day_first"]
    named = set(re.findall(rf"(?i)\b{found['month'][:3]}\w*\.? {day or _DAY}\w*, (20\d\d)", rules))
    if len(named) == 1:
        return _in_year(found, int(named.pop()))
    today = clock.today()
    years = [own for year in range(today.year - 2, today.year + 4) if (own := _in_year(found, year))]
    agreeing = (own for own in years if listed and _agrees(own, listed, _SETTLING))
    recent = min(today, max(today, listed or today) - _LINGERING)
    earliest = max(recent, opens_at.date()) if opens_at else recent
    return next(agreeing, None) or next((own for own in years if own.last >= earliest), None)


def _in_year(found: re.Match[str], year: int) -> Deadline | None:
    with suppress(ValueError):
        months = [name[:3] for name in clock.MONTHS]
        month = months.index(found["month"][:3].lower()) + 1 if found["month"] else 0
        if found["iso"]:
            start = end = date.fromisoformat(found["iso"])
        elif day := found["day"] or found["day_first"]:
            start = end = date(year, month, int(day))
        else:
            quarter = int(found["quarter"] or 0)
            first, last = (3 * quarter - 2, 3 * quarter) if quarter else (month or 1, month or 12)
            start, end = date(year, first, 1), date(year, last, calendar.monthrange(year, last)[1])
        if found["end"]:
            return Deadline(end, end)
        return Deadline(start - _DAY_SPAN, start - _DAY_SPAN if found["word"].lower() == "before" else end)
    return None


def _agrees(deadline: Deadline, listed: date, late: timedelta = _SLACK) -> bool:
    return deadline.first - _SLACK <= listed <= deadline.last + late


def trusted_close(
    title: str, rules: str, opens_at: datetime | None, listed: datetime | None
) -> datetime | None:
    """An open market's close: the `listed` one, unless the title says otherwise. None if neither can be trusted."""
    today, day = clock.today(), listed.date() if listed else None
    has_passed = day is not None and day < today
    stated = [
        deadline
        for found in DEADLINE.finditer(title[:1000])
        if (deadline := deadline_of(found, rules, opens_at, day))
        and deadline.last >= (opens_at.date() if opens_at else today - _FAR)
        and (has_passed or deadline.first <= (day or today) + _FAR)
    ]
    if day and any(_agrees(deadline, day) for deadline in stated):
        return listed
    if stated:
        is_plain = len(stated) == 1 and (stated[0].last - stated[0].first).days <= 31
        return clock.end_of(stated[0].last) if is_plain else None
    if day and has_passed:  # "in 2026" is not over in July, and "the 2027 final" is not played in 2026
        for within, year in _YEAR.findall(title[:1000]):
            if int(year) >= today.year and date(int(year), *((12, 29) if within else (1, 1))) > day + _SLACK:
                return None
    return listed
