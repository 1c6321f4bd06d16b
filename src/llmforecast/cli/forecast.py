"""`llmforecast forecast`, `batch`, `update`, `history`, `draft` and `ask`."""

from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from llmforecast.cli import actions, views
from llmforecast.cli.flags import (
    CONFIG,
    COST,
    LIMITS,
    OVERWRITE,
    RUN,
    Client,
    Flags,
    argument,
    option,
    run_ids,
    switch,
)
from llmforecast.cli.output import (
    STDOUT,
    conclude,
    only_faults,
    print_json,
    run_sync,
    run_with_progress,
    saved_in,
    show_plan,
    show_result,
)
from llmforecast.common import clock
from llmforecast.common.errors import InputError, StoreError
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import PRIOR_WORDS, Config, Settings, setting

if TYPE_CHECKING:
    from llmforecast.client.clients import Job, JobRunner, Run, Spent

_BACKTEST = "Backtest: forecast as of the start of this day, in UTC."
_ListClient = Annotated[Client, LIMITS, Flags(Config, unflagged=("coherence",))]
_KINDS, _MORE = "Other kinds of question", "More about the question"


@dataclass(frozen=True, kw_only=True)
class QuestionFlags(Settings):
    """What `forecast` is told about its question, under the names of the client's keywords."""

    prior: list[str] | None = setting(
        "P|market",
        "The starting anchor, from 0 to 1, one per date or option; or the price of the same market.",
        section=None,
    )
    background: str | None = setting("TEXT", "Context for the forecaster.", section=_MORE)
    resolution_criteria: str | None = setting("TEXT", "Exactly what counts as YES.", section=None)
    category: str = setting(
        "NAME", "The group it is calibrated and scored in. Default: general.", "general", section=_MORE
    )
    closes_at: str | None = setting("DATE", "When the question closes.", section=None)
    by: list[str] | None = setting("DATE", "Ask for this date; repeat for several.", section=_KINDS)
    options: list[str] | None = setting("TEXT", "One exclusive option; repeat for each.", section=_KINDS)
    number: bool = setting("", "The answer is a number.", False, section=_KINDS)
    date: bool = setting("", "The answer is a date, which may never come.", False, section=_KINDS)
    unit: str | None = setting("TEXT", "The number's unit.", section=_KINDS)
    min: str | None = setting("X", "The least that the answer can be.", section=_KINDS)
    max: str | None = setting(
        "X", 'The most that a number can be. After such a date comes "later, or never".', section=_KINDS
    )
    integer: bool = setting("", "The number is a whole one.", False, section=_KINDS)
    given: str | None = setting(
        "TEXT", "A condition: forecast it, and the answer with and without it.", section=_KINDS
    )
    decisions: list[str] | None = setting(
        "TEXT", "A choice to forecast under; repeat for each.", section=_KINDS
    )
    yes_no: bool = setting("", "The answer is yes or no, whatever the wording.", False, section=_KINDS)
    as_of: str | None = setting("DATE", _BACKTEST, section=_MORE)
    use_market_prior: bool = setting(
        "", "With a link: give the forecaster the price as its prior. Default: on.", True, section=_MORE
    )


def forecast(
    about: Annotated[QuestionFlags, Flags(QuestionFlags, defaults=False)],
    client: Annotated[Client, COST, Flags(Config, without=("prior",), unflagged=("prior",))],
    question: str | None = argument(
        "[QUESTION]",
        "The question, or a Polymarket, Manifold, Kalshi or Metaculus link. With none, an example runs.",
        None,
    ),
) -> None:
    """Research a question and put a probability on it.

    \b
    llmforecast forecast "Will the Fed cut rates in 2027?" --prior 0.6
    llmforecast forecast "Will Artemis III launch?" --by 2027-12-31 --by 2028-12-31
    llmforecast forecast "What will US inflation be in March 2027?" --number --unit "% year on year"
    llmforecast forecast "Will the Fed cut in June?" --given "March CPI is above 3%"
    llmforecast forecast "Will we ship by June?" --decision "Hire two more" --decision "Cut the feature"
    llmforecast forecast https://polymarket.com/event/NAME
    """
    if question is None:
        question = f"Will a crewed spacecraft land on the Moon before {clock.today().year + 3}?"
        note(f"No question was given, so here is an example: {question}")
    details = about.values() | {"category": about.category}
    if (word := " ".join(about.prior or ()).lower()) in PRIOR_WORDS:
        details["prior"], client.config = None, client.config.choosing(prior=word)
    runner = client.single_runner({}, client.store)
    asked = run_sync(client.question(question, runner, **details))
    if asked.market or any(target.market for target in asked.targets):
        note(f"The market asks: {asked.text}")
    run_one(client, client.forecast_one(asked, runner))


