"""A trial's exchange with the model. It only grows at its end, so that prefix caches apply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llmforecast.agent.beliefs import READ_FILES, WEB_SEARCH, belief_schema, bounds, parse_belief
from llmforecast.agent.prompting import about
from llmforecast.agent.setup import Setup
from llmforecast.agent.tools import MAX_READS
from llmforecast.core.belief import SUBMIT, Belief
from llmforecast.core.errors import ReplyError
from llmforecast.core.question import Question
from llmforecast.core.records import Trial
from llmforecast.core.text import count, one_line
from llmforecast.jobs.budget import Meter
from llmforecast.providers.base import Message, Reply

_BYTES_PER_TOKEN = 3  # on the safe side for English, and about right for Chinese
_FULL = 0.9


class Conversation:
    def __init__(
        self,
        question: Question,
        setup: Setup,
        tools: Sequence[str],
        trial: Trial,
        meter: Meter,
        first_results: str = "",
    ) -> None:
        self._question, self._setup, self._trial, self._meter = question, setup, trial, meter
        self._actions = [*tools, SUBMIT]
        self._values = about(question) | {
            "actions": self._actions,
            "max_steps": setup.max_steps,
            "bounds": bounds(question, setup.settings.clamp),
            "several": bool(question.targets),
            "most_reads": MAX_READS,
            "small": setup.small,
            "first_results": first_results,
        }
        self._step = 1
        self._system = self._render("system_small" if setup.small else "system")
        self._messages = [Message("user", self._render("opening"))]
        self._tokens = _tokens(self._system) + _tokens(self._messages[0].text)

    async def ask(self) -> Belief:
        """The next belief. A reply that is not one is sent back, a bounded number of times."""
        repairs = 0
        while True:
            reply = await self._setup.model.step(self._system, self._messages, self._schema(), self._meter)
            self._hear(reply)
            try:
                return parse_belief(reply.text, self._question, self._actions)
            except ReplyError as error:
                problem = (
                    "it ran past the output limit (--max-output-tokens)" if reply.truncated else str(error)
                )
            if repairs == self._setup.settings.max_repairs:
                raise ReplyError(
                    f"The model gave no usable reply after {count(repairs, 'repair')}: {problem}."
                )
            repairs += 1
            self._trial.stats.n_repairs += 1
            self._say(self._render("repair", problem=problem))

    def tell(self, observation: str, notes: Sequence[str]) -> None:
        """Hand over what an action brought, and move to the next step."""
        self._step += 1
        self._say(self._render("observation", observation=observation, notes=notes))

    def _render(self, name: str, **values: Any) -> str:
        return self._setup.prompts.render(name, **self._values, step=self._step, **values)

    def _schema(self) -> dict[str, Any]:
        """A hosted model's schema is part of the cached prefix, so only a small model's changes by step."""
        if not self._setup.small:
            return belief_schema(self._question, self._actions)
        actions = [action for action in self._actions if action != READ_FILES or self._trial.sources]
        if self._step == self._setup.max_steps:
            actions = [SUBMIT]
        elif self._step == 1 and WEB_SEARCH in actions:
            actions = [WEB_SEARCH]
        return belief_schema(self._question, actions, citable=list(self._trial.sources))

    def _hear(self, reply: Reply) -> None:
        hidden = reply.usage.output_tokens if reply.native else 0
        self._messages.append(Message("assistant", reply.text.strip() or "(blank)", reply.native, hidden))
        self._tokens = (reply.usage.input_tokens or self._tokens) + (
            reply.usage.output_tokens or _tokens(reply.text)
        )
        self._trial.served_model = reply.served_model or self._trial.served_model

    def _say(self, text: str) -> None:
        model = self._setup.model
        room = _FULL * model.context_tokens - min(model.max_output_tokens, model.context_tokens / 4)
        if self._tokens + _tokens(text) > room and self._trial.steps:
            text = self._fold(text)
        self._messages.append(Message("user", text))
        self._tokens += _tokens(text)

    def _fold(self, latest: str) -> str:
        """Start afresh from the belief, which holds what the model found worth keeping."""
        recent = list(self._trial.sources.items())[-self._setup.model.context_tokens // 500 :]
        self._trial.stats.n_folds += 1
        self._messages, self._tokens = [], _tokens(self._system)
        return self._render(
            "fold",
            belief=self._trial.steps[-1].belief.model_dump_json(exclude_defaults=True),
            sources=[f"{key}: {one_line(source.title, 60)}" for key, source in recent],
            latest=latest,
        )


def _tokens(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // _BYTES_PER_TOKEN
