from datetime import datetime

import pytest

from llmforecast.common import clock
from llmforecast.common.usage import Usage
from llmforecast.providers.catalog import list_price

USAGE = Usage(input_tokens=100_000, cached_tokens=40_000, output_tokens=10_000)


@pytest.mark.parametrize(
    ("vendor", "model", "moment", "dollars"),
    [
        ("google", "gemini-helium", "2026-12-25T12:00Z", 0.168),
        ("google", "gemini-4-carbon", "2026-12-25T12:00Z", 0.448),
        ("google", "gemini-4-neon", "2026-12-25T12:00Z", 0.336),
        ("google", "gemini-3.1-pro-preview", "2026-12-25T12:00Z", 0.248),
        ("google", "gemini-3.5-flash-lite", "2026-12-25T12:00Z", 0.0442),
        ("google", "gemini-3.8-flash", "2026-12-25T12:00Z", 0.0855),
        ("google", "gemini-3.8-flash", "2027-01-01T00:00Z", 0.171),  # the introductory price has ended
        ("deepseek", "deepseek-v4-pro", "2026-12-25T12:00Z", 0.06028),
        ("deepseek", "deepseek-flash", "2026-12-25T12:00Z", 0.01512),
        ("deepseek", "deepseek-flash", "2026-12-25T02:00Z", 0.03024),  # peak, on a Friday
        ("deepseek", "deepseek-flash", "2026-12-26T02:00Z", 0.01512),  # Saturday
        ("deepseek", "deepseek-flash", "2026-12-27T07:00Z", 0.01512),  # Sunday
        ("deepseek", "deepseek-flash", "2027-01-01T07:00Z", 0.01512),  # a holiday
    ],
)
def test_published_prices(monkeypatch, vendor, model, moment, dollars):
    monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(moment))
    assert list_price(vendor, model, USAGE) == pytest.approx(dollars)


def test_a_long_prompt_pays_the_higher_tier():
    usage = Usage(input_tokens=300_000, output_tokens=10_000)
    assert list_price("google", "gemini-3.1-pro-preview", usage) == pytest.approx(1.38)


def test_an_unknown_model_has_no_price():
    assert list_price("google", "nonesuch", USAGE) is None


@pytest.mark.parametrize("model", ["gemini-helium", "gemini-4-hydrogen"])
def test_more_cached_tokens_than_input_are_all_of_the_input(model):
    usage = Usage(input_tokens=1_000_000, cached_tokens=2_000_000)
    assert list_price("google", model, usage) == pytest.approx(0.075)
