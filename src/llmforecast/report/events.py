"""The library's events as progress on stderr, and in the one flat form that is public."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from rich.console import RenderableType
from rich.constrain import Constrain
from rich.progress import Progress as RichProgress
from rich.progress import SpinnerColumn, TaskID, TextColumn
from rich.table import Column

from llmforecast.common.text import count, one_line, redact
from llmforecast.common.usage import dollars
from llmforecast.core.belief import Answer
from llmforecast.core.events import (
    BriefingStarted,
    Estimated,
    Event,
    Notice,
    Progress,
    RunSaved,
    Started,
    StepTaken,
    TrialEnded,
    TrialStarted,
)
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.report.prose import as_flags, note
from llmforecast.report.terminal import console
from llmforecast.settings.env import Scope, current_scope, scoped


@dataclass(frozen=True)
class ProgressEvent:
    """Something that has happened. `message` says it in a line, and a field that does not apply is None."""

    kind: Literal[
        "started", "trial_started", "step", "trial_ended", "briefing", "saved", "progress", "notice"
    ]
    message: str
    trial: int | None = None
    probability: float | None = None
    run_id: str | None = None
    done: int | None = None
    total: int | None = None
    cost_usd: float | None = None

    def __str__(self) -> str:
        return self.message


@contextmanager
def listening(scope: Scope, tell: Callable[[str], None]) -> Iterator[None]:
    """Work in a scope, and pass on the warnings that this work alone logs, less those marked `told`."""
    own = replace(scope)  # a copy, whose identity tells this work from other work in the same scope

    class Warnings(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if current_scope() is own and not hasattr(record, "told"):
                tell(redact(record.getMessage()))

    logger, handler = logging.getLogger("llmforecast"), Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        with scoped(own):
            yield
    finally:
        logger.removeHandler(handler)


def progress_event(event: Event) -> ProgressEvent:
    match event:
        case Started(settings):
            who = "Models: {models}" if "models" in settings else "Model: {model} ({provider})"
            message = (who + ". Search: {search}. Trials: {trials}.").format_map(settings)
            return ProgressEvent("started", message)
        case Notice(text) | Estimated(text):
            return ProgressEvent("notice", text)
        case Progress(total, done, cost_usd=cost):
            return ProgressEvent("progress", describe_progress(event), done=done, total=total, cost_usd=cost)
        case TrialStarted(trial):
            return ProgressEvent("trial_started", f"Trial {trial}: thinking", trial)
        case StepTaken(trial, step, most, belief):
            doing = f"{belief.answer.in_words()}, {belief.action} {one_line(belief.action_input, 80)}"
            message = f"Trial {trial}, step {step}/{most}: {doing}"
            return ProgressEvent("step", message, trial, belief.probability)
        case TrialEnded(trial, result):
            message, cost = f"Trial {trial}: {describe_trial(result)}", result.usage.cost_usd
            return ProgressEvent("trial_ended", message, trial, result.probability, cost_usd=cost)
        case BriefingStarted():
            return ProgressEvent("briefing", "Writing the briefing")
        case RunSaved(run):
            final, cost = run.final.probability, run.usage.cost_usd
            return ProgressEvent("saved", f"Saved run {run.id}", None, final, run.id, cost_usd=cost)


def show_notice(event: Event) -> None:
    """The listener of a command that shows no progress."""
    if isinstance(event, Notice | Estimated):
        note(event.text)


def describe_trial(trial: Trial, words: Callable[[Answer], str] = Answer.in_words) -> str:
    stats = trial.stats
    work = f"{count(stats.steps_used, 'step')}, {count(stats.n_searches, 'search')}, {count(stats.n_pages, 'page')}"
    if not trial.answered:
        return f"failed after {work}. {one_line(trial.error or '')}"
    said = f" (it said {words(trial.said)})" if words(trial.said) != words(trial) else ""
    left_out = f". Left out, since {trial.left_out}." if trial.left_out else ""
    return f"{words(trial)}{said} after {work}, {stats.seconds:.0f} s{left_out}"


def describe_progress(progress: Progress) -> str:
    earlier = f" ({progress.reused:,} earlier)" if progress.reused else ""
    parts = [
        f"{progress.done:,} of {progress.total:,} done{earlier}",
        f"{progress.failed - progress.skipped:,} failed",
    ]
    if progress.skipped:
        parts.append(f"{progress.skipped:,} skipped")
    spent = f"{dollars(progress.cost_usd, progress.unconfirmed_usd)} spent"
    parts.append("cost unknown" if progress.cost_usd is None else spent)
    if seconds := progress.seconds_left:
        left = count(round(seconds / 60), "minute") if seconds > 90 else count(round(seconds), "second")
        parts.append(f"about {left} left")
    return ", ".join(parts)


_PIPE_SECONDS = 2.0


class StatusLines(RichProgress):
    """Named lines that a terminal redraws in place, and a pipe gets one after another."""

    def __init__(self) -> None:
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        super().__init__(
            SpinnerColumn(finished_text="·"),
            text,
            console=console(stderr=True),
            transient=True,
            expand=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._lines: dict[object, TaskID] = {}

    def get_renderable(self) -> RenderableType:
        """The lines, with room for the terminal's echo of ^C, which on a new line would strand the first."""
        return Constrain(super().get_renderable(), console(stderr=True).width - len("^C "))

    def set(self, name: object, text: str, *, done: bool = False, in_pipe: bool = True) -> None:
        text = one_line(text)
        if not self.disable:
            if name not in self._lines:
                self._lines[name] = self.add_task(text, total=1)
            self.update(self._lines[name], description=text, completed=int(done))
        elif in_pipe:
            print(text, file=sys.stderr, flush=True)


class EventDisplay(StatusLines):
    """A listener that shows notices, and either each trial's steps or how far a batch has come."""

    def __init__(self, *, trials: bool = False, on_start: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._on_start = on_start
        self._trials, self._printed = trials, float("-inf")
        self.saved: Run | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._on_start()
        if isinstance(event, Started | Notice | Estimated):
            note(progress_event(event).message)
        elif isinstance(event, Progress):  # a pipe gets a line every few seconds at most
            due = time.monotonic() - self._printed >= _PIPE_SECONDS
            self._printed = time.monotonic() if due else self._printed
            self.set("batch", describe_progress(event), in_pipe=due)
        elif self._trials and isinstance(event, RunSaved):
            self.saved = event.run
        elif self._trials:
            told = progress_event(event)
            is_news, done = told.kind != "trial_started", told.kind == "trial_ended"
            self.set(told.trial, as_flags(told.message), done=done, in_pipe=is_news)
