"""A probability for a ForecastBench question from the library alone, with no model call."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from llmforecast.core.errors import InputError
from llmforecast.core.probability import clip, logit, sigmoid
from llmforecast.core.text import count
from llmforecast.library.families import OTHER, Family, Horizon, SeriesHistory, Term, family_of
from llmforecast.library.series import chances_above
from llmforecast.library.store import OWN, Library, LibraryOutcome, LibraryQuestion
from llmforecast.library.sync import question_of
from llmforecast.net.values import probability
from llmforecast.sources.forecastbench import Item, is_market
from llmforecast.sources.series import Series
from llmforecast.stats.ridge import fit_ridge

CERTAINTY_LIMIT = 0.002
_SERIES_CERTAINTY_LIMIT = 0.02
_MIN_TRUSTED_DAYS = 365


@dataclass(frozen=True)
class Estimate:
    probability: float
    reason: str


@dataclass(frozen=True)
class _Fit:
    """A family's fitted coefficients. `max_horizon` is the longest horizon that they are trusted for."""

    coefficients: dict[Term, float]
    outcomes: int = 0
    max_horizon: int = _MIN_TRUSTED_DAYS


def series_reference(item: Item) -> str | None:
    """What `SeriesCache.get` takes for the item's series, if the item asks whether one rises."""
    family = None if item.is_pair else family_of(question_of(item, date.min))
    if family is None or not family.series_weight:
        return None
    if item.source == "dbnomics":  # its id joins three codes with a character that codes may hold
        return item.url
    return f"{'yahoo' if item.source == 'yfinance' else 'fred'}:{item.id}"


class OutsideView:
    """Estimates a round's questions. It learns from what the library knew before `due`, and needs it no longer.

    `round_items` are the round's own questions. They name the family of series that the library knows by id
    alone, and show whether the round's frozen values can be trusted.
    """

    def __init__(self, library: Library | None, due: date, round_items: Sequence[Item] = ()) -> None:
        self._due = due
        questions, outcomes = _known(library, due)
        self._markets = _market_outcomes(questions, outcomes, due)
        questions += [self._question(item) for item in round_items if not item.is_pair]
        outcomes = [outcome for outcome in outcomes if not is_market(outcome.source)]
        self._history = SeriesHistory(questions, outcomes)
        groups: dict[tuple[str, Family], list[tuple[Horizon, int]]] = defaultdict(list)
        for outcome in outcomes:
            question = self._history.question_of(outcome)
            if family := family_of(question):
                groups[question.source, family].append((_horizon(question, outcome.resolved_on), outcome.yes))
        self._fits = {key: self._fit(key[1], rows) for key, rows in groups.items()}

    def estimate(self, item: Item, series: Series | None = None) -> dict[date | None, Estimate]:
        """Estimates by resolution date, or under None for a market. `series` is the item's own, as known by `due`."""
        if item.is_pair:
            raise InputError(f"Question {item.id} is a combination: estimate its two parts.")
        if item.is_market or not item.resolution_dates:
            return {None: self._market(item)}
        question = self._question(item)
        family = family_of(question) or OTHER
        estimates = {day: self._from_record(family, question, day) for day in item.resolution_dates}
        if series and family.series_weight:
            outlook = chances_above(series, list(estimates), None, start=self._due)
            for day, chance in zip(outlook.days, outlook.probabilities, strict=True):
                if chance is not None:
                    estimates[day] = _blended(estimates[day], chance, outlook.model, family.series_weight)
        return dict(estimates.items())

    def _question(self, item: Item) -> LibraryQuestion:
        question = question_of(item, self._due)
        return question if question.known_on <= self._due else question._replace(frozen_value=None)

    def _fit(self, family: Family, rows: list[tuple[Horizon, int]]) -> _Fit:
        terms = [family.read(case, self._history).terms for case, _ in rows]
        coefficients = fit_ridge(terms, [yes for _, yes in rows], family.prior)
        return _Fit(coefficients, len(rows), max(_MIN_TRUSTED_DAYS, *(case.horizon for case, _ in rows)))

    def _from_record(self, family: Family, question: LibraryQuestion, day: date) -> Estimate:
        fit, case = self._fits.get((question.source, family), _Fit({})), _horizon(question, day)
        terms, note = family.read(case._replace(horizon=min(case.horizon, fit.max_horizon)), self._history)
        log_odds = sum(
            value * fit.coefficients.get(term, family.prior(term).mean) for term, value in terms.items()
        )
        outcomes = count(fit.outcomes, "outcome")
        basis = f"learned from {outcomes}" if fit.outcomes else "with no outcome on record"
        reason = f"{family.name}: {note}, {basis}"
        if record := self._history.record(question):
            reason += f"; this series was YES in {sum(outcome.yes for outcome in record)} of {len(record)}"
        if case.horizon > fit.max_horizon:
            reason += "; no horizon this long has resolved"
        return Estimate(round(clip(sigmoid(log_odds), CERTAINTY_LIMIT, 1 - CERTAINTY_LIMIT), 6), f"{reason}.")

    def _market(self, item: Item) -> Estimate:
        if (price := probability(item.freeze_datetime_value)) is not None:
            return Estimate(price, f"The market's price{f' on {item.frozen_on}' if item.frozen_on else ''}.")
        if not (seen := self._markets.get(item.source)):
            return Estimate(0.5, "Even odds: no price is given, and no market of its source is on record.")
        yes, n = sum(seen), len(seen)
        reason = f"No price is given; {yes} of {count(n, 'closed market')} of its source were YES."
        return Estimate((yes + 1) / (n + 2), reason)


def _known(library: Library | None, due: date) -> tuple[list[LibraryQuestion], list[LibraryOutcome]]:
    """The questions and outcomes known before `due`, without the user's own runs, which belong to no family."""
    if library is None:
        return [], []
    with library.transaction():
        questions, outcomes = library.askings(due).values(), library.outcomes(due)
    return [q for q in questions if q.source != OWN], [o for o in outcomes if o.source != OWN]


def _market_outcomes(
    questions: list[LibraryQuestion], outcomes: list[LibraryOutcome], due: date
) -> dict[str, list[int]]:
    """Markets' outcomes by source, each market once, and without those whose close is still ahead."""
    closes = {(q.source, q.id): q.closes_on for q in questions}
    results = {(o.source, o.id): o.yes for o in outcomes if (closes.get((o.source, o.id)) or due) < due}
    by_source: dict[str, list[int]] = defaultdict(list)
    for (source, _), yes in results.items():
        by_source[source].append(yes)
    return by_source


def _horizon(question: LibraryQuestion, day: date) -> Horizon:
    return Horizon(question, day, max((day - question.asked_on).days, 1))


def _blended(record: Estimate, chance: float, model: str, weight: float) -> Estimate:
    live = logit(clip(chance, _SERIES_CERTAINTY_LIMIT, 1 - _SERIES_CERTAINTY_LIMIT))
    return Estimate(
        sigmoid(weight * live + (1 - weight) * logit(record.probability)),
        f"The series' {model} model gives {chance:.0%}, weighted {weight:.0%} against the library's "
        f"{record.probability:.0%}. {record.reason}",
    )
