"""The method for a small model, which cannot run the loop: code looks things up, asks narrow questions and shrinks."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeVar

from llmforecast.agent.builtin_tools import LIBRARY_SEARCH
from llmforecast.agent.research import Research
from llmforecast.agent.tools import Dispatcher
from llmforecast.agent.web_tools import WEB_SEARCH
from llmforecast.core.belief import RESULT_ID, Answer, Belief, ReferenceCase
from llmforecast.core.errors import InputError, ReplyError
from llmforecast.core.kinds.base import columns
from llmforecast.core.kinds.given import branches
from llmforecast.core.probability import logit, logit_mean, sigmoid
from llmforecast.core.prompts import question_context
from llmforecast.core.quantity import Percentile, Quantity, value_of
from llmforecast.core.question import Claim, Question, Target
from llmforecast.core.quotes import locate
from llmforecast.core.records import Shrinkage, Trial
from llmforecast.core.replies import Schema, ask_json, choice, json_object, record, with_problem
from llmforecast.core.text import count, digest, one_line
from llmforecast.jobs.budget import Meter
from llmforecast.providers.base import Message
from llmforecast.providers.model import Model

T = TypeVar("T")

# Measured by benchmarks/small_model.py: the share of markets that ended YES, and the model's share in log-odds.
BASE_RATE = 0.27
WEIGHT_WITH_PRIOR, WEIGHT_WITHOUT = 0.0, 0.0

_MAX_SOURCES = 4  # of each tool
_PERCENT = record(percent={"type": "integer", "minimum": 1, "maximum": 99})
_UP, _DOWN = "more likely", "less likely"
_STANCE = record(answer=choice(_UP, _DOWN, "unrelated"))
_MONTH, _DAY = "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_MAX_YEARS = 80
_MARKS = re.compile(
    rf'{RESULT_ID.pattern}|(?:https?://|www\.)\S+|\[\d+\]|["“”„«»「」\[\]`*<>#]', re.IGNORECASE
)


def shrunk(own: float, anchor: float, weight: float) -> float:
    """The weighted mean in log-odds."""
    return sigmoid(weight * logit(own) + (1 - weight) * logit(anchor)) if weight else anchor


def unshrunk(trials: Sequence[Trial]) -> Answer | None:
    """The mean in log-odds of what the small models among these trials said."""
    if not (said := [trial.shrinkage.own for trial in trials if trial.shrinkage]):
        return None
    means = [logit_mean(column) for column in columns(said)]
    return Answer(probabilities=means) if said[0].probabilities else Answer(probability=means[0])


def anchors(question: Question) -> list[float]:
    """Each probability's prior. Without one, options share what is left, and dates rise evenly to the base rate."""

    def of(claims: Sequence[Claim | Question], kind: str) -> list[float]:
        priors = [claim.prior for claim in claims]
        guesses = [BASE_RATE * (n / len(priors) if kind == "by_date" else 1) for n, _ in enumerate(priors, 1)]
        if kind == "options" and None in priors:
            guesses = [max(1 - sum(filter(None, priors)), 0) / priors.count(None)] * len(priors)
        return [guess if prior is None else prior for prior, guess in zip(priors, guesses, strict=True)]

    rules, claims = question.rules, question.claims
    if not rules.has_condition:
        return [] if question.quantity else of(claims, rules.base)
    rest = () if question.quantity else branches(claims)
    return [*of(claims[:1], "yes_no"), *(p for branch in rest for p in of(branch, rules.base))]


