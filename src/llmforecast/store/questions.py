"""A user's file of questions."""

import logging
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from llmforecast.core.errors import InputError
from llmforecast.core.question import Question, make_question
from llmforecast.store.cells import OUTCOME, PRICE, PROBABILITIES, TEXT, TEXTS, shown
from llmforecast.store.columns import Column
from llmforecast.store.dates import DAY, DAYS, MOMENT
from llmforecast.store.tables import read_table

log = logging.getLogger(__name__)

# These mean the same in a table of forecasts.
SHARED_COLUMNS = (
    Column("category", TEXT, ("topic",)),
    Column("outcome", OUTCOME, ("result", "actual", "resolution", "resolved_as", "happened")),
    Column("market_price", PRICE, ("market_probability", "market_prob", "price")),
    Column(
        "closes_at", MOMENT, ("close_date", "closing_date", "close_time", "closes", "end_date", "deadline")
    ),
    Column("resolved_on", DAY, ("resolved_at", "resolved_date", "date_resolved", "resolution_date")),
    Column("as_of", DAY, ("as_of_date",)),
)
_COLUMNS = (
    Column("question", TEXT, ("question_text", "questions", "title", "text")),
    Column("prior", PROBABILITIES, ("priors", "prior_probability")),
    Column("background", TEXT, ("context", "description")),
    Column("resolution_criteria", TEXT, ("criteria", "rules")),
    Column("by", DAYS, ("by_dates", "by_date")),
    Column("options", TEXTS, ("choices",)),
    *SHARED_COLUMNS,
)


def read_questions(path: Path) -> list[Question]:
    """The questions of a table, or of plain text with one a line, in order. Any bad row refuses the file."""
    questions = read_table(path, _COLUMNS, _question, required=[("question",)], plain="question")
    warn_of_lookalikes(path, (question.category for question in questions))
    first, *rest = questions
    if len(rest) > 1 and "?" not in first.text and all("?" in question.text for question in rest):
        log.warning("%s is read as a question. If it is a title, take it out of %s.", shown(first.text), path)
    return questions


def _question(values: dict[str, Any]) -> Question:
    priors = values.pop("prior", [])
    if all(prior is None for prior in priors):
        priors = []
    if None in priors:
        raise InputError("prior has a gap: give one for each date or option, or none")
    if "by" in values or "options" in values:
        for name in ("outcome", "market_price", "resolved_on"):
            if name in values:
                raise InputError(f"{name} is for yes/no questions: leave it blank beside dates or options")
    elif len(priors) > 1:
        raise InputError(f"prior has {len(priors)} numbers: give one, or add options or by")
    return make_question(values.pop("question", ""), prior=priors or None, **values)


def warn_of_lookalikes(path: Path, categories: Iterable[str]) -> None:
    """Warn of categories that are spelled nearly alike. They stay apart, as they would in saved runs."""
    seen: dict[str, str] = {}
    for category in dict.fromkeys(categories):
        other = seen.setdefault(unicodedata.normalize("NFKC", category).casefold().rstrip("."), category)
        if other != category:
            log.warning(
                "%s has the categories %s and %s, which count as two: spell them alike if they are one.",
                path,
                shown(other),
                shown(category),
            )
            return
