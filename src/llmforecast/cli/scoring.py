"""`llmforecast resolve`, `score` and `calibrate`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from llmforecast.cli.flags import Flags, Folder, Json, run_ids, with_flags, words
from llmforecast.cli.markets import settle_markets
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    show_result,
)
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


@with_flags(limits=_RESEARCH_LIMITS, config=_RESEARCH)
def resolve(
    run: Annotated[
        str | None,
        Argument(
            metavar="[RUN]",
            autocompletion=run_ids,
            help="A run's file, or the start of its id or of its question's. "
            "With none, or with a folder of runs, the markets are asked.",
        ),
    ] = None,
    outcome: Annotated[
        str | None,
        Option(
            metavar="ANSWER",
            help="yes, no, a number, a date, never, the winner's name, void, or open to take one back.",
            autocompletion=words("yes no void open"),
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="NAME", help="The date or option that it settles, by id or label, or `condition`."),
    ] = None,
    on: Annotated[str | None, Option(metavar="DATE", help="When it became known. Default: today.")] = None,
    rounds: Annotated[
        Path | None,
        Option(metavar="DIR", help="For a folder in bench_runs/: read its round's outcomes from here."),
    ] = None,
    research: Annotated[
        bool, Option("--research", help="Have a model propose outcomes for closed questions with no market.")
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Record what --research proposes, without asking.")] = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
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
        _research(run, folder, config, limits, yes, as_json)
    elif given := sorted(config.typed | limits.typed) or (["yes"] if yes else []):
        raise InputError(f"--{given[0].replace('_', '-')} is for --research: add that, or leave it out.")
    elif run is not None:
        _resolve_one(run, target, outcome, on, as_json)
    elif (outcome, target, on) == (None, None, None):
        settle_markets(as_json, folder, rounds)
    else:
        raise InputError("Name the run to resolve: llmforecast resolve RUN --outcome yes")


def _research(
    reference: str | None, folder: Path | None, config: Config, limits: Limits, yes: bool, as_json: bool
) -> None:
    from llmforecast.client.scoring import estimated_cost, propose_outcomes
    from llmforecast.common.usage import dollars
    from llmforecast.report.runs import show_case

    client = open_client(config, limits)
    cases, budget = run_with_progress(client, propose_outcomes(client, reference, folder))
    asks = not (yes or as_json) and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    for case in cases:
        if not as_json:
            show_case(case)
        if case.findings and not limits.dry_run:
            if yes or (asks and _confirmed()):
                case.record()
            elif asks:
                case.decline()
        warn([*case.warnings, f"Run {case.run.id}: {case.error}"] if case.error else case.warnings)
    cost = estimated_cost(cases, config, client.home) if limits.dry_run else budget.usage.cost_usd
    if as_json:
        name = "estimated_cost_usd" if limits.dry_run else "cost_usd"
        print_json({"questions": [case.as_json() for case in cases], name: cost})
    states = [case.status for case in cases]
    if not cases:
        note("No open question is past its close and without a market. For one with no close, name its run.")
    elif limits.dry_run:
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


def _resolve_one(
    reference: str, target: str | None, outcome: str | None, on: str | None, as_json: bool
) -> None:
    from llmforecast.report.runs import show_resolution

    done = open_client().record_outcome(reference, outcome, target, on)
    warn(done.warnings())
    if as_json:
        what_changed = {"path": done.run.path, "changes": done.changes, "runs": done.run_ids}
        print_json(done.run.model_dump(mode="json") | what_changed)
    else:
        show_resolution(done)


def score(
    path: Folder = None,
    table: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Score a CSV, .xlsx or JSON table instead.")
    ] = None,
    backtests: Annotated[
        bool, Option("--backtests", help="Score the backtests instead of the live forecasts.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score resolved forecasts, and compare them with the price.

    \b
    llmforecast score
    llmforecast score --from forecasts.csv
    """
    from llmforecast.report.scores import answers, nothing_to_score, show_scores
    from llmforecast.report.terminal import say

    if table and path:
        raise InputError("Give a folder of runs or --from, not both.")
    client = open_client()
    store = client.store_at(path)
    report = run_sync(client.score(table or path, backtests=backtests or None))
    nothing = nothing_to_score(report, table, store)
    if as_json:
        warn(report.warnings if report.raw or report.by_kind else [*report.warnings, nothing])
        print_json({"answers": dict(answers(report))} | asdict(report))
    elif report.raw or report.by_kind:
        show_scores(report)
    else:
        say(nothing)
        warn(report.warnings)


def calibrate(
    path: Folder = None,
    table: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Fit on a CSV, .xlsx or JSON table, not on runs.")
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
    if sum(map(bool, (path, table, apply, demo))) > 1:
        raise InputError("Give only one of a folder, --from, --apply and --demo at a time.")
    if apply:
        if method or include_backtests or lam is not None:
            raise InputError(
                "--apply uses the saved fit: give --method, --lam and --include-backtests when you fit."
            )
        _apply(apply, as_json)
        return

    from llmforecast.client.scoring import DESCRIPTION, LAM, demo_fit, fit_path
    from llmforecast.report.scores import show_fit

    client, method, lam = open_client(), method or "auto", LAM if lam is None else lam
    if demo:
        note(DESCRIPTION)
        fit = demo_fit(method, lam)
    else:
        source = table or (path and client.store_at(path).folder)
        fit = run_sync(client.calibrate(source, method=method, lam=lam, include_backtests=include_backtests))
    show_result(fit, as_json, show_fit)
    warn(fit.warnings)
    note("Nothing was saved." if demo else f"Saved as {fit_path(client.home)}")


def _apply(path: Path, as_json: bool) -> None:
    from llmforecast.client.scoring import apply_fit
    from llmforecast.report.scores import show_calibrated

    rows, numbers, warnings = apply_fit(open_client(), path)
    if as_json:
        print_json(numbers)
    else:
        show_calibrated(rows, numbers)
    warn(warnings)
