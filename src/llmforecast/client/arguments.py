"""The public clients' plain arguments, checked and made into settings, questions and references."""

import datetime as dt
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

from llmforecast.agent.own_tools import Tool
from llmforecast.common.errors import InputError
from llmforecast.common.fields import build
from llmforecast.common.text import hide_secret, is_link, one_line
from llmforecast.core.question import Question, UnclearKindError, make_question
from llmforecast.core.run import Run, RunHead
from llmforecast.providers.base import Provider
from llmforecast.providers.registry import HOSTED, VENDORS
from llmforecast.search.base import SearchEngine
from llmforecast.search.registry import KEYED
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import key_variable
from llmforecast.tables.json_rows import is_table, plain_value, table_text
from llmforecast.tables.questions import QuestionRow, read_rows

PathLike = str | os.PathLike[str]
_SERVICES = (*HOSTED, *VENDORS, "compatible", *KEYED, "fred", "metaculus")
Day = dt.date | str
Prior = float | Sequence[float] | Literal["market", "none"] | None
Search = str | SearchEngine | Sequence[str | SearchEngine] | None


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


Questions = PathLike | DataFrame | Iterable[str | Question] | Sequence[Mapping[str, Any]]


class ForecastSettings(TypedDict, total=False):
    """The settings of a call that has a `prior` keyword of its own."""

    profile: str | None
    provider: str | Provider | None
    model: str | None
    base_url: str | None
    small_model: bool | None
    summarizer_model: str | None
    thinking: str | None
    temperature: float | None
    max_output_tokens: int | None
    context_tokens: int | None
    timeout: float | None
    token_price: Sequence[float] | float | str | None
    search: Search
    tools: Sequence[Tool | str] | None
    trials: int | Literal["auto"] | None
    ensemble: str | Sequence[str | Provider] | None
    escalate: str | Provider | None
    supervise: bool | None
    max_steps: int | None
    max_results: int | None
    max_repairs: int | None
    clamp: float | None
    prompts: PathLike | None
    lessons: PathLike | None
    library: bool | None
    series: bool | None
    markets: bool | None
    coherence: bool | None
    keep_evidence: bool | None
    leak_screen: bool | None
    allow_private_queries: bool | None
    max_cost: float | Literal["none"] | None
    monthly_budget: float | Literal["none"] | None
    concurrency: int | None


class Settings(ForecastSettings, total=False):
    """The command line's forecasting flags. None is the same as leaving one out."""

    prior: Literal["market", "none"] | None


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise InputError(f"{min(unknown)} is not a known setting.")
    for group in (Config, Limits):
        group.of(**group.among(settings))
    return {name: value for name, value in settings.items() if value is not None}


def key_variables(keys: Mapping[str, str]) -> dict[str, str]:
    """Keys under their variables' names. A missing or misspelt one is refused, or the environment's would be billed."""
    found = {}
    for name, key in keys.items():
        is_variable = re.search("_KEY$|_TOKEN|^LLMFORECAST_", name.upper())
        variable = name.upper() if is_variable else key_variable(name)
        is_known = variable in map(key_variable, _SERVICES) or variable.startswith("LLMFORECAST_")
        if not (is_known and isinstance(key, str)):
            raise InputError(f"`keys` should map services to text: choose from {', '.join(_SERVICES)}.")
        found[variable] = key
        if re.search("_KEY$|_TOKEN", variable):
            hide_secret(key.strip())
    return found


def reference_of(run: Run | PathLike) -> str:
    if not isinstance(run, RunHead):
        return os.fspath(run)
    if run.status == "failed" and not run.path:
        raise InputError(
            f"{one_line(run.question, 80)!r} has no saved run: forecast it first, or leave it out."
        )
    return str(run.path or run.id)


def path_of(given: PathLike | None) -> Path | None:
    if not isinstance(given, str | os.PathLike | None):
        raise InputError(f"Give the name of a file or folder, not {type(given).__name__}.")
    return None if given is None else Path(given).expanduser()


def keyword_value(value: object) -> object:
    """A keyword that was taken from a data frame is read as it would be in one."""
    return plain_value(value) if type(value).__module__.startswith(("pandas", "numpy")) else value


def listed(items: Any) -> list[Any]:
    if isinstance(items, Mapping | Question) or not isinstance(items, Iterable):
        raise InputError(f"Give a list of questions, a file or a data frame, not {type(items).__name__}.")
    return list(items)


def question_rows(given: Any, *, ids: bool = False, known: Collection[str] = ()) -> list[QuestionRow]:
    """The rows of a file, a data frame or a list of questions. With `ids`, a column of the user's own ids is read."""
    if isinstance(given, str | os.PathLike):
        if isinstance(given, str) and (given.rstrip().endswith("?") or is_link(given)):
            raise InputError("A text here is the name of a file: put one question in a list.")
        return read_rows(Path(given).expanduser(), links=True, ids=ids, known=known)
    if is_table(given := given if is_table(given) else listed(given)):
        text = table_text(given)
        return (
            read_rows(Path("the table"), links=True, ids=ids, text=text, known=known) if text != "[]" else []
        )
    return [_row(each, number) for number, each in enumerate(given, 1)]


def row_of(text: str, **details: Any) -> QuestionRow:
    """The question that a text and its details make, or a row that still needs its kind."""
    try:
        return QuestionRow(make_question(text, **details))
    except UnclearKindError:
        return QuestionRow.of_unclear_kind(lambda kind: row_of(text, **details | {kind: True}).question)


def batch_rows(file: Path, as_of: str | None) -> list[QuestionRow]:
    """The rows of a file of questions. `as_of` is for those that have no date of their own."""

    def dated(question: Question) -> Question:
        return question if question.as_of else build(Question, **dict(question) | {"as_of": as_of})

    def dated_row(row: QuestionRow) -> QuestionRow:
        make = row.build
        return replace(row, question=dated(row.question), build=make and (lambda kind: dated(make(kind))))

    return [dated_row(row) if as_of else row for row in read_rows(file, links=True)]


def _row(given: object, number: int) -> QuestionRow:
    if isinstance(given, Question):
        return QuestionRow(given)
    try:
        if not isinstance(given, str):
            raise InputError(f"It should be text or a Question, not {type(given).__name__}.")
        return row_of(given, yes_no=is_link(given))
    except InputError as error:
        raise InputError(f"Question {number}: {error}") from None
