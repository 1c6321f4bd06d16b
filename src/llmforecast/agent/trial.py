"""One trial: ask for a belief, act, record. Its whole state goes to the journal after each paid step."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.agent.builtin_tools import tools_for
from llmforecast.agent.citations import verify
from llmforecast.agent.research import Research
from llmforecast.agent.short_belief import in_full, short_schema
from llmforecast.agent.tools import Dispatcher
from llmforecast.agent.web_tools import MAX_READS, OPEN_URL, READ_FILES, WEB_SEARCH
from llmforecast.common.errors import (
    ForecastError,
    RefusalError,
    ReplyError,
    ServiceError,
    StopError,
    TransientError,
    contained,
)
from llmforecast.common.replies import (
    PROBABILITY,
    TEXT,
    Schema,
    ask_json,
    choice,
    json_object,
    list_of,
    record,
    validated,
)
from llmforecast.common.text import one_line
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.core.belief import SUBMIT, Answer, Belief, ids_in
from llmforecast.core.events import Listener, Notice, StepTaken
from llmforecast.core.leaps import leap, unread
from llmforecast.core.question import Question
from llmforecast.core.records import Source, Step, Trial
from llmforecast.jobs.budget import Meter
from llmforecast.providers.base import STEP_FUNCTION, Message
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import question_context

log = logging.getLogger(__name__)

_BYTES_PER_TOKEN = 3  # on the safe side for English, and about right for Chinese
_FULL = 0.9
_READ_IT = (
    "You moved {} on search snippets alone. Snippets are often cut short, stale or false: "
    "read {} with read_files, and look for a second source, before you rely on it."
)


@dataclass(frozen=True)
class Opening:
    """The prompt that a trial begins with, and the sources that it may cite from the start."""

    prompt: str = "opening"
    values: Mapping[str, Any] = field(default_factory=dict)
    role: Literal["member", "supervisor"] = "member"
    sources: Mapping[str, Source] = field(default_factory=dict)


class TrialState(BaseModel):
    """All that a trial needs to go on. Its messages only grow at their end, so that prefix caches apply."""

    trial: Trial
    today: date
    system: str = ""
    messages: list[Message] = []  # with each vendor's own form of its turns, thought signatures included
    first_results: str = ""
    tokens: int = 0
    repairs: int = 0  # of the step under way
    acting: bool = False  # the last step's action is still to be run
    sent_back: bool = False  # a submission that leapt on a snippet has been
    failed_at: list[int] = []  # the steps done at each failure that waiting would not cure


def belief_schema(question: Question, actions: list[str]) -> Schema:
    rules = question.rules
    outcome, base_rate = (
        (TEXT, {}) if rules.of_quantity else (choice("yes", "no"), {"base_rate": PROBABILITY})
    )
    return record(
        comparison_class=TEXT,
        reference_cases=list_of(record(description=TEXT, outcome=outcome, source_id=TEXT)),
        **base_rate,
        evidence_for=list_of(TEXT),
        evidence_against=list_of(TEXT),
        update_reasoning=TEXT,
        **rules.schema(question),
        confidence=choice("low", "medium", "high"),
        action=choice(*actions),
        action_input=TEXT,
        source_ids=list_of(TEXT),
    )


def read_belief(data: dict[str, Any], question: Question, actions: list[str]) -> Belief:
    """The belief in a reply's object, or a `ReplyError` that tells the model what to mend."""
    if isinstance(wrapped := data.get(STEP_FUNCTION), dict):
        data = wrapped
    others = Answer.model_fields.keys() - question.rules.hints.keys() | (
        {"base_rate"} if question.quantity else set()
    )
    belief = validated(Belief, {name: value for name, value in data.items() if name not in others})
    belief.action = belief.action.lower()
    question.rules.check_reply(belief, question)
    if "action" not in data or belief.action not in {
        *actions,
        WEB_SEARCH.name,
        READ_FILES.name,
        OPEN_URL.name,
    }:
        raise ReplyError(f"action should be one of {', '.join(actions)}")
    return belief


