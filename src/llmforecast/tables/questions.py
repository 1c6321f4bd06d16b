"""A user's file of questions."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from llmforecast.common import clock
from llmforecast.common.dates import day_of
from llmforecast.common.errors import InputError
from llmforecast.common.fields import outcome_in_words
from llmforecast.common.text import is_link, normalised
from llmforecast.core.asking import asks_for, make_question
from llmforecast.core.question import Question
from llmforecast.tables.cells import (
    BOOLEAN,
    DAY,
    DAY_OR_MOMENT,
    DAYS,
    DOLLARS,
    LABEL,
    MOMENT,
    PRICE,
    PROBABILITIES,
    PROBABILITY,
    TEXT,
    TEXTS,
    TRIALS,
    CellType,
    shown,
    text,
)
from llmforecast.tables.columns import Column
from llmforecast.tables.quantities import (
    OUTCOME,
    PERCENTILE_COLUMNS,
    QUANTITY_COLUMNS,
    details_of,
    kind_named,
    looks_like_date,
    read_outcome,
)
from llmforecast.tables.reader import MissingColumnError, Values, listed, read_table

log = logging.getLogger(__name__)

# These mean the same in a table of forecasts.
SHARED_COLUMNS = (
    Column("category", TEXT, ("topic",)),
    Column("outcome", OUTCOME, ("result", "actual", "resolution", "resolved_as", "happened")),
    Column("market_price", PRICE, ("market_probability", "market_prob", "price")),
    Column(
        "closes_at",
        MOMENT,
        (
            *("close_date", "closing_date", "close_time", "closes", "end_date", "deadline"),
            *("scheduled_close_time", "resolve_by", "question_resolve_by"),
        ),
    ),
    Column(
        "resolved_on",
        DAY_OR_MOMENT,
        ("resolved_at", "resolved_date", "date_resolved", "resolution_date", "actual_resolve_time"),
    ),
    Column("as_of", DAY, ("as_of_date",)),
)
FORECAST_COLUMNS = (
    Column(
        "probability",
        PROBABILITY,
        ("raw_probability", "prob", "forecast", "prediction", "p", "probability_yes"),
    ),
    Column("trials", TRIALS, ("trial_probabilities",)),
    Column("question", TEXT, ("question_text", "title", "question_title")),
    Column("question_id", TEXT),
    Column("target", LABEL, ("option", "multiple_choice_option")),
    Column("horizon", LABEL),
    Column("prior", PROBABILITY, ("prior_probability",)),
    Column("saw_prior", BOOLEAN, ("anchored",)),
    Column("calibrated_probability", PROBABILITY, ("calibrated",)),
    Column("date", DAY_OR_MOMENT, ("forecast_date", "forecast_on", "created_at", "forecast_created_at")),
    Column("model", TEXT, ("forecaster", "forecast_created_by")),
    Column("cost_usd", DOLLARS, ("cost",)),
    Column("unconfirmed_usd", DOLLARS),
    Column("small_model", BOOLEAN),
    *SHARED_COLUMNS,
    *QUANTITY_COLUMNS,
    *PERCENTILE_COLUMNS,
)
_ID = Column("id", TEXT, ("question_id",))
_QUESTION = Column("question", TEXT, ("question_text", "questions", "title", "text", "question_title"))
_LINK_HEADERS = ("market_url", "market_link", "url", "link", "market")
_DETAILS = (
    Column("prior", PROBABILITIES, ("priors", "prior_probability")),
    Column("background", TEXT, ("context", "description", "background_info")),
    Column("resolution_criteria", TEXT, ("criteria", "rules")),
    Column("fine_print", TEXT),
    Column("by", DAYS, ("by_dates", "by_date")),
    Column("options", TEXTS, ("choices",)),
    *SHARED_COLUMNS,
    *QUANTITY_COLUMNS,
    Column("given", TEXT),
)
_YES_NO_WORDS = re.compile(r"(?:^|[,:\]] )(?:will|would|is|are|was|were|do|does|did|has|have|can)\b")
_THRESHOLD = re.compile(r"(?:\b(?:above|below|over|under|exceeds?|than|reach\w*|hits?)|[<>]) ?\W?\d")
_FITS_ONLY_YES_NO = frozenset({"prior", "market_price"})


@dataclass(frozen=True)
class QuestionRow:
    """A question, the id that the user gave it, and all its row's cells under the user's own headers."""

    question: Question
    id: str | None
    cells: dict[str, object]


def read_questions(path: Path, *, links: bool = False) -> list[Question]:
    return [row.question for row in read_rows(path, links=links)]


def read_rows(
    path: Path, *, links: bool = False, ids: bool = False, text: str | None = None
) -> list[QuestionRow]:
    """The questions of a table, or of plain text with one a line, in order.

    Any bad row refuses the file. A row that asks for a name and has no options is skipped with a warning.
    A link is refused, unless the caller looks `links` up. A column of ids is read only with `ids`.
    A table that is given as `text` has no row skipped, since its owner lines the results up with it.
    """
    untyped: set[str] = set()
    try:
        found = _read(path, _QUESTION, untyped, ids, text)
    except MissingColumnError as error:
        found = []
        with suppress(MissingColumnError):
            found = _read(
                path,
                replace(_QUESTION, kind=CellType(lambda *_: _link, is_link=True), aliases=_LINK_HEADERS),
                untyped,
                ids,
                text,
            )
        if not found:
            raise error from None
    if len(found) > 1 and found[0][1].question.text.lower() in _LINK_HEADERS:  # the heading of a plain list
        del found[0]
    rows = [(where, row.question) for where, row in found]
    if not links and (linked := [where for where, question in rows if is_link(question.text)]):
        raise InputError(
            f"{path} has a link in {listed(linked)}: write the question out, or use `llmforecast batch`."
        )
    _check_outcomes(path, rows)
    for kind in ("number", "date"):
        if places := [where for where, q in rows if q.rules.base == kind and where in untyped]:
            log.warning(
                "A %s is forecast for %s of %s. The type binary forces yes or no.", kind, listed(places), path
            )
    first, *rest = questions = [question for _, question in rows]
    for warning in lookalikes(question.category for question in questions):
        log.warning("%s", warning)
    is_title = "?" not in first.text and not is_link(first.text)
    if is_title and len(rest) > 1 and all("?" in question.text for question in rest):
        log.warning("%s is read as a question. If it is a title, take it out of %s.", shown(first.text), path)
    return [row for _, row in found]


def _read(
    path: Path, asked: Column, untyped: set[str], ids: bool, text: str | None
) -> list[tuple[str, QuestionRow]]:
    places: dict[str, tuple[str, object]] = {}

    def make(values: Values) -> tuple[str, QuestionRow] | None:
        untyped.update(() if kind_named(values.get("type", "")) else [values.where])
        cells, wording = values.by_header(), values.get("question")
        if text is not None and (why := _why_skipped(values)):
            raise InputError(why)
        if id := values.pop("id", None):
            where, first = places.setdefault(id, (values.where, wording))
            if where != values.where:
                if first == wording and (cells.get("target") or cells.get("forecast_target")):
                    return None  # the table of an update has a row for each target
                raise InputError(f"{where} also has the id {shown(id)}: give each question its own")
        return values.where, QuestionRow(_question(values), id, cells)

    columns = (asked, *_DETAILS, *[_ID] * ids)
    skip = _why_skipped if text is None else None
    rows = read_table(path, columns, make, required=[("question",)], plain="question", skip=skip, text=text)
    return list(filter(None, rows))


def _link(value: object) -> str:
    if not is_link(written := text(value)) and not written.endswith("?"):
        raise ValueError(f"should be a market's link, not {shown(value)}: or add a column named question")
    return written


def _kind_of(cells: dict[str, Any]) -> str | None:
    """A row's kind by its type, else its wording, else its unit or bounds. None if it has targets or is a link."""
    text, named = str(cells.get("question", "")), kind_named(cells.get("type", ""))
    asked = text.lower()
    if cells.keys() & {"options", "by"} or is_link(text):
        return None
    if named in ("yes_no", "number", "date", "options") and not _YES_NO_WORDS.match(asked):
        return named
    if cells.keys() & _FITS_ONLY_YES_NO or str(cells.get("outcome")).lower() in (
        "yes",
        "no",
        "true",
        "false",
    ):
        return "yes_no"
    worded = asks_for(text, str(cells.get("resolution_criteria", "")))
    if worded in ("number", "date") or (_YES_NO_WORDS.search(asked) and not worded):
        return worded or "yes_no"
    if cells.keys() & {"min", "max"} or ("unit" in cells and not _THRESHOLD.search(asked)):
        return "date" if looks_like_date(cells, "min", "max") else "number"
    return worded or "yes_no"


