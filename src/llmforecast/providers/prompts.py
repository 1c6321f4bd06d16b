"""Loading and rendering prompts, which are Jinja templates."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from llmforecast.common import clock
from llmforecast.common.dates import day_of, parse_day
from llmforecast.common.errors import ConfigError
from llmforecast.common.text import count, untrusted
from llmforecast.core.migrations import RETIRED_PROMPTS
from llmforecast.core.quantity import show
from llmforecast.core.question import Question
from llmforecast.store.files import read_text

_DATE = re.compile(r"\b(?:20\d\d-\d\d-\d\d|(?:[A-Z][a-z]+ \d\d?,?|\d\d? [A-Z][a-z]+) 20\d\d)\b")
_YEAR = re.compile(r"(?<![\d$.,])20\d\d(?![\d%]|[.,]\d)")


def from_today(when: date | datetime, today: date) -> str:
    days = (day_of(when) - today).days
    return "today" if days == 0 else count(abs(days), "day") + (" from today" if days > 0 else " ago")


def landmarks(text: str, today: date) -> list[tuple[str, date]]:
    """The days that a question mentions. Models miscount days, and which one is the deadline is theirs to judge."""
    found: dict[str, date] = {}
    for written in _DATE.findall(text):
        with suppress(ValueError):
            found[written] = parse_day(written)
    for year in map(int, _YEAR.findall(_DATE.sub(" ", text))):
        if year > today.year:
            found[f"The start of {year}"] = date(year, 1, 1)
        if year >= today.year:
            found[f"The end of {year}"] = date(year, 12, 31)
    return list(found.items())[:6] or [(f"The end of {today.year}", date(today.year, 12, 31))]


def question_context(question: Question) -> dict[str, Any]:
    """What every template about a question may use."""
    today = question.as_of or clock.today()
    return {
        "question": question,
        "today": today,
        "landmarks": landmarks(f"{question.text}\n{question.resolution_criteria}", today),
        "priors": [f"{t.label}: {t.prior:.4g}" for t in question.targets if t.prior is not None],
    }


class Prompts:
    """The templates in `packaged`, each replaced by its namesake in the user's `folder` if there is one."""

    def __init__(self, packaged: Path, folder: Path | None = None) -> None:
        texts = {path.name: path.read_text("utf-8") for path in sorted(packaged.glob("*.md"))}
        names = sorted([*texts, *RETIRED_PROMPTS])
        self.own = {name: read_text(folder / name) for name in names if folder and (folder / name).is_file()}
        if folder and not self.own:
            raise ConfigError(f"{folder} holds no prompt: copy those you want to change from {packaged}.")
        texts |= self.own
        self.hash = hashlib.sha256(repr(texts).encode()).hexdigest()[:12]
        self._templates = SandboxedEnvironment(  # a file in the current folder can name the prompts
            loader=jinja2.DictLoader(texts),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self._templates.filters.update(
            untrusted=untrusted, from_today=from_today, number="{:.6g}".format, value=show
        )
        for name in self.own:
            try:
                self._templates.get_template(name)
            except jinja2.TemplateSyntaxError as error:
                raise ConfigError(
                    f"The prompt {name} has an error on line {error.lineno}: {error.message}"
                ) from None

    @classmethod
    @cache
    def beside(cls, module_file: str, folder: str = "prompts") -> Prompts:
        """The templates in a folder beside a module."""
        return cls(Path(module_file).parent / folder)

    def render(self, name: str, /, **values: Any) -> str:
        try:
            return self._templates.get_template(f"{name}.md").render(values).strip()
        except jinja2.TemplateError as error:
            raise ConfigError(f"The prompt {name}.md cannot be filled in: {error}.") from None
