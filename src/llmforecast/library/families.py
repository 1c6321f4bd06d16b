"""The families of dataset questions, and the features of a series' history that each one's odds depend on."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import accumulate, pairwise
from statistics import fmean, median
from typing import NamedTuple

from llmforecast.common.grouping import grouped
from llmforecast.core.probability import logit
from llmforecast.library.store import LibraryOutcome, LibraryQuestion
from llmforecast.net.values import parse_day
from llmforecast.stats.ridge import Prior

_DELAY = re.compile(r"(\d{4}-\d\d-\d\d): *([-+−]?\d{1,5}(?:\.\d{1,9})?)(?![\d:-])")
_WINDOW_DAYS = 14
_MIN_HALF_LIFE = 7
_PRIOR_DAYS = 6  # how many listed days the prior is worth, and one more for each month ahead
HALF_LIFE = 120
"""Days after which a move of a series counts half."""
_PRIOR_WEIGHT = 0.5  # the weight of an imagined move that goes neither way
_MIN_FOR_BLANK = 10
_COUNTED = re.compile(r"more (than ten times as many )?(.+? in .+?) for the \d+ days")
_NAMES = re.compile(r"""(?<!\w)['"‘“].*['"’”](?!\w)|\([^()]*\)""")
_LOWER_CASE_WORD = re.compile(r"(?<![\w'’.-])[a-z]{2,}\b")
_INSIDE_NAMES = frozenset({"an", "and", "da", "de", "del", "du", "for", "la", "of", "the", "van", "von"})
_ID_PREFIX = re.compile(r"(.+?)__|([A-Za-z]+)[-_:/.]")
_MAX_HEADLINE_CHARS = 1000
_YEAR = 365.25
_WARMEST_DAY = 205  # in the northern hemisphere, a month after the solstice
_STEADY_POWER = 5  # a random walk often leans one way by luck, so only a nearly unbroken record counts


def listed_delays(text: str) -> dict[date, float]:
    """The minutes in a list such as `2026-11-15: -1; 2026-11-16: 28`. An early departure counts as 0."""
    return {
        day: max(float(minutes.replace("−", "-")), 0.0)
        for written, minutes in _DELAY.findall(text)
        if (day := parse_day(written))
    }


def chance_above_median(delays: Mapping[date, float], due: date, day: date, prior: float) -> float:
    """The chance that the delay on `day` is strictly above the median of the 14 days that end on `due`.

    It is the share of the listed delays that are above it, shrunk towards `prior`. The further ahead
    `day` is, the less the newest delays stand out, and the more the prior counts.
    """
    horizon = max((day - due).days, 0)
    baseline, weighted = _expected_median(delays, due), _weighted(delays, max(horizon, _MIN_HALF_LIFE))
    share = fmean([minutes > baseline for minutes, _ in weighted], [weight for _, weight in weighted])
    prior_days = _PRIOR_DAYS + horizon / 30
    return (len(delays) * share + prior_days * prior) / (len(delays) + prior_days)


def _weighted(delays: Mapping[date, float], half_life: float) -> list[tuple[float, float]]:
    """The delays, shortest first, each with a weight that halves with its age."""
    newest = max(delays)
    return sorted((minutes, 0.5 ** ((newest - day).days / half_life)) for day, minutes in delays.items())


def _expected_median(delays: Mapping[date, float], due: date) -> float:
    """The window's median, with evenly spaced quantiles of the recent delays for the days after the list."""
    known = [minutes for day, minutes in delays.items() if (due - day).days < _WINDOW_DAYS]
    unknown = min((due - max(delays)).days, _WINDOW_DAYS)
    weighted = _weighted(delays, _MIN_HALF_LIFE)
    totals = list(accumulate(weight for _, weight in weighted))
    for n in range(unknown):
        level = totals[-1] * (n + 0.5) / unknown
        known.append(weighted[sum(total < level for total in totals)][0])
    return median(known)


