"""`llmforecast forecast` and `llmforecast batch`."""

from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from llmforecast.cli.flags import CONFIG, COST, LIMITS, AsOf, Json, with_flags
from llmforecast.cli.output import conclude, print_json, quiet_client, resumable, run_sync
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, StoreError
from llmforecast.common.text import count, one_line
from llmforecast.report.prose import as_flags, note, warn
from llmforecast.settings.config import Config, Limits

if TYPE_CHECKING:
    from llmforecast.agent.batch import Plan
    from llmforecast.agent.resume import Job
    from llmforecast.core.records import Run, RunHead
    from llmforecast.jobs.budget import Spent
    from llmforecast.workspace import Workspace

_KINDS, _MORE = "Other kinds of question", "More about the question"


@with_flags(limits=COST, config=CONFIG)
def forecast(
    question: Annotated[
        str | None,
        Argument(
            metavar="[QUESTION]",
            help="The question, or a Polymarket, Manifold, Kalshi or Metaculus link. With none, an example runs.",
        ),
    ] = None,
    prior: Annotated[
        list[str] | None,
        Option(metavar="P", help="The starting anchor, from 0 to 1; one per date or option."),
    ] = None,
    background: Annotated[
        str, Option(metavar="TEXT", help="Context for the forecaster.", rich_help_panel=_MORE)
    ] = "",
    resolution_criteria: Annotated[str, Option(metavar="TEXT", help="Exactly what counts as YES.")] = "",
    category: Annotated[
        str, Option(metavar="NAME", help="The group it is calibrated and scored in.", rich_help_panel=_MORE)
    ] = "general",
    closes: Annotated[str | None, Option(metavar="DATE", help="When the question closes.")] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="DATE", help="Ask for this date; repeat for several.", rich_help_panel=_KINDS),
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="One exclusive option; repeat for each.", rich_help_panel=_KINDS),
    ] = None,
    number: Annotated[
        bool, Option("--number", help="The answer is a number.", rich_help_panel=_KINDS)
    ] = False,
    date: Annotated[
        bool, Option("--date", help="The answer is a date, which may never come.", rich_help_panel=_KINDS)
    ] = False,
    unit: Annotated[
        str | None, Option(metavar="TEXT", help="The number's unit.", rich_help_panel=_KINDS)
    ] = None,
    least: Annotated[
        str | None,
        Option("--min", metavar="X", help="The least that the answer can be.", rich_help_panel=_KINDS),
    ] = None,
    most: Annotated[
        str | None,
        Option(
            "--max",
            metavar="X",
            help='The most that a number can be. After such a date comes "later, or never".',
            rich_help_panel=_KINDS,
        ),
    ] = None,
    integer: Annotated[
        bool, Option("--integer", help="The number is a whole one.", rich_help_panel=_KINDS)
    ] = False,
    given: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="A condition: forecast it, and the answer with and without it.",
            rich_help_panel=_KINDS,
        ),
    ] = None,
    yes_no: Annotated[
        bool,
        Option("--yes-no", help="The answer is yes or no, whatever the wording.", rich_help_panel=_KINDS),
    ] = False,
    as_of: AsOf = None,
    use_market_prior: Annotated[
        bool, Option(help="With a link: give the forecaster the price as its prior.", rich_help_panel=_MORE)
    ] = True,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Research a question and put a probability on it.

    \b
    llmforecast forecast "Will the Fed cut rates in 2027?" --prior 0.6
    llmforecast forecast "Will Artemis III launch?" --by 2027-12-31 --by 2028-12-31
    llmforecast forecast "What will US inflation be in March 2027?" --number --unit "% year on year"
    llmforecast forecast "Will the Fed cut in June?" --given "March CPI is above 3%"
    llmforecast forecast https://polymarket.com/event/NAME
    """
    if question is None:
        question = f"Will a crewed spacecraft land on the Moon before {clock.today().year + 3}?"
        note(f"No question was given, so here is an example: {question}")
    asking = quiet_client().question(
        question,
        prior=prior or None,
        background=background,
        resolution_criteria=resolution_criteria,
        category=category,
        closes_at=closes,
        as_of=as_of,
        by=by or None,
        options=option or None,
        use_market_prior=use_market_prior,
        number=number or None,
        date=date or None,
        unit=unit,
        min=least,
        max=most,
        integer=integer or None,
        given=given,
        yes_no=yes_no or None,
    )
    asked = run_sync(asking)
    if asked.market or any(target.market for target in asked.targets):
        note(f"The market asks: {asked.text}")
    run_one(lambda client: client.forecast(asked, config, limits), limits, as_json)


def run_one(
    work: "Callable[[Workspace], Coroutine[Any, Any, Spent[Run]]]", limits: Limits, as_json: bool
) -> None:
    """Make or resume one run, and show it. If it is cut short, say how to go on."""
    from llmforecast.providers.registry import has_key
    from llmforecast.report.progress import EventDisplay
    from llmforecast.workspace import Workspace

    display = EventDisplay(trials=True)
    cap = "" if limits.max_cost is None else f" --max-cost {limits.max_cost:g}"
    try:
        with display:
            run, budget = run_sync(work(Workspace(on_event=display)))
    except KeyboardInterrupt:
        if kept := display.saved:
            note(
                f"Interrupted. Kept {count(len(kept.answering), 'finished trial')} and every paid step in {kept.path}."
            )
            note(f"To go on: llmforecast runs resume {kept.id}{cap}")
        else:
            note("Interrupted before there was anything to keep.")
        raise
    print_run(run, as_json)
    if run.settings.get("provider") == "local" and not has_key():
        _say_what_next()
    if run.status != "complete" or isinstance(budget.ended, StoreError):
        budget.check()


def _say_what_next() -> None:
    """After the embedded model's forecast: how to get a real one, and about what that costs."""
    from llmforecast.agent.services import usual_cost
    from llmforecast.settings.env import default_home

    costs = []
    for name in ("deepseek", "gemini"):
        with suppress(ForecastError):  # its settings are at fault, which matters only once it is used
            costs += [f"${cost:.2f} with {name}"] if (cost := usual_cost(name, default_home())) else []
    note("For a real forecast, run `llmforecast init` and give it a model's key.")
    if costs:
        note(
            f"One costs about {' or '.join(costs)}: an estimate, from list prices and a typical run's length."
        )