@dataclass(frozen=True)
class SmallTrial:
    """The one step of a small model's trial. Each reply is kept in the journal, and none of its prose is used."""

    trial: Trial
    model: Model
    research: Research
    meter: Meter
    system: str

    async def look_up(self, dispatcher: Dispatcher) -> None:
        """Give the question's own words to search and to the library, unless an earlier attempt has."""
        words = one_line(self.research.question.text, 400)
        for tool in (WEB_SEARCH, LIBRARY_SEARCH):
            if tool.name in dispatcher.tools and not self._ids(tool.id_prefix):
                await dispatcher.call(Belief(action=tool.name, action_input=words))
        if self.research.services.tools or self.research.services.series:
            self.meter.warn("A small model cannot call tools, so `tools` and `series` were not used by it.")

    async def believe(self) -> tuple[Belief, Shrinkage | None]:
        question = self.research.question
        found = {key: await self._snippet(key) for key in self._ids(WEB_SEARCH.id_prefix)}
        cases = {key: self.trial.sources[key] for key in self._ids(LIBRARY_SEARCH.id_prefix)}
        limit = self.model.profile.snippet_chars
        facts = [
            one_line(text, limit) for text in (question.background, question.resolution_criteria) if text
        ]
        facts += [f"Past question: {one_line(case.title, 120)} {case.shown[0]}" for case in cases.values()]
        facts += [*found.values(), *(one_line(note.text, limit) for note in self.research.user_notes)]
        belief = Belief(confidence="low")
        for key, text in found.items():
            is_verbatim = any(locate(text, whole) for whole in await self._texts(key))
            point = f'"{text}" [{key}]' if is_verbatim else f"{text} [{key}]"
            stance = (
                await self._stance(f"{plain(self.trial.sources[key].title)}\n{text}")
                if question.kind in ("yes_no", "by_date")
                else None
            )
            belief.evidence_for += [point] * (stance == _UP)
            belief.evidence_against += [point] * (stance == _DOWN)
        belief.reference_cases = [
            ReferenceCase(description=plain(case.title), outcome=_ending(case.shown[0]), source_id=key)
            for key, case in cases.items()
        ]
        belief.comparison_class = "Resolved questions with similar words" if cases else ""
        seen = [count(len(found), "search result")] * bool(found)
        seen += [count(len(cases), "resolved question")] * bool(cases)
        said = f"The small model saw {' and '.join(seen)}." if seen else "The small model had no evidence."
        belief.update_reasoning = belief.action_input = said
        return belief, await self._answer(belief, facts)

    async def _answer(self, belief: Belief, facts: list[str]) -> Shrinkage | None:
        """Fill in a belief's numbers, with one question to the model for each."""
        question = self.research.question
        anchor, claims = anchors(question), question.claims
        own = [await self._ask(_PERCENT, _chance, facts, claim, None) for claim in claims[: len(anchor)]]
        if quantity := question.quantity:
            ends = ("early", "late") if quantity.is_date else ("low", "high")
            schema = record(**dict.fromkeys(("likeliest", *ends), _value_schema(quantity, question.date)))
            for name, claim in zip(
                ("percentiles", "percentiles_otherwise"), claims[len(anchor) :], strict=False
            ):
                values = await self._ask(
                    schema, lambda d: _range(d, schema, quantity), facts, claim, quantity
                )
                setattr(belief, name, values)
        if not own:
            return None
        has_priors = any(claim.prior is not None for claim in claims)
        weight = WEIGHT_WITH_PRIOR if has_priors else WEIGHT_WITHOUT
        moved = [shrunk(p, start, weight) for p, start in zip(own, anchor, strict=True)]
        if "probability" not in question.rules.hints:
            belief.probabilities = question.rules.coherent(moved)
            return Shrinkage(own=Answer(probabilities=own), anchor=anchor, weight=weight)
        belief.probability, belief.base_rate = moved[0], None if has_priors or quantity else BASE_RATE
        return Shrinkage(own=Answer(probability=own[0]), anchor=anchor, weight=weight)

    def _ids(self, prefix: str) -> list[str]:
        return [key for key in self.trial.sources if key.startswith(f"{prefix}_")][:_MAX_SOURCES]

    async def _texts(self, key: str) -> list[str]:
        return (await self.research.retrieved(self.trial, key, self.meter)).texts

    async def _snippet(self, key: str) -> str:
        *_, snippet, title = await self._texts(key)
        text, heading = plain(snippet), f"{plain(title)} "
        if (
            text.startswith(heading) and text[len(heading)].isupper()
        ):  # a file's snippet opens with its heading
            text = text.removeprefix(heading)
        return _excerpt(text or plain(title), self.model.profile.snippet_chars)

    async def _stance(self, text: str) -> str:
        """Which way a result points. The trials share the verdict, so the briefing has each on one side."""

        async def ask() -> str:
            reply = await self.research.summarize("stance", self.meter, _STANCE, news=text)
            with suppress(ReplyError):
                return str(json_object(reply.text).get("answer")).lower()
            return ""

        return await self.research.cached(f"stance {digest(text)}", str, ask)

    async def _ask(
        self,
        schema: Schema,
        read: Callable[[dict[str, Any]], T],
        facts: list[str],
        claim: Claim | Question,
        quantity: Quantity | None,
    ) -> T:
        """One narrow question. It leaves out the prior, which a small model would only repeat."""
        research, trial, question = self.research, self.trial, self.research.question
        context, case = question_context(question), ""
        if question.rules.has_condition and claim is question.targets[0]:
            context["question"] = question.model_copy(update={"text": question.targets[0].label})
        elif isinstance(claim, Target):
            case = f"{'Is this the answer?' if question.rules.base == 'options' else 'For:'} {claim.label}"
        prompt = research.services.prompts.render(
            "small", **context, facts=facts, case=case, quantity=quantity
        )
        key = f"reply {trial.number} {digest([self.model.id, prompt])}"
        if kept := research.restore(key, dict):
            return read(kept)

        async def ask(problem: str | None) -> str:
            trial.stats.n_repairs += bool(problem)
            messages = [Message("user", with_problem(prompt, problem))]
            reply = await self.model.step(self.system, messages, schema, self.meter)
            trial.served_model = reply.served_model or trial.served_model
            return reply.text

        def read_and_keep(data: dict[str, Any]) -> T:
            value = read(data)
            research.journal.put({key: data})
            return value

        return await ask_json(ask, read_and_keep, research.services.config.max_repairs)


