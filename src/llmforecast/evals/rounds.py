"""ForecastBench's resolved questions as backtests, and the outside view on them."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.evals.accuracy import Baseline
from llmforecast.evals.contest_questions import as_backtest
from llmforecast.evals.labels import key_of
from llmforecast.library.outside_view import OutsideView, without_blank_averages
from llmforecast.library.store import open_library
from llmforecast.sources.forecastbench import Item, to_question
from llmforecast.sources.forecastbench_rounds import Rounds

RECENT = timedelta(days=120)  # before the newest round, for a model whose release date is not known


@dataclass(frozen=True)
class RoundQuestion:
    question: Question
    item: Item
    due: date
    round_items: Sequence[Item]


async def round_questions(rounds: Rounds, due: date) -> list[RoundQuestion]:
    """A round's questions that have an outcome. A market is asked as of its price's day, and any other as of `due`.

    A market that resolved before a close that the resolutions have not reached is left out, since those skew to yes.
    """
    singles = [item for item in (await rounds.question_set(due)).questions if not item.is_pair]
    items = without_blank_averages(singles, due)
    rows, found = (await rounds.resolution_set(due)).by_question(), []
    ends = (row.resolution_date for own in rows.values() for row in own)
    snapshot = min(clock.now(), clock.end_of(max(ends, default=due)))
    for item in items:
        settled = [row for row in rows.get(item.key, ()) if row.outcome is not None]
        is_early = item.is_market and (item.market_info_close_datetime or snapshot) > snapshot
        if settled and not is_early and (item.is_market or item.resolution_dates):
            as_of = (item.frozen_on if item.is_market else None) or due
            question = to_question(item, due, as_of=as_of, resolutions=settled)
            if isinstance(as_backtest(question, 0), Question):
                found.append(RoundQuestion(question, item, due, items))
    return found


def outside_view_of(runs: Sequence[RunHead], asked: Sequence[RoundQuestion], home: Path) -> Baseline:
    """What ForecastBench's entry would be with no model: the library's estimates, and for a market its price."""
    ids: dict[Hashable, str] = {key_of(run): run.id for run in runs}
    found: dict[str, list[float | None]] = {}
    with open_library(home) or nullcontext() as library:
        for due, own in grouped(
            (each for each in asked if key_of(each.question) in ids), lambda q: q.due
        ).items():
            view = OutsideView(library, due, own[0].round_items)
            for each in own:
                estimates = sorted(view.estimate(each.item).items(), key=lambda pair: pair[0] or due)
                found[ids[key_of(each.question)]] = [estimate.probability for _, estimate in estimates]
    return found
