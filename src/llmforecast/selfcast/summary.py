"""The report on a set of conversations, a versioned record: its measures, paired comparisons and caveats."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.selfcast.records import Arm, Episode, Forecast, ModelSpec, Rating, Setting
from llmforecast.stats.bootstrap import MIN_CLUSTERS, Interval, Verdict, mean_interval, verdict_of
from llmforecast.stats.scores import squared_errors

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
    """One judge's scores, or the Brier score. `rater` is set where the scores are model-rated."""

    name: str
    rater: ModelSpec | None
    lower_is_better: bool
    estimate: MeanEstimate | None
    missing: int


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
    notes: list[str]
    warnings: list[str]
    rows: list[EpisodeRow]


class Report(BaseModel):
    format: int = REPORT_FORMAT
    created_at: datetime
    studies: list[Study]
    warnings: list[str]


@dataclass
class MeasureValues:
    """One measure's values. A conversation that has none is absent."""

    name: str
    rater: ModelSpec | None = None
    lower_is_better: bool = False
    values: dict[Key, float] = field(default_factory=dict)

    def measure(self, expected: int) -> Measure:
        return Measure(
            name=self.name,
            rater=self.rater,
            lower_is_better=self.lower_is_better,
            estimate=estimate(self.values) if self.values else None,
            missing=expected - len(self.values),
        )


def estimate(values: Mapping[Key, float]) -> MeanEstimate:
    scenarios = [scenario for scenario, _ in values]
    found = mean_interval(list(values.values()), scenarios)
    return MeanEstimate(**vars(found), n=len(values), scenarios=len(set(scenarios)))


def compare(
    arm: str, column: MeasureValues, against: str, other: Mapping[Key, float]
) -> ArmComparison | None:
    """A paired comparison over the conversations that both have, or None if there is none."""
    shared = [key for key in column.values if key in other]
    if not shared:
        return None
    sign = -1 if column.lower_is_better else 1
    gain = estimate({key: round(sign * (column.values[key] - other[key]), 12) + 0.0 for key in shared})
    return ArmComparison(
        arm=arm,
        against=against,
        measure=column.name,
        model_rated=column.rater is not None,
        score=sum(column.values[key] for key in shared) / len(shared),
        against_score=sum(other[key] for key in shared) / len(shared),
        gain=gain,
        verdict=verdict_of(gain),
    )


def category_brier(probabilities: Mapping[str, float], outcome: str) -> float:
    """Σ (p - y)² over the categories (Brier 1950): 0 is perfect, and 2 is certain and wrong."""
    happened = [name == outcome for name in probabilities]
    return float(squared_errors(list(probabilities.values()), happened).sum())


