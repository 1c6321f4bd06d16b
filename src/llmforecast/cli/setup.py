"""`llmforecast init`, `doctor`, `spend` and `mcp`."""

import sys
from collections.abc import Sequence
from getpass import getpass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Exit

from llmforecast.cli import actions, views
from llmforecast.cli.flags import CONFIG, Client, Flags, option, switch
from llmforecast.cli.output import STDOUT, print_json, run_sync, show_result
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.report.prose import as_flags, note, warn
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import (
    ENVIRONMENT,
    HOME_FILE,
    Scope,
    home_and_origin,
    home_is_local,
    key_variable,
    look_up,
    scoped,
    user_file,
    user_settings,
    users_home,
)

_ENGINES = ("tavily", "brave", "exa", "asknews", "openai", "anthropic", "none")
_CAP = Flags(
    Limits, only=("max_cost",), help={"max_cost": "The most that all calls together may spend. Default: 10."}
)


def init(
    provider: str | None = option("NAME", "The provider, or compatible for a server."),
    home: str | None = option("DIR", "Where runs and fits go."),
    yes: bool = switch("--yes", "Ask nothing: take the defaults, and keys from the environment or .env."),
) -> None:
    """Choose a provider, keys, a home and a budget once, for every folder.

    It checks them, and writes a file that only you can read. Run it again to change them.

    \b
    llmforecast init
    """
    ask, keys, earlier = _Asker(yes), dict[str, str](), user_settings().values
    hosted = actions.setup.HOSTED
    keyed = next((name for name in hosted if look_up(key_variable(name))), hosted[0])
    usual = earlier.get("provider") or ("compatible" if "base_url" in earlier else keyed)
    keeps_ensemble = "ensemble" in earlier and not provider and ask.yes("Keep your ensemble?", "y")
    provider = ask.choice("Provider", (*hosted, "compatible", "local"), usual, provider)
    settings: dict[str, Any] = {"provider": provider}
    if provider == "compatible":
        settings["base_url"] = ask.text("Its address", earlier.get("base_url", "http://localhost:11434/v1"))
        settings["model"] = ask.text("Its model, if it has several", earlier.get("model", "")) or None
    if provider != "local":
        keys |= ask.key(provider, needed=provider != "compatible")
    usual = earlier.get("search") or actions.setup.default_engine()
    engine = settings["search"] = ask.choice("Search engine", _ENGINES, usual, None)
    if engine in _ENGINES[:-1] and engine != provider:
        keys |= ask.key(engine, needed=engine != "tavily")
    folder = Path(home or ask.text("Home, for runs and fits", str(_usual_home()))).expanduser().absolute()
    budget = ask.text("Monthly budget in US dollars, or none", str(earlier.get("monthly_budget", "none")))
    budget = Limits.of(monthly_budget=budget).monthly_budget

    with scoped(Scope(folder, keys)):
        checks = run_sync(actions.setup.examine(Config.of(**settings), folder, in_use_only=True))
    for check in checks:
        note(f"{check.name}: {check.status}. {check.detail}")
    if is_saved := all(check.status != "failed" for check in checks) or ask.yes("Save anyway?", "n"):
        settings = {"search": engine} if keeps_ensemble else settings
        if budget != "none" or "monthly_budget" in earlier:
            settings["monthly_budget"] = budget
        if removed := actions.setup.save_user_config(settings | {"home": str(folder)}, keys):
            note(f"Removed, as set for another provider or model: {', '.join(removed)}.")
    if STDOUT.wants_json:
        print_json({"path": user_file() if is_saved else None, "home": folder, "checks": checks})
    if not is_saved:
        note("Nothing was saved. Mend what failed, and run `llmforecast init` again.")
        raise Exit(1)
    if home_and_origin()[0].absolute() != folder:
        warn(["LLMFORECAST_HOME is set here, and outranks this home."])
    elif folder != Path.cwd() and any(Path("runs").glob("*.json")):
        runs = folder / "runs"
        warn([f"The runs in this folder stay here. To keep them in your record, move them to {runs}."])
    note(f'Wrote {user_file()}. Try: llmforecast forecast "Will the Fed cut rates next year?"')


