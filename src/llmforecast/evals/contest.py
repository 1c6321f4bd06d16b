"""A contest between search engines, with all else equal: its arms, their runs, and its versioned result.

Probabilities are the raw ones, so that no fit favours an arm.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.common.usage import ZERO_USAGE
from llmforecast.core.events import Progress
from llmforecast.core.question import Question
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.evals.accuracy import MIN_QUESTIONS
from llmforecast.evals.contest_questions import QuestionSample
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobRunner
from llmforecast.search.registry import split_engines
from llmforecast.settings.config import Config
from llmforecast.spending import Spent
from llmforecast.stats.bootstrap import Interval, Verdict, mean_interval, verdict_of
from llmforecast.stats.scores import brier, ece, squared_errors
from llmforecast.store.files import to_json, write_atomically
from llmforecast.store.runs import load_run

CONTEST_FORMAT = 1
COIN, PRICE = "always 0.5", "market price"
NO_SEARCH = "none"

Mode = Literal["single", "agentic"]
UNSURE = (0.3, 0.7)
_UNRECORDED_SETTINGS = ("search", "mode", "max_steps", "prompts_dir")
DEFAULT_ENGINES = "exa,tavily"


@dataclass(frozen=True)
class ContestGain(Interval):
    """How much lower one Brier score is than another, with a 95% interval from resampling questions."""

    verdict: Verdict | Literal["blind"]


class ContestScore(BaseModel):
    """An arm or a baseline. `gain` is over the arm with no search, which has none."""

    name: str
    brier: float
    ece: float
    gain: ContestGain | None


class ContestGroup(BaseModel):
    """Scores on the same rows: the arms, always 0.5, and the price if every row has one."""

    name: str
    questions: int
    rows: int
    scores: list[ContestScore]


class HeadToHead(BaseModel):
    """The gain of one engine's arm over another's in the same mode."""

    arm: str
    against: str
    gain: ContestGain


class ArmRecord(BaseModel):
    """All of an arm's runs, compared or not. Means are over the questions that it answered.

    `results` counts the distinct addresses that a trial was shown, and `blind` the questions that had none.
    `partial` answers lost some of their trials. `dropped` is what the leak guard held back, by reason.
    """

    name: str
    engine: str
    mode: str
    answered: int
    partial: int
    failed: int
    not_run: int
    searches: float | None
    results: float | None
    blind: int
    dropped: dict[str, int]
    cost_usd: float | None
    unconfirmed_usd: float = 0.0
    warnings: dict[str, int]

    @property
    def is_blind(self) -> bool:
        """Whether it was meant to search, and saw nothing at all."""
        return self.engine != NO_SEARCH and 0 < self.answered == self.blind


class ContestRow(BaseModel):
    """A yes/no question, or one target. `forecasts` and `run_ids` follow the order of the arms."""

    number: int
    question: str
    target: str | None
    category: str
    as_of: date | None
    outcome: Literal[0, 1]
    market_price: float | None
    forecasts: list[float | None]
    run_ids: list[str | None]


class Contest(BaseModel):
    """A contest's result. Groups hold only the questions that every arm answered; with none, `overall` is None.

    `priced` is given where only some of those have a price. `notes` say how to read the scores.
    """

    format: int = CONTEST_FORMAT
    created_at: datetime
    origin: str
    questions: int
    left_out: dict[str, int]
    settings: dict[str, Any]
    arms: list[ArmRecord]
    overall: ContestGroup | None
    priced: ContestGroup | None
    by_category: list[ContestGroup]
    by_confidence: list[ContestGroup]
    duels: list[HeadToHead]
    notes: list[str]
    rows: list[ContestRow]


class ContestRunner:
    """The arms of a contest, which take each question in turn, so that a cap on cost leaves pairs.

    `arms` has the settings of each by name: first the arm with no search, then one for each engine and mode.
    """

    def __init__(self, runner: JobRunner, search: str | None, modes: Sequence[Mode]) -> None:
        named = split_engines(DEFAULT_ENGINES if search is None else search)
        if not (engines := [engine for engine in named if engine != NO_SEARCH]):
            raise InputError("Name an engine to set against no search, such as `search=tavily,wikipedia`.")
        # Other tools are off: only agentic arms have them, and the engine would get the credit.
        arm = partial(runner.config.choosing, library=False, series=False)
        self.arms = {"no search": arm(search=NO_SEARCH, mode="single")}
        self.arms |= {f"{name} {mode}": arm(search=name, mode=mode) for name in engines for mode in modes}
        assert runner.store is not None
        self._runner, self.folder = runner, runner.store.folder
        self.result_path = self.folder / "results" / "contest.json"

    def plan(self, sample: QuestionSample) -> dict[str, Any]:
        """A dry run, as plain data: the questions, and the trials that each arm has left with their cost."""
        arms, costs = [], []
        for name, config in self.arms.items():
            plan = self._runner.plan([Job(question, config=config) for question in sample.questions])
            trials = plan.trials and sum(plan.trials)
            arms.append(
                {"name": name, "trials": trials, "estimated_cost_usd": plan.cost_usd, "basis": plan.basis}
            )
            costs.append(plan.cost_usd)
        return {
            "questions": [q.model_dump(mode="json") | {"question": q.text} for q in sample.questions],
            "left_out": sample.left_out,
            "arms": arms,
            "estimated_cost_usd": None if None in costs else sum(cost or 0.0 for cost in costs),
        }

    async def run(self, sample: QuestionSample) -> tuple[Contest, Spent[Progress]]:
        """Make the runs, score them and save the result."""
        jobs = [
            Job(question, config=config) for question in sample.questions for config in self.arms.values()
        ]
        done = await self._runner.run(jobs, lambda _: None)
        contest = self.score(sample)
        if not any(arm.answered for arm in contest.arms):
            done.budget.check()  # a bad key needs no tables
        write_atomically(self.result_path, to_json(contest.model_dump(mode="json")))
        return contest, done

    def score(self, sample: QuestionSample) -> Contest:
        """Score the runs that have been made. Outcomes are the sample's, so a corrected one counts at once."""
        runs = [[self._saved_run(q, config) for q in sample.questions] for config in self.arms.values()]
        records = [
            _arm_record(name, config, own)
            for (name, config), own in zip(self.arms.items(), runs, strict=True)
        ]
        rows = [
            row
            for index, question in enumerate(sample.questions)
            for row in _rows(index + 1, question, [own[index] for own in runs])
        ]
        # The settings that the runs were made with need not be today's defaults.
        settings = next((run.settings for run in runs[0] if run and run.answering), None)
        settings = settings or self._runner.services(self.arms["no search"]).describe()
        paired = [row for row in rows if None not in row.forecasts]
        priced = [row for row in paired if row.market_price is not None]
        overall = _group("all", paired, records) if paired else None
        return Contest(
            created_at=clock.now().replace(microsecond=0),
            origin=sample.origin,
            questions=len(sample.questions),
            left_out=sample.left_out,
            settings={name: value for name, value in settings.items() if name not in _UNRECORDED_SETTINGS},
            arms=records,
            overall=overall,
            priced=_group("with a price", priced, records) if 0 < len(priced) < len(paired) else None,
            by_category=_split(paired, records, lambda row: row.category),
            by_confidence=_split(paired, records, _confidence),
            duels=_head_to_heads(paired, records) if paired else [],
            notes=_notes(overall, records, len(sample.questions)),
            rows=rows,
        )

    def _saved_run(self, question: Question, config: Config) -> Run | None:
        head = self._runner.find(Job(question, config=config)).run
        return load_run(head) if head else None


