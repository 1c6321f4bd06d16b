"""A trial's conversation with its model: the prompts, the repair of bad replies, and keeping within the window."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from llmforecast.agent.research import Reach, Research
from llmforecast.agent.tools import AgentTool
from llmforecast.agent.trial_journal import TrialJournal, TrialState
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
from llmforecast.core.belief import SUBMIT, Answer, Belief
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import Question
from llmforecast.core.trial import Source
from llmforecast.net.values import mapping
from llmforecast.providers.base import STEP_FUNCTION, Message
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import question_context

_BYTES_PER_TOKEN = 3  # on the safe side for English, and about right for Chinese
_FULL = 0.9
# Asked for the chance of yes, a small model often gives how sure it is of a no. So that is what it is asked for.
_YES_OR_NO = {"answer": choice("yes", "no"), "certainty": {"type": "number", "minimum": 0.5, "maximum": 1}}
_DAY = TEXT | {"pattern": "^2[0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])$"}
_RANGES = ("percentiles", "percentiles_otherwise")


@dataclass(frozen=True)
class Opening:
    """The prompt that a trial begins with, and the sources that it may cite from the start.

    If the earlier reasoning in its `values` is `private`, a trial with two parts is shown it only in the second.
    One that `is_follow_up` is told what to reply to, and begins with the second part.
    """

    prompt: str = "opening"
    values: Mapping[str, Any] = field(default_factory=dict)
    role: Literal["member", "supervisor"] = "member"
    sources: Mapping[str, Source] = field(default_factory=dict)
    private: bool = False
    is_follow_up: bool = False


@dataclass(frozen=True)
class Parts:
    """The order that keeps private text private: outside research first, and then the private material.

    `outside_steps` is the most steps of the first part, or None for a trial that has only one part.
    """

    state: TrialState
    outside_steps: int | None

    @property
    def reach(self) -> Reach:
        if self.outside_steps is None:
            return "all"
        return "local" if self.state.saw_private else "outside"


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
    if "action" not in data or belief.action not in {
        *actions,
        WEB_SEARCH.name,
        READ_FILES.name,
        OPEN_URL.name,
    }:
        raise ReplyError(f"action should be one of {', '.join(actions)}")
    return belief


class Conversation:
    """Gets beliefs from a model, and tells it what its actions brought."""

    def __init__(
        self,
        journal: TrialJournal,
        model: Model,
        research: Research,
        tools: Sequence[AgentTool],
        parts: Parts,
    ) -> None:
        self._journal, self._state, self._trial = journal, journal.state, journal.state.trial
        self._model, self._research, self._question = model, research, research.question
        self._config, self._context = research.services.config, question_context(research.question)
        self._tools, self._small, self._parts = tools, model.profile.small, parts
        self._all_actions = [*(tool.name for tool in tools), SUBMIT]
        self.max_steps = research.services.max_steps(model)

    @property
    def actions(self) -> list[str]:
        """What the model may choose in the present part of its work."""
        reach = self._parts.reach
        return [*(tool.name for tool in self._tools if tool.is_within(reach, self._research)), SUBMIT]

    def open(self, opening: Opening, documents: str) -> None:
        """Write the prompts that a conversation starts with, unless it has them. `documents` are private ones."""
        state, parts = self._state, self._parts
        if not state.system:
            state.system = self._render("system_small" if self._small else self._question.rules.fragment)
            if lessons := self._research.services.lessons:
                state.system += "\n\n" + self._render("lessons", lessons=lessons.text)
            if opening.is_follow_up:
                state.system += "\n\n" + self._render("follow_up_system", **opening.values)
        if state.messages or state.acting:
            return
        state.tokens = _tokens(state.system)
        if self._trial.steps:  # the journal could not hold the messages
            self._say(self._render("next"))
            return
        is_held_back = opening.private and parts.reach == "outside"
        first = "opening_small" if self._small else "opening" if is_held_back else opening.prompt
        before = [self._render("private", documents=documents)] if documents else []
        if parts.reach == "outside":
            follows = opening.values.get("follows") if is_held_back else None
            before.append(self._render("two_parts", outside_steps=parts.outside_steps, follows=follows))
        self._say("\n\n".join([*before, self._render(first, **opening.values)]))

    def private_material(self, opening: Opening, documents: str) -> str:
        """What begins the second part: the user's notes, earlier reasoning that is private, and `documents`."""
        earlier = opening.values if opening.private else {}
        notes = self._research.user_notes
        return self._render("private", second_part=True, documents=documents, user_notes=notes, **earlier)

    def observe(self, observation: str, notes: Sequence[str]) -> None:
        self._say(self._render("observation", observation=observation, notes=notes))

    async def next_belief(self) -> Belief:
        """The model's belief. An unusable reply is sent back for repair.

        So is an inconsistent answer, which still serves if no better one comes. Once one has served, only a final
        answer is sent back for that.
        """
        state, steps, rules = self._state, self._trial.steps, self._question.rules
        has_served = any(step.stated and rules.inconsistency(step.stated.numbers) for step in steps)
        doubtful: list[Belief] = []

        def read(data: dict[str, Any]) -> Belief:
            belief = read_belief(
                in_full(data, state.today) if self._small else data, self._question, self._all_actions
            )
            is_final = belief.action == SUBMIT or len(steps) + 1 >= self.max_steps
            problem = rules.inconsistency(belief.numbers) if is_final or not has_served else None
            if is_final and not (problem or doubtful):
                problem = rules.unit_problem(belief.answer, self._question)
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
        state, trial = self._state, self._trial
        if problem:
            state.repairs += 1
            trial.stats.n_repairs += 1
            self._say(self._render("repair", problem=problem))
            self._journal.save()
        if state.today != (today := self._context["today"]):
            state.today, last = today, state.messages.pop()
            text = f"{last.text}\n\nYour work was paused. Today is now {today}."
            state.messages.append(Message("user", text))
        if self._small:
            found = [key for key in trial.sources if key.startswith(WEB_SEARCH.id_prefix)]
            schema = short_schema(self._question, self.actions, found)
        else:
            schema = belief_schema(self._question, self.actions)
        reply = await self._model.step(state.system, state.messages, schema, self._journal.meter)
        hidden = reply.usage.output_tokens if reply.native else 0
        self._journal.add_reply(Message("assistant", reply.text.strip() or "(blank)", reply.native, hidden))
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
            tools=self._tools,
            actions=self._all_actions if name.startswith("system") else self.actions,
            step=len(self._trial.steps) + 1,
            max_steps=self.max_steps,
            bounds=question.rules.bounds(question, services.config.clamp),
            small=self._small,
            page_chars=self._model.profile.page_chars,
            first_results=self._state.first_results,
            **values,
        )

    def _say(self, text: str) -> None:
        """Add the user's turn. If the window has no room for it, the conversation is folded first."""
        state, model = self._state, self._model
        room = _FULL * model.context_tokens - min(model.max_output_tokens, model.context_tokens / 4)
        if not state.messages or state.tokens + _tokens(text) > room:
            text = self._fold(text) if self._trial.steps else text
            if self._parts.reach != "outside" and (notes := self._research.user_notes):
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
