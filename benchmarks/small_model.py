"""The embedded model: whether it follows its evidence, and its Brier score on resolved markets.

    uv run --extra local python -m benchmarks.small_model pairs --home DIR [--half tuning] [--more FILE]
    uv run --extra local python -m benchmarks.small_model markets DATA --home DIR

`pairs` asks each question of evidence_pairs.json twice, over a folder with one note: first the news for yes, then
the news for no. Pairs at even places were used to tune the prompt, and the others are held out.

`markets` backtests resolved markets from the ForecastBench rounds in DATA, with their backgrounds, no search and no
price. Each forecast is one trial. The results are kept in DIR, so either command can be stopped and run again.
"""

import argparse
import asyncio
import json
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from llmforecast import AsyncClient, InputError, Question
from llmforecast.common.text import digest
from llmforecast.evals.contest_questions import draw_order, from_round
from llmforecast.sources.forecastbench_rounds import FolderRounds
from llmforecast.stats.bootstrap import mean_interval


async def probability(args: argparse.Namespace, question: Question | str, note: str = "") -> float:
    """The model's forecast, made over a folder that holds the note if there is one."""
    folder = args.home / digest([args.model, str(question), note])
    if not (kept := folder / "run.json").exists():
        (folder / "notes").mkdir(parents=True, exist_ok=True)
        (folder / "notes" / "2026-12-20-news.md").write_text(note)
        options: dict[str, Any] = {"search": f"folder:{folder / 'notes'}" if note else "none", "trials": 1}
        client = AsyncClient(folder, provider="local", model=args.model, **options)
        kept.write_text((await client.forecast(question, save=False)).model_dump_json())
    return float(json.loads(kept.read_text())["probability"])


async def score_pairs(args: argparse.Namespace) -> None:
    files = [*filter(None, [args.more]), Path(__file__).with_name("evidence_pairs.json")]
    pairs = [pair for file in files for pair in json.loads(file.read_text())][args.half == "held-out" :: 2]
    right = 0
    for question, for_yes, for_no in pairs:
        yes, no = await probability(args, question, for_yes), await probability(args, question, for_no)
        right += no < 0.5 < yes
        print(f"{'right' if no < 0.5 < yes else 'WRONG'} {yes:.0%} {no:.0%} {question}", flush=True)
    print(f"Both answers were on the right side of 50% in {right} of {len(pairs)} {args.half} pairs.")


async def resolved_markets(data: Path) -> list[Question]:
    """The priced, resolved markets that have a background, shuffled. Each is as its first round asked it."""
    found: dict[str, Question] = {}
    for due in sorted({file.due for file in FolderRounds(data).paths() if file.kind != "resolutions"}):
        with suppress(InputError):  # none of its markets has resolved
            for question in (await from_round(FolderRounds(data), str(due), "market", None, 0)).questions:
                if question.market_price is not None and question.background and str(due) >= "2025-10":
                    found.setdefault(question.text, question)
    return sorted(found.values(), key=lambda question: draw_order(question, 0))


async def score_markets(args: argparse.Namespace) -> None:
    questions = (await resolved_markets(args.data))[: args.questions]
    outcomes = [int(question.outcome == 1) for question in questions]
    forecasts = {
        "The price": [question.market_price or 0.0 for question in questions],
        "The model": [await probability(args, question.without_prior()) for question in questions],
        "The sample's share of yes": [fmean(outcomes)] * len(questions),
    }
    print(f"Brier score on {len(questions)} markets, of which {sum(outcomes)} ended yes:")
    for name, chances in forecasts.items():
        errors = [(p - outcome) ** 2 for p, outcome in zip(chances, outcomes, strict=True)]
        interval = mean_interval(errors, range(len(errors)))
        print(f"  {name:<26} {fmean(errors):.3f} (95% interval {interval.low:.3f} to {interval.high:.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("test", choices=("pairs", "markets"))
    parser.add_argument("data", type=Path, nargs="?", help="a folder of ForecastBench's rounds")
    parser.add_argument("--home", type=Path, required=True, help="where the results are kept")
    parser.add_argument("--model", help="a hub name or a path; by default the embedded model")
    parser.add_argument("--half", choices=("held-out", "tuning"), default="held-out")
    parser.add_argument("--more", type=Path, help="a file of further pairs, which go first")
    parser.add_argument("--questions", type=int, default=100)
    args = parser.parse_args()
    if args.test == "markets" and not args.data:
        parser.error("markets needs DATA")
    asyncio.run(score_pairs(args) if args.test == "pairs" else score_markets(args))


if __name__ == "__main__":
    main()
