"""`llmforecast forecast`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from llmforecast.cli.flags import COST, MODEL, RESEARCH, AsOf, Json, with_flags
from llmforecast.cli.output import note, print_json, warn
from llmforecast.core import clock
from llmforecast.core.errors import StoreError

if TYPE_CHECKING:
    from llmforecast.core.records import Run


@with_flags(COST, MODEL, RESEARCH)
def forecast(
    question: Annotated[
        str | None,
        Argument(
            metavar="[QUESTION]",
            help="The question, or a Polymarket, Manifold or Kalshi link. With none, an example runs.",
        ),
    ] = None,
    prior: Annotated[
        list[str] | None,
        Option(metavar="P", help="The starting anchor, from 0 to 1; one per date or option."),
    ] = None,
    background: Annotated[str, Option(metavar="TEXT", help="Context for the forecaster.")] = "",
    resolution_criteria: Annotated[str, Option(metavar="TEXT", help="Exactly what counts as YES.")] = "",
    category: Annotated[
        str, Option(metavar="NAME", help="The group it is calibrated and scored in.")
    ] = "general",
    closes: Annotated[str | None, Option(metavar="DATE", help="When the question closes.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="DATE", help="Ask for this date; repeat for several.")
    ] = None,
    option: Annotated[
        list[str] | None, Option(metavar="TEXT", help="One exclusive option; repeat for each.")
    ] = None,
    as_of: AsOf = None,
    use_market_prior: Annotated[
        bool, Option(help="With a link: give the forecaster the price as its prior.")
    ] = True,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Research a question and put a probability on it.

    \b
    llmforecast forecast "Will the Fed cut rates in 2027?" --prior 0.6
    llmforecast forecast "Will Artemis III launch?" --by 2027-12-31 --by 2028-12-31
    llmforecast forecast https://polymarket.com/event/NAME
    """
    from llmforecast.agent.forecaster import Forecaster, runner_for_one
    from llmforecast.agent.setup import Setup
    from llmforecast.api import answered, question_of
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.progress import TrialProgress
    from llmforecast.report.runs import describe_setup
    from llmforecast.store.runs import RunStore

    if question is None:
        question = f"Will a crewed spacecraft land on the Moon before {clock.today().year + 3}?"
        note(f"No question was given, so here is an example: {question}")
    asking = question_of(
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
    )
    asked = run_sync(asking)
    if asked.market or any(target.market for target in asked.targets):
        note(f"The market asks: {asked.text}")
    max_cost = settings.pop("max_cost")
    setup, progress = Setup(**settings), TrialProgress()
    forecaster = Forecaster(setup, RunStore(), runner_for_one(setup, max_cost), progress)

    async def work() -> "Run":
        async with setup:
            note(describe_setup(setup.describe()))
            with progress:
                return await forecaster.forecast(asked)

    try:
        run = answered(run_sync(work()), forecaster)
    except KeyboardInterrupt:
        note(progress.what_was_kept())
        raise
    print_run(run, as_json)
    if run.status != "complete" or isinstance(forecaster.budget.ended, StoreError):
        forecaster.budget.check()


def print_run(run: "Run", as_json: bool, *, steps: bool = False) -> None:
    from llmforecast.report.runs import show_run

    if as_json:
        warn(run.warnings)
        print_json(run.as_json() | {"path": run.path})
    elif any(claim.market for claim in run.claims):
        from llmforecast.report.markets import show_beside_price

        show_beside_price(run, steps=steps)
    else:
        show_run(run, steps=steps)
