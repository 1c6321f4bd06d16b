"""The rows of the bank's files."""

from __future__ import annotations

from datetime import date, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from llmforecast.core.fields import Day, Moment
from llmforecast.sources.forecastbench import ABSENT, present
from llmforecast.sources.series import Frequency

HORIZONS = (7, 30, 90, 180, 365, 1095, 1825, 3650)

Category = Literal[
    "Science & Tech",
    "Healthcare & Biology",
    "Economics & Business",
    "Environment & Energy",
    "Politics & Governance",
    "Arts & Recreation",
    "Security & Defense",
    "Sports",
    "Other",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
OTHER: Category = "Other"


def _category(value: object) -> object:
    written = " ".join(str(value).casefold().split()).replace(" and ", " & ").replace("defence", "defense")
    return next((name for name in CATEGORIES if name.casefold() == written), value)


SpeltCategory = Annotated[Category, BeforeValidator(_category)]


def _one_spelling(template: str) -> str:
    return template.replace("{forecast_evaluation_date}", "{resolution_date}")


def written(value: object) -> object:
    """A value as ForecastBench's files spell it."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, date):
        return value.isoformat()
    return ABSENT if value is None or value in ("", ()) else value


class BankRow(BaseModel):
    """`N/A` in a file is None here."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    id: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _without_absent(cls, data: Any) -> Any:
        return present(data) if isinstance(data, dict) else data

    def line(self) -> dict[str, object]:
        return {name: written(value) for name, value in self}


class BankQuestion(BankRow):
    """A resolved series is one that has ended."""

    question: Annotated[str, AfterValidator(_one_spelling)]
    background: str | None = None
    url: str | None = None
    resolved: bool = False
    forecast_horizons: tuple[Annotated[int, Field(gt=0, le=36_500)], ...] = ()
    freeze_datetime_value: str | None = None
    freeze_datetime_value_explanation: str | None = None
    market_info_resolution_criteria: str | None = None
    market_info_open_datetime: Moment | None = None
    market_info_close_datetime: Moment | None = None
    market_info_resolution_datetime: Moment | None = None


class Notes(BankRow):
    """What the bank knows of a question beyond ForecastBench's fields.

    `freeze_datetime` is when the frozen value was read, by anyone. `read_at` is when this bank last did so.
    """

    freeze_datetime: Moment | None = None
    read_at: Moment | None = None
    askable: bool = True
    resolution_criteria: str | None = None
    source_intro: str | None = None
    starts_at: Moment | None = None
    listed: bool = False
    frequency: Frequency | None = None
    last_split: Day | None = None
    lost_on: Day | None = None


class Value(BankRow):
    """The last value of a resolved market is its result, or None if it was void."""

    date: Day
    value: float | None = None


class Tag(BankRow):
    source: str
    category: SpeltCategory
    valid_question: bool

    def line(self) -> dict[str, object]:
        return {"source": self.source} | super().line()