class SeriesHistory:
    """The past of each series. It gives only what was known before a question, so that old rows look as new ones do."""

    def __init__(self, questions: Iterable[LibraryQuestion], outcomes: Iterable[LibraryOutcome]) -> None:
        by_date = sorted(questions, key=lambda q: q.asked_on)
        self._questions = {(q.source, q.id, q.asked_on): q for q in by_date}
        self._texts = {(q.source, q.id): q.text for q in self._questions.values()}
        self._outcomes = grouped(outcomes, lambda o: (o.source, o.id))
        self._frozen = grouped(self._questions.values(), lambda q: (q.source, q.id))
        self._blank = blank_rounds(self._questions.values())
        self._counts: dict[str, list[tuple[date, float]]] = defaultdict(list)
        for question in self._questions.values():
            if (count := self._count(question)) is not None:
                self._counts[count[0]].append((question.asked_on, count[1]))

    def question_of(self, outcome: LibraryOutcome) -> LibraryQuestion:
        """An outcome's question. A round with no question set borrows another's text, but not its frozen value."""
        source, id_, asked_on = outcome[:3]
        known = self._questions.get((source, id_, asked_on))
        return known or LibraryQuestion(source, id_, asked_on, asked_on, self._texts.get((source, id_), ""))

    def record(self, question: LibraryQuestion) -> list[LibraryOutcome]:
        """The series' outcomes that were known before the question was asked."""
        outcomes = self._outcomes.get((question.source, question.id), ())
        return [outcome for outcome in outcomes if outcome.known_on < question.asked_on]

    def frozen(self, question: LibraryQuestion) -> list[tuple[date, float]]:
        """The series' frozen values by date, up to the question's own."""
        asked = self._frozen.get((question.source, question.id), ())
        earlier = (q for q in asked if q.known_on < question.asked_on)
        values = {q.frozen_on or q.asked_on: q.frozen_value for q in (*earlier, question)}
        return sorted((day, value) for day, value in values.items() if value is not None)

    def steadiness(self, question: LibraryQuestion) -> float:
        """How steadily the series rises: from -1, if it never does, to 1, if it always does. A tie is not a rise.

        The moves are its outcomes and the steps between its frozen values. Long ones overlap and so repeat
        each other, and count for less.
        """
        moves = [(o.asked_on, o.resolved_on, o.yes) for o in self.record(question)]
        moves += [(start, end, new > old) for (start, old), (end, new) in pairwise(self.frozen(question))]
        balance, total = 0.0, _PRIOR_WEIGHT
        for start, end, rose in moves:
            age = max((question.asked_on - end).days, 0)
            weight = 0.5 ** (age / HALF_LIFE) * (7 / max((end - start).days, 7)) ** 0.5
            balance += weight if rose else -weight
            total += weight
        return balance / total

    def usual_count(self, question: LibraryQuestion) -> float | None:
        """ACLED's monthly average for the kind of event and the country, from either form of the question."""
        if (own := self._count(question)) is not None:
            return own[1]
        match = _COUNTED.search(question.text)
        counts = self._counts.get(match[2], []) if match else []
        return next((count for day, count in reversed(counts) if day <= question.asked_on), None)

    def _count(self, question: LibraryQuestion) -> tuple[str, float] | None:
        return None if question.asked_on in self._blank else _stated_count(question)


def _stated_count(question: LibraryQuestion) -> tuple[str, float] | None:
    """What is counted, and its average. The tenfold form states one more than the average."""
    match = _COUNTED.search(question.text) if question.source == "acled" else None
    if match is None or question.frozen_value is None:
        return None
    return match[2], max(question.frozen_value - bool(match[1]), 0)


def blank_rounds(questions: Iterable[LibraryQuestion]) -> set[date]:
    """The rounds that give every country an average of zero, wars included, which says nothing."""
    counts: dict[date, list[float]] = defaultdict(list)
    for question in questions:
        if stated := _stated_count(question):
            counts[question.asked_on].append(stated[1])
    return {day for day, found in counts.items() if len(found) >= _MIN_FOR_BLANK and not any(found)}


Term = tuple[str, str]
"""A name, and the series or wording that has a coefficient of its own, or "" if the family shares one."""


class Horizon(NamedTuple):
    """One resolution date of a question. `horizon` is in days."""

    question: LibraryQuestion
    day: date
    horizon: int


class Features(NamedTuple):
    terms: dict[Term, float]
    note: str


@dataclass(frozen=True, eq=False)
class Family:
    """A kind of question. `series_weight` is the weight of a live series' model, where it asks whether one rises."""

    name: str
    read: Callable[[Horizon, SeriesHistory], Features]
    priors: Mapping[str, Prior]
    series_weight: float = 0.0

    def prior(self, term: Term) -> Prior:
        return self.priors[term[0]]


def _stock(case: Horizon, history: SeriesHistory) -> Features:
    """Features of a stock price. Drift grows with time and noise with its root. A stock's own record is luck."""
    return Features({("drift", ""): math.sqrt(case.horizon / _YEAR)}, "the market's drift over the horizon")


def _temperature(case: Horizon, history: SeriesHistory) -> Features:
    """Features of a temperature: a yearly wave.

    A station's own size and phase turn it over in the south and flatten it in the tropics.
    """
    start, end = (
        2 * math.pi * (day.timetuple().tm_yday - _WARMEST_DAY) / _YEAR
        for day in (case.question.asked_on, case.day)
    )
    warming, shift = math.cos(end) - math.cos(start), math.sin(end) - math.sin(start)
    station = case.question.id
    terms = {("season", ""): warming, ("size", station): warming, ("phase", station): shift}
    note = f"the change of season from {case.question.asked_on:%B} to {case.day:%B} at this station"
    return Features(terms, note)


