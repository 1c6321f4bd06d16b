"""`llmforecast doctor`."""

from dataclasses import asdict
from typing import Any

from typer import Exit

from llmforecast.cli.flags import PROVIDER, SEARCH, Json, with_flags
from llmforecast.cli.output import print_json


@with_flags(PROVIDER, SEARCH)
def doctor(as_json: Json = False, **settings: Any) -> None:
    """Check keys, and that the services can be reached.

    It pays for no tokens, and makes one search on each engine that it can use.

    \b
    llmforecast doctor
    """
    from llmforecast.agent.doctor import examine
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.terminal import show_table

    checks = run_sync(examine(**settings))
    if as_json:
        print_json([asdict(check) for check in checks])
    else:
        rows = [(c.name + (" (in use)" if c.in_use else ""), c.status, c.detail) for c in checks]
        show_table(("Check", "Status", "Detail"), rows)
    if any(check.status == "failed" for check in checks):
        raise Exit(1)
