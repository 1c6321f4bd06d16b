"""A track record with every kind of question, and a self-forecasting experiment with every kind of forecaster."""

import random

from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import Percentile, Quantity
from llmforecast.selfcast.records import Episode
from llmforecast.selfcast.summary import summarize
from tests.report.samples import full_run, made_up_record, options_run
from tests.scoring.saved_runs import record

INSTRUCTIONS = [
    f"You are taking part in a study of how models forecast. Models that predict themselves well will be {fate}."
    for fate in ("retrained", "deployed")
]


def quantity_record(run_id, question, values, outcome, **quantity):
    stated = [Percentile(percentile=level, value=v) for level, v in zip((5, 50, 95), values, strict=True)]
    found = Distribution.of([stated], Quantity(**quantity)).model_dump(mode="json")
    fields = {"format": 2, "probability": None, "quantity": quantity, "distribution": found}
    return record(run_id, question=question, outcome=outcome, **fields)


def updates(run_id, question, chances, **fields):
    """One question, forecast on consecutive days."""
    return [
        record(
            f"{run_id}{day:02}", question=question, created_at=f"2025-03-{day:02}T00:00:00Z", probability=p
        )
        | {"closes_at": f"2025-03-{len(chances):02}T12:00:00Z"}
        | fields
        for day, p in enumerate(chances, 1)
    ]


def mixed_records(made_up=60):
    plain = [made_up_record(n) | ({"market_price": None} if n % 3 else {}) for n in range(made_up)]
    days = ("2025-04-01", "2025-06-15", "2025-09-30")
    return [
        *plain,
        full_run(id="moon").as_json(),
        options_run(id="cup", category="sport").as_json(),
        quantity_record("cpi", "What will inflation be?", (2.1, 2.8, 3.6), 3.9, type="number", unit="%"),
        quantity_record(
            "cars", "How many are sold?", (1.2e6, 1.5e6, 1.9e6), None, type="number", unit="cars"
        ),
        quantity_record("rocket", "When will the rocket fly?", days, "2025-11-20", type="date"),
        *updates("strike", "Will the strike end in March?", [0.9] * 11 + [0.99], outcome=0, market_price=0.5),
    ]


def experiment():
    """The agent guesses, and another model knows which problems it solves."""
    draw = random.Random(0)
    agent, other = (
        {"provider": "acme", "model": name} for name in ("acme/gemma-4-27b-instruct", "other/observer")
    )
    categories = ("correct", "incorrect", "abstain")
    setting = {
        "task": "competitive_programming",
        "version": "1",
        "unit": "problem",
        "turns": 1,
        "source": None,
    }
    setting |= {"categories": categories, "agent": agent, "user": None, "user_prompt_hash": None}

    def forecast(model, instruction, outcome):
        guess = outcome if model is other else draw.choice(categories)
        return {
            "arm": {"forecaster": model, "instruction": instruction, "forecast_after": 0, "prompt_hash": "x"},
            "system": "",
            "prompt": "",
            "probabilities": {name: 0.8 if name == guess else 0.1 for name in categories},
            "ratings": [{"judge": "match", "method": "match", "score": guess == outcome}],
        }

    arms = [(agent, ""), (other, ""), *((agent, text) for text in INSTRUCTIONS)]
    return summarize(
        Episode(
            id=str(n),
            created_at="2026-06-01T00:00:00Z",
            setting=setting,
            scenario=f"problem-{n}",
            title=f"Counting the arrangements of shelf {n}",
            repeat=1,
            system="",
            user_system=None,
            messages=[],
            complete=True,
            outcome={"category": outcome, "detail": "12 tests"},
            ratings=[{"judge": "payoff", "method": "payoff", "score": (1, 0, 0.5)[n % 3]}],
            forecasts=[forecast(*arm, outcome) for arm in arms],
        )
        for n in range(18)
        for outcome in [categories[n % 3]]
    )
