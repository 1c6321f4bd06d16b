"""Where the public names live. The package loads this on first use of one."""
# ruff: noqa: F401

from llmforecast.selfcast.records import Outcome, Utterance
from llmforecast.selfcast.registry import register
from llmforecast.selfcast.roles import ChatModel as Speaker
from llmforecast.selfcast.task import (
    Case,
    CategoryMatch,
    Judge,
    Payoff,
    RubricJudge,
    Scenario,
    Score,
    Task,
    View,
)
