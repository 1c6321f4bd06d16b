"""`llmforecast mcp`."""

from importlib.util import find_spec

from llmforecast.cli.flags import CONFIG, Flags, with_flags
from llmforecast.common.errors import ConfigError
from llmforecast.report.prose import note
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import default_home

_CAP = Flags(
    Limits, only=("max_cost",), help={"max_cost": "The most that all calls together may spend. Default: 10."}
)


@with_flags(limits=_CAP, config=CONFIG)
def mcp(*, limits: Limits, config: Config) -> None:
    """Serve forecasts to another agent, over MCP on stdin and stdout.

    The flags hold for every call, and a caller cannot change them.

    \b
    llmforecast mcp --trials auto --max-cost 5
    """
    if not find_spec("mcp"):
        raise ConfigError("The MCP server needs the extra `mcp`: in a clone, run `uv tool install '.[mcp]'`.")
    from llmforecast.mcp_server.server import make_server

    home = default_home().absolute()
    note(f"Serving MCP on stdin and stdout. Runs go to {home / 'runs'}.")
    make_server(config, limits).run()
