"""The families of dataset questions, and the features of a series' history that each one's odds depend on."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import NamedTuple

from llmforecast.library.store import LibraryOutcome, LibraryQuestion
from llmforecast.stats.ridge import Prior

HALF_LIFE = 120
"""Days after which a move of a series counts half."""
_DOUBT = 0.5  # the weight of an imagined move that goes neither way
_MIN_FOR_BLANK = 10
_COUNTED = re.compile(r"more (than ten times as many )?(.+? in .+?) for the \d+ days")

_Key = tuple[str, str]
Term = tuple[str, str]
"""A name, and the series or wording that has a coefficient of its own, or "" if the family shares one."""

_YEAR = 365.25
_WARMEST_DAY = 205  # in the northern hemisphere, a month after the solstice
_STEADY_POWER = 5  # a random walk often leans one way by luck, so only a nearly unbroken record counts


class SeriesHistory:
    """Answers only from what was known before an asking, so that old rows look as new ones do."""

    def __init__(self, askings: Iterable[LibraryQuestion], outcomes: Iterable[LibraryOutcome]) -> None:
        self._askings = {(a.source, a.id, a.asked_on): a for a in sorted(askings, key=lambda a: a.asked_on)}
        self._texts = {(a.source, a.id): a.text for a in self._askings.values()}
        self._outcomes: dict[_Key, list[LibraryOutcome]] = defaultdict(list)
        for outcome in outcomes:
            self._outcomes[outcome.source, outcome.id].append(outcome)
        self._frozen: dict[_Key, list[LibraryQuestion]] = defaultdict(list)
        for asking in self._askings.values():
            self._frozen[asking.source, asking.id].append(asking)
        self._blank = _blank_rounds(self._askings.values())
        self._counts: dict[str, list[tuple[date, float]]] = defaultdict(list)
        for asking in self._askings.values():
            if (count := self._count(asking)) is not None:
                self._counts[count[0]].append((asking.asked_on, count[1]))

    def asking_of(self, outcome: LibraryOutcome) -> LibraryQuestion:
        """A round whose question set is absent borrows the text of another, but not its frozen value."""
        source, id_, asked_on = outcome[:3]
        known = self._askings.get((source, id_, asked_on))
        return known or LibraryQuestion(source, id_, asked_on, asked_on, self._texts.get((source, id_), ""))

    def record(self, asking: LibraryQuestion) -> list[LibraryOutcome]:
        return [o for o in self._outcomes.get((asking.source, asking.id), ()) if o.known_on < asking.asked_on]

    def frozen(self, asking: LibraryQuestion) -> list[tuple[date, float]]:
        """The series' frozen values by date, up to the asking's own."""
        earlier = (
            a for a in self._frozen.get((asking.source, asking.id), ()) if a.known_on < asking.asked_on
        )
        values = {a.frozen_on or a.asked_on: a.frozen_value for a in (*earlier, asking)}
        return sorted((day, value) for day, value in values.items() if value is not None)

    def steadiness(self, asking: LibraryQuestion) -> float:
        """From -1, if the series never rises, to 1, if it always does. A tie is not a rise.

        The moves are its outcomes and the steps between its frozen values. Long ones overlap and so repeat
        each other, and count for less.
        """
        moves = [(o.asked_on, o.resolved_on, o.yes) for o in self.record(asking)]
        moves += [(start, end, new > old) for (start, old), (end, new) in pairwise(self.frozen(asking))]
        balance, total = 0.0, _DOUBT
        for start, end, rose in moves:
            age = max((asking.asked_on - end).days, 0)
            weight = 0.5 ** (age / HALF_LIFE) * (7 / max((end - start).days, 7)) ** 0.5
            balance += weight if rose else -weight
            total += weight
        return balance / total

    def usual_count(self, asking: LibraryQuestion) -> float | None:
        """ACLED's monthly average for the kind of event and the country, from either form of the question."""
        if (own := self._count(asking)) is not None:
            return own[1]
        match = _COUNTED.search(asking.text)
        counts = self._counts.get(match[2], []) if match else []
        return next((count for day, count in reversed(counts) if day <= asking.asked_on), None)

    def _count(self, asking: LibraryQuestion) -> tuple[str, float] | None:
        return None if asking.asked_on in self._blank else _stated_count(asking)


def _stated_count(asking: LibraryQuestion) -> tuple[str, float] | None:
    """What is counted, and its average. The tenfold form states one more than the average."""
    if asking.source != "acled" or asking.frozen_value is None or not (match := _COUNTED.search(asking.text)):
        return None
    return match[2], max(asking.frozen_value - bool(match[1]), 0)


def _blank_rounds(askings: Iterable[LibraryQuestion]) -> set[date]:
    """Some rounds give every country an average of zero, wars included, which says nothing."""
    counts: dict[date, list[float]] = defaultdict(list)
    for asking in askings:
        if stated := _stated_count(asking):
            counts[asking.asked_on].append(stated[1])
    return {day for day, found in counts.items() if len(found) >= _MIN_FOR_BLANK and not any(found)}


class Horizon(NamedTuple):
    """One resolution date of an asking. `horizon` is in days."""

    asking: LibraryQuestion
    day: date
    horizon: int