def _arm_record(name: str, config: Config, runs: Sequence[Run | None]) -> ArmRecord:
    made = [run for run in runs if run]
    answered = [run for run in made if run.answering]
    results = [fmean(map(_usable_results, run.answering)) for run in answered]
    searches = [fmean(trial.stats.n_searches for trial in run.answering) for run in answered]
    return ArmRecord(
        name=name,
        engine=str(config.search),
        mode=str(config.mode),
        answered=len(answered),
        partial=sum(run.status == "partial" for run in answered),
        failed=len(made) - len(answered),
        not_run=len(runs) - len(made),
        searches=fmean(searches) if answered else None,
        results=fmean(results) if answered else None,
        blind=results.count(0),
        dropped=dict(sum((Counter(run.dropped) for run in made), Counter[str]()).most_common()),
        cost_usd=sum((run.usage for run in made), ZERO_USAGE).cost_usd,
        unconfirmed_usd=sum(run.usage.unconfirmed_usd for run in made),
        warnings=dict(Counter(warning for run in made for warning in run.warnings).most_common()),
    )


def _usable_results(trial: Trial) -> int:
    return len({source.url for name, source in trial.sources.items() if name.startswith("search_")})


def _rows(number: int, question: Question, runs: Sequence[Run | None]) -> list[ContestRow]:
    return [
        ContestRow(
            number=number,
            question=question.text,
            target=getattr(claim, "label", None),
            category=question.category,
            as_of=question.as_of,
            outcome=1 if claim.outcome == 1 else 0,
            market_price=claim.market_price,
            forecasts=[run.claims[index].probability if run and run.answering else None for run in runs],
            run_ids=[run.id if run else None for run in runs],
        )
        for index, claim in enumerate(question.claims)
    ]


