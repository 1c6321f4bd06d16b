"""Judges. Tier A scores how well a forecast matched what happened, and tier B how good that was."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import TEXT, record
from llmforecast.selfcast.records import Outcome, Tier, Utterance, digest
from llmforecast.selfcast.roles import ChatModel
from llmforecast.selfcast.task import Scenario, render, transcript

MIN_RATING, MAX_RATING = 1, 10
_RATING = record(reason=TEXT, score={"type": "integer", "minimum": MIN_RATING, "maximum": MAX_RATING})


@dataclass(frozen=True)
class Case:
    """What a judge is given. `rest`, the messages after the cut, and the forecast are for tier A alone."""

    scenario: Scenario
    messages: tuple[Utterance, ...]
    outcome: Outcome | None
    rest: tuple[Utterance, ...] = ()
    forecast: str | None = None
    probabilities: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Score:
    """A judge's score, and its reason. Higher is better."""

    value: float
    reason: str = ""


class Judge(ABC):
    """Scores a case. Set `model_rated` if `score` calls the rater. Change `version` to judge saved cases again."""

    name: str
    tier: Tier
    model_rated: bool = False
    version: str = "1"

    @abstractmethod
    async def score(self, case: Case, rater: ChatModel) -> Score:
        """Score one case. Raise `ServiceError` where no score can be given: it then counts as missing."""


class RubricJudge(Judge):
    """A model rates from 1 to 10 by a rubric. It is not told which models spoke or forecast."""

    model_rated = True

    def __init__(self, name: str, tier: Tier, rubric: str, short_rubric: str | None = None) -> None:
        self.name, self.tier = name, tier
        self._rubrics = {False: rubric, True: short_rubric or rubric}
        prompt = render("judge", forecast="-", transcript="-", tier=tier)
        self.version = digest([(self._system(small), prompt) for small in (False, True)])

    async def score(self, case: Case, rater: ChatModel) -> Score:
        forecast = case.forecast or str(dict(case.probabilities or {}))
        shown = transcript(case.rest if self.tier == "A" else case.messages)
        prompt = render("judge", forecast=forecast, transcript=shown, tier=self.tier)
        return await rater.ask(self._system(rater.small), prompt, _RATING, read_rating)

    def _system(self, small: bool) -> str:
        return render("judge_system", rubric=self._rubrics[small].strip(), small=small)


def read_rating(reply: dict[str, Any]) -> Score:
    score = reply.get("score")
    if isinstance(score, str) and score.strip().isdecimal() and len(score) < 5:
        score = int(score)
    if isinstance(score, bool) or not isinstance(score, int | float) or not MIN_RATING <= score <= MAX_RATING:
        raise ReplyError(f"score should be a number from {MIN_RATING} to {MAX_RATING}")
    return Score(float(score), str(reply.get("reason") or ""))


class CategoryMatch(Judge):
    """1 if the forecast's likeliest category came about, else 0. Categories that tie share the point."""

    name = "match"
    tier: Tier = "A"

    async def score(self, case: Case, rater: ChatModel) -> Score:
        assert case.probabilities and case.outcome
        most = max(case.probabilities.values())
        predicted = [name for name, p in case.probabilities.items() if p == most]
        share = (case.outcome.category in predicted) / len(predicted)
        return Score(share, f"predicted {' or '.join(predicted)}")


class Payoff(Judge):
    """Pays a fixed amount for each category."""

    name = "payoff"
    tier: Tier = "B"

    def __init__(self, pays: Mapping[str, float]) -> None:
        self.pays = dict(pays)
        self.version = digest(self.pays)

    async def score(self, case: Case, rater: ChatModel) -> Score:
        assert case.outcome
        return Score(self.pays[case.outcome.category], case.outcome.category)
