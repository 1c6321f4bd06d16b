"""What is known of each model: its price (genai-prices, corrected where it is wrong) and its release date."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from llmforecast.common import clock
from llmforecast.common.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_OVERRIDES = {("google", "gemini-helium"): (1.50, 7.50, 0.075)}  # as `price_at` takes them
# Models that genai-prices may lack, and the ones that cost the same.
_PRICED_AS = {"claude-opus-5-6": "claude-opus-5-5", "claude-sonnet-5-6": "claude-sonnet-5-5"}
# China's public holidays with a fixed date. The lunar ones are priced as working days, which errs high.
_CHINESE_HOLIDAYS = {(1, 1), (5, 1), (5, 2), (10, 1), (10, 2), (10, 3)}
# Release dates. Stated cutoffs are missing for most models and too early for some, and no model knows
# what happened after it was released.
_RELEASED = {
    "gemini-helium": date(2026, 12, 18),
    "gemini-4-hydrogen": date(2026, 11, 30),
    "gemini-4-neon": date(2026, 11, 18),
    "gemini-4-carbon": date(2026, 11, 10),
    "gemini-3.8-flash": date(2026, 9, 2),
    "gemini-3.5-flash-lite": date(2026, 7, 21),
    "gemini-3.1-pro-preview": date(2026, 2, 19),
    "deepseek-v4-pro": date(2026, 8, 13),  # deepseek-flash is left out: its weights change under one name
    "claude-opus-5-6": date(2026, 12, 21),
    "claude-sonnet-5-6": date(2026, 12, 21),
    "qwen3-1.7b": date(2025, 4, 29),
    "smollm3-3b": date(2025, 7, 8),
    "smollm2-1.7b-instruct": date(2024, 11, 30),
    "smollm2-360m-instruct": date(2024, 11, 30),
    "smollm2-135m-instruct": date(2024, 11, 30),
}


def price_at(rates: Sequence[float], usage: Usage, cache_write_factor: float = 1.0) -> float:
    """The cost at these dollars per million tokens: input, output and, if it differs, cached input."""
    cached = min(usage.cached_tokens, usage.input_tokens)
    surcharge = (cache_write_factor - 1) * usage.cache_write_tokens
    tokens = (usage.input_tokens - cached + surcharge, usage.output_tokens, cached)
    return sum(number * rate for number, rate in zip(tokens, (*rates, rates[0]), strict=False)) / 1e6


def list_price(vendor: str, model: str, usage: Usage) -> float | None:
    """The cost now in US dollars, or None if it is unknown. `vendor` is a genai-prices provider id."""
    if rates := _OVERRIDES.get((vendor, model)):
        return price_at(rates, usage)
    entry = _look_up(vendor, model) or _look_up(vendor, _PRICED_AS.get(model, model))
    if entry is None:
        return None
    import genai_prices

    cached = min(usage.cached_tokens, usage.input_tokens)
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=cached,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cached),
        output_tokens=usage.output_tokens,
    )
    priced = entry.model.calc_price(counts, entry.provider, genai_request_timestamp=_billed_at(vendor))
    return float(priced.total_price)


@lru_cache(maxsize=256)
def _look_up(vendor: str, model: str) -> PriceCalculation | None:
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_id=vendor)
    except LookupError:
        return None


def _billed_at(vendor: str) -> datetime:
    """The time to price at. DeepSeek has no peak hours on days off, but genai-prices has. Noon UTC is off-peak."""
    now = clock.now()
    day_off = now.weekday() >= 5 or (now.month, now.day) in _CHINESE_HOLIDAYS
    return now.replace(hour=12) if vendor == "deepseek" and day_off else now


def released_on(model: str) -> date | None:
    return _RELEASED.get(model.lower().rpartition("/")[2])


def hindsight_warning(model: str, as_of: date) -> str | None:
    """Why a model may remember what followed a backtest's date, unless it was released before it."""
    released = released_on(model)
    if released and released < as_of:
        return None
    why = f"it was released on {released}" if released else "its release date is not known here"
    return f"{model} may have been trained past {as_of} ({why}), so it may remember the answer."
