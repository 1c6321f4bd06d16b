"""Progress on stderr: live in a terminal, plain lines in a pipe."""

import sys
import time
from collections.abc import Callable

from rich.console import RenderableType
from rich.constrain import Constrain
from rich.progress import Progress as RichProgress
from rich.progress import SpinnerColumn, TaskID, TextColumn
from rich.table import Column

from llmforecast.common.text import one_line
from llmforecast.core.events import Estimated, Event, Notice, Progress, RunSaved, Started
from llmforecast.core.run import Run
from llmforecast.report.events import describe_progress, progress_event
from llmforecast.report.prose import as_flags, note
from llmforecast.report.terminal import console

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
