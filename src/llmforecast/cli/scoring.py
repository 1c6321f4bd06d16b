"""`llmforecast resolve`, `score` and `calibrate`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from llmforecast.cli.flags import Flags, Json, run_ids, with_flags, words
from llmforecast.cli.markets import settle_markets
from llmforecast.cli.output import print_json, quiet_client, resumable, run_sync, show_result
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, one_line
from llmforecast.report.prose import as_flags, note, warn
from llmforecast.settings.config import Config, Limits

if TYPE_CHECKING:
    from llmforecast.agent.resolver import Case
    from llmforecast.store.outcomes import Change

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
        "search": "As for forecast: brave, tavily, exa, asknews, wikipedia or folder:DIR. Join several with commas."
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
            help="A run's file, or the start of its id or of its question's. With none, the markets are asked.",
        ),
    ] = None,
    outcome: Annotated[
        str | None,
        Option(
            metavar="ANSWER",
            help="1 or yes, 0 or no, a number, a date or never, void, or open to take one back.",
            autocompletion=words("yes no void open"),
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="NAME", help="The date or option that it settles, by id or label, or `condition`."),
    ] = None,
    on: Annotated[str | None, Option(metavar="DATE", help="When it became known. Default: today.")] = None,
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
    """
    if research:
        if (outcome, target, on) != (None, None, None):
            raise InputError("--research finds the outcome itself: leave out --outcome, --target and --on.")
        _research(run, config, limits, yes, as_json)
    elif given := sorted(config.typed | limits.typed) + ["yes"] * yes:
        raise InputError(f"--{given[0].replace('_', '-')} is for --research: add that, or leave it out.")
    elif run is not None:
        _resolve_one(run, target, outcome, on, as_json)
    elif (outcome, target, on) == (None, None, None):
        settle_markets(as_json)
    else:
        raise InputError("Name the run to resolve: llmforecast resolve RUN --outcome yes")


def _research(reference: str | None, config: Config, limits: Limits, yes: bool, as_json: bool) -> None:
    from llmforecast.agent.resolver import estimated_cost
    from llmforecast.common.usage import dollars

    with resumable() as client:
        cases, budget = run_sync(client.propose_outcomes(reference, config, limits))
    asks = not (yes or as_json) and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    for case in cases:
        if not as_json:
            _show_case(case)
        if case.findings and not limits.dry_run:
            if yes or (asks and _confirmed()):
                case.record()
            elif asks:
                case.decline()
        warn([*case.warnings, *[f"Run {case.run.id}: {case.error}"] * bool(case.error)])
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


def _show_case(case: "Case") -> None:
    from llmforecast.common.fields import outcome_in_words
    from llmforecast.report.terminal import say

    say(f"{case.run.id[:8]} {one_line(case.run.question, 300)}", "bold")
    for found in case.findings:
        unit = case.run.quantity.unit if case.run.quantity and isinstance(found.outcome, float) else ""
        outcome = f"{outcome_in_words(found.outcome)} {unit}".strip()
        say(f"  {one_line(found.label, 300) or 'Outcome'}: {outcome}, known on {found.resolved_on}")
        say(f'    "{one_line(found.labelled.quote, 600)}"')
        say(f"    {found.labelled.url} ({found.published or 'undated'})", "dim")
    for reason in case.proposal.cannot_tell if case.proposal else ():
        say(f"  Cannot tell. {as_flags(reason)}")


def _resolve_one(
    reference: str, target: str | None, outcome: str | None, on: str | None, as_json: bool
) -> None:
    from llmforecast.common.fields import outcome_in_words
    from llmforecast.report.terminal import say
    from llmforecast.store.outcomes import NewOutcome

    answer = NewOutcome.typed(outcome, on)
    done = quiet_client().resolve(reference, {target: answer})
    warn(done.doubts())
    if as_json:
        changes = [asdict(change) for change in done.changes]
        print_json(
            done.run.model_dump(mode="json")
            | {"path": done.run.path, "changes": changes, "runs": done.run_ids}
        )
        return
    say(one_line(done.run.question, 300), "bold")
    for change in done.changes:
        say(_describe(change))
    if not done.changes:
        said = {"1": "yes", "0": "no"}.get(str(answer.outcome)) if not done.run.quantity else None
        say(f"Already {said or outcome_in_words(answer.outcome)}: nothing changed.")
    elif len(done.run_ids) > 1:
        say(f"This holds for all {len(done.run_ids)} runs of question {done.run.question_id}.")