def _usual_home() -> Path:
    """The home so far, if one is set or holds runs. A home's settings are trusted, so a folder cannot offer its own."""
    home, origin = home_and_origin()
    if home_is_local() and (origin or (home / HOME_FILE).exists()) and origin is not ENVIRONMENT:
        return users_home() or Path("~/llmforecast")
    return home.absolute() if origin or any(home.glob("runs/*.json")) else Path("~/llmforecast")


class _Asker:
    """Asks on stderr. An empty line, or the end of input, takes the default."""

    def __init__(self, silent: bool) -> None:
        self._silent = silent or sys.stdin is None

    def text(self, prompt: str, default: str, *, secret: bool = False) -> str:
        if self._silent:
            return default
        prompt += f" [{default}]: " if default and not secret else ": "
        if secret and sys.stdin.isatty():
            try:
                return getpass(prompt, sys.stderr).strip() or default
            except EOFError:
                return default
        print(prompt, end="" if sys.stdin.isatty() else "\n", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        self._silent = not line
        return line.strip() or default

    def yes(self, question: str, default: str) -> bool:
        return self.text(f"{question} (y/n)", default)[0] in "yY"

    def choice(self, what: str, names: Sequence[str], default: Any, given: str | None) -> Any:
        while True:
            answer = given or self.text(f"{what} ({', '.join(names)})", default)
            if answer == default or (answer := answer.lower()) in names:
                return answer
            problem = f"The {what.lower()} should be one of {', '.join(names)}."
            if given or not sys.stdin.isatty():  # the next line of a script is meant for the next question
                raise InputError(problem)
            note(problem)

    def key(self, service: str, *, needed: bool) -> dict[str, str]:
        found, (origin, saved) = look_up(variable := key_variable(service)), user_settings()
        if found and found[1].local and (own := saved.get("env", {}).get(variable)):
            found = str(own), origin  # it may be the only copy
        hint = (
            f" (Enter keeps the one in {found[1].name})" if found else "" if needed else " (Enter for none)"
        )
        key = self.text(variable + hint, found[0] if found else "", secret=True).strip("'\"")
        if needed and not key:
            raise InputError(f"{service} needs a key: type it when asked, or set {variable}.")
        return {variable: key} if key else {}


def doctor(client: Annotated[Client, Flags(Limits, without=("dry_run",)), CONFIG]) -> None:
    """Check keys and services, and say where each setting came from.

    It pays for no tokens, and makes one search on each engine that it can use.

    \b
    llmforecast doctor
    """
    checks = run_sync(actions.setup.examine(client.config, client.home))
    settings = actions.setup.origins(client.config, client.limits)
    if STDOUT.wants_json:
        print_json([*checks, *settings])
    else:
        rows = [(c.name + (" (in use)" if c.in_use else ""), c.status, as_flags(c.detail)) for c in checks]
        views.terminal.show_table(("Check", "Status", "Detail"), rows)
        views.terminal.show_section(
            ("Setting", "From", "Value"), [(each.name, each.origin, each.detail) for each in settings]
        )
    if any(check.status == "failed" for check in (*checks, *settings)):
        raise Exit(1)


def spend(client: Client) -> None:
    """Show what this home has spent, by month, command and model.

    \b
    llmforecast spend
    """
    show_result(client.spending(), views.runs.show_spending)


def mcp(client: Annotated[Client, _CAP, CONFIG]) -> None:
    """Serve forecasts to another agent, over MCP on stdin and stdout.

    The flags hold for every call, and a caller cannot change them.

    \b
    llmforecast mcp --trials auto --max-cost 5
    """
    if not find_spec("mcp"):
        raise ConfigError("The MCP server needs the extra `mcp`: in a clone, run `uv tool install '.[mcp]'`.")
    from llmforecast.mcp_server import make_server

    note(f"Serving MCP on stdin and stdout. Runs go to {client.store.folder.absolute()}.")
    make_server(client.config, client.limits).run()