class TrialRunner:
    """Takes one trial from where the journal has it to its end."""

    def __init__(
        self,
        number: int,
        model: Model,
        research: Research,
        run_meter: Meter,
        slot_meter: Meter,
        emit: Listener,
        opening: Opening | None = None,
    ) -> None:
        self._number, self._research, self._run_meter, self._emit = number, research, run_meter, emit
        self._question, self._services = research.question, research.services
        self._model, self._context = model, question_context(research.question)
        self._opening, self._max_steps = opening or Opening(), research.services.max_steps(model)
        self._small = model.profile.small
        self.vendor_failed = self.refused = False  # so that another model may do better
        self._displaced: dict[str, Any] = {}  # the journal's entries for another model's attempt
        self._state = state = self._restored()
        self._trial, self._checked = state.trial, time.monotonic()
        self._dumps: dict[int, tuple[object, dict[str, Any]]] = {}
        self._portable = True  # whether JSON can hold the messages
        spent = research.restore(f"usage {number}", Usage) or state.trial.usage
        meter = self._meter = Meter(slot_meter, spent)
        meter.warnings = state.trial.warnings
        meter.cut_off = bool(research.restore(f"cut_off {number}", bool))
        meter.turn = asyncio.Lock()  # one model call at a time, so that a kill loses one at most
        meter.on_bill = self._journal_bill
        self._dispatcher = Dispatcher(tools_for(research), state.trial, self._model, research, meter)
        self._tools = [] if self._services.single else list(self._dispatcher.tools.values())
        if self._small:  # which can search again, given the steps, and no more than that
            self._tools = [tool for tool in self._tools if tool is WEB_SEARCH and self._max_steps > 1]
        self._actions = [*(tool.name for tool in self._tools), SUBMIT]

    async def run(self) -> Trial:
        """The trial's record. If it failed it has an error and no probability."""
        state, trial = self._state, self._trial
        try:
            with contained("The trial"):
                if trial.belief is None:
                    await self._open()
                while trial.belief is None:
                    if state.acting:
                        await self._act()
                        self._checkpoint()
                    belief = await self._believe()
                    self._checkpoint()
                    self._emit(StepTaken(self._number, len(trial.steps), self._max_steps, belief))
        except ForecastError as error:
            self._fail(error)
        trial.usage = self._meter.usage
        return trial

    async def _believe(self) -> Belief:
        state, started = self._state, time.monotonic()
        belief = await self._repaired_belief()
        if belief.action == SUBMIT and not state.sent_back and (advice := self._advice_to_read(belief)):
            belief = await self._reconsidered(belief, advice)
        await self._record(belief, started)
        return belief

    async def _record(self, belief: Belief, started: float) -> None:
        """Hold a belief to the rules, check its citations and add it as a step, which may end the trial."""
        state, trial, question, stated = self._state, self._trial, self._question, belief.answer
        notes = question.rules.constrain(belief, question, self._services.config.clamp)
        notes += await self._check_citations(belief)
        if belief.action != SUBMIT and (advice := self._advice_to_read(belief)):
            notes.append(advice)
        seconds = round(time.monotonic() - started, 2)
        moved = stated != belief.answer
        trial.steps.append(
            Step(belief=belief, stated=stated if moved else None, notes=notes, seconds=seconds)
        )
        step = trial.stats.steps_used = len(trial.steps)
        state.repairs, state.acting = 0, True
        if belief.action == SUBMIT or step >= self._max_steps:
            trial.belief, trial.stated = belief, trial.steps[-1].stated
            cut_off = bool(self._services.engines and not self._research.engines)
            trial.blind = not trial.has_searched and (
                cut_off or 0 < trial.stats.n_searches == trial.stats.n_failed_searches
            )
            trial.stats.terminated_by = "submit" if belief.action == SUBMIT else "max_steps"
            for name, value in belief.answer:
                setattr(trial, name, value)
        line = "trial %d step %d took %.1f s: %s, %s %r"
        log.info(
            line, self._number, step, seconds, belief.answer.in_words(100), belief.action, belief.action_input
        )
        log.debug("trial %d for: %s; against: %s", self._number, belief.evidence_for, belief.evidence_against)

    async def _check_citations(self, belief: Belief) -> list[str]:
        """Mark and count what is not in the sources, and return what the model should be told."""
        trial, notes = self._trial, []

        async def texts(source_id: str) -> list[str]:
            return (await self._research.retrieved(trial, source_id, self._meter)).texts

        counts = trial.stats.citations = await verify(belief, trial.sources, texts, trial.stats.citations)
        if counts.invented_ids:
            notes.append(f"These sources were never retrieved: {', '.join(counts.invented_ids)}.")
        if missing := [f'"{one_line(q.text, 80)}" [{q.source_id}]' for q in counts.quotes if not q.found]:
            notes.append(
                f"These quotes are not in the cited source: {'; '.join(missing[:10])}. "
                "Copy its exact words, or give the point as your own and trust it less."
            )
        return notes

    def _advice_to_read(self, belief: Belief) -> str | None:
        """What to tell a trial that has just leapt on snippets which it could still read."""
        trial, steps = self._trial, self._trial.steps
        can_read = READ_FILES.name in self._actions and len(steps) + 1 < self._max_steps
        if not (steps and can_read and (move := leap(steps[-1].belief, belief))):
            return None
        earlier = ids_in(steps[-1].belief.model_dump_json())
        cited = [key for key in move.cited if key in trial.sources]
        cited = [key for key in cited if key not in earlier] or cited
        if not cited and belief.action == WEB_SEARCH.name == steps[-1].belief.action and trial.has_searched:
            return _READ_IT.format(move, "the results that moved you")
        to_read = [key for key in unread(cited, trial.sources) if not trial.sources[key].read_error]
        reading = belief.action == READ_FILES.name and set(to_read) & set(ids_in(str(belief.source_ids)))
        if not to_read or reading or len(unread(cited, trial.sources)) < len(cited):
            return None
        return _READ_IT.format(move, ", ".join(to_read))

    async def _reconsidered(self, submitted: Belief, advice: str) -> Belief:
        """The belief that follows the advice. The submission stands if no other can be had."""
        self._state.sent_back = True
        self._add_user_message(self._render("observation", observation="Not submitted yet.", notes=[advice]))
        self._checkpoint()
        with suppress(ForecastError):
            return await self._repaired_belief()
        return submitted

    async def _repaired_belief(self) -> Belief:
        """A gross slip is sent back, and serves if no better reply comes. After that only a final one goes back."""
        state, steps, rules = self._state, self._trial.steps, self._question.rules
        stayed = any(step.stated and rules.gross_slip(step.stated.numbers) for step in steps)
        slipped: list[Belief] = []

        def read(data: dict[str, Any]) -> Belief:
            belief = read_belief(
                in_full(data, state.today) if self._small else data, self._question, self._actions
            )
            final = belief.action == SUBMIT or len(steps) + 1 >= self._max_steps
            if (final or not stayed) and (slip := rules.gross_slip(belief.numbers)):
                slipped.append(belief)
                raise ReplyError(slip)
            quantity = self._question.quantity
            if final and not slipped and quantity and quantity.off_scale(belief.percentiles):
                slipped.append(belief)
                raise ReplyError(
                    "percentiles lie far outside the question's range: check the unit, and repeat them if right"
                )
            return belief

        try:
            return await ask_json(self._ask, read, max(self._services.config.max_repairs - state.repairs, 0))
        except (ReplyError, ServiceError) as error:
            if not slipped or isinstance(error, TransientError):
                raise
        if state.messages[-1].role == "user":  # the request for a repair, which got no reply
            state.messages.pop()
        return slipped[-1]

    async def _act(self) -> None:
        step = self._trial.steps[-1]
        observation, result = await self._dispatcher.call(step.belief)
        self._trial.steps[-1] = step.model_copy(update={"result": result})
        self._add_user_message(self._render("observation", observation=observation, notes=step.notes))
        self._state.acting = False

    async def _ask(self, problem: str | None) -> str:
        state, trial = self._state, self._trial
        if problem:
            state.repairs += 1
            trial.stats.n_repairs += 1
            self._add_user_message(self._render("repair", problem=problem))
            self._checkpoint()
        if state.today != (today := self._context["today"]):
            state.today, last = today, state.messages.pop()
            text = f"{last.text}\n\nYour work was paused. Today is now {today}."
            state.messages.append(Message("user", text))
        if self._small:
            found = [key for key in trial.sources if key.startswith(WEB_SEARCH.id_prefix)]
            schema = short_schema(self._question, self._actions, found)
        else:
            schema = belief_schema(self._question, self._actions)
        reply = await self._model.step(state.system, state.messages, schema, self._meter)
        hidden = reply.usage.output_tokens if reply.native else 0
        state.messages.append(Message("assistant", reply.text.strip() or "(blank)", reply.native, hidden))
        state.tokens = reply.usage.input_tokens or state.tokens
        state.tokens += reply.usage.output_tokens or _tokens(reply.text)
        self._portable &= _is_json(reply.native)
        trial.served_model = reply.served_model or trial.served_model
        if reply.truncated:
            try:
                json_object(reply.text)
            except ReplyError:
                raise ReplyError("it ran past the output limit (`max_output_tokens`)") from None
        return reply.text

    # The conversation

    async def _open(self) -> None:
        """Write the prompts that a conversation starts with, unless it has them."""
        state, trial = self._state, self._trial
        if not state.system:
            if (self._services.single or self._small) and self._research.engines:
                search = Belief(action=WEB_SEARCH.name, action_input=one_line(self._question.text, 400))
                state.first_results, _ = await self._dispatcher.call(search)
            full = "system_quantity" if self._question.quantity else "system"
            state.system = self._render("system_small" if self._small else full)
        if not (state.messages or state.acting):  # it is new, or the journal could not hold them
            state.tokens = _tokens(state.system)
            opening = Opening("opening_small") if self._small else self._opening
            self._add_user_message(self._render("next" if trial.steps else opening.prompt, **opening.values))

    def _render(self, name: str, **values: Any) -> str:
        question, services = self._question, self._services
        return services.prompts.render(
            name,
            **self._context,
            kind=question.rules,
            tools=self._tools,
            actions=self._actions,
            step=len(self._trial.steps) + 1,
            max_steps=self._max_steps,
            bounds=question.rules.bounds(question, services.config.clamp),
            small=self._small,
            page_chars=self._model.profile.page_chars,
            first_results=self._state.first_results,
            several=bool(question.targets),  # these two serve users' own prompts
            most_reads=MAX_READS,
            **values,
        )

    def _add_user_message(self, text: str) -> None:
        state, model = self._state, self._model
        room = _FULL * model.context_tokens - min(model.max_output_tokens, model.context_tokens / 4)
        if not state.messages or state.tokens + _tokens(text) > room:
            text = self._fold(text) if self._trial.steps else text
            if notes := self._research.user_notes:
                text = f"{self._render('user_notes', user_notes=notes)}\n\n{text}"
        state.messages.append(Message("user", text))
        state.tokens += _tokens(text)

    def _fold(self, latest: str) -> str:
        """Start afresh from the belief, which holds what the model found worth keeping."""
        state, trial = self._state, self._trial
        recent = list(trial.sources.items())[-self._model.context_tokens // 500 :]
        trial.stats.n_folds += 1
        state.messages, state.tokens = [], _tokens(state.system)
        last = trial.steps[-1]
        belief = last.belief.model_copy(update=dict(last.stated or ())).model_dump_json(exclude_defaults=True)
        sources = [f"{key}: {one_line(source.title, 60)}" for key, source in recent]
        return self._render("fold", belief=belief, sources=sources, latest=latest)

    # The journal

    def _restored(self) -> TrialState:
        number, model = self._number, self._model
        state = self._research.restore(f"trial {number}", TrialState)
        trial = Trial(number=number, provider=model.provider.name, model=model.name)
        trial.role, trial.sources = self._opening.role, dict(self._opening.sources)
        if state and not (model.made(state.trial) and state.trial.role == trial.role):
            state = None  # its cost stays the run's, and is not this model's
            journal = self._research.journal
            fresh = {f"usage {number}": ZERO_USAGE.model_dump(), f"cut_off {number}": False}
            self._displaced = {k: v for k, v in journal.values.items() if k in (f"trial {number}", *fresh)}
            journal.put({key: value for key, value in fresh.items() if key in journal.values})
        if state and state.failed_at[-2:] == [len(state.trial.steps)] * 2:
            if state.trial.steps:
                self._emit(Notice(f"Trial {number} failed twice at the same step, so it starts again."))
            state = None
        if state is None or state.trial.blind:
            return TrialState(trial=trial, today=self._context["today"])
        state.trial.error = None
        return state

    def _checkpoint(self) -> None:
        now, stats = time.monotonic(), self._trial.stats
        stats.seconds, self._checked = round(stats.seconds + now - self._checked, 2), now
        state = self._state.model_dump(mode="json", exclude={"messages": True, "trial": {"steps", "sources"}})
        state["messages"] = list(map(vars, self._state.messages)) if self._portable else []
        state["trial"]["steps"] = list(map(self._dumped, self._trial.steps))
        state["trial"]["sources"] = {key: self._dumped(source) for key, source in self._trial.sources.items()}
        self._research.journal.put({f"trial {self._number}": state})

    def _dumped(self, part: Step | Source) -> dict[str, Any]:
        """A step or source as JSON. They are replaced and never changed, so each is dumped once."""
        if id(part) not in self._dumps:
            self._dumps[id(part)] = part, part.model_dump(mode="json")
        return self._dumps[id(part)][1]

    def _journal_bill(self) -> None:
        own, run = (meter.usage.model_dump() for meter in (self._meter, self._run_meter))
        self._research.journal.put(
            {"usage": run, f"usage {self._number}": own, f"cut_off {self._number}": self._meter.cut_off}
        )

    def _fail(self, error: ForecastError) -> None:
        """Leave the state so that another attempt takes the same step again."""
        state = self._state
        self._trial.error, state.repairs = str(error), 0
        is_outage = isinstance(error, ServiceError) and (
            self._model.ended or isinstance(error, TransientError)
        )
        self.refused = isinstance(error, RefusalError)
        self.vendor_failed = is_outage or self.refused
        if isinstance(error, StopError):
            self._meter.budget.stop(error)
        elif not is_outage:
            state.failed_at.append(len(self._trial.steps))
        if not state.acting and state.messages and state.messages[-1].role == "assistant":
            state.messages.pop()
        self._checkpoint()
        if not self._trial.steps:  # it did no better, so the steps that were paid for are kept
            self._research.journal.put(self._displaced)


def _tokens(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // _BYTES_PER_TOKEN


def _is_json(value: object) -> bool:
    """Whether JSON gives it back as it was. A plug-in's `native` may be any object."""
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return type(value) in (str, int, float, bool, type(None))
