"""A probability for a ForecastBench question from the library alone, with no model call."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from llmforecast.common.text import count
from llmforecast.core.probability import clip, logit, sigmoid
from llmforecast.library.families import (
    FLIGHT,
    OTHER,
    STOCK_PAIR,
    Family,
    Horizon,
    SeriesHistory,
    Term,
    blank_rounds,
    chance_above_median,
    family_of,
    listed_delays,
)
from llmforecast.library.series import Outlook, chances_above
from llmforecast.library.store import OWN, Library, LibraryOutcome, LibraryQuestion
from llmforecast.library.sync import question_of
from llmforecast.net.values import probability
from llmforecast.sources.forecastbench import Item, is_market, tickers_of
from llmforecast.sources.series import Series
from llmforecast.stats.ridge import fit_ridge

Origin = Literal["library", "series", "price", "result", "agent"]
"""Where a number is from. A `price` or a market's `result` was fetched just now."""
CERTAINTY_LIMIT = 0.002
_SERIES_CERTAINTY_LIMIT = 0.02
_MIN_TRUSTED_DAYS = 365


@dataclass(frozen=True)
class Estimate:
    probability: float
    reason: str
    origin: Origin = "library"


@dataclass(frozen=True)
class _Fit:
    """A family's fitted coefficients. `max_horizon` is the longest horizon that they are trusted for."""

    coefficients: dict[Term, float]
    outcomes: int = 0
    max_horizon: int = _MIN_TRUSTED_DAYS


def _family(item: Item) -> Family:
    return family_of(question_of(item, date.min)) or OTHER


def is_recognised(item: Item) -> bool:
    """Whether a single question is of a known market or family."""
    return is_market(item.source) if item.is_market else _family(item) is not OTHER


def without_blank_averages(items: Sequence[Item], due: date) -> list[Item]:
    """A round's questions as an agent may see them. Where ACLED's averages are all zero, they would mislead."""
    is_blank = blank_rounds(question_of(item, due) for item in items)
    hidden = {"freeze_datetime_value": None}
    return [item.model_copy(update=hidden) if is_blank and item.source == "acled" else item for item in items]


def series_references(item: Item) -> list[str]:
    """What `SeriesCache.get` takes for the series whose rise the item asks about. A stock pair has two."""
    family = _family(item)
    if not family.series_weight:
        return []
    if item.source == "dbnomics":  # its id joins three codes with a character that codes may hold
        return [item.url or f"dbnomics:{item.id}"]
    names = tickers_of(item.source, item.id) if family is STOCK_PAIR else None
    return [f"{'yahoo' if item.source == 'yfinance' else 'fred'}:{name}" for name in names or (item.id,)]


class OutsideView:
    """Estimates a round's questions. It learns from what the library knew before `due`, and needs it no longer.

    `round_items` are the round's single questions. They name the family of series that the library knows by id
    alone, and show whether the round's frozen values can be trusted.
    """

    def __init__(self, library: Library | None, due: date, round_items: Sequence[Item] = ()) -> None:
        self._due = due
        questions, outcomes = list[LibraryQuestion](), list[LibraryOutcome]()
        if library:
            with library.transaction():
                questions += library.askings(due).values()
                # Outcomes of markets and of the user's runs have no family.
                outcomes += (o for o in library.outcomes(due) if o.source != OWN and not is_market(o.source))
        questions += [self._question(item) for item in round_items]
        self._history = SeriesHistory(questions, outcomes)
        groups: dict[tuple[str, Family], list[tuple[Horizon, int]]] = defaultdict(list)
        for outcome in outcomes:
            question = self._history.question_of(outcome)
            if family := family_of(question):
                groups[question.source, family].append((_horizon(question, outcome.resolved_on), outcome.yes))
        self._fits = {key: self._fit(key[1], rows) for key, rows in groups.items()}

    def estimate(self, item: Item, *series: Series) -> dict[date | None, Estimate]:
        """Estimates by resolution date, or under None for a market. `series` are its references', as known by `due`."""
        if item.is_market or not item.resolution_dates:
            return {None: _market(item)}
        question = self._question(item)
        family = family_of(question) or OTHER
        estimates = {day: self._from_record(family, question, day) for day in item.resolution_dates}
        if family is FLIGHT and question.known_on <= self._due:
            estimates = _with_delays(estimates, item.freeze_datetime_value_explanation or "", self._due)
        if series and family.series_weight:
            outlook = _outlook(series, list(estimates), self._due)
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
        reason = f"{family.name}: {note}" + (f", {basis}" if terms else "")
        if record := self._history.record(question):
            reason += f"; this series was YES in {sum(outcome.yes for outcome in record)} of {len(record)}"
        if terms and case.horizon > fit.max_horizon:
            reason += "; no horizon this long has resolved"
        return Estimate(round(clip(sigmoid(log_odds), CERTAINTY_LIMIT, 1 - CERTAINTY_LIMIT), 6), f"{reason}.")


def _market(item: Item) -> Estimate:
    if (price := probability(item.freeze_datetime_value)) is None:
        return Estimate(0.5, "Even odds: no price is given.")
    when = f" on {item.frozen_on}" if item.frozen_on else ""
    return Estimate(price, f"The market's price{when}.")


def _horizon(question: LibraryQuestion, day: date) -> Horizon:
    return Horizon(question, day, max((day - question.asked_on).days, 1))


def _with_delays(records: dict[date, Estimate], listing: str, due: date) -> dict[date, Estimate]:
    delays = {day: minutes for day, minutes in listed_delays(listing).items() if day <= due}
    if not delays:
        return records
    late = f"Late on {sum(minutes > 0 for minutes in delays.values())} of {count(len(delays), 'listed day')}"
    return {
        day: Estimate(
            chance_above_median(delays, due, day, record.probability),
            f"{late}, weighed with the library's {record.probability:.0%}. {record.reason}",
        )
        for day, record in records.items()
    }


def _outlook(series: Sequence[Series], days: list[date], due: date) -> Outlook:
    """The chances that one series rises, or that the first of two rises by more.

    A ratio is modelled both ways up, so that swapping the two gives exactly the opposite chance.
    """
    if len(series) == 1:
        return chances_above(series[0], days, None, start=due)
    up, down = (chances_above(_ratio(*order), days, None, start=due) for order in (series, series[::-1]))
    chances = zip(up.probabilities, down.probabilities, strict=True)
    means = tuple(None if p is None or q is None else (p + 1 - q) / 2 for p, q in chances)
    return replace(up, probabilities=means, model="ratio")


def _ratio(top: Series, bottom: Series) -> Series:
    """One price over another, on the days that have both."""
    divisors = dict(zip(bottom.dates, bottom.values, strict=True))
    ratios = {
        day: value / divisors[day]
        for day, value in zip(top.dates, top.values, strict=True)
        if value > 0 and divisors.get(day, 0) > 0
    }
    return replace(top, dates=tuple(ratios), values=tuple(ratios.values()))


def _blended(record: Estimate, chance: float, model: str, weight: float) -> Estimate:
    live = logit(clip(chance, _SERIES_CERTAINTY_LIMIT, 1 - _SERIES_CERTAINTY_LIMIT))
    return Estimate(
        sigmoid(weight * live + (1 - weight) * logit(record.probability)),
        f"The series' {model} model gives {chance:.0%}, weighted {weight:.0%} against the library's "
        f"{record.probability:.0%}. {record.reason}",
        "series",
    )
