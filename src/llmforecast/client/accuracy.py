"""`eval accuracy`: choosing the resolved questions that a cap buys, forecasting them, and scoring the label."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

from llmforecast.client.clients import CommandClient
from llmforecast.common import clock
from llmforecast.common.dates import day_setting
from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.common.usage import dollars
from llmforecast.core.claims import Target
from llmforecast.core.question import Question
from llmforecast.evals import labels
from llmforecast.evals.accuracy import MIN_QUESTIONS, Accuracy, accuracy_of
from llmforecast.evals.contest_questions import DEFAULT_OFFSET_DAYS, as_backtest, draw_order
from llmforecast.evals.rounds import RECENT, RoundQuestion, outside_view_of, round_questions
from llmforecast.jobs.matching import Job
from llmforecast.library.store import library_path
from llmforecast.markets.selection import Selection, market_job
from llmforecast.net.values import parse_day
from llmforecast.providers.catalog import hindsight_warning, released_on
from llmforecast.sources.forecastbench_rounds import RoundFile, open_rounds
from llmforecast.sources.gamma import Gamma
from llmforecast.stats.power import detectable_gap
from llmforecast.stats.scores import brier_index
from llmforecast.store.runs import RunStore
from llmforecast.tables.questions import read_rows
from llmforecast.watch.history import is_resolved

_WITH_NO_CAP = 200  # of ForecastBench's thousands of questions
_USUAL_BRIER = 0.1
_SOON = Selection(days=7, min_liquidity=5000, min_price=0.1, max_price=0.9, exclude_tags=("tweets-markets",))


@dataclass
class AccuracyTest:
    """One label's test. `choose` gives its jobs, and leaves in `notes` what the user should read before paying."""

    client: CommandClient
    label: str
    use_price: bool
    notes: list[str] = field(default_factory=list)
    warnings: Counter[str] = field(default_factory=Counter)  # of its runs, once `result` has read them
    _from_rounds: list[RoundQuestion] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.store = labels.store_of(self.client.home, self.label)
        self.runner = self.client.runner(store=self.store, brief=False, comparison=True)
        members = self.runner.services().members
        self._models = list(
            dict.fromkeys([*(model.name for model in members.models), members.lead.summarizer])
        )
        self._own = self.store.query(quiet=True).runs
        every = (
            run for path in labels.folders(self.client.home) for run in RunStore(path).query(quiet=True).runs
        )
        self._asked_before = labels.latest_runs(every)
        priced = [claim for run in self._own for claim in run.claims if claim.market_price is not None]
        if any((claim.prior is not None) != self.use_price for claim in priced):
            was = "without" if self.use_price else "with"
            raise InputError(
                f"{self.label} was run {was} the price: leave that as it was, or choose a new label."
            )
        if others := {run.settings.get("trials") for run in self._own} - {self.runner.services().trials}:
            raise InputError(
                f"{self.label} was run with `trials={others.pop()}`: keep that, or choose a new label."
            )
        if self.client.config.explicit.get("prior") == "market":
            raise InputError(
                "A test looks for no market: for each question's own price, pass `use_market_prior`."
            )

    async def choose(
        self, source: str | None, rounds: Path | None, after: str | None, limit: int | None, *, forward: bool
    ) -> list[Job]:
        """The jobs that the label has or that the cap buys. `source` is a table, or a round's file or date."""
        first_day = day_setting("after", after) if after else None
        if forward and (source or rounds or after):
            raise InputError("A forward test asks open markets: leave out `set`, `rounds` and `after`.")
        file = RoundFile.named(Path(source).name) if source else None
        if forward:
            jobs = await self._closing_soon(limit)
        elif source and file:
            folder = Path(source).absolute().parent
            jobs = await self._of_rounds(
                rounds or (folder.parent if folder.name == "question_sets" else folder), file.due, first_day
            )
        elif source and not parse_day(source):
            jobs = await self._of_table(Path(source), first_day)
        else:
            jobs = await self._of_rounds(rounds, parse_day(source), first_day)
        jobs = self._bought(jobs, limit, len(jobs) if source else _WITH_NO_CAP)
        if earliest := min((job.question.as_of for job in jobs if job.question.as_of), default=None):
            risks = list(filter(None, (hindsight_warning(model, earliest) for model in self._models)))
            self.notes += risks or [
                "The model was released before all of these, so it cannot remember their answers."
            ]
        return jobs

    def _rank(self, question: Question) -> tuple[bool, bool, bytes]:
        """The label's own questions come first, then those of other labels, then the rest. Each part is shuffled."""
        key = labels.key_of(question)
        return key not in self._own_keys, key not in self._asked_before, draw_order(question, 0)

    @cached_property
    def _own_keys(self) -> set[Hashable]:
        return set(map(labels.key_of, self._own))

    def _priced(self, question: Question) -> Question:
        """The question with any price recorded, and shown to the model only if that is wanted."""

        def prices(claim: Target | Question) -> dict[str, float | None]:
            price = claim.prior if claim.market_price is None else claim.market_price
            return {"market_price": price, "prior": price if self.use_price else None}

        targets = tuple(target.model_copy(update=prices(target)) for target in question.targets)
        return question.model_copy(update={"targets": targets} if targets else prices(question))

    async def _of_table(self, path: Path, after: date | None) -> list[Job]:
        jobs = await self.client.batch_jobs(read_rows(path), self.runner)
        resolved = [
            q
            for q in (job.question for job in jobs)
            if (q.as_of or q.closes_at) and any(claim.outcome not in (None, "void") for claim in q.claims)
        ]
        dated = (as_backtest(question, DEFAULT_OFFSET_DAYS) for question in resolved)
        found = [q for q in dated if isinstance(q, Question) and q.date > (after or date.min)]
        needs = "an outcome, and a close or an `as_of` before which it was open" + (
            f", after {after}" if after else ""
        )
        if not found:
            raise InputError(f"No row of {path} can be backtested: each needs {needs}.")
        if left := len(jobs) - len(found):
            self.notes.append(f"Left out: {count(left, 'row')}. Each needs {needs}.")
        return [Job(self._priced(question)) for question in sorted(found, key=self._rank)]

    async def _of_rounds(self, folder: Path | None, due: date | None, after: date | None) -> list[Job]:
        """The questions of the round `due`, or else of all that are late enough. One that recurs is asked once."""
        async with open_rounds(folder) as rounds:
            dates = [due] if due else await rounds.resolved_dates()
            after, least = (
                (after or date.min,) * 2 if after or due or not dates else self._training_end(dates[-1])
            )
            shared = (run.as_of for run in self._asked_before.values() if run.as_of and run.as_of > least)
            first = min([after, *shared])
            asked = [each for day in dates if day >= first for each in await round_questions(rounds, day)]
        late_enough = (
            each
            for each in asked
            if each.question.date > (least if labels.key_of(each.question) in self._asked_before else after)
        )
        self._from_rounds = sorted(late_enough, key=lambda each: self._rank(each.question))
        if not self._from_rounds:
            when = f" from after {after}" if after > date.min else ""
            raise InputError(
                f"{rounds.origin} has no resolved question{when}, and the model may remember earlier ones.\n"
                "For a forward test on markets that close within days, add `forward`. `llmforecast resolve` settles it."
            )
        if not library_path(self.client.home).exists():
            self.notes.append(
                "There is no library, so the outside view has no record: run `llmforecast library sync`."
            )
        once = [own[0] for own in grouped(self._from_rounds, lambda each: each.item.key).values()]
        return [Job(self._priced(each.question)) for each in once]

    def _training_end(self, newest_round: date) -> tuple[date, date]:
        """The day after which new questions are asked, and that after which another label's are.

        Both follow every known release. Where the main model's is not known, only recent rounds give new ones.
        """
        known = max(filter(None, map(released_on, self._models)), default=date.min)
        return known if released_on(self._models[0]) else max(known, newest_round - RECENT), known

    async def _closing_soon(self, limit: int | None) -> list[Job]:
        """One market of each event that closes within days. Once its day is over, only a higher `limit` adds any."""
        own = [run for run in self._own if not run.as_of]
        if any(is_resolved(run) or clock.now() - run.created_at > labels.SAME_DAY for run in own):
            if (limit or 0) <= len(own):
                return []
            self.notes.append("This adds markets, which the other labels must also be given today.")
        elif any(
            not r.as_of and clock.now() - r.created_at > labels.SAME_DAY for r in self._asked_before.values()
        ):
            self.notes.append(
                "A label that was run on an earlier day had less news, and cannot be compared with this."
            )
        async with Gamma() as gamma:
            events, _ = await _SOON.events(gamma)
        found = []
        for event in events:
            usable = (_SOON.question(m, event) for m in event.markets if not _SOON.exclusion_reason(m, event))
            found += sorted(usable, key=self._rank)[:1]
        if not (found or self._own):
            raise InputError("No liquid market closes within a week: try again later.")
        gone = len(self._own_keys - set(map(labels.key_of, found)))  # they count towards the limit
        return [market_job(q, self.use_price) for q in sorted(found, key=self._rank)][
            : limit and limit - gone
        ]

    def _bought(self, jobs: Sequence[Job], limit: int | None, with_no_cap: int) -> list[Job]:
        """The first jobs, as far as the cap goes. It counts all that the label has cost, so a repeat buys no more."""
        (each, basis), cap = self.runner.question_cost(), self.client.limits.dollars("max_cost")
        begun = sum(labels.key_of(job.question) in self._own_keys for job in jobs)
        spent = sum(run.usage.cost_usd or 0.0 for run in self._own)
        self.runner.budget.cap = min(self.runner.budget.cap, max(cap - spent, 0.0))
        if each and cap < math.inf:
            size = begun + int(max(cap - spent, 0) / each)
            if not (size or self._own):
                raise InputError(f"A question costs about {dollars(each)}, {basis}: raise `max_cost`.")
        else:
            size = limit or max(with_no_cap, begun)
        chosen = list(jobs[: min(size, limit or size)])
        if n := len(chosen):
            buys = f"{dollars(cap)} buys" if each and n == size and cap < math.inf else "The test has"
            has = f" The label has {min(begun, n):,} of them, and has cost {dollars(spent)}." if begun else ""
            self.notes.append(
                f"{buys} {n:,} of {count(len(jobs), 'question')}, at {dollars(each)} each, {basis}.{has}"
            )
        if (n := sum(not job.question.quantity for job in chosen)) >= MIN_QUESTIONS:
            gap = detectable_gap(n)
            points = brier_index(_USUAL_BRIER) - brier_index(_USUAL_BRIER + gap)
            self.notes.append(
                f"{n:,} Brier scores tell two labels apart if they differ by about {gap:.3f}, "
                f"or {points:.1f} points of Brier Index."
            )
        return chosen

    def result(self, jobs: Sequence[Job]) -> Accuracy:
        """The scores of these jobs' runs, or for a forward test of all the label's live runs."""
        runs, wanted = (
            labels.latest_runs(self.store.query().runs),
            {labels.key_of(job.question) for job in jobs},
        )
        is_forward = not any(job.question.as_of for job in jobs)
        own = [run for key, run in runs.items() if key in wanted or (is_forward and not run.as_of)]
        # The risk of memory was stated before paying.
        self.warnings.update(text for run in own for text in run.warnings if "may remember" not in text)
        return accuracy_of(self.label, own, outside_view_of(own, self._from_rounds, self.client.home))
