"""`llmforecast calibrate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from llmforecast.cli.flags import Json
from llmforecast.cli.output import note, print_json, warn
from llmforecast.core.errors import InputError


def calibrate(
    table: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Fit on a CSV or JSON Lines table, not on runs.")
    ] = None,
    apply: Annotated[
        Path | None, Option(metavar="FILE", help="Calibrate such a table with the saved fit.")
    ] = None,
    demo: Annotated[bool, Option("--demo", help="Fit on synthetic forecasts, and save nothing.")] = False,
    method: Annotated[
        Literal["auto", "platt"] | None,
        Option(help="auto (default) keeps only what helps held-out forecasts. platt always fits a curve."),
    ] = None,
    lam: Annotated[
        float | None, Option(metavar="X", help="The strength of the penalty on category offsets. Default: 1.")
    ] = None,
    include_backtests: Annotated[
        bool, Option("--include-backtests", help="Also fit on forecasts made as of a past date.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fit a calibration on resolved forecasts.

    The fit is saved as calibration_fit.json, and each new forecast then records a calibrated
    probability beside the raw one.

    \b
    llmforecast calibrate --from history.csv
    """
    if sum(map(bool, (table, apply, demo))) > 1:
        raise InputError("Give only one of --from, --apply and --demo at a time.")
    if apply:
        if method or include_backtests or lam is not None:
            raise InputError(
                "--apply uses the saved fit: give --method, --lam and --include-backtests when you fit."
            )
        _apply(apply, as_json)
        return

    from llmforecast.report.calibration import show_fit
    from llmforecast.scoring import calibrate as fitting
    from llmforecast.store.fits import load_fit, save_fit

    if demo:
        from llmforecast.scoring.demo import DESCRIPTION, demo_ledger

        note(DESCRIPTION)
        ledger, source = demo_ledger(), "demo"
    elif table:
        from llmforecast.scoring.ledger import read_rows

        ledger, source = read_rows(table, early=False, backtests=include_backtests), table.name
    else:
        ledger, source = fitting.saved_runs(backtests=include_backtests), "runs"
    fit = fitting.make_fit(ledger, source, method or "auto", fitting.LAM if lam is None else lam)
    if as_json:
        print_json(fit.model_dump(mode="json"))
    else:
        show_fit(fit)
    warn(fit.warnings)
    if demo:
        note("Nothing was saved.")
        return
    old = load_fit(quiet=True)
    note(f"Saved as {save_fit(fit)}")
    if old and fit.parameters.is_identity and not old.parameters.is_identity:
        warn([f"This replaces the fit from {old.source}, so new forecasts are no longer corrected."])


def _apply(path: Path, as_json: bool) -> None:
    from llmforecast.report.calibration import show_calibrated
    from llmforecast.scoring.calibrate import calibrate_rows, cautions
    from llmforecast.scoring.ledger import read_rows
    from llmforecast.store.fits import require_fit

    fit, rows = require_fit(), read_rows(path, need_outcome=False).rows
    numbers = calibrate_rows(fit, rows)
    if as_json:
        print_json(numbers)
    else:
        show_calibrated(rows, numbers)
    warn(cautions(fit, rows))