def plain(text: str) -> str:
    """Outside text on one line, without what would pass for a quotation, a citation or markup."""
    return one_line(_MARKS.sub(" ", text), 2000)


def _excerpt(text: str, limit: int) -> str:
    """The start of a text, to the end of a sentence or else of a word."""
    if len(text) <= limit:
        return text
    head = text[:limit]
    end = head.rfind(". ")
    return head[: end + 1] if end > limit // 3 else f"{head.rpartition(' ')[0] or head} …"


def _ending(shown: str) -> str:
    return {"Resolved YES.": "yes", "Resolved NO.": "no"}.get(shown, shown)


def _chance(data: dict[str, Any]) -> float:
    with suppress(ValueError):
        if 1 <= (number := float(str(data.get("percent")).removesuffix("%"))) <= 99:
            return number / 100
    raise ReplyError("percent should be a whole number from 1 to 99")


def _value_schema(quantity: Quantity, today: date) -> Schema:
    """The values that are possible. Left free, a small model gives dates that have passed."""
    if quantity.is_date:
        first = max(today, date.fromisoformat(str(quantity.min or today)))
        days = [f"{first:%Y-%m}-{day:02}" for day in range(first.day, 32)]
        days += [f"{first.year}-{month:02}-{_DAY}" for month in range(first.month + 1, 13)]
        years = "|".join(str(first.year + n) for n in range(1, _MAX_YEARS))
        return {"type": "string", "pattern": f"^({'|'.join(days)}|({years})-{_MONTH}-{_DAY})$"}
    limits = {"minimum": quantity.min, "maximum": quantity.max}
    kind = {"type": "integer" if quantity.integer else "number"}
    return kind | {name: limit for name, limit in limits.items() if limit is not None}


def _range(data: dict[str, Any], schema: Schema, quantity: Quantity) -> list[Percentile]:
    """Three values, in order, as percentiles 5, 50 and 95."""
    try:
        values = sorted((quantity.read(data.get(name)) for name in schema["properties"]), key=value_of)
        if values[0] == values[-1]:
            raise InputError("should differ")
        return quantity.checked(
            [Percentile(percentile=p, value=v) for p, v in zip((5, 50, 95), values, strict=True)]
        )
    except InputError as error:
        raise ReplyError(f"the values {error}") from None
