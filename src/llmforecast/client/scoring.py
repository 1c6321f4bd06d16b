"""Researching outcomes, and the uses of a fit that save nothing."""

from pathlib import Path

from llmforecast.agent.resolver import Case, due_cases, estimated_cost, propose_all
from llmforecast.client.clients import CommandClient
from llmforecast.core.fit import Fit, ForecastRow, Method
from llmforecast.scoring.calibrate import DESCRIPTION, LAM, calibrate_rows, cautions, demo_ledger, make_fit
from llmforecast.scoring.ledger import read_rows
from llmforecast.spending import Spent, WorkPool
from llmforecast.store.fits import fit_path, require_fit

__all__ = ["DESCRIPTION", "LAM", "Case", "estimated_cost", "fit_path"]


async def propose_outcomes(
    client: CommandClient, reference: str | None, folder: Path | None
) -> Spent[list[Case]]:
    """Research the questions that are past their close, or the one named. A case's `record` saves its outcome."""
    cases = due_cases(client.store_at(folder), reference, client.config, client.home)
    pool = WorkPool(client.limits, client.emit)
    if not client.limits.dry_run:
        await propose_all(cases, client.config, client.home, pool)
    return Spent(cases, pool.budget)


def demo_fit(method: Method, lam: float) -> Fit:
    return make_fit(demo_ledger(), "demo", method, lam)


def apply_fit(client: CommandClient, table: Path) -> tuple[list[ForecastRow], list[float], list[str]]:
    """A table's rows, the calibrated probability of each, and any warnings."""
    fit, rows = require_fit(client.home), read_rows(table, need_outcome=False).rows
    return rows, calibrate_rows(fit, rows), cautions(fit, rows)