def run_one(client: Client, work: "Coroutine[Any, Any, Spent[Run]]") -> None:
    """Make or resume one run, and show it. If it is cut short, say how to go on."""
    display = client.listener = views.events.EventDisplay(trials=True)
    cap = "" if client.limits.max_cost is None else f" --max-cost {client.limits.max_cost}".removesuffix(".0")
    try:
        with display:
            run, budget = run_sync(work)
    except KeyboardInterrupt:
        if kept := display.saved:
            trials = count(len(kept.answering), "finished trial")
            note(f"Interrupted. Kept {trials} and every paid step in {kept.path}.")
            note(f"To go on: llmforecast runs resume {kept.id}{cap}")
        else:
            note("Interrupted before there was anything to keep.")
        raise
    print_run(run)
    if run.settings.get("provider") == "local":
        _say_what_next(client)
    if run.status != "complete" or isinstance(budget.ended, StoreError):
        budget.check()


def _say_what_next(client: Client) -> None:
    """After the embedded model's forecast, and with no key: how to get a real one, and about what that costs."""
    if actions.setup.has_key():
        return
    costs = [f"${cost:.2f} with {name}" for name, cost in actions.setup.usual_costs(client.home).items()]
    note("For a real forecast, run `llmforecast init` and give it a model's key.")
    if costs:
        note(
            f"One costs about {' or '.join(costs)}: an estimate, from list prices and a typical run's length."
        )


def print_run(run: "Run", *, steps: bool = False) -> None:
    if STDOUT.wants_json:
        warn(run.warnings)
        print_json(run.as_json() | {"path": run.path})
    elif any(claim.market and claim.market.platform != "metaculus" for claim in run.claims):
        views.markets.show_beside_price(run, steps=steps)
    else:
        views.runs.show_run(run, steps=steps)
    if run.path and run.status != "complete":
        note(f"To finish it: llmforecast runs resume {run.id}")


def batch(
    client: _ListClient,
    file: Path = argument("FILE", "CSV, .xlsx[#SHEET] or JSON, or text with a question or link a line."),
    out: Path | None = option(
        "FILE", "Write the results and your own columns (.csv, .xlsx, .json or .jsonl)."
    ),
    label: str = option("NAME", "With a new label, questions that are done are forecast afresh.", ""),
    as_of: str | None = option("DATE", _BACKTEST),
    overwrite: bool = OVERWRITE,
) -> None:
    """Forecast a file of questions. Run it again to resume.

    \b
    llmforecast batch questions.csv --out results.csv --max-cost 20
    """
    rows = actions.arguments.batch_rows(file, as_of)
    views.runs.check_out(out, overwrite, file, dry_run=client.limits.dry_run)
    runner = client.runner()
    jobs = run_sync(client.batch_jobs(rows, runner, label))
    run_batch(client, runner, jobs, out, [row.cells for row in rows], overwrite, coherent=True)


def run_batch(
    client: Client,
    runner: "JobRunner",
    jobs: "Sequence[Job]",
    out: Path | None = None,
    cells: Sequence[Mapping[str, object]] = (),
    overwrite: bool = False,
    *,
    coherent: bool = False,
) -> None:
    """Plan or run some jobs, and show their results. `cells` has the user's own for each job, which `out` keeps.

    With `coherent`, the forecasts are checked against each other.
    """
    if client.limits.dry_run:
        show_plan(runner.plan(jobs))
        return
    results = views.runs.BatchResults([job.question for job in jobs])
    work = client.run_batch(jobs, runner, results.add) if coherent else runner.run(jobs, results.add)
    done = run_with_progress(client, work)
    if STDOUT.wants_json:
        print_json(results.rows)
    elif not out:
        results.show()
    warn(views.runs.commonest(warning for each in results.warnings.values() for warning in each))
    if out:
        results.write(out, cells, overwrite)
    conclude(done, saved_in(runner.store, out))


