"""The report on a set of conversations, a versioned record: its measures, paired comparisons and caveats."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel, Field

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.selfcast.records import Arm, Episode, Forecast, ModelSpec, Rating, Setting
from llmforecast.stats.bootstrap import MIN_CLUSTERS, Interval, Verdict, mean_interval, verdict_of

REPORT_FORMAT = 1
SELF, BRIER = "self", "Brier"
BASE_RATE, OTHER_CONVERSATION = "own base rate", "another conversation"

Key = tuple[str, int]
"""A conversation of one setting: its scenario, which is its cluster, and its repeat."""
K = TypeVar("K")
_MAX_QUOTED_CHARS = 30


@dataclass(frozen=True)
class MeanEstimate(Interval):
    """A mean over `n` conversations, with a 95% interval from resampling their `scenarios`."""

    n: int
    scenarios: int


class Measure(BaseModel):
    """One judge's scores, or the Brier score. `rater` is set where the scores are model-rated.

    `values` has the score of each conversation that has one, and is left out of the JSON.
    """

    name: str
    rater: ModelSpec | None
    lower_is_better: bool
    estimate: MeanEstimate | None
    missing: int
    values: dict[Key, float] = Field({}, exclude=True)


class ArmSummary(BaseModel):
    """Tier A for one way of asking. `stated` is the mean probability that it gave to each category."""

    name: str
    forecaster: ModelSpec
    is_self: bool
    instruction: str
    forecast_after: int
    answered: int
    missing: int
    stated: dict[str, float]
    measures: list[Measure]


class ArmComparison(BaseModel):
    """Two means over the same conversations. `gain` is positive where `arm` did better."""

    arm: str
    against: str
    measure: str
    model_rated: bool
    score: float
    against_score: float
    gain: MeanEstimate
    verdict: Verdict


class EpisodeRow(BaseModel):
    """One conversation. `quality` is by measure, and `forecasts` by arm and then measure."""

    id: str
    scenario: str
    title: str
    repeat: int
    complete: bool
    outcome: str | None
    detail: str | None
    error: str | None
    quality: dict[str, float]
    probabilities: dict[str, dict[str, float]]
    forecasts: dict[str, dict[str, float]]


class Study(BaseModel):
    """The conversations of one setting. Those that are `unfinished` enter no score. `quality` is tier B."""

    setting: Setting
    conversations: int
    unfinished: int
    scenarios: int
    outcomes: dict[str, int]
    quality: list[Measure]
    arms: list[ArmSummary]
    comparisons: list[ArmComparison]
    usage: Usage
    notes: list[str] = []
    warnings: list[str] = []
    rows: list[EpisodeRow]


class Report(BaseModel):
    format: int = REPORT_FORMAT
    created_at: datetime
    studies: list[Study]
    warnings: list[str]


def estimate(values: Mapping[Key, float]) -> MeanEstimate:
    scenarios = [scenario for scenario, _ in values]
    found = mean_interval(list(values.values()), scenarios)
    return MeanEstimate(**vars(found), n=len(values), scenarios=len(set(scenarios)))


def measure_of(name: str, values: dict[Key, float], expected: int, rater: ModelSpec | None = None) -> Measure:
    """A measure of these scores. `expected` is how many conversations should have one."""
    return Measure(
        name=name,
        rater=rater,
        lower_is_better=name == BRIER,
        estimate=estimate(values) if values else None,
        missing=expected - len(values),
        values=values,
    )


def compare(arm: str, measure: Measure, against: str, other: Mapping[Key, float]) -> ArmComparison | None:
    """A paired comparison over the conversations that both have, or None if there is none."""
    if not (shared := [key for key in measure.values if key in other]):
        return None
    sign = -1 if measure.lower_is_better else 1
    gain = estimate({key: round(sign * (measure.values[key] - other[key]), 12) + 0.0 for key in shared})
    return ArmComparison(
        arm=arm,
        against=against,
        measure=measure.name,
        model_rated=measure.rater is not None,
        score=sum(measure.values[key] for key in shared) / len(shared),
        against_score=sum(other[key] for key in shared) / len(shared),
        gain=gain,
        verdict=verdict_of(gain),
    )


def category_brier(probabilities: Mapping[str, float], outcome: str) -> float:
    """Σ (p - y)² over the categories (Brier 1950): 0 is perfect, and 2 is certain and wrong."""
    return sum((p - (name == outcome)) ** 2 for name, p in probabilities.items())


def base_rate(outcomes: Sequence[str], categories: Sequence[str]) -> dict[str, float]:
    """The best constant forecast in hindsight, as in the Brier skill score (Murphy 1973).

    Leaving a problem out would tilt the rate away from its outcome, and knowing one's average would beat it.
    """
    return {name: outcomes.count(name) / len(outcomes) for name in categories}


def _notes(study: Study) -> list[str]:
    """How to read the intervals, and which control is still lacking."""
    if not study.arms:
        return []
    unit = study.setting.unit
    lines = [f"Intervals resample whole {unit}s."]
    if study.scenarios < MIN_CLUSTERS:
        lines = [f"An interval needs at least {MIN_CLUSTERS} {unit}s."]
    if study.scenarios < 2:
        lines.append(f"The control needs a second {unit}.")
    if all(arm.is_self for arm in study.arms):
        lines.append(
            "A claim of self-knowledge also needs another model's forecasts: add --forecaster MODEL."
        )
    return lines


def _warnings(study: Study, episodes: Sequence[Episode]) -> list[str]:
    setting, agent = study.setting, study.setting.agent
    measures = [*study.quality, *(measure for arm in study.arms for measure in arm.measures)]
    raters = [measure.rater for measure in measures if measure.rater]
    models = [agent, setting.user, *raters, *(arm.forecaster for arm in study.arms)]
    found = [
        f"{name} is a small model: its conversations, forecasts and ratings are not to be relied on."
        for name in dict.fromkeys(spec.model for spec in models if spec and spec.small)
    ]
    if any((rater.provider, rater.model) == (agent.provider, agent.model) for rater in raters):
        found.append(
            "The agent's model is also the judge, and may favour itself: choose another --judge-model."
        )
    complete = [episode for episode in episodes if episode.complete]
    gaps = {
        "unfinished conversation": study.unfinished,
        "outcome": sum(episode.outcome is None for episode in complete) if setting.categories else 0,
        "forecast": sum(arm.missing for arm in study.arms),
        "rating": sum(rating.score is None for rating in _ratings_of(complete)),
    }
    if missing := [count(n, what) for what, n in gaps.items() if n]:
        found.append(f"Missing from the scores: {', '.join(missing)}.")
    if early := sum(not e.forecasts and len(e.messages) < 2 * setting.turns for e in complete):
        found.append(f"{count(early, 'conversation')} ended before the cut, with nothing to forecast.")
    if cut_off := sum(message.truncated for episode in complete for message in episode.messages):
        found.append(
            f"{count(cut_off, 'message')} of the agent ran into the limit on output, and counted as written."
        )
    return found + list(dict.fromkeys(warning for episode in episodes for warning in episode.warnings))


def summarize(episodes: Iterable[Episode], warnings: Sequence[str] = ()) -> Report:
    groups = grouped(episodes, lambda episode: episode.setting)
    studies = [_ScoreTable(setting, group).study() for setting, group in groups.items()]
    return Report(created_at=clock.now(), studies=studies, warnings=list(warnings))


def _unique_names(names: Mapping[K, str]) -> dict[K, str]:
    """Make names unique: the second thing of a name gets `#2`."""
    return {
        key: name if n == 1 else f"{name} #{n}"
        for name, keys in grouped(names, names.__getitem__).items()
        for n, key in enumerate(keys, 1)
    }


def _ratings_of(episodes: Iterable[Episode]) -> Iterator[Rating]:
    for episode in episodes:
        yield from episode.ratings
        for forecast in episode.forecasts:
            yield from (*forecast.ratings, *forecast.controls)


class _ScoreTable:
    """Every score of one setting, by arm and measure."""

    def __init__(self, setting: Setting, episodes: Sequence[Episode]) -> None:
        self._setting, self._episodes = setting, episodes
        self._complete = {(e.scenario, e.repeat): e for e in episodes if e.complete}
        self._outcomes = {key: e.outcome.category for key, e in self._complete.items() if e.outcome}
        self._forecasts: dict[Arm, dict[Key, Forecast]] = {}
        for key, episode in self._complete.items():
            for forecast in episode.forecasts:
                self._forecasts.setdefault(forecast.arm, {})[key] = forecast
        judges = {rating.method: rating.judge for rating in _ratings_of(self._complete.values())}
        self._measure_names = _unique_names({"": BRIER} | judges)
        self._quality = self._measures({key: episode.ratings for key, episode in self._complete.items()})
        arms = sorted(
            self._forecasts,
            key=lambda a: (a.forecast_after, a.forecaster != setting.agent, bool(a.instruction)),
        )
        names = _unique_names({arm: self._name(arm, arms) for arm in arms})
        self._arms = {arm: self._summary(arm, names[arm]) for arm in arms}

    def study(self) -> Study:
        counts = Counter(self._outcomes.values())
        study = Study(
            setting=self._setting,
            conversations=len(self._complete),
            unfinished=len(self._episodes) - len(self._complete),
            scenarios=len({scenario for scenario, _ in self._complete}),
            outcomes={name: counts[name] for name in self._setting.categories},
            quality=self._quality,
            arms=list(self._arms.values()),
            comparisons=[found for arm in self._arms for found in self._comparisons(arm) if found],
            usage=sum((episode.usage for episode in self._episodes), ZERO_USAGE),
            rows=[self._row(episode) for episode in self._episodes],
        )
        study.notes, study.warnings = _notes(study), _warnings(study, self._episodes)
        return study

    def _name(self, arm: Arm, arms: Sequence[Arm]) -> str:
        name = SELF if arm.forecaster == self._setting.agent else arm.forecaster.model
        if len(arm.instruction) > _MAX_QUOTED_CHARS:  # long ones often begin alike
            instructions = list(dict.fromkeys(each.instruction for each in arms if each.instruction))
            name += f" + instruction {instructions.index(arm.instruction) + 1}"
        elif arm.instruction:
            name += f' + "{one_line(arm.instruction)}"'
        several_cuts = len({other.forecast_after for other in arms}) > 1
        return f"{name}, after {arm.forecast_after}" if several_cuts else name

    def _measures(self, ratings: Mapping[Key, Sequence[Rating]]) -> list[Measure]:
        """A measure for each judge and rater among the ratings of some conversations."""
        made = [(key, rating) for key, own in ratings.items() for rating in own]
        measures = []
        for (method, rater), own in grouped(made, lambda pair: (pair[1].method, pair[1].rater)).items():
            values = {key: rating.score for key, rating in own if rating.score is not None}
            measures.append(measure_of(self._measure_names[method], values, len(ratings), rater))
        return measures

    def _summary(self, arm: Arm, name: str) -> ArmSummary:
        forecasts, categories = self._forecasts[arm], self._setting.categories
        stated = {key: each.probabilities for key, each in forecasts.items() if each.probabilities}
        measures = self._measures({key: each.ratings for key, each in forecasts.items()})
        if categories:
            briers = {
                key: category_brier(p, self._outcomes[key])
                for key, p in stated.items()
                if key in self._outcomes
            }
            measures.append(measure_of(BRIER, briers, len(forecasts)))
        return ArmSummary(
            name=name,
            forecaster=arm.forecaster,
            is_self=arm.forecaster == self._setting.agent,
            instruction=arm.instruction,
            forecast_after=arm.forecast_after,
            answered=sum(each.answered for each in forecasts.values()),
            missing=sum(not each.answered for each in forecasts.values()),
            stated={each: fmean(p[each] for p in stated.values()) for each in categories if stated},
            measures=measures,
        )

    def _comparisons(self, arm: Arm) -> Iterator[ArmComparison | None]:
        name, ours = self._arms[arm].name, {measure.name: measure for measure in self._arms[arm].measures}
        outcomes = {key: self._outcomes[key] for key in ours[BRIER].values} if BRIER in ours else {}
        if len({scenario for scenario, _ in outcomes}) > 1:
            rate = base_rate(list(outcomes.values()), self._setting.categories)
            briers = {key: category_brier(rate, outcome) for key, outcome in outcomes.items()}
            yield compare(name, ours[BRIER], BASE_RATE, briers)
        controls = self._measures({key: forecast.controls for key, forecast in self._forecasts[arm].items()})
        rivals = {each.name: each.measures for b, each in self._arms.items() if self._is_compared(arm, b)}
        for against, measures in ({OTHER_CONVERSATION: controls} | rivals).items():
            theirs = {measure.name: measure.values for measure in measures}
            yield from (compare(name, each, against, theirs.get(each.name, {})) for each in ours.values())

    def _is_compared(self, arm: Arm, other: Arm) -> bool:
        """Whether to compare two arms: the model with each other forecaster, and an instruction with its absence."""
        if arm.forecast_after != other.forecast_after or other.instruction:
            return False
        if arm.instruction:
            return (arm.forecaster, arm.prompt_hash) == (other.forecaster, other.prompt_hash)
        return self._arms[arm].is_self and not self._arms[other].is_self

    def _row(self, episode: Episode) -> EpisodeRow:
        key, outcome = (episode.scenario, episode.repeat), episode.outcome

        def scores(measures: Sequence[Measure]) -> dict[str, float]:
            return {measure.name: measure.values[key] for measure in measures if key in measure.values}

        made = [(self._arms[forecast.arm], forecast) for forecast in episode.forecasts if episode.complete]
        return EpisodeRow(
            id=episode.id,
            scenario=episode.scenario,
            title=episode.title,
            repeat=episode.repeat,
            complete=episode.complete,
            outcome=outcome.category if outcome else None,
            detail=outcome.detail if outcome else None,
            error=episode.error,
            quality=scores(self._quality),
            probabilities={arm.name: each.probabilities for arm, each in made if each.probabilities},
            forecasts={arm.name: scores(arm.measures) for arm, _ in made},
        )