def print_run(run: "Run", as_json: bool, *, steps: bool = False) -> None:
    from llmforecast.report.runs import show_run

    if as_json:
        warn(run.warnings)
        print_json(run.as_json() | {"path": run.path})
    elif any(claim.market and claim.market.platform != "metaculus" for claim in run.claims):
        from llmforecast.report.markets import show_beside_price

        show_beside_price(run, steps=steps)
    else:
        show_run(run, steps=steps)
    if run.path and run.status != "complete":
        note(f"To finish it: llmforecast runs resume {run.id}")


@with_flags(limits=LIMITS, config=CONFIG)
def batch(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="CSV, .xlsx[#SHEET] or JSON, or text with a question or link a line."),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the results and your own columns (.csv, .xlsx, .json or .jsonl)."),
    ] = None,
    label: Annotated[
        str, Option(metavar="NAME", help="With a new label, questions that are done are forecast afresh.")
    ] = "",
    as_of: AsOf = None,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast a file of questions. Run it again to resume.

    \b
    llmforecast batch questions.csv --out results.csv --max-cost 20
    """
    from llmforecast.common.fields import build
    from llmforecast.core.question import Question
    from llmforecast.tables.questions import read_rows
    from llmforecast.tables.writer import refuse_overwrite

    rows = read_rows(file, links=True)
    questions = [row.question for row in rows]
    if as_of:  # a row's own date outranks the flag
        questions = [q if q.as_of else build(Question, **dict(q) | {"as_of": as_of}) for q in questions]
    refuse_overwrite(out, file)
    jobs = run_sync(quiet_client().jobs(questions, config, label))
    run_batch(jobs, config, limits, as_json, out=out, cells=[row.cells for row in rows])


def run_batch(
    jobs: "Sequence[Job]",
    config: Config,
    limits: Limits,
    as_json: bool,
    out: Path | None = None,
    label: str | None = None,
    cells: Sequence[Mapping[str, object]] = (),
) -> None:
    """What every command that forecasts many questions does with them: plan or run, then show.

    `cells` has the user's own cells for each job, which `out` keeps.
    """
    from llmforecast.report.runs import COLUMNS, commonest, result_rows, show_results
    from llmforecast.store.files import ensure_writable
    from llmforecast.tables.writer import table_format, with_own_columns, write_table

    if out:
        table_format(out)
    if limits.dry_run:
        show_plan(jobs, quiet_client().plan(jobs, config, label), as_json)
        return
    if out:
        ensure_writable(out.parent)
    results = [result_rows(number, job.question, None) for number, job in enumerate(jobs, 1)]
    warnings: Counter[str] = Counter()

    def keep(index: int, run: "RunHead") -> None:
        results[index] = result_rows(index + 1, jobs[index].question, run)
        warnings.update(run.warnings)

    with resumable() as client:
        done = run_sync(client.forecast_many(jobs, config, limits, keep, label))
    rows = [row for result in results for row in result]
    if as_json:
        print_json(rows)
    elif not out:
        show_results(rows)
    warn(commonest(warnings, "run"))
    if out:
        own: list[Mapping[str, object]] = [cells[row["row"] - 1] if cells else {} for row in rows]
        write_table(out, *with_own_columns(COLUMNS, rows, own))
    conclude(done, f"Runs are in {client.store_of(label)}" + (f", and the table is {out}." if out else "."))


def show_plan(jobs: "Sequence[Job]", found: "Plan", as_json: bool) -> None:
    from llmforecast.common.usage import dollars
    from llmforecast.report.terminal import chance, say, show_table

    for notice in found.notices:
        note(notice)
    trials: Sequence[int | None] = found.trials or [None] * len(jobs)
    questions = [job.question for job in jobs]
    if as_json:
        work = [
            q.model_dump(mode="json") | {"question": q.text, "trials": n}
            for q, n in zip(questions, trials, strict=True)
        ]
        print_json({"questions": work, "estimated_cost_usd": found.cost_usd, "basis": found.basis})
        return
    rows = [
        ("done" if n == 0 else n, chance(q.prior), q.category, one_line(q.text, 160))
        for q, n in zip(questions, trials, strict=True)
    ]
    show_table(("Trials", "Prior", "Category", "Question"), rows)
    to_do = count(sum(n != 0 for n in trials), "question")
    say(f"{to_do} to do. Cost: {dollars(found.cost_usd)}, {as_flags(found.basis)}.")
