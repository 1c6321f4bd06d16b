"""A ForecastBench question as the forecaster is asked it."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.fields import MAX_TEXT_CHARS, build
from llmforecast.core.claims import MarketRef, Target
from llmforecast.core.question import Question
from llmforecast.sources.forecastbench import Direction, Item, ResolutionRow, fill_dates

_RULES_IN_BACKGROUND = ("polymarket", "manifold", "kalshi")
_EACH_DATE = "the resolution date"

Prior = float | Mapping[date, float] | None


def to_question(
    item: Item,
    due: date,
    *,
    as_of: date | None,
    prior: Prior = None,
    dates: Iterable[date] | None = None,
    direction: Direction | None = None,
    resolutions: Iterable[ResolutionRow] = (),
) -> Question:
    """The question of `item`, in the round due on `due`. Its category is its source.

    A dataset question has a target for each resolution date, or for each of `dates`, with the ISO date
    as its id; `prior` is one number for all or one by date. A pair is asked in one `direction`.
    A market's frozen price is recorded as `market_price`, and is shown only if it is given as `prior`.
    `resolutions` are the item's rows, which give the outcomes.
    """
    if item.is_pair != (direction is not None):
        raise InputError(f"Question {item.id}: a combination takes a direction, and no other question does.")
    days = [] if item.is_market else sorted(set(item.resolution_dates if dates is None else dates))
    if not item.is_market and not days:
        raise InputError(f"Question {item.id} of {item.source} has no resolution dates.")
    settled = [row for row in resolutions if row.direction == direction and row.outcome is not None]
    fields = _wording(item, direction, as_of)
    when = days[0] if len(days) == 1 else _EACH_DATE
    fields = {name: fill_dates(text, due, when).strip()[:MAX_TEXT_CHARS] for name, text in fields.items()}
    claims = _targets(days, prior, settled) if days else _market(item, prior, settled, as_of)
    return build(Question, category=item.source, as_of=as_of, **fields, **claims)


def _targets(days: list[date], prior: Prior, settled: list[ResolutionRow]) -> dict[str, Any]:
    outcomes = {row.resolution_date: row.outcome for row in settled}
    targets = [
        build(
            Target,
            id=str(day),
            label=f"resolution date {day}",
            closes_at=day,
            prior=prior.get(day) if isinstance(prior, Mapping) else prior,
            outcome=outcomes.get(day),
            resolved_on=day if day in outcomes else None,
        )
        for day in days
    ]
    return {"targets": targets, "target_kind": "separate", "closes_at": days[-1]}


def _market(item: Item, prior: Prior, settled: list[ResolutionRow], as_of: date | None) -> dict[str, Any]:
    closes = [part.market_info_close_datetime for part in item.combination_of or (item,)]
    fields: dict[str, Any] = {"prior": prior, "closes_at": max(filter(None, closes), default=None)}
    if isinstance(item.id, str):
        condition = item.id if item.source == "polymarket" else None
        fields["market"] = MarketRef(platform=item.source, id=item.id, condition_id=condition)
        fields["market_price"] = item.price if _frozen_by(item, as_of) else None
    if settled:
        first = min(settled, key=lambda row: row.resolution_date)
        fields |= {"outcome": first.outcome, "resolved_on": first.resolution_date}
    return fields


def _frozen_by(item: Item, as_of: date | None) -> bool:
    return as_of is None or (item.frozen_on is not None and item.frozen_on <= as_of)


def _wording(item: Item, direction: Direction | None, as_of: date | None) -> dict[str, str]:
    if item.combination_of and direction:
        return _joined([_wording(part, None, as_of) for part in item.combination_of], direction)
    rules, background = item.market_info_resolution_criteria, item.background
    if not rules and item.source in _RULES_IN_BACKGROUND:
        rules, background = background, None
    criteria = _paragraphs(item.resolution_criteria, rules)
    if item.url and item.url not in criteria:  # the leak guard drops the addresses that the criteria name
        criteria = _paragraphs(f"Resolution source: {item.url}", criteria)
    if not item.is_market and item.freeze_datetime_value and _frozen_by(item, as_of):
        when = f" on {item.frozen_on}" if item.frozen_on else ""
        value = f"Value{when}: {item.freeze_datetime_value}. {item.freeze_datetime_value_explanation or ''}"
        background = _paragraphs(value, background)
    return {"text": item.question, "resolution_criteria": criteria, "background": background or ""}


def _joined(parts: list[dict[str, str]], direction: Direction) -> dict[str, str]:
    first, second = ("Yes" if sign == 1 else "No" for sign in direction)
    joined = {
        name: _paragraphs(*(f"Question {n}: {part[name]}" for n, part in enumerate(parts, 1) if part[name]))
        for name in parts[0]
    }
    ask = f"Will question 1 resolve {first} and question 2 resolve {second}?"
    return joined | {"text": _paragraphs(ask, joined["text"])}


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text.strip() for text in texts if text and text.strip())