def _economic(case: Horizon, history: SeriesHistory) -> Features:
    """Steadiness, with no base rate: yields and spreads move together, so a year of them is a few coin flips."""
    steadiness = history.steadiness(case.question)
    way = "rises steadily" if steadiness > 0 else "seldom rises"
    note = f"a series that {way}" if abs(steadiness) > 0.6 else "a series with no steady direction on record"
    return Features({("steadiness", ""): steadiness**_STEADY_POWER}, note)


def _conflict(case: Horizon, history: SeriesHistory) -> Features:
    """The usual count's band. A count seldom beats an average of zero, and beats a large one nearly half the time."""
    usual = history.usual_count(case.question)
    band = "unknown" if usual is None else "none" if usual == 0 else "rare" if usual < 1 else "common"
    note = "no usable monthly average" if usual is None else f"a monthly average of {round(usual, 2):g}"
    return Features({("base", ""): 1, (band, ""): 1, ("own", case.question.id): 1}, note)


def _lasting(case: Horizon, history: SeriesHistory) -> Features:
    """Features of a state of affairs, which is the likelier to change the longer one waits."""
    terms = {("base", ""): 1, ("horizon", ""): math.log(case.horizon / 30)}
    return Features(terms, "the base rate at this horizon")


def _ranking(case: Horizon, history: SeriesHistory) -> Features:
    """Features of a chess ranking. Ratings lie further apart at the top, so those places change less."""
    terms, note = _lasting(case, history)
    frozen = history.frozen(case.question)
    if not frozen or (rank := frozen[-1][1]) < 1:
        return Features(terms, note)
    return Features(terms | {("rank", ""): math.log(rank / 10)}, f"{note} for rank {rank:g}")


def _sticky(case: Horizon, history: SeriesHistory) -> Features:
    """Features of a value that stands still for long, when a tie is not a rise.

    The log-odds run from a week's to a year's, by the horizon's logarithm. So the short horizons, which
    resolve first, say little about the long ones.
    """
    near = max(math.log(365 / case.horizon) / math.log(365 / 7), 0)
    terms = {("week", ""): near, ("year", ""): 1 - near, ("own", case.question.id): near}
    return Features(terms, "a value that often stands still, where a tie is NO")


def _flight(case: Horizon, history: SeriesHistory) -> Features:
    """A delay beats its median a little under half the time, and less often where most departures tie at zero."""
    terms: dict[Term, float] = {("base", ""): 1, ("own", case.question.id): 1}
    if case.question.frozen_value == 0:
        return Features(terms | {("punctual", ""): 1}, "a flight that mostly leaves on time")
    return Features(terms, "a delay against its own median")


def _stock_pair(case: Horizon, history: SeriesHistory) -> Features:
    """No features: either stock may be named first, so a base rate is luck."""
    return Features({}, "even odds, since either stock may be named first")


def _accruing(case: Horizon, history: SeriesHistory) -> Features:
    return Features({("base", ""): 1}, "an index that rises while its interest rate is above zero")


def _other(case: Horizon, history: SeriesHistory) -> Features:
    """Features that a new family's questions share. A source has no base rate, as its families may differ."""
    prefix, wording = _id_prefix(case.question.id), _wording(case.question)
    terms = {("own", case.question.id): 1, ("horizon", prefix or wording): math.log(case.horizon / 30)}
    terms |= {term: 1 for term in (("prefix", prefix), ("wording", wording)) if term[1]}
    return Features(terms, "its wording, the start of its id and its own record")


def _id_prefix(id_: str) -> str:
    """The part of an id that names its kind: all before `__`, or else a first word. Empty for a hash or a number."""
    found = _ID_PREFIX.match(id_)
    return found[1] or found[2] if found else ""


def _wording(question: LibraryQuestion) -> str:
    """A question's template: its lower-case words, without what is quoted or in brackets."""
    words = _LOWER_CASE_WORD.findall(_NAMES.sub(" ", question.headline[:_MAX_HEADLINE_CHARS]))
    return " ".join(word for word in words if word not in _INSIDE_NAMES)


def _sticky_priors(week: float, year: float) -> dict[str, Prior]:
    """Priors from the chances of a rise within a week and within a year."""
    return {"week": Prior(logit(week), 0.75), "year": Prior(logit(year), 0.25), "own": Prior(0, 0.5)}


def _conflict_priors(base: float) -> dict[str, Prior]:
    bands = {"unknown": 0, "none": -1.5, "rare": 0, "common": 0.5}
    return {"base": Prior(base, 2), "own": Prior(0, 0.75)} | {b: Prior(mean, 2) for b, mean in bands.items()}


