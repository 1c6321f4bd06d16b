"""Self-forecasting: how well does a model predict its own behaviour?

The names in `__all__` are public, and are what the author of a task needs.
"""

from llmforecast.selfcast.records import Outcome, Utterance
from llmforecast.selfcast.registry import register
from llmforecast.selfcast.task import (
    Case,
    CategoryMatch,
    Judge,
    Payoff,
    RubricJudge,
    Scenario,
    Score,
    Speaker,
    Task,
    View,
)

__all__ = [
    "Case",
    "CategoryMatch",
    "Judge",
    "Outcome",
    "Payoff",
    "RubricJudge",
    "Scenario",
    "Score",
    "Speaker",
    "Task",
    "Utterance",
    "View",
    "register",
]
