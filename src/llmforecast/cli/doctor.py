"""`llmforecast doctor`."""

from typer import Exit

from llmforecast.cli.flags import Flags, Json, with_flags
from llmforecast.cli.output import print_json, quiet_client, run_sync
from llmforecast.core.config import Config
from llmforecast.report.prose import as_flags


@with_flags(config=Flags(Config, only=("provider", "model", "base_url", "search")))
def doctor(as_json: Json = False, *, config: Config) -> None:
    """Check keys, and that the services can be reached.

    It pays for no tokens, and makes one search on each engine that it can use.

    \b
    llmforecast doctor
    """
    from llmforecast.doctor import examine
    from llmforecast.report.terminal import show_table

    checks = run_sync(examine(config, quiet_client().home))
    if as_json:
        print_json(checks)
    else:
        rows = [(c.name + (" (in use)" if c.in_use else ""), c.status, as_flags(c.detail)) for c in checks]
        show_table(("Check", "Status", "Detail"), rows)
    if any(check.status == "failed" for check in checks):
        raise Exit(1)
