"""Researching how closed questions turned out. A model proposes, code checks, and the caller records."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from llmforecast.agent.citations import gives_value, is_quotation, locate
from llmforecast.agent.research import Reach, Research
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.dates import parse_day
from llmforecast.common.errors import (
    ConfigError,
    ForecastError,
    InputError,
    ServiceError,
    StopError,
    contained,
)
from llmforecast.common.fields import Moment, OutcomeValue, Text
from llmforecast.common.replies import TEXT, Schema, choice, list_of, record, validated
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import digest, one_line
from llmforecast.common.usage import Usage
from llmforecast.core.claims import Labelled
from llmforecast.core.quantity import NEVER, Quantity
from llmforecast.core.question import Question
from llmforecast.core.run import Run, RunHead
from llmforecast.core.trial import Source
from llmforecast.providers.prompts import Prompts
from llmforecast.search.domains import addresses_in, known_address
from llmforecast.settings.config import Config
from llmforecast.settings.defaults import refuse_saved_runs
from llmforecast.spending import JobStatus, Meter, WorkPool
from llmforecast.store.files import ensure_writable, read_versioned, to_json, write_atomically
from llmforecast.store.outcomes import NewOutcome, set_outcomes, with_outcomes
from llmforecast.store.runs import RunStore, load_run

log = logging.getLogger(__name__)

M = TypeVar("M", bound=BaseModel)
PROPOSAL_FORMAT = 1
_FOLDER = "proposals"
_KEEP_FINDINGS, _KEEP_CANNOT_TELL = timedelta(days=7), timedelta(days=1)
_MAX_ROUNDS, _MAX_READS, _MAX_ADDRESSES, _MAX_PAGE_CHARS = 3, 3, 2, 6000
_TYPICAL_ROUNDS, _TYPICAL_CALL = 3, Usage(input_tokens=10_000, output_tokens=1_500)  # round guesses
_NUMBER = {"type": "integer"}
_SCHEMA = record(
    explanation=TEXT,
    findings=list_of(record(item=_NUMBER, source=_NUMBER, quote=TEXT, outcome=TEXT, known_on=TEXT)),
    query=TEXT,
)
_CHECK = record(
    explanation=TEXT,
    source_reports=choice("what happened", "a plan, hope or guess", "too little"),
    outcome=TEXT,
)


class _Reading(BaseModel, coerce_numbers_to_str=True):
    """What the second call makes of one source."""

    source_reports: Text
    outcome: Text | bool = ""


class _Said(BaseModel, coerce_numbers_to_str=True):
    """One finding as the model gave it."""

    item: int
    source: int
    quote: Text
    outcome: Text | bool
    known_on: Text = ""


class _Reply(BaseModel):
    explanation: Text = ""
    findings: list[_Said]
    query: Text = ""


class Finding(BaseModel):
    """An outcome that passed the checks. It goes to the `targets` with these ids, or else to the question."""

    label: str
    targets: list[str]
    outcome: OutcomeValue
    resolved_on: date
    labelled: Labelled
    published: date | None


class Proposal(BaseModel):
    """What research found for one question. `chosen` holds a hash of each setting that the user gave."""

    format: int = PROPOSAL_FORMAT
    created_at: Moment
    chosen: dict[str, str]
    confirmed: bool = False  # a second call agreed with each finding
    findings: list[Finding]
    cannot_tell: list[str]


@dataclass
class Item:
    """One thing to find out. Under a condition it stands for the same target of both branches."""

    label: str
    close: datetime | None
    quantity: Quantity | None
    places: list[int] = field(default_factory=list)


@dataclass
class Case:
    """A question to settle: its latest run, what is due, and what has come of it."""

    run: Run
    items: list[Item]
    path: Path  # where its proposal is kept
    proposal: Proposal | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    recorded: bool = False

    @property
    def findings(self) -> list[Finding]:
        return self.proposal.findings if self.proposal else []

    @property
    def status(self) -> str:
        if self.error or self.recorded:
            return "failed" if self.error else "recorded"
        return "proposed" if self.findings else "left open" if self.proposal else "not researched"

    def keep(self, proposal: Proposal) -> None:
        self.proposal = proposal
        write_atomically(self.path, to_json(proposal.model_dump(mode="json")))

    def record(self) -> None:
        """Write the findings to every run of the question, replacing no outcome. A fault goes to `error`."""
        assert self.run.path is not None
        try:
            done = set_outcomes([self.run.path, *self.run.info.question_files], _answers(self.findings))
        except ForecastError as error:
            self.error = str(error)
            return
        self.recorded, self.warnings = True, self.warnings + done.warnings()
        with suppress(OSError):
            self.path.unlink()  # so that an outcome which is taken back is not proposed again unseen

    def decline(self) -> None:
        """Drop the findings, so that no later command records them."""
        assert self.proposal is not None
        update = {"findings": [], "cannot_tell": ["You declined what was found."], "created_at": clock.now()}
        self.keep(self.proposal.model_copy(update=update))

    def as_json(self) -> dict[str, Any]:
        return self.run.model_dump(include={"id", "question_id", "question"}) | {
            "status": self.status,
            "findings": [finding.model_dump(mode="json") for finding in self.findings],
            "cannot_tell": self.proposal.cannot_tell if self.proposal else [],
            "error": self.error,
        }


def _answers(findings: Sequence[Finding]) -> dict[str | None, NewOutcome]:
    answers: dict[str | None, NewOutcome] = {}
    for found in findings:
        names: list[str | None] = [f"id:{target}" for target in found.targets] or [None]
        answers |= dict.fromkeys(names, NewOutcome(found.outcome, found.resolved_on, labelled=found.labelled))
    return answers


def due_cases(store: RunStore, reference: str | None, config: Config, home: Path) -> list[Case]:
    """Each question with something to settle, with any proposal that is kept. One that is named needs no close."""
    if reference is None:
        heads = store.query().runs
    else:
        named = store.find(reference)
        assert named.path is not None
        runs = RunStore(named.path.parent).query(reference=named.question_id, quiet=True).runs
        heads = [run for run in runs if run.path in named.info.question_files] or [named]
    cases = []
    for head in {tuple(head.info.question_files): head for head in heads}.values():
        try:
            items = _items(head, needs_close=reference is None)
            if items:
                cases.append(_case(load_run(head), items, config, home))
            elif reference is not None:
                raise InputError(
                    f"Run {head.id} has nothing to research: it is settled, has a market, has not closed, "
                    "or awaits a choice."
                )
        except InputError as error:
            if reference is not None:
                raise
            log.warning("Skipped a question. %s", error)
    return cases


def _items(run: RunHead, *, needs_close: bool) -> list[Item]:
    if run.info.conflict:
        raise InputError(run.info.conflict)
    if any(claim.market for claim in run.claims):
        return []
    items: dict[str, Item] = {}
    for place, claim in enumerate(run.claims):
        close = run.close_of(claim)
        is_due = claim.outcome is None and (close <= clock.now() if close else not needs_close)
        if is_due and (label := run.rules.question_at(run.targets, place)) is not None:
            quantity = run.quantity if run.rules.kind_of_claim(place) != "yes_no" else None
            items.setdefault(label, Item(label, close, quantity)).places.append(place)
    return list(items.values())


def _case(run: Run, items: list[Item], config: Config, home: Path) -> Case:
    asked = [run.question_id, run.question, run.resolution_criteria, run.background, run.labels]
    key = digest([PROPOSAL_FORMAT, asked, [(item.places, str(item.close)) for item in items]])
    case = Case(run, items, home / _FOLDER / f"{key}.json")
    with suppress(InputError):  # absent or damaged
        kept = read_versioned(case.path, Proposal, PROPOSAL_FORMAT)
        is_fresh = clock.now() - kept.created_at < (_KEEP_FINDINGS if kept.findings else _KEEP_CANNOT_TELL)
        is_fresh = is_fresh and (kept.confirmed or not kept.findings)
        case.proposal = kept if is_fresh and _chosen(config).items() <= kept.chosen.items() else None
    return case


def _chosen(config: Config) -> dict[str, str]:
    """Hashed, since an address may hold a password."""
    return {name: digest(str(getattr(config, name))) for name in config.chosen - {"token_price"}}


def estimated_cost(cases: Sequence[Case], config: Config, home: Path) -> float | None:
    """A guess in US dollars at what `propose_all` would spend, or None if a price or a key is missing."""
    if not (due := sum(case.proposal is None for case in cases)):
        return 0.0
    try:
        services = Services(config, home)
    except ConfigError as error:
        log.warning("A real run would stop here: %s", error)
        return None
    model = services.members.lead
    costs = [model.price(model.name, _TYPICAL_CALL), *(e.usual_cost for e in services.engines)]
    return None if None in costs else due * _TYPICAL_ROUNDS * sum(cost or 0.0 for cost in costs)


async def propose_all(cases: Sequence[Case], config: Config, home: Path, runner: WorkPool) -> None:
    """Give each case that lacks a proposal one, or an `error`. Those that the budget cuts off get neither."""
    if not (due := [case for case in cases if case.proposal is None]):
        return
    refuse_saved_runs(config, (case.run.path for case in due))
    services = Services(config.choosing(library=False), home)
    if not services.engines:
        raise ConfigError("Outcomes cannot be researched without search: set a key, or choose a `search`.")
    if services.members.lead.profile.small:
        raise ConfigError(
            "A small model's outcomes would often be wrong: set a key, as `llmforecast init` does."
        )
    services.require_prices(runner.budget)
    runner.serve(services.members.lead)
    ensure_writable(home / _FOLDER)

    async def one(priority: int, case: Case) -> JobStatus:
        async with runner.scheduler.slot(priority, Meter(runner.budget)) as meter:
            if meter is None:
                return "unfinished"
            case.warnings = meter.warnings
            try:
                with contained("Researching an outcome"):
                    findings, reasons = await _Inquiry(case, services, meter).run()
            except StopError:
                raise
            except ForecastError as error:
                case.error = str(error)
                return "failed"
        case.keep(
            Proposal(
                created_at=clock.now(),
                chosen=_chosen(config),
                confirmed=True,
                findings=findings,
                cannot_tell=reasons,
            )
        )
        return "done"

    cost = estimated_cost(due, config, home)
    runner.announce(len(due), "question", cost, "a rough guess from list prices")
    async with services:
        await runner.run(due, one)


def _as_shown(source: Source) -> str:
    heading = f"{source.title}\n{source.published or 'undated'} | {one_line(source.url, 120)}"
    return "\n".join([heading, *source.shown])


class _Inquiry:
    """The research of one question: search, read and ask, again if the model names another query."""

    def __init__(self, case: Case, services: Services, meter: Meter) -> None:
        self.case, self.services, self.meter, self.model = case, services, meter, services.members.lead
        # With no `as_of`, since a backtest's outcome lies after that day.
        self.research = Research(Question(text=case.run.question), services)
        self.sources: dict[str, Source] = {}  # by address
        self.reply = _Reply(findings=[])
        self.readings: dict[tuple[str, str], _Reading] = {}  # the second reader's, by item and source

    async def run(self) -> tuple[list[Finding], list[str]]:
        """The findings, and why the rest cannot be told."""
        await self.research.probe(self.meter)
        if not self.research.engines:
            raise ServiceError(f"Search is down. {self.research.outage}")
        if self.services.opens_addresses:
            await self._open_named_sources()
        items = self.case.items
        for reach, queries in self._searches():
            await self._search(queries[-1], reach)
            shown = map(_as_shown, self.sources.values())
            self.reply = await self._ask(
                "system", _SCHEMA, _Reply, items=items, sources=shown, queries=queries
            )
            findings, refused = await self._checked_all(self.reply.findings)
            try:
                after = with_outcomes(self.case.run, _answers(findings))
            except InputError as error:
                return [], [f"The findings do not fit the question: {str(error).splitlines()[0]}"]
            left = [i for i in items if any(after.claims[n].outcome is None for n in i.places)]
            if not left:
                break
        reasons = [f"{i.label}: {refused[i.label]}".removeprefix(": ") for i in left if i.label in refused]
        if unsaid := [item.label for item in left if item.label not in refused]:
            why = one_line(self.reply.explanation, 600) or "The sources do not settle it."
            reasons.append(f"{one_line('; '.join(filter(None, unsaid)))}: {why}" if any(unsaid) else why)
        return findings, reasons

    def _searches(self) -> Iterator[tuple[Reach, list[str]]]:
        """Each round's reach, and its part's queries so far: the question, and then the model's own.

        No query goes outside once private documents have been shown.
        """
        parts: list[Reach] = ["all"] if self.services.config.allow_private_queries else ["outside", "local"]
        for reach in filter(self.research.within, parts):
            queries, query = list[str](), self.case.run.question
            while query and query not in queries and len(queries) < _MAX_ROUNDS:
                queries.append(query)
                yield reach, queries
                query = one_line(self.reply.query, 400)

    async def _open_named_sources(self) -> None:
        named = [*addresses_in(self.case.run.question), *addresses_in(self.case.run.resolution_criteria)]
        urls = list(dict.fromkeys(filter(None, (known_address(url, named) for url in named))))
        for url in urls[:_MAX_ADDRESSES]:
            if await self._read(source := Source(url=url)):
                self.sources[url] = source

    async def _search(self, query: str, reach: Reach) -> None:
        results = await self.research.search(query, self.meter, reach)
        for result in results:
            source = Source(
                title=one_line(result.title), url=result.url, query=query, published=result.published
            )
            source.shown.append(one_line(result.snippet, self.model.profile.snippet_chars))
            self.sources.setdefault(result.url, source)
        unread = [source for result in results if not (source := self.sources[result.url]).read]
        await gather_or_cancel(map(self._read, unread[:_MAX_READS]))

    async def _read(self, source: Source) -> bool:
        """Add the page's passages. One that cannot be read keeps its snippet, and is not tried again."""
        focus = f"{self.case.run.question} {source.query}"
        source.read, limit = True, min(_MAX_PAGE_CHARS, self.model.context_tokens // 8)
        try:
            with contained("Reading a page"):
                page, _ = await self.research.read(source, focus, limit, self.meter)
        except ServiceError as error:
            if not source.query:
                self.meter.warn(f"{one_line(source.url)} could not be opened. {error}")
            return False
        source.title = source.title or one_line(page.title)
        source.published = source.published or (page.published.date() if page.published else None)
        source.shown.append(page.text)
        return True

    async def _ask(self, system: str, schema: Schema, shape: type[M], **values: Any) -> M:
        """The model's reply, under the system prompt of this name, about some `items` and `sources`."""
        prompts = Prompts.beside(__file__, "prompts/resolver")  # apart from those that `prompt_hash` covers
        is_last = len(values["queries"]) == _MAX_ROUNDS
        prompt = prompts.render("question", run=self.case.run, today=clock.today(), last=is_last, **values)
        return await self.model.ask(
            prompts.render(system), prompt, self.meter, schema, partial(validated, shape)
        )

    async def _checked_all(self, all_said: Sequence[_Said]) -> tuple[list[Finding], dict[str, str]]:
        """The findings that pass, and by label why the others do not."""
        items, findings, refused = dict(enumerate(self.case.items, 1)), dict[str, Finding](), {}
        outcomes: dict[str, OutcomeValue] = {}
        for said in all_said:
            if item := items.get(said.item):
                try:
                    found = self._checked(said, item)
                    if outcomes.setdefault(item.label, found.outcome) != found.outcome:
                        return [], {item.label: "The model gave two outcomes."}
                    await self._confirm(found, item, list(self.sources.values())[said.source - 1])
                    findings.setdefault(item.label, found)
                except InputError as error:
                    refused[item.label] = f"The model said {one_line(str(said.outcome), 40)!r}, but {error}."
        return list(findings.values()), refused

    async def _confirm(self, found: Finding, item: Item, source: Source) -> None:
        """Raise `InputError` unless a second call, which sees the source but not the finding, reads it the same way."""
        run, shown = self.case.run, _as_shown(source)
        if not (reading := self.readings.get((item.label, shown))):
            reading = await self._ask("check", _CHECK, _Reading, items=[item], sources=[shown], queries=[])
            self.readings[item.label, shown] = reading
        if reading.source_reports != "what happened":
            raise InputError("a second reading found that its source does not report what happened")
        with suppress(InputError):
            if run.rules.read_outcome(reading.outcome, item.places[0], run.quantity) == found.outcome:
                return
        raise InputError(f"a second reading of its source gave {one_line(str(reading.outcome), 40)!r}")

    def _checked(self, said: _Said, item: Item) -> Finding:
        """A finding, or an `InputError` that says why it is none."""
        run, source = self.case.run, dict(enumerate(self.sources.values(), 1)).get(said.source)
        if not (source and any(locate(said.quote, text) for text in (*source.shown, source.title))):
            raise InputError("its quote is not in the source that it named")
        if not is_quotation(said.quote):
            raise InputError("its quote is too short to show that")
        outcome, published = _outcome(said, item, run), source.published
        close = item.close.date() if item.close else None
        is_no = outcome == NEVER or (isinstance(outcome, int) and outcome == 0)
        if is_no and not (published and published > (close or run.date)):
            dated = f"is from {published}" if published else "has no date"
            raise InputError(f"its source {dated}, and only one from after {close or run.date} can show that")
        known = _known_on(said, source) or close or published or clock.today()
        if is_no and close and run.rules.kind_of_claim(item.places[0]) == "by_date":
            known = min(known, close)  # a date is missed when it passes, whenever the event comes
        return Finding(
            label=item.label,
            targets=[run.targets[n].id for n in item.places if run.targets],
            outcome=outcome,
            resolved_on=min(known, clock.today()),
            labelled=Labelled(model=self.model.name, quote=said.quote, url=source.url),
            published=published,
        )


def _outcome(said: _Said, item: Item, run: Run) -> OutcomeValue:
    try:
        outcome = run.rules.read_outcome(said.outcome, item.places[0], run.quantity)
    except InputError as error:
        raise InputError(f"the outcome {error}") from None
    if outcome is None or outcome == "void":
        raise InputError("only you can void a question" if outcome else "that is no outcome")
    if problem := run.rules.inner.why_impossible(outcome, run):
        raise InputError(problem)
    if isinstance(outcome, float) and not gives_value(said.quote, outcome, run.unit):
        raise InputError("its quote does not give that figure in the question's unit")
    if (day := run.rules.inner.day_of(outcome)) and day > clock.today():
        raise InputError("that day is still ahead")
    return outcome


def _known_on(said: _Said, source: Source) -> date | None:
    """The model's day, if the source names it or appeared within a week after it."""
    try:
        day = parse_day(said.known_on)
    except ValueError:
        return None
    month, published = clock.MONTHS[day.month - 1], source.published
    forms = [f"{day.day} {month}", f"{month} {day.day}", f"{day.day} {month[:3]}", f"{month[:3]} {day.day}"]
    is_named = str(day) in _as_shown(source) or any(locate(form, _as_shown(source)) for form in forms)
    is_recent = published is not None and 0 <= (published - day).days <= 7
    return day if day <= clock.today() and (is_named or is_recent) else None
