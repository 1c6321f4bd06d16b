"""The keyless forecast on resolved markets: measure its base rate and weights on some, and score it on others.

    uv run --extra local python -m benchmarks.small_model DATA --home DIR [--split DATE]

DATA holds ForecastBench's rounds. Every other round sets the constants of `agent/small.py`, or with `--split`
those before that day, and the rest score them; no market is in both. Each is a backtest from the day of its
price, with the library and no search. The model is never shown the price, so one reply serves the forecast with
it and without. Replies are kept in DIR, so the command can be stopped and run again.
"""

import argparse
import asyncio
import json
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from statistics import fmean

from llmforecast import AsyncClient, InputError, Question
from llmforecast.agent import small
from llmforecast.core.text import digest
from llmforecast.evals.contest_questions import draw_order, from_round
from llmforecast.library.store import Library, library_path
from llmforecast.library.sync import sync_rounds
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.local import FALLBACK_MODEL, LocalProvider
from llmforecast.sources.forecastbench_rounds import FolderRounds
from llmforecast.stats.bootstrap import mean_interval


class Recorded(LocalProvider):
    """The local model, which answers each request once."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._replies: dict[str, str] = dict(
            map(json.loads, path.read_text().splitlines() if path.exists() else ())
        )

    async def prepare(self, model: str) -> str:
        return model

    async def complete(self, request: Request) -> Reply:
        key = digest([request.model, request.system, [message.text for message in request.messages]])
        if key not in self._replies:
            self._replies[key] = (await super().complete(request)).text
            with self._path.open("a") as file:
                print(json.dumps([key, self._replies[key]]), file=file)
        return Reply(self._replies[key], served_model=request.model)


@dataclass(frozen=True)
class Result:
    outcome: int
    price: float
    own: float
    with_price: float
    without: float
    had_cases: bool


def outcome(question: Question) -> int:
    return int(question.outcome == 1)


async def markets(data: Path, split: date | None) -> tuple[list[Question], list[Question]]:
    """The priced, resolved markets to fit on and to score, shuffled. Each is as its first round asked it."""
    seen: set[str] = set()
    sides: tuple[list[Question], list[Question]] = [], []
    dues = sorted({file.due for file in FolderRounds(data).paths() if file.kind != "resolutions"})
    for n, due in enumerate(dues):
        with suppress(InputError):  # none of its markets has resolved
            for question in (await from_round(FolderRounds(data), str(due), "market", None, 0)).questions:
                names = {question.question_id, question.text}
                if question.market_price is not None and not names & seen:
                    sides[due >= split if split else n % 2].append(question)
                seen |= names
    for side in sides:
        side.sort(key=lambda question: draw_order(question, 0))
    return sides


async def forecast(client: AsyncClient, question: Question) -> Result:
    without = await client.forecast(question, save=False)
    priced = await client.forecast(question.model_copy(update={"prior": question.market_price}), save=False)
    assert without.unshrunk and question.market_price is not None
    numbers = (*without.unshrunk.numbers, *priced.answer.numbers, *without.answer.numbers)
    own, with_price, without_price = numbers
    had_cases = bool(without.trials[0].sources)
    return Result(outcome(question), question.market_price, own, with_price, without_price, had_cases)


def errors(chances: Sequence[float], results: Sequence[Result]) -> list[float]:
    return [(p - result.outcome) ** 2 for p, result in zip(chances, results, strict=True)]


def best_weight(anchors: Sequence[float], results: Sequence[Result]) -> float:
    def brier(weight: float) -> float:
        pairs = zip(results, anchors, strict=True)
        return fmean(errors([small.shrunk(result.own, anchor, weight) for result, anchor in pairs], results))

    return min((n / 100 for n in range(101)), key=brier)


def set_constants(every: Sequence[Question], sample: Sequence[Result]) -> None:
    """Measure the constants, and have this process's forecasts use them."""
    print(f"Released: {small.BASE_RATE=}, {small.WEIGHT_WITH_PRIOR=}, {small.WEIGHT_WITHOUT=}")
    small.BASE_RATE = round(fmean(map(outcome, every)), 2)
    small.WEIGHT_WITH_PRIOR = best_weight([result.price for result in sample], sample)
    small.WEIGHT_WITHOUT = best_weight([small.BASE_RATE] * len(sample), sample)
    print(f"Measured: {small.BASE_RATE=}, {small.WEIGHT_WITH_PRIOR=}, {small.WEIGHT_WITHOUT=}")
    print(
        f"The base rate is of {len(every):,} markets, and the weights of {len(sample)} of them.", flush=True
    )


def report(test: Sequence[Result]) -> None:
    yes, cases = sum(r.outcome for r in test), sum(r.had_cases for r in test)
    print(f"Brier score on {len(test)} other markets ({yes} YES; the library had cases for {cases}):")
    price, base = errors([r.price for r in test], test), errors([small.BASE_RATE] * len(test), test)
    print(
        f"  The price                   {fmean(price):.4f}\n  The base rate               {fmean(base):.4f}"
    )
    for name, chances, against, other in (
        ("Forecast, given the price", [r.with_price for r in test], "price", price),
        ("Forecast, without it", [r.without for r in test], "base rate", base),
        ("The model's own number", [r.own for r in test], "base rate", base),
    ):
        own = errors(chances, test)
        gap = mean_interval([a - b for a, b in zip(own, other, strict=True)], range(len(test)))
        interval = f"95% interval {gap.low:+.4f} to {gap.high:+.4f}"
        print(
            f"  {name:<27} {fmean(own):.4f}, {fmean(own) - fmean(other):+.4f} on the {against} ({interval})"
        )


async def measure(args: argparse.Namespace) -> None:
    args.home.mkdir(parents=True, exist_ok=True)
    with closing(Library(library_path(args.home))) as library:
        await sync_rounds(library, FolderRounds(args.data))
    to_fit, to_score = await markets(args.data, args.split)
    provider = Recorded(args.home / "replies.jsonl")
    client = AsyncClient(
        args.home, provider=provider, model=args.model, search="none", library=True, trials=1
    )
    set_constants(to_fit, [await forecast(client, question) for question in to_fit[: args.questions]])
    report([await forecast(client, question) for question in to_score[: args.questions]])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a folder of ForecastBench's rounds")
    parser.add_argument("--home", type=Path, required=True, help="where the library and the replies go")
    parser.add_argument("--split", type=date.fromisoformat, help="fit on the rounds before this day")
    parser.add_argument("--questions", type=int, default=120, help="on each side of the split")
    parser.add_argument("--model", default=FALLBACK_MODEL)
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
