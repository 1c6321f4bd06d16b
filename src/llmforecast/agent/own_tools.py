"""Tools that users give the agent, in code or through an entry point."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.core.belief import SUBMIT
from llmforecast.net.retry import deadline
from llmforecast.search.base import SearchResult
from llmforecast.settings.plugins import build_plugin, installed

PLUGINS = "llmforecast.tools"
MAX_CHARS, MAX_SOURCES, _SECONDS = 20_000, 20, 300
_TAKEN = (SUBMIT, "web_search", "read_files", "open_url", "library_search", "get_series")

Found = str | SearchResult | Sequence[str | SearchResult] | None


@dataclass(frozen=True)
class Tool:
    """An action of your own. The model chooses it by `description`, which should say what input it takes.

    `run` is plain or async. It takes that input, and returns text or `SearchResult`s, which can be cited.
    If it has a parameter `as_of`, that is a backtest's date, or None. A backtest leaves the tool out unless it is
    `backtest_safe`. A `private` tool must send nothing out. It is offered only once the outside research has ended.
    """

    name: str
    description: str
    run: Callable[..., Found | Awaitable[Found]]
    backtest_safe: bool = False
    private: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII)):
            raise InputError(f"A tool's name should be one word, such as sales_figures, not {self.name!r}.")
        if self.name.lower() in _TAKEN:
            raise InputError(f"{self.name} is the name of a built-in action: give the tool another.")
        if not (isinstance(self.description, str) and self.description.strip() and callable(self.run)):
            raise InputError(f"The tool {self.name} needs a description, and then a function to run.")


def choose_tools(given: Sequence[str | Tool] | None) -> list[Tool]:
    """The tools, each name loaded from its entry point."""
    tools = [each if isinstance(each, Tool) else _installed(each) for each in given or ()]
    if len({tool.name.lower() for tool in tools}) < len(tools):
        raise ConfigError("Two of the `tools` have the same name: leave one out, or rename it.")
    return tools


def _installed(name: object) -> Tool:
    plugins = installed(PLUGINS)
    if not isinstance(name, str):
        raise ConfigError(f"`tools` takes a list of Tool(name, description, run), not {type(name).__name__}.")
    if name.lower() not in plugins:
        known = f"choose from {', '.join(sorted(plugins))}" if plugins else "none is installed"
        raise ConfigError(
            f"There is no tool {name!r}: {known}. One that was made in Python goes on from Python."
        )
    tool = build_plugin(plugins[name.lower()], Tool)
    if tool.name.lower() != name.lower():  # a run finds it again by this name
        raise ConfigError(f"The plug-in {name!r} gives a tool named {tool.name}: give them the same name.")
    return tool


async def call_tool(tool: Tool, text: str, as_of: date | None) -> list[SearchResult]:
    """What a tool finds, as sources. A plain function runs in a thread, so other trials go on."""
    work = partial(tool.run, text, **({"as_of": as_of} if _takes_as_of(tool) else {}))
    async with deadline(tool.name, _SECONDS):
        found = await in_daemon_thread(work)
        found = await found if inspect.isawaitable(found) else found
    parts = [found] if isinstance(found, str | SearchResult) else [] if found is None else found
    if not (isinstance(parts, list | tuple) and all(isinstance(part, str | SearchResult) for part in parts)):
        raise TypeError(f"it returned {type(found).__name__}, and should return text or SearchResults")
    texts = "\n".join(part for part in parts if isinstance(part, str)).strip()
    sources = [part for part in parts if isinstance(part, SearchResult)]
    return ([SearchResult(f"{tool.name}: {text}", "", texts)] if texts else []) + sources


def _takes_as_of(tool: Tool) -> bool:
    try:
        return "as_of" in inspect.signature(tool.run).parameters
    except ValueError:  # a built-in function
        return False
