"""The entry point: the list of commands, and the one handler of errors."""

import gc
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import typer

from llmforecast.cli.groups import CommandGroup, example_in, help_of, write_commands
from llmforecast.cli.output import configure_logging, ignoring_broken_pipe
from llmforecast.core.env import redact
from llmforecast.core.errors import ForecastError, describe_exception
from llmforecast.core.text import printable
from llmforecast.core.version import VERSION
from llmforecast.report.prose import FLAGS, note

INTERRUPTED = 130

# A command is a function or a Typer group. Its module must import little, since `--help` loads them all.
SECTIONS = {
    "Forecast": {"forecast": "forecast:forecast", "batch": "forecast:batch"},
    "Prediction markets": {
        "markets": "markets:markets",
        "train-markets": "markets:train_markets",
        "train-worldcup": "markets:train_worldcup",
    },
    "Keep score": {
        "resolve": "scoring:resolve",
        "score": "scoring:score",
        "champs": "evals:champs",
        "calibrate": "scoring:calibrate",
        "runs": "runs:app",
        "report": "report:report",
    },
    "Experiment": {"eval": "evals:app", "self": "selfcast:app"},
    "ForecastBench": {"library": "library:app", "bench": "bench:app"},
    "Set up": {"doctor": "doctor:doctor"},
}
_COMMANDS = {
    name: f"llmforecast.cli.{where}" for section in SECTIONS.values() for name, where in section.items()
}


class _Commands(CommandGroup):
    """Builds a command only when it is run, and lists them by job."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        found = resolve_name(_COMMANDS[cmd_name])
        holder = typer.Typer(rich_markup_mode=None, add_completion=False)
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name)
        else:
            holder.command(cmd_name)(found)
        return typer.main.get_group(holder).commands[cmd_name]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, section in SECTIONS.items():
            write_commands(
                formatter, title, ((name, help_of(resolve_name(_COMMANDS[name]))) for name in section)
            )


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
    """Run a command line, and return its exit code."""
    try:
        configure_logging()
        return typer.main.get_command(app).main(args, "llmforecast", standalone_mode=False) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except typer.TyperException as error:
        _print_error(_with_hint(error.format_message(), getattr(error, "ctx", None)))
        return error.exit_code
    except ForecastError as error:
        _print_error(_naming_the_flag(str(error), sys.argv if args is None else args))
        return error.exit_code
    except Exception as error:
        _print_error(f"Unexpected {describe_exception(error)}\nRun again with LOG_LEVEL=DEBUG to see where.")
        return 1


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


def _print_error(message: str) -> None:
    if logging.getLogger("llmforecast").isEnabledFor(logging.DEBUG):
        print(printable(redact(traceback.format_exc())), file=sys.stderr)
    note(f"Error: {message}")


def _interrupt(*_: object) -> None:
    """Treat SIGTERM as Ctrl-C. In an event loop that waits for a pause between tasks, so each can save its work."""
    asyncio = sys.modules.get("asyncio")
    if loop := asyncio and asyncio._get_running_loop():
        loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
    else:
        raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    sys.stdout, sys.stderr = ignoring_broken_pipe(sys.stdout), ignoring_broken_pipe(sys.stderr)
    code = run()
    if code == INTERRUPTED:  # an embedded model may still be computing, and cannot be waited for
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    gc.freeze()  # else the exit spends a second on collecting what the SDKs loaded
    sys.exit(code)
