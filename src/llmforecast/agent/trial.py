"""The belief loop. One trial asks the model for its belief, checks and records it, and takes its action."""

import logging
import time
from contextlib import suppress
from functools import partial

from llmforecast.agent.citations import verify
from llmforecast.agent.conversation import Conversation, Opening
from llmforecast.agent.research import Reach, Research
from llmforecast.agent.tools import AgentTool, ToolCall, run_tool
from llmforecast.agent.web_tools import READ_FILES, WEB_SEARCH
from llmforecast.common.errors import (
    ForecastError,
    RefusalError,
    ReplyError,
    ServiceError,
    StopError,
    TransientError,
    contained,
)
from llmforecast.common.text import one_line
from llmforecast.core.belief import SUBMIT, Belief, ids_in
from llmforecast.core.events import Listener, StepTaken
from llmforecast.core.trial import Step, Trial, large_move, unread
from llmforecast.providers.model import Model
from llmforecast.spending import Meter

log = logging.getLogger(__name__)

_READ_IT = (
    "You moved {} on search snippets alone. Snippets are often cut short, stale or false: "
    "read {} with read_files, and look for a second source, before you rely on it."
)


class TrialRunner:
    """Takes one trial from where the journal has it to its end."""

    def __init__(
        self, number: int, model: Model, research: Research, meter: Meter, opening: Opening, emit: Listener
    ) -> None:
        self._number, self._model, self._research, self._emit = number, model, research, emit
        self._question, self._services, self._opening = research.question, research.services, opening
        self._conversation = chat = Conversation(number, model, research, meter, opening, emit)
        self._state, self._trial, self._meter = chat.state, chat.state.trial, chat.meter
        self.vendor_failed = self.refused = False  # so that another model may do better

    async def run(self) -> Trial:
        """The trial's record. If it failed it has an error and no probability."""
        trial = self._trial
        try:
            with contained("The trial"):
                if trial.belief is None:
                    await self._open()
                while trial.belief is None:
                    if self._state.acting:
                        await self._act()
                    await self._believe()
        except ForecastError as error:
            self._fail(error)
        trial.usage = self._meter.usage
        return trial

    async def _open(self) -> None:
        """Begin the conversation. Code makes the first search for a model that will not, and of private documents."""
        state, research, reach, documents = self._state, self._research, self._conversation.reach, ""
        if not (self._opening.private and reach == "outside"):
            self._trial.sources = dict(self._opening.sources) | self._trial.sources
        if not state.system:
            if (self._services.single or self._model.profile.small) and research.within(reach):
                state.first_results = await self._search_for_the_question(reach)
            elif reach == "all" and any(engine.private for engine in research.engines):
                documents = await self._search_for_the_question("local")
        self._conversation.open(documents)

    async def _search_for_the_question(self, reach: Reach) -> str:
        search = Belief(action=WEB_SEARCH.name, action_input=one_line(self._question.text, 400))
        return (await self._call(WEB_SEARCH, search, reach))[0]

    async def _call(self, tool: AgentTool, belief: Belief, reach: Reach) -> tuple[str, str]:
        return await run_tool(
            tool, ToolCall(belief, self._trial, self._model, self._research, self._meter, reach)
        )

    async def _believe(self) -> None:
        """Take one step. A submission that moved far on snippets alone is sent back once, and stands if that fails."""
        started, belief = time.monotonic(), await self._conversation.next_belief()
        if belief.action == SUBMIT and not self._state.sent_back and (advice := self._advice_to_read(belief)):
            self._state.sent_back = True
            self._conversation.observe("Not submitted yet.", [advice])
            self._conversation.save()
            with suppress(ForecastError):
                belief = await self._conversation.next_belief()
        await self._record(belief, started)
        self._conversation.save()
        self._emit(StepTaken(self._number, len(self._trial.steps), self._conversation.max_steps, belief))

    async def _act(self) -> None:
        """Run the last belief's action, and show the model what came of it. The first part may end with that."""
        step, chat = self._trial.steps[-1], self._conversation
        action = step.belief.action
        if action == SUBMIT:
            observation, step.result = "", "not final, as the private material was still to be shown"
        elif action in chat.actions:
            observation, step.result = await self._call(chat.tools[action], step.belief, chat.reach)
        else:
            where = "this part of your work" if action in chat.tools else "this run"
            observation = step.result = f"{action} is not available in {where}."
        if chat.reach == "outside" and (
            action == SUBMIT or len(self._trial.steps) >= (chat.outside_steps or 0)
        ):
            documents = await self._search_for_the_question("local") if self._research.within("local") else ""
            observation = f"{observation}\n\n{chat.begin_private_part(documents)}".strip()
        implied = self._question.rules.implications(step.belief.answer, self._question)
        self._conversation.observe(observation, step.notes + ([] if self._model.profile.small else implied))
        self._state.acting = False
        self._conversation.save()

    async def _record(self, belief: Belief, started: float) -> None:
        """Hold a belief to the rules, check its citations and add it as a step, which may end the trial."""
        state, trial, question, stated = self._state, self._trial, self._question, belief.answer
        notes = question.rules.constrain(belief, question, self._services.config.clamp)
        notes += await self._check_citations(belief)
        if belief.action != SUBMIT and (advice := self._advice_to_read(belief)):
            notes.append(advice)
        seconds = round(time.monotonic() - started, 2)
        taken = Step(
            belief=belief, notes=notes, seconds=seconds, n_invented=len(trial.stats.citations.invented_ids)
        )
        taken.stated = stated if stated != belief.answer else None
        trial.steps.append(taken)
        step = trial.stats.steps_used = len(trial.steps)
        state.repairs, state.acting = 0, True
        if (
            belief.action == SUBMIT and self._conversation.reach != "outside"
        ) or step >= self._conversation.max_steps:
            trial.belief, trial.stated = belief, taken.stated
            cut_off = bool(self._services.engines and not self._research.engines)
            trial.blind = not trial.has_searched and (
                cut_off or 0 < trial.stats.n_searches == trial.stats.n_failed_searches
            )
            trial.stats.terminated_by = "submit" if belief.action == SUBMIT else "max_steps"
            for name, value in belief.answer:
                setattr(trial, name, value)
        answer, reasoning = belief.answer.in_words(100), one_line(belief.update_reasoning, 2000)
        line = "trial %d step %d took %.1f s: %s. %s Next: %s %r"
        log.info(line, self._number, step, seconds, answer, reasoning, belief.action, belief.action_input)
        log.debug("trial %d for: %s; against: %s", self._number, belief.evidence_for, belief.evidence_against)

    async def _check_citations(self, belief: Belief) -> list[str]:
        """Mark and count what is not in the sources, and return what the model should be told."""
        trial, notes = self._trial, []
        texts = partial(self._research.retrieved, trial, meter=self._meter)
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
        """What to tell a trial that has just moved far on snippets which it could still read."""
        trial, steps = self._trial, self._trial.steps
        can_read = (
            READ_FILES.name in self._conversation.actions and len(steps) + 1 < self._conversation.max_steps
        )
        if not (steps and can_read and (move := large_move(steps[-1].belief, belief))):
            return None
        (moved, cited), earlier = move, ids_in(steps[-1].belief.model_dump_json())
        cited = [key for key in cited if key in trial.sources]
        cited = [key for key in cited if key not in earlier] or cited
        if not cited and belief.action == WEB_SEARCH.name == steps[-1].belief.action and trial.has_searched:
            return _READ_IT.format(moved, "the results that moved you")
        to_read = [key for key in unread(cited, trial.sources) if not trial.sources[key].read_error]
        if self._conversation.reach == "local":  # the web is out of reach
            to_read = [key for key in to_read if trial.sources[key].is_private(key)]
        reading = belief.action == READ_FILES.name and set(to_read) & set(ids_in(str(belief.source_ids)))
        if not to_read or reading or len(unread(cited, trial.sources)) < len(cited):
            return None
        return _READ_IT.format(moved, ", ".join(to_read))

    def _fail(self, error: ForecastError) -> None:
        self._trial.error = str(error)
        has_ended = isinstance(error, ServiceError) and self._model.ended
        is_outage = has_ended or isinstance(error, TransientError)
        self.refused = isinstance(error, RefusalError | ReplyError)
        self.vendor_failed = is_outage or self.refused
        if isinstance(error, StopError):
            self._meter.budget.stop(error)
        self._conversation.save_failure(is_lasting=not (is_outage or isinstance(error, StopError)))
