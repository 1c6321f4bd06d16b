"""`llmforecast resolve`, `score` and `calibrate`."""

import os
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from llmforecast.cli import actions, views
from llmforecast.cli.flags import FOLDER, Client, Flags, argument, option, run_ids, switch, words
from llmforecast.cli.markets import settle_markets
from llmforecast.cli.output import STDOUT, print_json, run_sync, run_with_progress, show_result
from llmforecast.common.errors import InputError
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits

_RESEARCH = Flags(
    Config,
    only=(
        "provider",
        "model",
        "base_url",
        "thinking",
        "max_output_tokens",
        "token_price",
        "search",
        "allow_private_queries",
    ),
    help={
        "search": "As for forecast: brave, tavily, exa, asknews, openai, anthropic, wikipedia or folder:DIR. "
        "Join several with commas."
    },
)
_RESEARCH_LIMITS = Flags(Limits, help={"concurrency": "Questions researched at once. Default: 10."})


def resolve(
    client: Annotated[Client, _RESEARCH_LIMITS, _RESEARCH],
    run: str | None = argument(
        "[RUN]",
        "A run's file, or the start of its id or of its question's. "
        "With none, or with a folder of runs, the markets are asked.",
        None,
        autocompletion=run_ids,
    ),
    outcome: str | None = option(
        "ANSWER",
        "yes, no, a number, a date, never, the winner's name, void, or open to take one back.",
        autocompletion=words("yes no void open"),
    ),
    target: str | None = option(
        "NAME", "The date or option that it settles, by id or label, or `condition`."
    ),
    on: str | None = option("DATE", "When it became known. Default: today."),
    rounds: Path | None = option("DIR", "For a folder in bench_runs/: read its round's outcomes from here."),
    research: bool = switch(
        "--research", "Have a model propose outcomes for closed questions with no market."
    ),
    yes: bool = switch("--yes", "Record what --research proposes, without asking."),
) -> None:
    """Record how a question turned out, or settle every market run.

    \b
    llmforecast resolve 3f9a --outcome yes
    llmforecast resolve 81c2 --target 2027-12-31 --outcome no --on 2028-01-01
    llmforecast resolve 5d07 --outcome 3.1
    llmforecast resolve
    llmforecast resolve --research
    llmforecast resolve bench_runs/2027-01-17
    """
    folder, run = (Path(run), None) if run and os.path.isdir(run) else (None, run)  # noqa: PTH112
    if research:
        if (outcome, target, on) != (None, None, None):
            raise InputError("--research finds the outcome itself: leave out --outcome, --target and --on.")
        _research(client, run, folder, yes)
    elif given := sorted(client.config.typed | client.limits.typed) or (["yes"] if yes else []):
        raise InputError(f"--{given[0].replace('_', '-')} is for --research: add that, or leave it out.")
    elif run is not None:
        done = client.record_outcome(run, outcome, target, on)
        warn(done.warnings())
        what_changed = {"path": done.run.path, "changes": done.changes, "runs": done.run_ids}
        show_result(done.run, lambda _: views.runs.show_resolution(done), **what_changed)
    elif (outcome, target, on) == (None, None, None):
        settle_markets(client, folder, rounds)
    else:
        raise InputError("Name the run to resolve: llmforecast resolve RUN --outcome yes")


