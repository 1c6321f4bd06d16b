"""A user's file of questions."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from llmforecast.core import clock
from llmforecast.core.errors import InputError
from llmforecast.core.question import Question, make_question, normalised
from llmforecast.core.text import is_link
from llmforecast.store.cells import LABEL, OUTCOME, PRICE, PROBABILITIES, TEXT, TEXTS, CellType, shown, text
from llmforecast.store.columns import Column
from llmforecast.store.dates import DAY, DAY_OR_MOMENT, DAYS, MOMENT, day_of
from llmforecast.store.tables import MissingColumnError, Values, listed, read_table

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
_QUESTION = Column("question", TEXT, ("question_text", "questions", "title", "text", "question_title"))
_LINK_HEADERS = ("market_url", "market_link", "url", "link", "market")
# These only show that a row is not a yes/no question.
_SIGNS = (
    Column("type", LABEL, ("question_type", "kind")),
    Column("lower_bound", LABEL, ("range_min", "min", "minimum")),
    Column("upper_bound", LABEL, ("range_max", "max", "maximum")),
    Column("unit", LABEL, ("units", "unit_of_measure")),
)
_DETAILS = (
    Column("prior", PROBABILITIES, ("priors", "prior_probability")),
    Column("background", TEXT, ("context", "description", "background_info")),
    Column("resolution_criteria", TEXT, ("criteria", "rules")),
    Column("fine_print", TEXT),
    Column("by", DAYS, ("by_dates", "by_date")),
    Column("options", TEXTS, ("choices",)),
    *SHARED_COLUMNS,
    *_SIGNS,
)
_YES_NO_TYPE = re.compile(r"binary|bool(?:ean)?|yes.?no")
_OTHER_TYPE = re.compile(r"(?:pseudo.)?numeric(?:al)?|number|continuous|discrete|date|multiple.?choice")
_YES_NO_WORDS = re.compile(r"(?:^|[,:\]] )(?:will|would|is|are|was|were|do|does|did|has|have|can)\b")
_OPEN_WORDS = re.compile(r"how (?:many|much)|(?:when|where|who|what) will|what (?:is|are)\b|which\b")
_THRESHOLD = re.compile(r"(?:\b(?:above|below|over|under|exceeds?|than|reach\w*|hits?)|[<>]) ?\W?\d")
_CHANCE_WORDS = re.compile(r"\b(?:yes|likel|chance|probab|odds)")


def read_questions(path: Path, *, links: bool = False) -> list[Question]:
    """The questions of a table, or of plain text with one a line, in order.

    Any bad row refuses the file. A row that asks for a number, a date or a name is skipped with a warning.
    A link is refused, unless the caller looks `links` up.
    """
    try:
        rows = _read(path, _QUESTION)
    except MissingColumnError as error:
        rows = []
        with suppress(MissingColumnError):
            rows = _read(path, replace(_QUESTION, kind=CellType(lambda *_: _link), aliases=_LINK_HEADERS))
        if not rows:
            raise error from None
    if len(rows) > 1 and rows[0][1].text.lower() in _LINK_HEADERS:  # the heading of a plain list
        del rows[0]
    if not links and (linked := [where for where, question in rows if is_link(question.text)]):
        raise InputError(
            f"{path} has a link in {listed(linked)}: write the question out, or use `llmforecast batch`."
        )
    _check_outcomes(path, rows)
    first, *rest = questions = [question for _, question in rows]
    for warning in lookalikes(question.category for question in questions):
        log.warning("%s", warning)
    is_title = "?" not in first.text and not is_link(first.text)
    if is_title and len(rest) > 1 and all("?" in question.text for question in rest):
        log.warning("%s is read as a question. If it is a title, take it out of %s.", shown(first.text), path)
    return questions


def _read(path: Path, asked: Column) -> list[tuple[str, Question]]:
    return read_table(
        path,
        (asked, *_DETAILS),
        lambda values: (values.where, _question(values)),
        required=[("question",)],
        plain="question",
        skip=_why_not_yes_no,
    )


def _link(value: object) -> str:
    if not is_link(written := text(value)) and not written.endswith("?"):
        raise ValueError(f"should be a market's link, not {shown(value)}: or add a column named question")
    return written


def _why_not_yes_no(cells: dict[str, str]) -> str | None:
    """The sign, if any, that a row which would be forecast as yes or no asks for something else."""
    asked, kind = cells.get("question", ""), cells.get("type", "")
    if cells.keys() & {"options", "by"} or _YES_NO_TYPE.fullmatch(kind) or is_link(asked):
        return None
    if _OTHER_TYPE.fullmatch(kind) and not _YES_NO_WORDS.match(asked):
        sign = f"its type is {kind}"
    elif _YES_NO_WORDS.search(asked) and not _OPEN_WORDS.match(asked):
        return None
    elif cells.keys() & {"lower_bound", "upper_bound"} or ("unit" in cells and not _THRESHOLD.search(asked)):
        sign = "it has a unit" if "unit" in cells else "it has bounds"
    elif (opening := _OPEN_WORDS.match(asked)) and not (
        cells.keys() & {"prior", "market_price"}
        or _CHANCE_WORDS.search(f"{asked} {cells.get('resolution_criteria')} {cells.get('outcome')}")
    ):
        sign = f"it asks {opening[0]!r}"
    else:
        return None
    return f"{sign}, so it is not a yes/no question. Give it options or by dates, or else the type binary"


def _question(values: Values) -> Question:
    for sign in _SIGNS:
        values.pop(sign.name, None)
    if fine_print := values.pop("fine_print", ""):
        values["resolution_criteria"] = f"{values.get('resolution_criteria', '')}\n\n{fine_print}"
    priors = values.pop("prior", [])
    if all(prior is None for prior in priors):
        priors = []
    if None in priors:
        raise InputError("prior has a gap: give one for each date or option, or none")
    has_targets = "by" in values or "options" in values
    if when := values.pop("resolved_on", None):
        if "outcome" not in values and (has_targets or day_of(when) >= clock.today()):
            values.setdefault("closes_at", when)  # nothing has resolved, so this is when it is due to
        else:
            values["resolved_on"] = day_of(when)
    if has_targets:
        for name in ("outcome", "market_price"):
            if name in values:
                raise InputError(f"{name} is for yes/no questions: leave it blank beside dates or options")
    elif len(priors) > 1:
        raise InputError(f"prior has {len(priors)} numbers: give one, or add options or by")
    return make_question(values.pop("question", ""), prior=priors or None, **values)


def _check_outcomes(path: Path, rows: Sequence[tuple[str, Question]]) -> None:
    """Name rows that give one question both outcomes, and refuse those that differ in nothing else."""
    seen: dict[tuple[object, ...], dict[object, tuple[str, Question]]] = {}
    for where, q in rows:
        if q.outcome in (0, 1):
            context = "" if q.resolution_criteria else normalised(q.background)
            key = q.question_id, context, None if q.closes_at else q.as_of
            seen.setdefault(key, {}).setdefault(q.outcome, (where, q))
    both = [(sides[1], sides[0]) for sides in seen.values() if len(sides) > 1]
    if not both:
        return
    places = listed([f"yes in {yes[0]} and no in {no[0]}" for yes, no in both], separator="; ")
    message = (
        f"{path} gives one question both outcomes ({places}): correct one, or give each its own closes_at."
    )
    if any(yes == no.model_copy(update={"outcome": 1, "text": yes.text}) for (_, yes), (_, no) in both):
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
