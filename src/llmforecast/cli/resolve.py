"""`llmforecast resolve`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from llmforecast.cli.completion import run_ids, words
from llmforecast.cli.flags import Json, day_of
from llmforecast.cli.markets import settle_markets
from llmforecast.cli.output import print_json, warn
from llmforecast.core.errors import InputError
from llmforecast.core.text import one_line

if TYPE_CHECKING:
    from llmforecast.scoring.outcomes import Change, NewOutcome


def resolve(
    run: Annotated[
        str | None,
        Argument(
            metavar="[RUN]",
            autocompletion=run_ids,
            help="A run's file, or the start of its id. With none, the markets are asked.",
        ),
    ] = None,
    outcome: Annotated[
        str | None,
        Option(
            metavar="ANSWER",
            help="1 or yes, 0 or no, void, or open to take one back.",
            autocompletion=words("yes no void open"),
        ),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="The date or option that it settles, by id or label.")
    ] = None,
    on: Annotated[str | None, Option(metavar="DATE", help="When it became known. Default: today.")] = None,
    as_json: Json = False,
) -> None:
    """Record how a question turned out, or settle every market run.

    \b
    llmforecast resolve 3f9a --outcome yes
    llmforecast resolve 81c2 --target 2027-12-31 --outcome no --on 2028-01-01
    llmforecast resolve
    """
    if run is not None:
        _resolve_one(run, target, _answer(outcome, on), as_json)
    elif (outcome, target, on) == (None, None, None):
        settle_markets(as_json)
    else:
        raise InputError("Name the run to resolve: llmforecast resolve RUN --outcome yes")


def _answer(outcome: str | None, on: str | None) -> "NewOutcome":
    from llmforecast.core.question import parse_outcome
    from llmforecast.scoring.outcomes import NewOutcome

    word = (outcome or "").strip().lower()
    if not word:
        raise InputError("Say how it turned out: --outcome yes, no or void.")
    try:
        result = None if word == "open" else parse_outcome(word)
    except InputError:
        raise InputError(f"--outcome should be 1, 0, yes, no, void or open, not {word[:40]!r}.") from None
    if result is None and on is not None:
        raise InputError("An open question has no date of resolution: leave out --on.")
    return NewOutcome(result, None if on is None else day_of("--on", on))


def _resolve_one(reference: str, target: str | None, answer: "NewOutcome", as_json: bool) -> None:
    from dataclasses import asdict

    from llmforecast.report.terminal import say
    from llmforecast.scoring.outcomes import WORDS, doubts, set_outcomes
    from llmforecast.store.runs import RunStore

    done = set_outcomes(RunStore().find(reference), {target: answer}, overwrite=True)
    warn(doubts(done))
    if as_json:
        changes = [asdict(change) for change in done.changes]
        print_json(done.run.model_dump(mode="json") | {"path": done.run.path, "changes": changes})
        return
    say(one_line(done.run.question, 300), "bold")
    for change in done.changes:
        say(_describe(change))
    if not done.changes:
        say(f"Already {WORDS[answer.outcome]}: nothing changed.")


def _describe(change: "Change") -> str:
    from llmforecast.scoring.outcomes import WORDS

    line = f"{change.label or 'Outcome'}: {WORDS[change.outcome]}"
    if change.resolved_on:
        line += f", on {change.resolved_on}"
    if change.implied_by:
        line += f" (follows from {change.implied_by})"
    if change.replaced is not None:
        line += f". This replaces {WORDS[change.replaced]}"
        line += f", on {change.replaced_on}" if change.replaced_on else ""
    return one_line(line, 600) + "."
