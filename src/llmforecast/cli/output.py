"""What commands share as they run: streams, the log, the client, and how a batch ends."""

from __future__ import annotations

import gc
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from typer import Exit

from llmforecast.cli import actions, views
from llmforecast.common.errors import ConfigError
from llmforecast.common.text import redact
from llmforecast.report.prose import note
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import look_up

if TYPE_CHECKING:
    from llmforecast.client.clients import CommandClient, Plan, Progress, Spent

T = TypeVar("T")
_LEVELS = ("DEBUG", "INFO", "WARNING", "WARN", "ERROR", "CRITICAL")
# A trial in flight holds a lock and a few connections. macOS starts at 256, and may refuse over 10,240.
_OPEN_FILES = (65_536, 10_240)
_YOUNG_OBJECTS = 50_000  # by default 700, at which every call in flight is scanned again and again


class _Stdout:
    """Whether this command's result is wanted as JSON, and what has become of the result."""

    wants_json = False
    has_json = False
    fault: OSError | None = None


STDOUT = _Stdout()


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                STDOUT.fault = error
            return len(data)


def never_failing(stream: TextIO | None, number: int) -> TextIO:
    """A standard stream that outlasts its reader or its disk: `| head` must not cost trials, or a file to come."""
    if stream is None:  # it is closed, and its number must not go to a file of ours. Writes to this one fail.
        os.dup2(os.open(os.devnull, os.O_RDONLY), number)
    elif stream.isatty():
        stream.reconfigure(errors="replace")  # type: ignore[attr-defined]
        return stream
    raw = io.BufferedWriter(_Pipe(number, "w", closefd=False))
    return io.TextIOWrapper(raw, stream.encoding if stream else "utf-8", "replace", line_buffering=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False, default=_plain))
    STDOUT.has_json = True


def _plain(value: Any) -> Any:
    """A model or a dataclass as a dict, and any other value that JSON lacks as text."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def show_result(result: T, show: Callable[[T], object], **more: object) -> None:
    """Show a result, or with --json print it with any `more` fields."""
    if not STDOUT.wants_json:
        show(result)
    elif more:
        print_json((result if isinstance(result, dict) else _plain(result)) | more)
    else:
        print_json(result)


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    from llmforecast.common import tasks

    return tasks.run_sync(work)


class _Stderr(logging.Handler):
    """A handler that looks `sys.stderr` up each time, because a live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        note(redact(record.getMessage()))


def configure_logging() -> None:
    """Send the package's log to stderr. Other libraries stay silent: their logs can hold keys."""
    found = look_up("LOG_LEVEL", files=False)  # a damaged file must not stop --help, or init
    level = found[0].upper() if found else "WARNING"
    if level not in _LEVELS:
        raise ConfigError(f"LOG_LEVEL should be one of {', '.join(_LEVELS)}, not {level!r}.")
    logging.lastResort = logging.NullHandler()
    logger = logging.getLogger("llmforecast")
    logger.handlers = [_Stderr()]
    logger.setLevel(level)


def open_client(limits: Limits | None = None, config: Config | None = None) -> CommandClient:
    """A command's client. Of what happens it shows only notices, except within `run_with_progress`."""
    return actions.clients.CommandClient(config or Config(), limits or Limits(), views.events.show_notice)


def only_faults(client: CommandClient) -> None:
    """For a scheduled command: show no progress and no notice, but only warnings that it could not do something."""
    # The reader of tables logs only which columns it ignored.
    handler = logging.getLogger("llmforecast").handlers[0]
    handler.addFilter(lambda line: line.name != "llmforecast.tables.reader")
    client.listener = lambda event: (
        views.events.show_notice(event) if getattr(event, "text", "").startswith("Warning") else None
    )


def run_with_progress(client: CommandClient, work: Coroutine[Any, Any, T]) -> T:
    """Run a batch, and show how far it has come. The whole process is tuned for it, which no library should do."""
    _allow_open_files()
    thresholds, quiet = gc.get_threshold(), client.listener
    gc.set_threshold(_YOUNG_OBJECTS, 2, 2)
    try:
        # Once the SDK is loaded, it need not be scanned for garbage again.
        with views.events.EventDisplay(on_start=gc.freeze) as client.listener:
            return run_sync(work)
    except KeyboardInterrupt:
        note("Interrupted. What was paid for is saved: run the same command to go on.")
        raise
    finally:
        client.listener = quiet
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def conclude(done: Spent[Progress], where: str) -> None:
    """Say how a batch ended, and exit with 1 or 2 unless all of it is done."""
    progress, budget = done
    note(f"{views.events.describe_progress(progress)}. {where}")
    if progress.done < progress.total:
        if progress.done + progress.skipped < progress.total or budget.ended:
            note("Run the same command again to finish the rest.")
        budget.check()
        raise Exit(1)


def saved_in(store: object, table: Path | None = None) -> str:
    return f"Runs are in {store}, and the table is {table}." if table else f"Runs are in {store}."


def show_plan(plan: Plan) -> None:
    for notice in plan.notices:
        note(notice)
    if STDOUT.wants_json:
        print_json(views.runs.plan_as_json(plan))
    else:
        views.runs.show_plan(plan)


def fail_on(errors: Sequence[str]) -> None:
    """Exit with 1 if there are errors, after showing them."""
    for error in errors:
        note(f"Error: {error}")
    if errors:
        raise Exit(1)


def _allow_open_files() -> None:
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
