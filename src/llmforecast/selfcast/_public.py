"""Where the public names live. The package loads this on first use of one."""
# ruff: noqa: F401

from llmforecast.selfcast.judges import Case, CategoryMatch, Judge, Payoff, RubricJudge, Score
from llmforecast.selfcast.records import Outcome, Utterance
from llmforecast.selfcast.registry import register
from llmforecast.selfcast.roles import ChatModel as Speaker
from llmforecast.selfcast.task import Scenario, Task, View