def update(
    client: _ListClient,
    what: list[str] | None = argument(
        "[FILE|ID...]", "A file of questions, or ids of runs or questions.", None, autocompletion=run_ids
    ),
    every: bool = switch("--all", "Every open question."),
    older_than: str = option("SPAN", "Leave a question alone that was forecast within this time.", "12h"),
    note: str = option("TEXT", "A fact or an objection, which stays with the question.", ""),
    withdraw_note: str = option("WORDS", "Take back the note that has these words, and forecast afresh.", ""),
    people: list[str] | None = option(
        "COLUMN,...", "The columns with colleagues' probabilities. They are remembered."
    ),
    min_change: float | None = option(
        "POINTS", "Print only what moved by more than this, and faults.", min=0, max=100
    ),
    fresh: bool = switch("--fresh", "Forecast from the start, without the last forecast."),
    out: Path | None = option("FILE", "Write a table, with your own columns (.xlsx, .csv or .json)."),
    overwrite: bool = OVERWRITE,
) -> None:
    """Bring forecasts up to date, and say what moved and why.

    \b
    llmforecast update watch.xlsx --out week.xlsx
    llmforecast update 3f9a --note "The minister resigned this morning"
    llmforecast update --all --max-cost 5
    """
    if bool(what) == every:
        raise InputError("Give a file of questions, some ids, or --all.")
    if quiet := min_change is not None and not client.limits.dry_run:
        only_faults(client)
    runner = client.runner()
    updater = client.updater(runner, older_than, fresh, note, withdraw_note)
    file = Path(what[0]) if what and len(what) == 1 and not client.names_a_run(what[0]) else None
    views.runs.check_out(out, overwrite, file, dry_run=client.limits.dry_run)
    names = [name.strip() for each in people or () for name in each.split(",") if name.strip()]
    questions, rows = run_sync(
        client.watched(file or (what and list(map(Path, what))) or None, updater, names)
    )
    if not questions:
        raise InputError(f"There is no open question in {client.store}. Give a file of questions.")
    questions = questions if file else list({id(each): each for each in questions}.values())
    if client.limits.dry_run:
        show_plan(runner.plan(list(map(updater.job_of, questions))))
        return
    work = client.update_all(questions, updater)
    done = run_sync(work) if quiet else run_with_progress(client, work)
    shown = [each for each in questions if min_change is None or each.has_passed(min_change / 100)]
    table = [row for each in shown for row in views.watch.update_rows(each)]
    if STDOUT.wants_json:
        print_json(table)
    elif table and (quiet or not out):
        views.watch.show_updates(table)
    made = (each.history[-1] for each in shown if each.is_made or (each.latest and each.latest.conflicts))
    warn(views.runs.commonest(warning for run in made for warning in run.warnings))
    if out:
        views.watch.write_updates(out, list(map(views.watch.one_row, questions)), rows, file, overwrite)
    if not quiet or done.value.done < done.value.total:
        conclude(done, saved_in(client.store, out))


def history(client: Client, run: str = RUN) -> None:
    """Show a question's forecasts over time.

    \b
    llmforecast history 3f9a
    """
    runs = client.history_heads(run)
    if STDOUT.wants_json:
        print_json([each.model_dump(mode="json") | {"path": each.path} for each in runs])
    elif runs:
        views.watch.show_history(runs)
    else:
        raise InputError(
            f"This question has no forecast yet: `llmforecast runs resume {run}` goes on with it."
        )


def draft(
    client: Annotated[Client, COST, CONFIG],
    topic: str = argument("TOPIC", "A topic, a worry or one vague question."),
    out: Path | None = option(
        "FILE", "Write a watch-list (.xlsx, .csv or .json), or add to an earlier draft."
    ),
    watch_list: Path | None = option(
        "FILE", "Leave out this list's questions, as well as those already forecast.", flag="--list"
    ),
    overwrite: bool = OVERWRITE,
) -> None:
    """Turn a topic into questions that can be forecast.

    \b
    llmforecast draft "Taiwan supply risk" --out watch.xlsx
    """
    drafted = run_sync(client.draft(topic, out=out, watch_list=watch_list, overwrite=overwrite))
    show_result(drafted.rows(), lambda _: views.runs.show_draft(drafted))
    warn(drafted.warnings)
    note(f"Drafted {count(len(drafted.questions), 'new question')}. {drafted.usage.in_words()}")
    if out and drafted.questions:
        note(f"Read and edit {out}, then forecast it with `llmforecast update {out}`.")


def ask(
    client: Annotated[Client, COST, CONFIG],
    run: str = RUN,
    text: str = argument("TEXT", "A question about the forecast, a challenge or a supposition."),
) -> None:
    """Ask about a forecast, without changing it.

    \b
    llmforecast ask 3f9a "Why so high?"
    llmforecast ask 3f9a "Suppose that Germany enters recession"
    """
    found = run_sync(client.ask(run, text))
    show_result(found, views.runs.show_follow_up)
    warn(found.warnings)
