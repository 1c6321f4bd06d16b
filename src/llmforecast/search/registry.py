"""Choosing search engines. Each is imported when it is chosen."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from llmforecast.common.errors import ConfigError
from llmforecast.search.base import SearchEngine
from llmforecast.settings.env import current_scope, find_key
from llmforecast.settings.plugins import build_plugin, installed

PLUGINS = "llmforecast.engines"
KEYED = ("brave", "tavily", "exa", "asknews")
WEB_ENGINES = (*KEYED, "openai", "anthropic")
_CLASSES = {
    "brave": "llmforecast.search.web:BraveSearch",
    "tavily": "llmforecast.search.web:TavilySearch",
    "exa": "llmforecast.search.web:ExaSearch",
    "asknews": "llmforecast.search.asknews:AskNewsSearch",
    "openai": "llmforecast.search.vendors:OpenAISearch",
    "anthropic": "llmforecast.search.vendors:AnthropicSearch",
    "wikipedia": "llmforecast.search.wikipedia:WikipediaSearch",
    "folder": "llmforecast.search.folder:FolderSearch",
    "frozen": "llmforecast.search.offline:FrozenSearch",
}
_ARGUMENTS = {"folder": "DIR", "frozen": "PATH"}


def default_engine() -> str:
    """Brave if it has a key, unless a client's own key is Tavily's."""
    own = current_scope().keys
    is_outranked = "TAVILY_API_KEY" in own and "BRAVE_API_KEY" not in own
    return "brave" if find_key("BRAVE_API_KEY") and not is_outranked else "tavily"


def choose_engines(
    search: str | SearchEngine | Sequence[str | SearchEngine] | None, home: Path | None = None
) -> list[SearchEngine]:
    """The engines in the order given, and no engine for `none`. One that is named twice counts once.

    `home` is where a folder's index is kept.
    """
    if search is None or search == "":
        search = default_engine()
    items = search if isinstance(search, Sequence) and not isinstance(search, str | bytes) else [search]
    choices = [choice for item in items for choice in _choices(item)]
    if "none" in choices:
        if any(choice != "none" for choice in choices):
            raise ConfigError("The search engine `none` cannot be combined with others: leave it out.")
        return []
    engines: dict[object, SearchEngine] = {}
    for choice in choices:
        if isinstance(choice, SearchEngine):
            engines.setdefault(id(choice), choice)
        else:
            engine = _build(choice, home)
            engines.setdefault(engine.name if _name(choice) in _CLASSES else choice, engine)
    return list(engines.values())


def split_engines(text: str) -> list[str]:
    """`name` or `name:ARG` for each engine in a list with commas. Nothing is built.

    Within an argument, a comma stays unless an engine's name follows it.
    """
    choices: list[str] = []
    for part in text.split(","):
        if choices and ":" in choices[-1] and not _starts_engine(part):
            choices[-1] += f",{part}".rstrip()
        elif part.strip():
            _, colon, argument = part.partition(":")
            choices.append(_name(part) + colon + argument.strip())
    return choices


def _starts_engine(part: str) -> bool:
    return _name(part) in ("", "none", *_CLASSES) or _name(part) in installed(PLUGINS)


def _name(choice: str) -> str:
    return choice.partition(":")[0].strip().lower()


def _choices(item: object) -> Sequence[str | SearchEngine]:
    if isinstance(item, SearchEngine):
        return [item]
    if isinstance(item, str) and (names := split_engines(item)):
        return names
    raise ConfigError(f"search should be an engine's name, 'none' or a SearchEngine, not {item!r}.")


def _build(choice: str, home: Path | None) -> SearchEngine:
    name, _, argument = choice.partition(":")
    arguments = [argument] if argument else []
    if name not in _CLASSES:
        plugins = installed(PLUGINS)
        if name in plugins:
            return build_plugin(plugins[name], SearchEngine, *arguments)  # type: ignore[type-abstract]
        known = dict.fromkeys([*_CLASSES, *sorted(plugins), "none"])
        raise ConfigError(f"There is no search engine {name!r}: choose from {', '.join(map(_usage, known))}.")
    if bool(argument) != (name in _ARGUMENTS):
        raise ConfigError(f"The search engine {choice!r} should be written as {_usage(name)}.")
    options = {"home": home} if name == "folder" else {}
    engine: SearchEngine = resolve_name(_CLASSES[name])(*arguments, **options)
    return engine


def _usage(name: str) -> str:
    return f"{name}:{_ARGUMENTS[name]}" if name in _ARGUMENTS else name
