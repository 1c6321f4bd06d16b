"""A trial's conversation with its model: the prompts, repairs and window, and its state in the run's journal."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.agent.builtin_tools import tools_for
from llmforecast.agent.research import Reach, Research
from llmforecast.agent.web_tools import OPEN_URL, READ_FILES, WEB_SEARCH
from llmforecast.common.errors import ReplyError, ServiceError, TransientError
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
from llmforecast.core.belief import SUBMIT, Answer, Belief
from llmforecast.core.events import Listener, Notice
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import Question
from llmforecast.core.trial import Role, Source, Trial
from llmforecast.net.values import mapping
from llmforecast.providers.base import STEP_FUNCTION, Message
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import question_context
from llmforecast.spending import Meter

_BYTES_PER_TOKEN = 3  # on the safe side for English, and about right for Chinese
_FULL = 0.9
# Asked for the chance of yes, a small model often gives how sure it is of a no. So that is what it is asked for.
_YES_OR_NO = {"answer": choice("yes", "no"), "certainty": {"type": "number", "minimum": 0.5, "maximum": 1}}
_DAY = TEXT | {"pattern": "^2[0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])$"}
_WEB_ACTIONS = (WEB_SEARCH.name, READ_FILES.name, OPEN_URL.name)  # need no repair where they are off
_RANGES = ("percentiles", "percentiles_otherwise")


@dataclass(frozen=True)
class Opening:
    """The prompt that a trial begins with, and the sources that it may cite from the start.

    If the earlier reasoning in its `values` is `private`, a trial with two parts is shown it only in the second.
    A follow-up is told what to reply to, and begins with the second part.
    """

    prompt: Literal["opening", "update", "supervisor", "follow_up"] = "opening"
    values: Mapping[str, Any] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)
    private: bool = False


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
    sent_back: bool = False  # the model has been asked once to read a source before it submits
    saw_private: bool = True  # its outside research has ended. A journal that does not say may hold anything.
    failed_at: list[int] = []  # the steps done at each failure that waiting would not cure


def belief_schema(question: Question, actions: list[str]) -> Schema:
    rules = question.rules
    return record(
        comparison_class=TEXT,
        reference_cases=list_of(record(description=TEXT, outcome=rules.case_outcome, source_id=TEXT)),
        **rules.base_rate,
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
    rules = question.rules
    others = {*Answer.model_fields, "base_rate"} - {*rules.schema(question), *rules.base_rate}
    belief = validated(Belief, {name: value for name, value in data.items() if name not in others})
    belief.action = belief.action.lower()
    for case in belief.reference_cases if rules.base_rate else ():  # for a number, 0 and 1 are values
        case.outcome = {"1": "yes", "0": "no"}.get(case.outcome, case.outcome)
    question.rules.check_reply(belief, question)
    if "action" not in data or belief.action not in {*actions, *_WEB_ACTIONS}:
        raise ReplyError(f"action should be one of {', '.join(actions)}")
    return belief


class Conversation:
    """Gets beliefs from a model, and tells it what its actions brought.

    Its `state` is restored from the journal, and its `meter` saves each bill there, so no step is paid for twice.
    Its two parts keep private text private: up to `outside_steps` of outside research, and then the private material.
    """

    def __init__(
        self, number: int, model: Model, research: Research, parent: Meter, opening: Opening, emit: Listener
    ) -> None:
        self._number, self._model, self._research, self._opening = number, model, research, opening
        self._question, self._journal, self._small = research.question, research.journal, model.profile.small
        self._config, self._context = research.services.config, question_context(research.question)
        self.tools = {tool.name: tool for tool in tools_for(research, model)}
        self.max_steps = research.services.max_steps(model)
        self.outside_steps = self._outside_steps()
        self._displaced: dict[str, Any] = {}  # the journal's entries of another model's attempt
        self._saved_at, self._can_save_messages = time.monotonic(), True
        self.state = self._restore_or_start(emit)
        self.state.saw_private |= opening.prompt == "follow_up" and opening.private
        self._trial = self.state.trial
        self.meter = Meter(parent, self._journal.restore(f"usage {number}", Usage) or self._trial.usage)
        self.meter.warnings, self.meter.on_bill = self._trial.warnings, self._save_bill
        self.meter.cut_off = bool(self._journal.restore(f"cut_off {number}", bool))

    # What the trial may see

    def _outside_steps(self) -> int | None:
        """The most steps before the private material is shown, or None if it need not be held back."""
        # An engine that is down still counts, so that a resumed trial has the same parts.
        engines, steps = self._research.services.engines, self.max_steps
        places = {tool.sends for tool in self.tools.values()}
        places |= {"private" if engine.is_local else "outside" for engine in engines}
        has_private = "private" in places or self._research.user_notes or self._opening.private
        if self._config.allow_private_queries or not (has_private and "outside" in places and steps > 1):
            return None  # a single step runs no action, so the model's words go nowhere
        return max(steps - (max(steps // 3, 2) if "private" in places else 1), 1)

    @property
    def reach(self) -> Reach:
        """Where the trial may send its words in the present part of its work."""
        if self.outside_steps is None:
            return "all"
        return "local" if self.state.saw_private else "outside"

    @property
    def actions(self) -> list[str]:
        """What the model may choose in the present part of its work."""
        return [
            *(name for name, tool in self.tools.items() if tool.is_within(self.reach, self._research)),
            SUBMIT,
        ]

    # Talking to the model

    def open(self, documents: str) -> None:
        """Write the prompts that a conversation starts with, unless it has them. `documents` are private ones."""
        state, opening = self.state, self._opening
        if not state.system:
            state.system = self._render("system_small" if self._small else self._question.rules.fragment)
            if lessons := self._research.services.lessons:
                state.system += "\n\n" + self._render("lessons", lessons=lessons.text)
            if opening.prompt == "follow_up":
                state.system += "\n\n" + self._render("follow_up_system", **opening.values)
        if state.messages or state.acting:
            return
        state.tokens = _tokens(state.system)
        if self._trial.steps:  # the journal could not hold the messages
            self._say(self._render("next"))
            return
        is_held_back = opening.private and self.reach == "outside"
        first = "opening_small" if self._small else "opening" if is_held_back else opening.prompt
        before = [self._render("private", documents=documents)] if documents else []
        if self.reach == "outside":
            follows = opening.values.get("follows") if is_held_back else None
            before.append(self._render("two_parts", outside_steps=self.outside_steps, follows=follows))
        self._say("\n\n".join([*before, self._render(first, **opening.values)]))

    def begin_private_part(self, documents: str) -> str:
        """End the outside research for good. Returns the user's notes, private earlier reasoning and `documents`."""
        self.state.saw_private = True
        self._trial.sources |= self._opening.sources
        earlier = self._opening.values if self._opening.private else {}
        notes = self._research.user_notes
        return self._render("private", second_part=True, documents=documents, user_notes=notes, **earlier)

    def observe(self, observation: str, notes: Sequence[str]) -> None:
        self._say(self._render("observation", observation=observation, notes=notes))

    async def next_belief(self) -> Belief:
        """The model's belief. An unusable reply is sent back for repair.

        So is an inconsistent answer, which still serves if no better one comes. Once one has served, only a final
        answer is sent back for that.
        """
        state, steps, rules = self.state, self._trial.steps, self._question.rules
        has_served = any(step.stated and rules.inconsistency(step.stated.numbers) for step in steps)
        doubtful: list[Belief] = []

        def read(data: dict[str, Any]) -> Belief:
            data = in_full(data, state.today) if self._small else data
            belief = read_belief(data, self._question, [*self.tools, SUBMIT])
            is_final = belief.action == SUBMIT or len(steps) + 1 >= self.max_steps
            problem = rules.inconsistency(belief.numbers) if is_final or not has_served else None
            if is_final and not (problem or doubtful):
                problem = rules.inner.unit_problem(belief.answer, self._question)
            if problem:
                doubtful.append(belief)
                raise ReplyError(problem)
            return belief

        try:
            return await ask_json(self._ask, read, max(self._config.max_repairs - state.repairs, 0))
        except (ReplyError, ServiceError) as error:
            if not doubtful or isinstance(error, TransientError):
                raise
        if state.messages[-1].role == "user":  # the request for a repair, which got no reply
            state.messages.pop()
        return doubtful[-1]

    async def _ask(self, problem: str | None) -> str:
        state, trial = self.state, self._trial
        if problem:
            state.repairs += 1
            trial.stats.n_repairs += 1
            if self._small:  # shown its own reply, a small model copies it at any temperature
                state.messages[-1] = Message("assistant", "(left out)")
            self._say(self._render("repair", problem=problem))
            self.save()
        if state.today != (today := self._context["today"]):
            state.today, last = today, state.messages.pop()
            text = f"{last.text}\n\nYour work was paused. Today is now {today}."
            state.messages.append(Message("user", text))
        if self._small:
            found = [key for key in trial.sources if key.startswith(WEB_SEARCH.id_prefix)]
            schema = short_schema(self._question, self.actions, found)
        else:
            schema = belief_schema(self._question, self.actions)
        reply = await self._model.step(state.system, state.messages, schema, self.meter)
        hidden = reply.usage.output_tokens if reply.native else 0
        state.messages.append(Message("assistant", reply.text.strip() or "(blank)", reply.native, hidden))
        # Without its messages, a resumed trial goes on from its last belief.
        self._can_save_messages &= _is_json(reply.native)
        state.tokens = reply.usage.input_tokens or state.tokens
        state.tokens += reply.usage.output_tokens or _tokens(reply.text)
        trial.served_model = reply.served_model or trial.served_model
        if reply.truncated:
            try:
                json_object(reply.text)
            except ReplyError:
                raise ReplyError("it ran past the output limit (`max_output_tokens`)") from None
        return reply.text

    def _render(self, name: str, **values: Any) -> str:
        question, services = self._question, self._research.services
        return services.prompts.render(
            name,
            **self._context,
            kind=question.rules,
            tools=list(self.tools.values()),
            actions=[*self.tools, SUBMIT] if name.startswith("system") else self.actions,
            step=len(self._trial.steps) + 1,
            max_steps=self.max_steps,
            bounds=question.rules.bounds(question, services.config.clamp),
            small=self._small,
            page_chars=self._model.profile.page_chars,
            first_results=self.state.first_results,
            **values,
        )

    def _say(self, text: str) -> None:
        """Add the user's turn. If the window has no room for it, the conversation is folded first."""
        state, model = self.state, self._model
        room = _FULL * model.context_tokens - min(model.max_output_tokens, model.context_tokens / 4)
        if not state.messages or state.tokens + _tokens(text) > room:
            text = self._fold(text) if self._trial.steps else text
            if self.reach != "outside" and (notes := self._research.user_notes):
                text = f"{self._render('user_notes', user_notes=notes)}\n\n{text}"
        state.messages.append(Message("user", text))
        state.tokens += _tokens(text)

    def _fold(self, latest: str) -> str:
        """Start afresh from the belief, which holds what the model found worth keeping."""
        state, trial = self.state, self._trial
        recent = list(trial.sources.items())[-self._model.context_tokens // 500 :]
        trial.stats.n_folds += 1
        state.messages, state.tokens = [], _tokens(state.system)
        last = trial.steps[-1]
        belief = last.belief.model_copy(update=dict(last.stated or ())).model_dump_json(exclude_defaults=True)
        sources = [f"{key}: {one_line(source.title, 60)}" for key, source in recent]
        return self._render("fold", belief=belief, sources=sources, latest=latest)

    # The journal

    def _restore_or_start(self, emit: Listener) -> TrialState:
        """The saved state, unless it is another model's, is stuck, or answered without any search result."""
        number, model, values = self._number, self._model, self._journal.values
        role: Role = "supervisor" if self._opening.prompt == "supervisor" else "member"
        state = self._journal.restore(f"trial {number}", TrialState)
        if state and not (model.made(state.trial) and state.trial.role == role):  # its cost stays the run's
            fresh = {f"usage {number}": ZERO_USAGE.model_dump(), f"cut_off {number}": False}
            self._displaced = {key: values[key] for key in (f"trial {number}", *fresh) if key in values}
            self._journal.put({key: value for key, value in fresh.items() if key in values})
        elif state and state.failed_at[-2:] == [len(state.trial.steps)] * 2:
            if state.trial.steps:
                emit(Notice(f"Trial {number} failed twice at the same step, so it starts again."))
        elif state and not state.trial.blind:
            state.trial.error = None
            return state
        trial = Trial(number=number, provider=model.provider.name, model=model.name, role=role)
        return TrialState(trial=trial, today=self._question.date, saw_private=False)

    def save(self) -> None:
        now, stats = time.monotonic(), self._trial.stats
        stats.seconds, self._saved_at = round(stats.seconds + now - self._saved_at, 2), now
        state = self.state.model_dump(mode="json", exclude={"messages"})
        state["messages"] = list(map(vars, self.state.messages)) if self._can_save_messages else []
        self._journal.put({f"trial {self._number}": state})

    def save_failure(self, *, is_lasting: bool) -> None:
        """Leave the state so that another attempt takes the same step again."""
        state = self.state
        state.repairs = 0
        if is_lasting:
            state.failed_at.append(len(state.trial.steps))
        if not state.acting and state.messages and state.messages[-1].role == "assistant":
            state.messages.pop()
        self.save()
        if not state.trial.steps:  # it did no better than the other model, whose paid steps are kept
            self._journal.put(self._displaced)

    def _save_bill(self) -> None:
        number, meter = self._number, self.meter
        own, run = meter.usage.model_dump(), meter.parents[-1].usage.model_dump()
        self._journal.put({"usage": run, f"usage {number}": own, f"cut_off {number}": meter.cut_off})


def _is_json(value: object) -> bool:
    """Whether JSON gives it back as it was. A plug-in's `native` may be any object."""
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return type(value) in (str, int, float, bool, type(None))


def _tokens(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // _BYTES_PER_TOKEN


def short_schema(question: Question, actions: Sequence[str], source_ids: Sequence[str]) -> Schema:
    """The reply's schema. It asks for a source only if there are some, and for an action only if there is a choice."""
    value = _value_schema(question.quantity or Quantity())
    span = record(likeliest=value, low=value, high=value)
    each_target = {"minItems": question.width, "maxItems": question.width}
    forms = {
        "probability": PROBABILITY,
        "probabilities": list_of(PROBABILITY) | each_target,
        **dict.fromkeys(_RANGES, span),
        "branches": list_of(span) | each_target,
    }
    answer = {name: forms[name] for name in question.rules.hints}
    fields = {"reason": TEXT} | (_YES_OR_NO if list(answer) == ["probability"] else answer)
    if source_ids:
        fields["source"] = choice(*source_ids)
    if len(actions) > 1:
        fields |= {"action": choice(*actions), "query": TEXT}
    return record(**fields)


def _value_schema(quantity: Quantity) -> Schema:
    if quantity.is_date:
        return _DAY
    limits = {"minimum": quantity.min, "maximum": quantity.max}
    kind = {"type": "integer" if quantity.integer else "number"}
    return kind | {name: limit for name, limit in limits.items() if limit is not None}


def in_full(short: dict[str, Any], today: date) -> dict[str, Any]:
    """A short belief's object with the fields of a full one, which the loop then checks as usual."""
    full = {"action": SUBMIT, **short}
    reason, source = str(short.get("reason") or short.get("update_reasoning") or ""), short.get("source")
    full["update_reasoning"] = reason = f"{reason} [{source}]" if source else reason
    full.setdefault("action_input", reason if full["action"] == SUBMIT else short.get("query"))
    if "certainty" in short:
        answer, certainty = str(short.get("answer")).lower(), short["certainty"]
        if not (answer in ("yes", "no") and isinstance(certainty, int | float) and 0.5 <= certainty <= 1):
            raise ReplyError("answer should be yes or no, and certainty a number from 0.5 to 1")
        full["probability"] = certainty if answer == "yes" else round(1 - certainty, 9)
        if source:
            full["evidence_for" if answer == "yes" else "evidence_against"] = [reason]
    for name in _RANGES:
        if isinstance(values := short.get(name), dict) and "likeliest" in values:
            full[name] = _percentiles(values, today)
    if isinstance(spans := short.get("branches"), list):
        full["branches"] = [{"percentiles": _percentiles(mapping(span), today)} for span in spans]
    return full


def _percentiles(values: dict[str, Any], today: date) -> dict[int, Any]:
    """Three values as percentiles. They are sorted, as a small model often gives them out of order."""
    try:
        low, middle, high = sorted(values.values())
    except (TypeError, ValueError):
        raise ReplyError("likeliest, low and high should be three values of one type") from None
    if low == high:
        raise ReplyError("low and high should differ")
    if isinstance(middle, str) and re.fullmatch(_DAY["pattern"], middle) and middle < str(today):
        raise ReplyError(f"the dates should be after today, which is {today}")
    return {5: low, 50: middle, 95: high}
