"""A file of advice for the forecaster, with the date that keeps it out of earlier backtests."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from llmforecast.common.errors import ConfigError
from llmforecast.common.text import one_line
from llmforecast.net.values import parse_day
from llmforecast.store.files import read_text

MAX_CHARS = 8000
_DATED = "Drawn from outcomes known by"
_DATE_LINE = re.compile(rf"(?im)^.*{_DATED} (\d{{4}}-\d\d-\d\d).*$")


def lessons_file(lessons: Sequence[str], model: str, known_by: date) -> str:
    points = "".join(f"- {one_line(lesson, 600)}\n" for lesson in lessons)
    return (
        f"# Lessons\n\nModel-written, by {model}: edit them as you see fit. {_DATED} {known_by}.\n\n{points}"
    )


class Lessons:
    """`text` is what the model is shown. `known_by` is the last day that the file says it drew on."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ConfigError(f"There is no file {path}: put it back, or give its new place as `lessons`.")
        self._path, written = path, read_text(path)
        self.text = _DATE_LINE.sub("", written).strip()
        self.known_by = max(filter(None, map(parse_day, _DATE_LINE.findall(written))), default=None)
        if not 0 < len(self.text) <= MAX_CHARS:
            raise ConfigError(f"{path} should hold a few lessons, in at most {MAX_CHARS:,} characters.")

    def check(self, as_of: date) -> None:
        """Raise `ConfigError` unless the lessons were known before a backtest's day."""
        if self.known_by is None:
            raise ConfigError(
                f"A backtest must know when {self._path} was learned: add the line “{_DATED} YYYY-MM-DD.”"
            )
        if self.known_by >= as_of:
            raise ConfigError(
                f"{self._path} draws on outcomes up to {self.known_by}, which a backtest of {as_of} must not see. "
                f"Ask later questions, as `llmforecast eval accuracy --after {self.known_by}` does."
            )
