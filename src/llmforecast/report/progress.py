"""Progress on stderr: live in a terminal, plain lines in a pipe."""

import sys
import time
from typing import Self

from rich.console import RenderableType
from rich.constrain import Constrain
from rich.progress import Progress as RichProgress
from rich.progress import SpinnerColumn, TaskID, TextColumn
from rich.table import Column

from llmforecast.core.events import (
    BriefingStarted,
    Event,
    Notice,
    Progress,
    RunSaved,
    Started,
    StepTaken,
    TrialEnded,
    TrialStarted,
)
from llmforecast.core.records import Run
from llmforecast.core.text import count, one_line
from llmforecast.core.usage import dollars
from llmforecast.report.prose import note
from llmforecast.report.runs import describe_setup, describe_trial
from llmforecast.report.terminal import console

_PIPE_SECONDS = 2.0


class _Display(RichProgress):
    def get_renderable(self) -> RenderableType:
        """The lines, with room for the terminal's echo of ^C, which on a new line would strand the first."""
        return Constrain(super().get_renderable(), console(stderr=True).width - len("^C "))


class StatusLines:
    """Named lines that a terminal redraws in place, and a pipe gets one after another."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        self._display = _Display(
            SpinnerColumn(finished_text="·"),
            text,
            console=console(stderr=True),
            transient=True,
            expand=True,
            redirect_stdout=False,
        )
        self._lines: dict[object, TaskID] = {}

    def __enter__(self) -> Self:
        if self._live:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._display.stop()

    def set(self, name: object, text: str, *, done: bool = False, in_pipe: bool = True) -> None:
        text = one_line(text)
        if self._live:
            if name not in self._lines:
                self._lines[name] = self._display.add_task(text, total=1)
            self._display.update(self._lines[name], description=text, completed=int(done))
        elif in_pipe:
            print(text, file=sys.stderr, flush=True)


def describe_progress(progress: Progress) -> str:
    earlier = f" ({progress.reused:,} earlier)" if progress.reused else ""
    parts = [f"{progress.done:,} of {progress.total:,} done{earlier}", f"{progress.failed:,} failed"]
    spent = f"{dollars(progress.cost_usd, progress.unconfirmed_usd)} spent"
    parts.append("cost unknown" if progress.cost_usd is None else spent)
    if seconds := progress.seconds_left:
        left = count(round(seconds / 60), "minute") if seconds > 90 else count(round(seconds), "second")
        parts.append(f"about {left} left")
    return ", ".join(parts)


class EventDisplay(StatusLines):
    """A listener that shows notices, and either each trial's steps or how far a batch has come."""

    def __init__(self, *, trials: bool = False) -> None:
        super().__init__()
        self._trials, self._printed = trials, float("-inf")
        self.saved: Run | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Started(settings):
                note(describe_setup(settings))
            case Notice(text):
                note(text)
            case Progress():  # a pipe gets a line every few seconds at most
                due = time.monotonic() - self._printed >= _PIPE_SECONDS
                self._printed = time.monotonic() if due else self._printed
                self.set("batch", describe_progress(event), in_pipe=due)
            case _ if not self._trials:
                pass
            case TrialStarted(trial):
                self.set(trial, f"Trial {trial}: thinking", in_pipe=False)
            case StepTaken(trial, step, most, belief):
                doing = f"{belief.action} {one_line(belief.action_input, 80)}"
                self.set(trial, f"Trial {trial}, step {step}/{most}: {belief.answer.in_words()}, {doing}")
            case TrialEnded(trial, result):
                self.set(trial, f"Trial {trial}: {describe_trial(result)}", done=True)
            case BriefingStarted():
                self.set("briefing", "Writing the briefing")
            case RunSaved(run):
                self.saved = run
