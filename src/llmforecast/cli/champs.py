"""`llmforecast champs`."""

from typing import Any

from llmforecast.cli.flags import JUDGE, Json, NoJudge, Runs, with_flags


@with_flags(JUDGE)
def champs(
    path: Runs = None,
    no_judge: NoJudge = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Score how forecasts were made, with no outcome needed.

    \b
    llmforecast champs runs/ --no-judge
    """
    from dataclasses import asdict

    from llmforecast.cli.judging import conclude_judging, optional_judge
    from llmforecast.evals.champs import scorecards, summarize
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.evals import show_scorecard, show_scorecards
    from llmforecast.store.runs import load_runs

    runs, is_folder = load_runs(path)
    judge, meter = optional_judge(flags, skip=no_judge)
    cards = run_sync(scorecards(runs, judge, meter))
    summary = summarize(cards)
    if not as_json and is_folder:
        show_scorecards(cards, summary)
    elif not as_json:
        show_scorecard(cards[0])
    result = {"runs": [asdict(card) for card in cards], "summary": asdict(summary)}
    conclude_judging(result if as_json else None, judge, meter)