def _describe(change: "Change") -> str:
    from llmforecast.common.fields import outcome_in_words

    line = f"{change.label or 'Outcome'}: {outcome_in_words(change.outcome)}"
    if change.resolved_on:
        line += f", on {change.resolved_on}"
    if change.implied_by:
        line += f" (follows from {change.implied_by})"
    if change.replaced is not None:
        line += f". This replaces {outcome_in_words(change.replaced)}"
        line += f", on {change.replaced_on}" if change.replaced_on else ""
    return one_line(line, 600) + "."


def score(
    path: Annotated[
        Path | None, Argument(metavar="[PATH]", help="A folder of runs. Default: the saved runs.")
    ] = None,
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
    from llmforecast.report.scores import answers, describe_left_out, show_scores
    from llmforecast.report.terminal import say
    from llmforecast.scoring.ledger import HINDSIGHT
    from llmforecast.scoring.score import score_table

    if table and path:
        raise InputError("Give a folder of runs or --from, not both.")
    if table:
        report = score_table(table, backtests=backtests or None)
        advice = f"in {table}: no {'backtest' if backtests else 'row'} has both a forecast and an outcome."
    else:
        client = quiet_client()
        report = client.score(path, backtests=backtests or None)
        remedy = (
            "Record outcomes with `llmforecast resolve`"
            if report.left_out
            else "Make a run with `llmforecast forecast`"
        )
        advice = f"in {f'{path}{os.sep}' if path else client.store}. {remedy}."
    if report.left_out.keys() & {HINDSIGHT, "with conflicting outcomes"}:
        advice = f"in {table or path or client.store}: no resolved forecast counts."
    nothing = f"Nothing to score {advice} {describe_left_out(report)}".strip()
    if as_json:
        warn([*report.warnings, *[nothing] * (not (report.raw or report.by_kind))])
        print_json({"answers": dict(answers(report))} | asdict(report))
    elif report.raw or report.by_kind:
        show_scores(report)
    else:
        say(nothing)
        warn(report.warnings)


def calibrate(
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
    if sum(map(bool, (table, apply, demo))) > 1:
        raise InputError("Give only one of --from, --apply and --demo at a time.")
    if apply:
        if method or include_backtests or lam is not None:
            raise InputError(
                "--apply uses the saved fit: give --method, --lam and --include-backtests when you fit."
            )
        _apply(apply, as_json)
        return

    from llmforecast.report.scores import show_fit
    from llmforecast.scoring.calibrate import DESCRIPTION, LAM, demo_ledger, make_fit
    from llmforecast.store.fits import fit_path

    client, method, lam = quiet_client(), method or "auto", LAM if lam is None else lam
    if demo:
        note(DESCRIPTION)
        fit = make_fit(demo_ledger(), "demo", method, lam)
    else:
        fit = client.calibrate(table, method, lam, backtests=include_backtests)
    show_result(fit, as_json, show_fit)
    warn(fit.warnings)
    note("Nothing was saved." if demo else f"Saved as {fit_path(client.home)}")


def _apply(path: Path, as_json: bool) -> None:
    from llmforecast.report.scores import show_calibrated
    from llmforecast.scoring.calibrate import calibrate_rows, cautions
    from llmforecast.scoring.ledger import read_rows
    from llmforecast.store.fits import require_fit

    fit, rows = require_fit(quiet_client().home), read_rows(path, need_outcome=False).rows
    numbers = calibrate_rows(fit, rows)
    if as_json:
        print_json(numbers)
    else:
        show_calibrated(rows, numbers)
    warn(cautions(fit, rows))
