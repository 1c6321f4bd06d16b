"""A trial's state in its run's journal, so that no paid step is lost or paid for twice."""

import time
from datetime import date
from typing import Any

from pydantic import BaseModel

from llmforecast.agent.research import Research
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.core.events import Listener, Notice
from llmforecast.core.trial import Source, Step, Trial
from llmforecast.providers.base import Message
from llmforecast.providers.model import Model
from llmforecast.spending import Meter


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


class TrialJournal:
    """Restores a trial's `state`, or starts it from `new`, and saves it. Calls on its `meter` are saved as billed."""

    def __init__(
        self,
        new: Trial,
        model: Model,
        research: Research,
        run_meter: Meter,
        slot_meter: Meter,
        emit: Listener,
    ) -> None:
        self._number, self._journal, self._run_meter = new.number, research.journal, run_meter
        self._displaced: dict[str, Any] = {}  # the entries of another model's attempt
        self._dumps: dict[int, tuple[object, dict[str, Any]]] = {}
        self._saved_at, self.holds_messages = time.monotonic(), True
        saved = self._journal.restore(f"trial {new.number}", TrialState)
        self.state = self._usable(saved, new, model, emit) or TrialState(
            trial=new, today=research.question.date, saw_private=False
        )
        self.meter = Meter(
            slot_meter, self._journal.restore(f"usage {new.number}", Usage) or self.state.trial.usage
        )
        self.meter.warnings = self.state.trial.warnings
        self.meter.cut_off = bool(self._journal.restore(f"cut_off {new.number}", bool))
        self.meter.on_bill = self._save_bill

    def _usable(
        self, state: TrialState | None, new: Trial, model: Model, emit: Listener
    ) -> TrialState | None:
        """The saved state, unless it is another model's, is stuck, or answered without any search result."""
        if state is None:
            return None
        number, values = self._number, self._journal.values
        if not (model.made(state.trial) and state.trial.role == new.role):  # its cost stays the run's
            fresh = {f"usage {number}": ZERO_USAGE.model_dump(), f"cut_off {number}": False}
            self._displaced = {key: values[key] for key in (f"trial {number}", *fresh) if key in values}
            self._journal.put({key: value for key, value in fresh.items() if key in values})
            return None
        if state.failed_at[-2:] == [len(state.trial.steps)] * 2:
            if state.trial.steps:
                emit(Notice(f"Trial {number} failed twice at the same step, so it starts again."))
            return None
        state.trial.error = None
        return None if state.trial.blind else state

    def save(self) -> None:
        now, trial = time.monotonic(), self.state.trial
        trial.stats.seconds, self._saved_at = round(trial.stats.seconds + now - self._saved_at, 2), now
        state = self.state.model_dump(mode="json", exclude={"messages": True, "trial": {"steps", "sources"}})
        state["messages"] = list(map(vars, self.state.messages)) if self.holds_messages else []
        state["trial"]["steps"] = list(map(self._dumped, trial.steps))
        state["trial"]["sources"] = {key: self._dumped(source) for key, source in trial.sources.items()}
        self._journal.put({f"trial {self._number}": state})

    def add_reply(self, message: Message) -> None:
        """Add the model's turn. If JSON cannot hold it, a resumed trial goes on from its last belief instead."""
        self.state.messages.append(message)
        self.holds_messages &= _is_json(message.native)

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

    def _dumped(self, part: Step | Source) -> dict[str, Any]:
        """A step or source as JSON. They are replaced and never changed, so each is dumped once."""
        if id(part) not in self._dumps:
            self._dumps[id(part)] = part, part.model_dump(mode="json")
        return self._dumps[id(part)][1]

    def _save_bill(self) -> None:
        own, run = self.meter.usage.model_dump(), self._run_meter.usage.model_dump()
        self._journal.put(
            {"usage": run, f"usage {self._number}": own, f"cut_off {self._number}": self.meter.cut_off}
        )


def _is_json(value: object) -> bool:
    """Whether JSON gives it back as it was. A plug-in's `native` may be any object."""
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return type(value) in (str, int, float, bool, type(None))
