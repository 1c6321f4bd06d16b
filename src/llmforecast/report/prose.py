"""Messages for a terminal: settings shown as flags, and wrapped between words. It loads no rich, to stay quick."""

import re
import shutil
import sys
from collections.abc import Iterable
from typing import TextIO

from llmforecast.common.text import printable
from llmforecast.settings.config import Config, Limits, RolesConfig, flagged

NO_PROVEN_EDGE = "In the longest recorded test, a frontier model did not beat the price significantly."
_WORD = re.compile(r"\s*(?:`[^`]*`|\S)+")  # a command in backticks is one word
_OTHER_SETTINGS = """after allow_unresolvable as_of backtests by days deadline demo exclude_pattern
    forecast_after forecaster from
    include_backtests kind label lam limit list_tags max_liquidity max_price method mode min_liquidity min_price offline
    offset_days out problem_index problems questions repeats replace resolutions round rounds size tag target turns
    unsafe_exec date given integer max min number on unit yes_no
    overwrite changes older_than text platform profile outcome no_judge due set forward
    people use_market_prior where withdraw_note"""
_RENAMED = {"closes_at": "closes", "options": "option", "decisions": "decision", "watch_list": "list"}


def flag_of(setting: str) -> str:
    return "--" + _RENAMED.get(setting, setting).replace("_", "-")


_FIELDS = [each.name for group in (Config, Limits, RolesConfig) for each in flagged(group)]
FLAGS = {name: flag_of(name) for name in (*_FIELDS, *_OTHER_SETTINGS.split(), *_RENAMED)}
_SETTING = re.compile(rf"`({'|'.join(FLAGS)})(?:=([^`]+))?`")


def as_flags(message: str) -> str:
    """The library's `max_cost` and `search=none` as --max-cost and --search none."""
    return _SETTING.sub(lambda found: " ".join(filter(None, (FLAGS[found[1]], found[2]))), message)


def note(text: str) -> None:
    """Write a message on stderr."""
    print(for_stream(as_flags(text), sys.stderr), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}")


def for_stream(text: str, stream: TextIO) -> str:
    """Printable text. A pipe gets whole lines."""
    text = printable(text)
    if not stream.isatty():
        return text
    width = shutil.get_terminal_size().columns
    return "\n".join(wrap(line, width) for line in text.split("\n"))


def wrap(line: str, width: int) -> str:
    """A line, wrapped with its indent. No word is split, so that paths and commands can be copied."""
    indent = line[: len(line) - len(line.lstrip())]
    lines = [""]
    for word in _WORD.findall(line.rstrip()):
        if lines[-1] and len(lines[-1]) + len(word) > width:
            lines.append(indent + word.lstrip())
        else:
            lines[-1] += word
    return "\n".join(lines)