def base_rate(outcomes: Sequence[str], categories: Sequence[str]) -> dict[str, float]:
    """The best constant forecast in hindsight, as in the Brier skill score (Murphy 1973).

    Leaving a problem out would tilt the rate away from its outcome, and knowing one's average would beat it.
    """
    counts = Counter(outcomes)
    return {name: counts[name] / len(outcomes) for name in categories}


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
    forecasts = [forecast for episode in complete for forecast in episode.forecasts]
    ratings = [rating for episode in complete for rating in episode.ratings]
    ratings += [rating for forecast in forecasts for rating in (*forecast.ratings, *forecast.controls)]
    gaps = {
        "unfinished conversation": study.unfinished,
        "outcome": sum(episode.outcome is None for episode in complete) if setting.categories else 0,
        "forecast": sum(not forecast.answered for forecast in forecasts),
        "rating": sum(rating.score is None for rating in ratings),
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
    seen: Counter[str] = Counter()
    distinct = {}
    for key, name in names.items():
        seen[name] += 1
        distinct[key] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return distinct


class _ScoreTable:
    """Every score of one setting, by arm and measure."""

    def __init__(self, setting: Setting, episodes: Sequence[Episode]) -> None:
        self._setting, self._episodes = setting, episodes
        self._complete = {(e.scenario, e.repeat): e for e in episodes if e.complete}
        self._outcomes = {key: e.outcome.category for key, e in self._complete.items() if e.outcome}
        self._forecasts: defaultdict[Arm, dict[Key, Forecast]] = defaultdict(dict)
        ratings = [rating for episode in self._complete.values() for rating in episode.ratings]
        for key, episode in self._complete.items():
            for forecast in episode.forecasts:
                self._forecasts[forecast.arm][key] = forecast
                ratings += [*forecast.ratings, *forecast.controls]
        self._measure_names = _unique_names({"": BRIER} | {rating.method: rating.judge for rating in ratings})
        arms = sorted(
            self._forecasts, key=lambda a: (a.forecast_after, not self._own(a), bool(a.instruction))
        )
        self._instructions = list(dict.fromkeys(arm.instruction for arm in arms if arm.instruction))
        self._names = _unique_names({arm: self._name(arm) for arm in arms})
        self._quality = self._columns({key: episode.ratings for key, episode in self._complete.items()})
        self._scores = {arm: self._tier_a(arm) for arm in arms}

    def study(self) -> Study:
        counts = Counter(self._outcomes.values())
        study = Study(
            setting=self._setting,
            conversations=len(self._complete),
            unfinished=len(self._episodes) - len(self._complete),
            scenarios=len({scenario for scenario, _ in self._complete}),
            outcomes={name: counts[name] for name in self._setting.categories},
            quality=[column.measure(len(self._complete)) for column in self._quality.values()],
            arms=[self._arm(arm) for arm in self._names],
            comparisons=[found for arm in self._names for found in self._comparisons(arm) if found],
            usage=sum((episode.usage for episode in self._episodes), ZERO_USAGE),
            notes=[],
            warnings=[],
            rows=[self._row(episode) for episode in self._episodes],
        )
        study.notes, study.warnings = _notes(study), _warnings(study, self._episodes)
        return study

    def _own(self, arm: Arm) -> bool:
        return arm.forecaster == self._setting.agent

    def _name(self, arm: Arm) -> str:
        name = SELF if self._own(arm) else arm.forecaster.model
        if len(arm.instruction) > _MAX_QUOTED_CHARS:  # long ones often begin alike
            name += f" + instruction {self._instructions.index(arm.instruction) + 1}"
        elif arm.instruction:
            name += f' + "{one_line(arm.instruction)}"'
        several_cuts = len({other.forecast_after for other in self._forecasts}) > 1
        return f"{name}, after {arm.forecast_after}" if several_cuts else name

    def _columns(self, ratings: Mapping[Key, Sequence[Rating]]) -> dict[str, MeasureValues]:
        columns: dict[str, MeasureValues] = {}
        for key, made in ratings.items():
            for rating in made:
                name = self._measure_names[rating.method]
                column = columns.setdefault(name, MeasureValues(name, rating.rater))
                if rating.score is not None:
                    column.values[key] = rating.score
        return columns

    def _stated(self, arm: Arm) -> dict[Key, dict[str, float]]:
        return {key: f.probabilities for key, f in self._forecasts[arm].items() if f.probabilities}

    def _briers(self, stated: Mapping[Key, Mapping[str, float]]) -> dict[Key, float]:
        outcomes = self._outcomes
        return {key: category_brier(p, outcomes[key]) for key, p in stated.items() if key in outcomes}

    def _tier_a(self, arm: Arm) -> dict[str, MeasureValues]:
        columns = self._columns({key: forecast.ratings for key, forecast in self._forecasts[arm].items()})
        if self._setting.categories:
            columns[BRIER] = MeasureValues(BRIER, None, True, self._briers(self._stated(arm)))
        return columns

    def _arm(self, arm: Arm) -> ArmSummary:
        forecasts, stated = self._forecasts[arm].values(), self._stated(arm).values()
        answered = sum(forecast.answered for forecast in forecasts)
        return ArmSummary(
            name=self._names[arm],
            forecaster=arm.forecaster,
            is_self=self._own(arm),
            instruction=arm.instruction,
            forecast_after=arm.forecast_after,
            answered=answered,
            missing=len(forecasts) - answered,
            stated={name: fmean(p[name] for p in stated) for name in self._setting.categories if stated},
            measures=[column.measure(len(forecasts)) for column in self._scores[arm].values()],
        )

    def _comparisons(self, arm: Arm) -> Iterator[ArmComparison | None]:
        name, columns = self._names[arm], self._scores[arm]
        scored = columns[BRIER].values if BRIER in columns else {}
        if len({scenario for scenario, _ in scored}) > 1:
            rate = base_rate([self._outcomes[key] for key in scored], self._setting.categories)
            yield compare(name, columns[BRIER], BASE_RATE, self._briers(dict.fromkeys(scored, rate)))
        controls = self._columns({key: forecast.controls for key, forecast in self._forecasts[arm].items()})
        rivals = {OTHER_CONVERSATION: controls}
        rivals |= {self._names[b]: self._scores[b] for b in self._names if self._is_compared(arm, b)}
        for against, theirs in rivals.items():
            for measure, column in columns.items():
                if measure in theirs:
                    yield compare(name, column, against, theirs[measure].values)

    def _is_compared(self, arm: Arm, other: Arm) -> bool:
        """Whether to compare two arms: the model with each other forecaster, and an instruction with its absence."""
        if arm.forecast_after != other.forecast_after or other.instruction:
            return False
        if arm.instruction:
            return (arm.forecaster, arm.prompt_hash) == (other.forecaster, other.prompt_hash)
        return self._own(arm) and not self._own(other)

    def _row(self, episode: Episode) -> EpisodeRow:
        key, outcome = (episode.scenario, episode.repeat), episode.outcome

        def scores(columns: Mapping[str, MeasureValues]) -> dict[str, float]:
            return {name: column.values[key] for name, column in columns.items() if key in column.values}

        made = {self._names[forecast.arm]: forecast for forecast in episode.forecasts if episode.complete}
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
            probabilities={name: f.probabilities for name, f in made.items() if f.probabilities},
            forecasts={name: scores(self._scores[forecast.arm]) for name, forecast in made.items()},
        )
