"""`eval accuracy`: choosing the resolved questions that a cap buys, forecasting them, and scoring the label."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, timedelta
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
from llmforecast.core.run import RunHead
from llmforecast.evals import labels
from llmforecast.evals.accuracy import MIN_QUESTIONS, Accuracy, Baseline, accuracy_of
from llmforecast.evals.contest_questions import DEFAULT_OFFSET_DAYS, as_backtest, draw_order
from llmforecast.jobs.matching import Job
from llmforecast.library.outside_view import OutsideView, without_blank_averages
from llmforecast.library.store import library_path, open_library
from llmforecast.markets.selection import Selection, market_job
from llmforecast.net.values import parse_day
from llmforecast.providers.catalog import hindsight_warning, released_on
from llmforecast.sources.forecastbench import Item, to_question
from llmforecast.sources.forecastbench_rounds import RoundFile, Rounds, open_rounds
from llmforecast.sources.gamma import Gamma
from llmforecast.stats.power import detectable_gap
from llmforecast.stats.scores import brier_index
from llmforecast.store.runs import RunStore
from llmforecast.tables.questions import read_rows
from llmforecast.watch.history import is_resolved

_WITH_NO_CAP = 200  # of ForecastBench's thousands of questions
_RECENT = timedelta(days=120)  # before the newest round, for a model whose release date is not known
_USUAL_BRIER = 0.1
_SOON = Selection(days=7, min_liquidity=5000, min_price=0.1, max_price=0.9, exclude_tags=("tweets-markets",))


@dataclass(frozen=True)
class RoundQuestion:
    question: Question
    item: Item
    due: date
    round_items: Sequence[Item]


async def round_questions(rounds: Rounds, due: date) -> list[RoundQuestion]:
    """A round's questions that have an outcome. A market is asked as of its price's day, and any other as of `due`.

    A market that resolved before a close that the resolutions have not reached is left out, since those skew to yes.
    """
    singles = [item for item in (await rounds.question_set(due)).questions if not item.is_pair]
    items = without_blank_averages(singles, due)
    rows, found = (await rounds.resolution_set(due)).by_question(), []
    ends = (row.resolution_date for own in rows.values() for row in own)
    snapshot = min(clock.now(), clock.end_of(max(ends, default=due)))
    for item in items:
        settled = [row for row in rows.get(item.key, ()) if row.outcome is not None]
        is_early = item.is_market and (item.market_info_close_datetime or snapshot) > snapshot
        if settled and not is_early and (item.is_market or item.resolution_dates):
            as_of = (item.frozen_on if item.is_market else None) or due
            question = to_question(item, due, as_of=as_of, resolutions=settled)
            if isinstance(as_backtest(question, 0), Question):
                found.append(RoundQuestion(question, item, due, items))
    return found


class AccuracyTest:
    """One label's test. `choose` gives its jobs, and leaves in `notes` what the user should read before paying."""

    def __init__(self, client: CommandClient, label: str, use_price: bool) -> None:
        self.client, self.label, self.use_price = client, label, use_price
        self.store = labels.store_of(client.home, label)
        self.runner = client.runner(store=self.store, brief=False, comparison=True)
        self.notes: list[str] = []
        self._from_rounds: list[RoundQuestion] = []
        services = self.runner.services()
        names = (model.name for model in services.members.models)
        self._models = list(dict.fromkeys([*names, services.members.lead.summarizer]))
        self._own = self.store.query(quiet=True).runs
        self._own_keys = set(map(labels.key_of, self._own))
        stores = map(RunStore, labels.folders(client.home))
        self._asked_before = labels.latest_runs(
            run for store in stores for run in store.query(quiet=True).runs
        )
        priced = [claim for run in self._own for claim in run.claims if claim.market_price is not None]
        if any((claim.prior is not None) != use_price for claim in priced):
            was = "without" if use_price else "with"
            raise InputError(f"{label} was run {was} the price: keep that, or choose a new label.")
        if others := {run.settings.get("trials") for run in self._own} - {services.trials}:
            raise InputError(
                f"{label} was run with `trials={others.pop()}`: keep that, or choose a new label."
            )
        if client.config.explicit.get("prior") == "market":
            raise InputError(
                "A test looks for no market: for each question's price, pass `use_market_prior`."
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
            repository = folder.parent if folder.name == "question_sets" else folder
            jobs = await self._of_rounds(rounds or repository, file.due, first_day)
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
        when = f", after {after}" if after else ""
        needs = f"an outcome, and a close or an `as_of` before which it was open{when}"
        if not found:
            raise InputError(f"No row of {path} can be backtested: each needs {needs}.")
        if left := len(jobs) - len(found):
            self.notes.append(f"Left out: {count(left, 'row')}. Each needs {needs}.")
        return [Job(self._priced(question)) for question in sorted(found, key=self._rank)]

    async def _of_rounds(self, folder: Path | None, due: date | None, after: date | None) -> list[Job]:
        """The questions of the round `due`, or else of all that are late enough. One that recurs is asked once.

        A question is late enough if its day follows `after`, or follows `least` and some label has asked it.
        By default both follow every known release, and where the main model's is not known `after` is recent too.
        """
        async with open_rounds(folder) as rounds:
            dates = [due] if due else await rounds.resolved_dates()
            least = after or date.min
            if dates and not (after or due):
                least = max(filter(None, map(released_on, self._models)), default=date.min)
                after = least if released_on(self._models[0]) else max(least, dates[-1] - _RECENT)
            after = after or least
            shared = (run.as_of for run in self._asked_before.values() if run.as_of and run.as_of > least)
            first = min([after, *shared])
            asked = [each for day in dates if day >= first for each in await round_questions(rounds, day)]
        for each in sorted(asked, key=lambda each: self._rank(each.question)):
            if each.question.date > (least if labels.key_of(each.question) in self._asked_before else after):
                self._from_rounds.append(each)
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

    async def _closing_soon(self, limit: int | None) -> list[Job]:
        """One market of each event that closes within days. Once its day is over, only a higher `limit` adds any."""
        own, yesterday = [run for run in self._own if not run.as_of], clock.now() - labels.SAME_DAY
        if any(is_resolved(run) or run.created_at < yesterday for run in own):
            if (limit or 0) <= len(own):
                return []
            self.notes.append("This adds markets, which the other labels must also be given today.")
        elif any(not run.as_of and run.created_at < yesterday for run in self._asked_before.values()):
            self.notes.append(
                "A label run on an earlier day had less news, and cannot be compared with this."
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
        jobs = [market_job(question, self.use_price) for question in sorted(found, key=self._rank)]
        return jobs[: max(limit - gone, 0)] if limit else jobs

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

    def result(self, jobs: Sequence[Job]) -> tuple[Accuracy, Counter[str]]:
        """The scores of these jobs' runs, or for a forward test of all the label's live runs; and their warnings."""
        runs = labels.latest_runs(self.store.query().runs)
        wanted = {labels.key_of(job.question) for job in jobs}
        is_forward = not any(job.question.as_of for job in jobs)
        own = {key: run for key, run in runs.items() if key in wanted or (is_forward and not run.as_of)}
        # The risk of memory was stated before paying.
        warnings = Counter(
            text for run in own.values() for text in run.warnings if "may remember" not in text
        )
        return accuracy_of(self.label, list(own.values()), self._outside_view(own)), warnings

    def _outside_view(self, runs: Mapping[Hashable, RunHead]) -> Baseline:
        """What ForecastBench's entry would be with no model: the library's estimates, and for a market its price."""
        answered = (each for each in self._from_rounds if labels.key_of(each.question) in runs)
        found = {}
        with open_library(self.client.home) or nullcontext() as library:
            for due, own in grouped(answered, lambda each: each.due).items():
                view = OutsideView(library, due, own[0].round_items)
                for each in own:
                    estimates = sorted(view.estimate(each.item).items(), key=lambda pair: pair[0] or due)
                    found[runs[labels.key_of(each.question)].id] = [e.probability for _, e in estimates]
        return found