def _why_skipped(cells: dict[str, str]) -> str | None:
    if _kind_of(cells) != "options":
        return None
    return "it is not a yes/no question. Give it options, or else the type number, date or binary"


def _question(values: Values) -> Question:
    kind = _kind_of(values)
    details = details_of(values, kind) if kind in ("number", "date") else {}
    read_outcome(values, kind or "yes_no")
    for column in QUANTITY_COLUMNS:
        values.pop(column.name, None)
    if not values.keys() & {"by", "options"}:
        values.update(details | {kind or "yes_no": True})
    if fine_print := values.pop("fine_print", ""):
        values["resolution_criteria"] = f"{values.get('resolution_criteria', '')}\n\n{fine_print}"
    priors = values.pop("prior", [])
    if all(prior is None for prior in priors):
        priors = []
    if None in priors:
        raise InputError("prior has a gap: give one for each date or option, or none")
    has_targets = bool(values.keys() & {"by", "options", "given"})
    if when := values.pop("resolved_on", None):
        if "outcome" not in values and (has_targets or day_of(when) >= clock.today()):
            values.setdefault("closes_at", when)  # nothing has resolved, so this is when it is due to
        else:
            values["resolved_on"] = day_of(when)
    if has_targets:
        for name in ("outcome", "market_price"):
            if name in values:
                raise InputError(
                    f"{name} is for yes/no questions: leave it blank beside dates, options or a condition"
                )
    elif len(priors) > 1:
        raise InputError(f"prior has {len(priors)} numbers: give one, or add options or by")
    return make_question(values.pop("question", ""), prior=priors or None, **values)