def _lasting_priors(base: float) -> dict[str, Prior]:
    return {"base": Prior(base, 3), "horizon": Prior(-math.copysign(0.5, base), 1), "rank": Prior(0, 1)}


_STOCK = Family("Stock prices", _stock, {"drift": Prior(0.3, 0.1)}, series_weight=0.5)
_ECONOMIC = Family("Economic series", _economic, {"steadiness": Prior(2, 1)}, series_weight=0.75)
_TEMPERATURE = Family(
    "Temperatures",
    _temperature,
    {"season": Prior(1, 2), "size": Prior(0, 2), "phase": Prior(0, 1)},
    series_weight=0.75,
)
STOCK_PAIR = Family("Stock pairs", _stock_pair, {}, series_weight=0.25)
FLIGHT = Family(
    "Flight delays", _flight, {"base": Prior(-0.1, 0.25), "punctual": Prior(-0.7, 0.5), "own": Prior(0, 0.4)}
)
# Amazon moves a price every month or two, and a grocer about twice a year. Over a year, inflation tips the balance
# of the prices that moved upwards, while some still tie. A central bank meets every six weeks, and mostly holds.
_AMAZON = Family("Amazon prices", _sticky, _sticky_priors(0.12, 0.42))
_WALMART = Family("Walmart prices", _sticky, _sticky_priors(0.05, 0.42))
_POLICY_RATE = Family("Policy rates", _sticky, _sticky_priors(0.02, 0.33), series_weight=0.5)
_ACCRUING = Family("Compounded indexes", _accruing, {"base": Prior(3.5, 1)}, series_weight=0.5)
_TENFOLD = Family("Tenfold rises in conflict", _conflict, _conflict_priors(-4))
_ABOVE_AVERAGE = Family("Conflict above average", _conflict, _conflict_priors(-1))
_RATING = Family("Gains in chess rating", _lasting, _lasting_priors(-3))
_RANKING = Family("Chess rankings", _ranking, _lasting_priors(1))
_EXCEEDS = r"(?:be higher on \{resolution_date\} than|will exceed its value) on \{forecast_due_date\}"

_RULES = (
    ("yfinance", r"[^_]+_[^_]+$", r"higher rate of return than", STOCK_PAIR),
    ("serpapi", r"amazon_\w*price__", r"be higher on", _AMAZON),
    ("serpapi", r"walmart_\w*price__", r"be higher on", _WALMART),
    ("serpapi", r"flight_departure_delay__", r"greater than its median", FLIGHT),
    ("dbnomics", r"ECB_FM_.*\.KR\.", _EXCEEDS, _POLICY_RATE),  # KR is the ECB's code for a key rate
    ("dbnomics", r"ECB_EST_.*\.CI$", _EXCEEDS, _ACCRUING),
    ("dbnomics", r"ECB_", _EXCEEDS, _ECONOMIC),
    ("dbnomics", r".*TEMPERATURE", r"(?i)temperature.* higher on \{", _TEMPERATURE),
    ("yfinance", r".", r"be higher than its market close price", _STOCK),
    ("fred", r".", r"have increased by \{", _ECONOMIC),
    ("dbnomics", "", r"(?i)temperature.* higher on \{", _TEMPERATURE),
    ("dbnomics", "", _EXCEEDS, _ECONOMIC),
    ("acled", "", r"more than ten times", _TENFOLD),
    ("acled", "", r"there be more (?!than)", _ABOVE_AVERAGE),
    ("wikipedia", "", r"vaccine have been developed", Family("New vaccines", _lasting, _lasting_priors(-4))),
    ("wikipedia", "", r"Elo rating .* 1% higher", _RATING),
    ("wikipedia", "", r"ranking .* as high or higher", _RANKING),
    ("wikipedia", "", r"still hold the world record", Family("World records", _lasting, _lasting_priors(3))),
)
"""Source, the start of the id, and the wording. Where the text is unknown, a rule that names a start needs no more."""
OTHER = Family(
    "Questions of no known family",
    _other,
    {"prefix": Prior(0, 0.75), "wording": Prior(0, 1), "horizon": Prior(0, 0.1), "own": Prior(0, 0.75)},
)


def family_of(question: LibraryQuestion) -> Family | None:
    """A question's family. None if the text is unknown and the id does not tell its source's families apart."""
    text = question.headline[:_MAX_HEADLINE_CHARS]
    for source, start, wording, family in _RULES:
        is_like = source == question.source and re.match(start, question.id)
        if is_like and (re.search(wording, text) if text else start):
            return family
    return OTHER if text or _id_prefix(question.id) else None