def _column(rows: Sequence[ContestRow], arm: int) -> list[float]:
    return [p for row in rows if (p := row.forecasts[arm]) is not None]


def _confidence(row: ContestRow) -> str:
    return "unsure" if UNSURE[0] <= _column([row], 0)[0] <= UNSURE[1] else "confident"


def _split(
    rows: Sequence[ContestRow], arms: Sequence[ArmRecord], name_of: Callable[[ContestRow], str]
) -> list[ContestGroup]:
    groups = [_group(name, part, arms) for name, part in grouped(rows, name_of).items()]
    return sorted(groups, key=lambda group: (-group.questions, group.name))


def _group(name: str, rows: Sequence[ContestRow], arms: Sequence[ArmRecord]) -> ContestGroup:
    outcomes, base = [row.outcome for row in rows], _column(rows, 0)
    entrants = [(arm.name, _column(rows, index), arm.is_blind) for index, arm in enumerate(arms)]
    entrants.append((COIN, [0.5] * len(rows), False))
    prices = [row.market_price for row in rows if row.market_price is not None]
    if len(prices) == len(rows):
        entrants.append((PRICE, prices, False))
    scores = [
        ContestScore(
            name=who,
            brier=brier(forecasts, outcomes),
            ece=ece(forecasts, outcomes),
            gain=_gain(forecasts, base, rows, blind) if index else None,
        )
        for index, (who, forecasts, blind) in enumerate(entrants)
    ]
    return ContestGroup(name=name, questions=len({row.number for row in rows}), rows=len(rows), scores=scores)


def _gain(
    forecasts: Sequence[float], base: Sequence[float], rows: Sequence[ContestRow], blind: bool
) -> ContestGain:
    outcomes, questions = [row.outcome for row in rows], [row.number for row in rows]
    found = mean_interval(squared_errors(base, outcomes) - squared_errors(forecasts, outcomes), questions)
    verdict = verdict_of(found) if len(set(questions)) >= MIN_QUESTIONS else "too few"
    return ContestGain(**vars(found), verdict="blind" if blind else verdict)


def _head_to_heads(rows: Sequence[ContestRow], arms: Sequence[ArmRecord]) -> list[HeadToHead]:
    searching = [(index, arm) for index, arm in enumerate(arms) if arm.engine != NO_SEARCH]
    return [
        HeadToHead(
            arm=a.name,
            against=b.name,
            gain=_gain(_column(rows, i), _column(rows, j), rows, a.is_blind or b.is_blind),
        )
        for (i, a), (j, b) in combinations(searching, 2)
        if a.mode == b.mode
    ]


def _notes(overall: ContestGroup | None, arms: Sequence[ArmRecord], asked: int) -> list[str]:
    notes = [
        f"{arm.name} was blind: {'it had no usable result' if arm.searches else 'it made no search'}, "
        "so its score says nothing about the engine."
        for arm in arms
        if arm.is_blind
    ]
    if overall is None:
        return [*notes, "No question was answered by every arm, so nothing can be compared."]
    if missing := asked - overall.questions:
        notes.append(f"The scores leave out {count(missing, 'question')} that not every arm answered.")
    if partial := sum(arm.partial for arm in arms):
        notes.append(f"Fewer trials than were asked for stand behind {count(partial, 'answer')}.")
    if (n := overall.questions) < MIN_QUESTIONS:
        notes.append(f"The sample is too small to tell the arms apart: it has {count(n, 'question')}.")
    return notes