def _check_outcomes(path: Path, rows: Sequence[tuple[str, Question]]) -> None:
    """Name rows that give one question both outcomes, and refuse those that differ in nothing else."""
    seen: dict[tuple[object, ...], dict[Any, tuple[str, Question]]] = {}
    for where, q in rows:
        if q.outcome not in (None, "void"):
            context = "" if q.resolution_criteria else normalised(q.background)
            key = q.question_id, context, None if q.closes_at else q.as_of
            seen.setdefault(key, {}).setdefault(q.outcome, (where, q))
    both = [[sides[y] for y in sorted(sides, reverse=True)[:2]] for sides in seen.values() if len(sides) > 1]
    if not both:
        return
    pairs = [" and ".join(f"{outcome_in_words(q.outcome)} in {where}" for where, q in two) for two in both]
    places = listed(pairs, separator="; ")
    message = (
        f"{path} gives one question both outcomes ({places}): correct one, or give each its own closes_at."
    )
    if any(
        yes == no.model_copy(update={"outcome": yes.outcome, "text": yes.text}) for (_, yes), (_, no) in both
    ):
        raise InputError(message)
    log.warning("%s", message)


def lookalikes(names: Iterable[str], noun: str = "categories") -> list[str]:
    """A warning if some names differ only by case, spacing, a full stop or width. They stay apart."""
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        key = normalised(unicodedata.normalize("NFKC", name)).rstrip(".。 ")
        spellings.setdefault(key, []).append(shown(name))
    alike = [" and ".join(some[:5]) for some in spellings.values() if len(some) > 1]
    if not alike:
        return []
    return [f"The {noun} {listed(alike, separator='; ')} count apart: spell them alike if they are one."]
