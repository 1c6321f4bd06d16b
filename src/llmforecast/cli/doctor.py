"""`llmforecast doctor`."""

from typer import Exit

from llmforecast.cli.flags import CONFIG, Flags, Json, with_flags
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
)
from llmforecast.report.prose import as_flags
from llmforecast.settings.config import Config, Limits


@with_flags(limits=Flags(Limits, without=("dry_run",)), config=CONFIG)
def doctor(as_json: Json = False, *, limits: Limits, config: Config) -> None:
    """Check keys and services, and say where each setting came from.

    It pays for no tokens, and makes one search on each engine that it can use.

    \b
    llmforecast doctor
    """
    from llmforecast.client.setup import examine, origins
    from llmforecast.report.terminal import show_section, show_table

    checks = run_sync(examine(config, open_client().home))
    settings = origins(config, limits)
    if as_json:
        print_json([*checks, *settings])
    else:
        rows = [(c.name + (" (in use)" if c.in_use else ""), c.status, as_flags(c.detail)) for c in checks]
        show_table(("Check", "Status", "Detail"), rows)
        show_section(
            ("Setting", "From", "Value"), [(each.name, each.origin, each.detail) for each in settings]
        )
    if any(check.status == "failed" for check in (*checks, *settings)):
        raise Exit(1)