class Features(NamedTuple):
    terms: dict[Term, float]
    note: str


@dataclass(frozen=True, eq=False)
class Family:
    """`series_weight` is the say of a live series' model, in families that ask whether a series rises."""

    name: str
    read: Callable[[Horizon, SeriesHistory], Features]
    priors: Mapping[str, Prior]
    series_weight: float = 0.0

    def prior(self, term: Term) -> Prior:
        return self.priors[term[0]]


def _stock(case: Horizon, past: SeriesHistory) -> Features:
    """Drift grows with time and noise with its root. A stock's own record is luck."""
    return Features({("drift", ""): math.sqrt(case.horizon / _YEAR)}, "the market's drift over the horizon")


def _temperature(case: Horizon, past: SeriesHistory) -> Features:
    """A yearly wave. A station's own size and phase turn it over in the south and flatten it in the tropics."""
    start, end = (
        2 * math.pi * (day.timetuple().tm_yday - _WARMEST_DAY) / _YEAR
        for day in (case.asking.asked_on, case.day)
    )
    warming, shift = math.cos(end) - math.cos(start), math.sin(end) - math.sin(start)
    station = case.asking.id
    terms = {("season", ""): warming, ("size", station): warming, ("phase", station): shift}
    return Features(
        terms, f"the change of season from {case.asking.asked_on:%B} to {case.day:%B} at this station"
    )


def _economic(case: Horizon, past: SeriesHistory) -> Features:
    """No base rate: yields and spreads move together, so a year of them is a handful of coin flips."""
    steadiness = past.steadiness(case.asking)
    way = "rises steadily" if steadiness > 0 else "seldom rises"
    note = f"a series that {way}" if abs(steadiness) > 0.6 else "a series with no steady direction on record"
    return Features({("steadiness", ""): steadiness**_STEADY_POWER}, note)


def _conflict(case: Horizon, past: SeriesHistory) -> Features:
    """A count seldom beats an average of zero, and beats a large one nearly half the time."""
    usual = past.usual_count(case.asking)
    band = "unknown" if usual is None else "none" if usual == 0 else "rare" if usual < 1 else "common"
    note = "no usable monthly average" if usual is None else f"a monthly average of {round(usual, 2):g}"
    return Features({("base", ""): 1, (band, ""): 1, ("own", case.asking.id): 1}, note)


def _lasting(case: Horizon, past: SeriesHistory) -> Features:
    """A state of affairs, which is the likelier to change the longer one waits."""
    terms = {("base", ""): 1, ("horizon", ""): math.log(case.horizon / 30)}
    return Features(terms, "the base rate at this horizon")


def _ranking(case: Horizon, past: SeriesHistory) -> Features:
    """Ratings lie further apart at the top, so those places change less."""
    terms, note = _lasting(case, past)
    frozen = past.frozen(case.asking)
    if not frozen or (rank := frozen[-1][1]) < 1:
        return Features(terms, note)
    return Features(terms | {("rank", ""): math.log(rank / 10)}, f"{note} for rank {rank:g}")


def _other(case: Horizon, past: SeriesHistory) -> Features:
    wording = " ".join(re.findall(r"\b[a-z]+\b", case.asking.headline))
    terms = _lasting(case, past).terms | {("own", case.asking.id): 1}
    return Features(
        terms | ({("wording", wording): 1} if wording else {}), "its source, wording and own record"
    )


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
_RULES = (
    ("yfinance", r"^$|be higher than its market close price", _STOCK),
    ("fred", r"^$|have increased by \{", _ECONOMIC),
    ("dbnomics", r"(?i)temperature.* higher on \{", _TEMPERATURE),
    ("dbnomics", r"be higher on \{resolution_date\} than on \{forecast_due_date\}", _ECONOMIC),
    ("acled", r"more than ten times", Family("Tenfold rises in conflict", _conflict, _conflict_priors(-4))),
    ("acled", r"there be more (?!than)", Family("Conflict above average", _conflict, _conflict_priors(-1))),
    ("wikipedia", r"vaccine have been developed", Family("New vaccines", _lasting, _lasting_priors(-4))),
    ("wikipedia", r"Elo rating .* 1% higher", Family("Gains in chess rating", _lasting, _lasting_priors(-3))),
    ("wikipedia", r"ranking .* as high or higher", Family("Chess rankings", _ranking, _lasting_priors(1))),
    ("wikipedia", r"still hold the world record", Family("World records", _lasting, _lasting_priors(3))),
)
OTHER = Family(
    "Questions of no known family",
    _other,
    {"base": Prior(0, 0.5), "horizon": Prior(0, 0.1), "wording": Prior(0, 1), "own": Prior(0, 0.75)},
)


def family_of(asking: LibraryQuestion) -> Family | None:
    """None if the text is unknown and the source has several families."""
    for source, pattern, family in _RULES:
        if source == asking.source and re.search(pattern, asking.headline[:1000]):
            return family
    if asking.text:
        return OTHER
    return _TEMPERATURE if asking.source == "dbnomics" and "TEMPERATURE" in asking.id else None
