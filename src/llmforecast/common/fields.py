"""The field types of records, and pydantic's reports as one-line errors."""

import math
from datetime import date, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from llmforecast.common.dates import parse_day, parse_moment
from llmforecast.common.errors import InputError
from llmforecast.common.text import one_line, printable

M = TypeVar("M", bound=BaseModel)
MAX_TEXT_CHARS = 100_000
YesOrNo = Literal[0, 1, "void"] | None
OutcomeValue = int | float | str | None
"""1 or 0, a number as a float, an ISO date or never, void, or None while it is open."""
_OUTCOMES: dict[str, YesOrNo] = {
    **dict.fromkeys(("1", "1.0", "yes", "y", "true"), 1),
    **dict.fromkeys(("0", "0.0", "no", "n", "false"), 0),
    "void": "void",
    "": None,
}


def outcome_in_words(outcome: OutcomeValue) -> str:
    if isinstance(outcome, float):
        return f"{outcome:,.15g}"
    return "open" if outcome is None else outcome if isinstance(outcome, str) else "yes" if outcome else "no"


def parse_outcome(value: object) -> YesOrNo:
    """The outcome of a yes/no claim as people type it."""
    text = "" if value is None else str(value).strip().lower()
    if text not in _OUTCOMES:
        raise InputError(f"should be 1, 0, yes, no or void, not {value!r}")
    return _OUTCOMES[text]


def _probability(value: object) -> float:
    try:
        if isinstance(value, str) and value.strip().endswith("%"):
            number = round(float(value.strip()[:-1]) / 100, 12)
        else:
            number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number <= 1:
        raise ValueError(f"should be a number from 0 to 1, such as 0.62, not {str(value)[:40]!r}")
    return number


Probability = Annotated[float, BeforeValidator(_probability)]
Outcome = Annotated[OutcomeValue, BeforeValidator(lambda value: _any_outcome(value))]
"""As it was given. The question's kind reads it."""
Day = Annotated[date, BeforeValidator(parse_day)]
Moment = Annotated[datetime, BeforeValidator(parse_moment)]
Text = Annotated[
    str,
    Field(max_length=MAX_TEXT_CHARS),
    BeforeValidator(lambda value: _plain(value)),
    AfterValidator(str.strip),
]


def _any_outcome(value: object) -> object:
    """Yes, no and void in their stored form, which a kind with numbers for outcomes does not mistake."""
    if isinstance(value, str | bool) and (word := str(value).strip().lower()) in _OUTCOMES:
        return _OUTCOMES[word]
    return value.isoformat() if isinstance(value, date) else value


def _plain(value: object) -> object:
    return "" if value is None else printable(value) if isinstance(value, str) else value


class Record(BaseModel):
    """A part of a stored file. Fields that a user adds to it are kept."""

    model_config = ConfigDict(extra="allow")


def explain(error: ValidationError) -> str:
    """Each bad field once, with what is wrong and the value that was given."""
    problems: dict[str, str] = {}
    for item in error.errors():
        where = ".".join(str(part) for part in item["loc"])
        if item["type"] == "value_error":
            problem = item["msg"].removeprefix("Value error, ")
        elif item["type"] == "missing":
            problem = "is missing"
        elif item["type"] in ("string_too_long", "too_long"):
            unit = "characters" if isinstance(item["input"], str) else "items"
            problem = f"should have at most {item['ctx']['max_length']:,} {unit}, not {len(item['input']):,}"
        elif item["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            problem = "is not a known setting"
        else:
            problem = f"{item['msg'].removeprefix('Input ')}, not {one_line(repr(item['input']), 40)}"
        problems.setdefault(where, f"{where} {problem}".strip())
    return "; ".join(list(problems.values())[:3])


def build(model: type[M], /, **values: Any) -> M:
    """A model made of a user's values, or an `InputError` that names the bad ones."""
    try:
        return model(**values)
    except ValidationError as error:
        raise InputError(explain(error) + ".") from None
