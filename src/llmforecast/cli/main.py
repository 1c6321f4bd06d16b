"""The entry point: the list of commands, and the one handler of errors."""

import gc
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import typer

from llmforecast.cli.flags import CommandGroup, example_in
from llmforecast.cli.output import STDOUT, configure_logging, never_failing, print_json
from llmforecast.common.errors import ForecastError, describe_exception
from llmforecast.common.text import printable, redact
from llmforecast.report.prose import FLAGS, as_flags, note
from llmforecast.version import VERSION

INTERRUPTED = 130

# Where each command's function or group is, in this package.
SECTIONS = {
    "Forecast": {
        "forecast": "forecast:forecast",
        "draft": "forecast:draft",
        "ask": "forecast:ask",
        "batch": "forecast:batch",
    },
    "Keep a watch-list": {
        "update": "forecast:update",
        "history": "forecast:history",
        "report": "runs:report",
    },
    "Keep score": {
        "resolve": "scoring:resolve",
        "score": "scoring:score",
        "calibrate": "scoring:calibrate",
        "runs": "runs:app",
    },
    "Set up": {"init": "setup:init", "doctor": "setup:doctor", "spend": "setup:spend", "mcp": "setup:mcp"},
    "Prediction markets": {
        "scan": "markets:scan",
        "markets": "markets:markets",
        "train-markets": "markets:train_markets",
        "train-worldcup": "markets:train_worldcup",
    },
    "Tournaments": {
        "metaculus": "markets:metaculus_app",
        "bench": "bench:app",
        "library": "bench:library_app",
    },
    "Experiment": {
        "eval": "evals:app",
        "postmortem": "evals:postmortem",
        "champs": "evals:champs",
        "self": "selfcast:app",
    },
}


class _Commands(CommandGroup):
    """The top level, which lists its commands by job."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for section in SECTIONS.values():
            self.commands |= {name: f"llmforecast.cli.{where}" for name, where in section.items()}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, section in SECTIONS.items():
            self.write_commands(formatter, title, section)
        with formatter.section("Options"):
            formatter.write_dl([option.get_help_record(ctx) for option in self.get_params(ctx)])


app = typer.Typer(
    cls=_Commands,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Put a checkable probability on a question about the future."""
    if version:
        print(f"llmforecast {VERSION}")
        raise typer.Exit


def run(args: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code. With --json a failure prints JSON too, unless a result has."""
    typed = sys.argv[1:] if args is None else args
    STDOUT.wants_json, STDOUT.has_json = "--json" in takewhile("--".__ne__, typed), False
    try:
        configure_logging()
        code = typer.main.get_command(app).main(args, "llmforecast", standalone_mode=False) or 0
        message = "Interrupted." if code == INTERRUPTED else "It did not finish: see stderr."
    except KeyboardInterrupt:
        code, message = INTERRUPTED, "Interrupted."
    except Exception as error:
        code, message = _failure(error, typed)
        if logging.getLogger("llmforecast").isEnabledFor(logging.DEBUG):
            print(printable(redact(traceback.format_exc())), file=sys.stderr)
        note(f"Error: {message}")
    if code and STDOUT.wants_json and not STDOUT.has_json:
        print_json({"error": as_flags(message), "exit_code": code})
    return code


def _failure(error: Exception, args: Sequence[str]) -> tuple[int, str]:
    if isinstance(error, typer.TyperException):
        return error.exit_code, _with_hint(error.format_message(), getattr(error, "ctx", None))
    if isinstance(error, ForecastError):
        return error.exit_code, _naming_the_flag(str(error), args)
    return 1, f"Unexpected {describe_exception(error)}\nRun again with LOG_LEVEL=DEBUG to see where."


def _with_hint(message: str, context: Any) -> str:
    if context is None:
        return message
    example = example_in(context.command.help or "")
    if example and message.startswith(("Missing", "Got unexpected")):
        return f"{message}\nFor example: `{example}`"
    return f"{message}\nSee `{context.command_path} --help`."


def _naming_the_flag(message: str, args: Sequence[str]) -> str:
    """A bad value's message, with the field that opens it shown as a flag if it was typed as one."""
    typed = {arg.partition("=")[0] for arg in args}

    def spelt(found: re.Match[str]) -> str:
        flag = FLAGS.get(found[0], "--" + found[0].replace("_", "-"))
        return flag if flag in typed else found[0]

    return re.sub(r"(?:^|(?<=; ))\w+(?= should )", spelt, message)


def _interrupt(*_: object) -> None:
    """Treat SIGTERM as Ctrl-C. In an event loop that waits for a pause between tasks, so each can save its work."""
    asyncio = sys.modules.get("asyncio")
    if loop := asyncio and asyncio._get_running_loop():
        loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
    else:
        raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    sys.stdout, sys.stderr = never_failing(sys.stdout, 1), never_failing(sys.stderr, 2)
    code = run()
    sys.stdout.flush()
    if STDOUT.fault:
        note(
            f"Error: The result could not be written to stdout ({STDOUT.fault.strerror}): send it elsewhere."
        )
        code = code or 1
    if code == INTERRUPTED:  # an embedded model may still be computing, and cannot be waited for
        sys.stderr.flush()
        os._exit(code)
    gc.freeze()  # else the exit spends a second on collecting what the SDKs loaded
    sys.exit(code)