def _research(client: Client, reference: str | None, folder: Path | None, yes: bool) -> None:
    from llmforecast.common.usage import dollars

    dry_run, as_json = client.limits.dry_run, STDOUT.wants_json
    cases, budget = run_with_progress(client, actions.scoring.propose_outcomes(client, reference, folder))
    asks = not (yes or as_json) and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    for case in cases:
        if not as_json:
            views.runs.show_case(case)
        if case.findings and not dry_run:
            if yes or (asks and _confirmed()):
                case.record()
            elif asks:
                case.decline()
        warn([*case.warnings, f"Run {case.run.id}: {case.error}"] if case.error else case.warnings)
    cost = (
        actions.scoring.estimated_cost(cases, client.config, client.home)
        if dry_run
        else budget.usage.cost_usd
    )
    if as_json:
        name = "estimated_cost_usd" if dry_run else "cost_usd"
        print_json({"questions": [case.as_json() for case in cases], name: cost})
    states = [case.status for case in cases]
    if not cases:
        note("No open question is past its close and without a market. For one with no close, name its run.")
    elif dry_run:
        note(f"{count(states.count('not researched'), 'question')} to research. Rough cost: {dollars(cost)}.")
    else:
        tally = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        note(f"{count(len(cases), 'question')}: {tally}. Cost: {budget.usage.dollars}.")
        if "proposed" in states:
            note("Nothing was recorded. To record these proposals, run the same command with --yes.")
        if {"failed", "not researched"} & set(states):
            budget.check()
            raise Exit(1)


def _confirmed() -> bool:
    try:
        return input("Record this? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        raise KeyboardInterrupt from None


def score(
    client: Client,
    path: Path | None = FOLDER,
    table: Path | None = option("FILE", "Score a CSV, .xlsx or JSON table instead.", flag="--from"),
    backtests: bool = switch("--backtests", "Score the backtests instead of the live forecasts."),
) -> None:
    """Score resolved forecasts, and compare them with the price.

    \b
    llmforecast score
    llmforecast score --from forecasts.csv
    """
    if table and path:
        raise InputError("Give a folder of runs or --from, not both.")
    store = client.store_at(path)
    report = run_sync(client.score(table or path, backtests=backtests or None))
    nothing = views.scores.nothing_to_score(report, table, store)
    if STDOUT.wants_json:
        warn(report.warnings if report.raw or report.by_kind else [*report.warnings, nothing])
        print_json({"answers": dict(views.scores.answers(report))} | asdict(report))
    elif report.raw or report.by_kind:
        views.scores.show_scores(report)
    else:
        views.terminal.say(nothing)
        warn(report.warnings)


def calibrate(
    client: Client,
    path: Path | None = FOLDER,
    table: Path | None = option("FILE", "Fit on a CSV, .xlsx or JSON table, not on runs.", flag="--from"),
    apply: Path | None = option("FILE", "Calibrate such a table with the saved fit."),
    demo: bool = switch("--demo", "Fit on synthetic forecasts, and save nothing."),
    method: Literal["auto", "platt"] | None = Option(
        None, help="auto (default) keeps only what helps held-out forecasts. platt always fits a curve."
    ),
    lam: float | None = option("X", "The strength of the penalty on category offsets. Default: 1."),
    include_backtests: bool = switch("--include-backtests", "Also fit on forecasts made as of a past date."),
) -> None:
    """Fit a calibration on resolved forecasts.

    The fit is saved as calibration_fit.json, and each new forecast then records a calibrated
    probability beside the raw one.

    \b
    llmforecast calibrate --from history.csv
    """
    if sum(map(bool, (path, table, apply, demo))) > 1:
        raise InputError("Give only one of a folder, --from, --apply and --demo at a time.")
    if apply:
        if method or include_backtests or lam is not None:
            raise InputError(
                "--apply uses the saved fit: give --method, --lam and --include-backtests when you fit."
            )
        rows, numbers, warnings = actions.scoring.apply_fit(client, apply)
        show_result(numbers, partial(views.scores.show_calibrated, rows))
        warn(warnings)
        return

    method, lam = method or "auto", actions.scoring.LAM if lam is None else lam
    if demo:
        note(actions.scoring.DESCRIPTION)
        fit = actions.scoring.demo_fit(method, lam)
    else:
        source = table or (path and client.store_at(path).folder)
        fit = run_sync(client.calibrate(source, method=method, lam=lam, include_backtests=include_backtests))
    show_result(fit, views.scores.show_fit)
    warn(fit.warnings)
    note("Nothing was saved." if demo else f"Saved as {actions.scoring.fit_path(client.home)}")
