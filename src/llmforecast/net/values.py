"""Reading single values out of a service's JSON, where any key may be missing or of another type."""

import json
import math
from datetime import UTC, date, datetime, tzinfo
from typing import Any

from llmforecast.common.text import printable

Item = dict[str, Any]


def text(value: object) -> str:
    is_text = isinstance(value, str | int) and not isinstance(value, bool)
    return printable(str(value)).strip() if is_text else ""


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        found = float(value)
    except (ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def amount(value: object) -> float | None:
    """A number that cannot be negative, such as a cost or a wait."""
    found = number(value)
    return found if found is not None and found >= 0 else None


def probability(value: object) -> float | None:
    found = number(value)
    return found if found is not None and 0 <= found <= 1 else None


def array(value: object) -> list[Any]:
    """A list, which may come as JSON inside a string."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return []
    return value if isinstance(value, list) else []


def mapping(value: object) -> Item:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Item]:
    """The objects of a list, or of an object that holds them by id."""
    found = value.values() if isinstance(value, dict) else array(value)
    return [item for item in found if isinstance(item, dict)]


def items(value: object, key: str = "id") -> list[Item]:
    """The objects of a list that have an identifier."""
    return [item for item in objects(array(value)) if text(item.get(key))]


def epoch_time(value: object, *, per_second: int = 1, zone: tzinfo = UTC) -> datetime | None:
    """A time since the epoch, or None. That includes a time beyond the year 9999, when some markets close."""
    found = number(value)
    try:
        return None if found is None else datetime.fromtimestamp(found / per_second, zone)
    except (ValueError, OverflowError, OSError):
        return None


def parse_day(value: object) -> date | None:
    try:
        return date.fromisoformat(value.strip()) if isinstance(value, str) else None
    except ValueError:
        return None


def field(value: object, *path: str | int) -> Any:
    """What lies at `path` in a reply, or None."""
    found: Any = value
    try:
        for step in path:
            found = found[step]
    except (LookupError, TypeError):
        return None
    return found
