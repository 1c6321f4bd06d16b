"""The time of day, always in UTC. Call `clock.now()` through the module so that tests can set it."""

from datetime import UTC, date, datetime, time
from email.utils import parsedate_to_datetime

# Not calendar.month_name, which follows the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = tuple(_MONTH_NAMES.split())


def now() -> datetime:
    return datetime.now(UTC)


def today() -> date:
    return now().date()


def in_utc(moment: datetime) -> datetime:
    """The same moment in UTC. A time without a zone is taken to be UTC."""
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def start_of(day: date) -> datetime:
    return datetime.combine(day, time.min, UTC)


def end_of(day: date) -> datetime:
    return datetime.combine(day, time(23, 59, 59), UTC)


def parse_time(value: object) -> datetime | None:
    """A service's ISO 8601 or RFC 2822 time, or None for anything else."""
    if isinstance(value, str):
        for parse in (datetime.fromisoformat, parsedate_to_datetime):
            try:
                return in_utc(parse(value.strip()))
            except (ValueError, OverflowError):
                continue
    return None
