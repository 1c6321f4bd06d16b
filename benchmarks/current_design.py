"""ForecastBench's design since October 2026: the new families walking forward, and the rules for markets."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks import recorded
from llmforecast.bench.run_round import MAX_PRICE, MIN_PRICE
from llmforecast.core.probability import logit_mean, with_price
from llmforecast.stats.bootstrap import mean_interval
from llmforecast.stats.scores import brier_index

FAMILIES = {"flight_": "Flights", "amazon_": "Amazon", "walmart_": "Walmart", "ECB_": "ECB"}
PAIRS = "Stock pairs"


def family(row: dict) -> str:
    return next((name for start, name in FAMILIES.items() if row["id"].startswith(start)), PAIRS)


def write_rounds(rows: list[dict], texts: dict[str, str], folder: Path) -> list[Path]:
    """Rounds made from outcomes. Each question has the text of a sample of its family, and no frozen value."""
    folder.mkdir()
    for due in {row["forecast_due_date"] for row in rows}:
        own, questions = [row for row in rows if row["forecast_due_date"] == due], {}
        for row in own:
            asked = {"id": row["id"], "source": row["source"], "question": texts[family(row)]}
            questions.setdefault(row["id"], asked | {"resolution_dates": []})
            questions[row["id"]]["resolution_dates"].append(row["resolution_date"])
        parts = {
            "-llm": {"questions": list(questions.values())},
            "_resolution_set": {"resolutions": [row | {"resolved": True} for row in own]},
        }
        for suffix, part in parts.items():
            (folder / f"{due}{suffix}.json").write_text(json.dumps({"forecast_due_date": due} | part))
    return sorted(folder.glob("*-llm.json"))


def errors(rows: list[dict], texts: dict[str, str], older: Path | None) -> list[float]:
    """Each row's squared error. With no `older` rounds there is no library at all."""
    with tempfile.TemporaryDirectory() as name:
        home, found = Path(name), {}
        env = os.environ | {"LLMFORECAST_HOME": name}

        def command(*args: object) -> None:
            line = [sys.executable, "-m", "llmforecast", *map(str, args)]
            if (done := subprocess.run(line, env=env, capture_output=True, text=True)).returncode:
                raise SystemExit(done.stderr)

        sets = write_rounds(rows, texts, home / "rounds")
        for folder in (older, home / "rounds") if older else ():
            command("library", "sync", "--from", folder)
        for path in sets:
            command("bench", "run", path, "--provider", "none", "--offline", "--out", home / "out.json")
            for row in json.loads((home / "out.json").read_text(encoding="utf-8"))["forecasts"]:
                found[path.name[:10], row["id"], row["resolution_date"]] = row["forecast"]
    return [
        (found[r["forecast_due_date"], r["id"], r["resolution_date"]] - r["resolved_to"]) ** 2 for r in rows
    ]


def gain(new: Sequence[float], old: Sequence[float], clusters: Sequence[str]) -> str:
    """The gain in Brier Index, with a 95% interval from resampling clusters of paired differences."""
    change = mean_interval([a - b for a, b in zip(new, old, strict=True)], clusters)
    base = fmean(old)
    mean, low, high = (
        brier_index(max(base + each, 0)) - brier_index(base)
        for each in (change.mean, change.high, change.low)
    )
    return f"{mean:+.2f} ({low:+.2f} to {high:+.2f})"


def show_families(data: Path) -> None:
    older = data / "forecastbench"
    autumn = older / "autumn-2026"
    rows = list(map(json.loads, (autumn / "outcomes-new-families.jsonl").read_bytes().splitlines()))
    samples = (
        q for path in sorted(autumn.glob("*-llm.json")) for q in json.loads(path.read_bytes())["questions"]
    )
    sources = {row["source"] for row in rows}
    texts = {family(q): q["question"] for q in samples if q["source"] in sources}
    columns = {"always 50%": [0.25] * len(rows)}
    baseline = "always 50%"
    columns["unseen"] = errors([row | {"source": "unseen"} for row in rows], texts, older)
    columns["no library"] = errors(rows, texts, None)
    columns["now"] = errors(rows, texts, older)
    print(
        f"{'Brier Index':12}{'rows':>6}"
        + "".join(f"{name:>12}" for name in columns)
        + f"  now less {baseline}"
    )
    for name in (*FAMILIES.values(), PAIRS, "All"):
        chosen = [n for n, row in enumerate(rows) if name in (family(row), "All")]
        own = {title: [column[n] for n in chosen] for title, column in columns.items()}
        scores = "".join(f"{brier_index(fmean(column)):12.2f}" for column in own.values())
        print(
            f"{name:12}{len(chosen):6}{scores}  {gain(own['now'], own[baseline], [rows[n]['id'] for n in chosen])}"
        )


def show_markets(data: Path) -> None:
    for path in sorted((data / "trials").glob("*.jsonl")):
        rows = [row for row in recorded.load(path) if row.is_market and row.prior is not None]
        prices, agent = [row.prior for row in rows], [logit_mean(row.trials) for row in rows]
        blend = [with_price(p, None, price) for p, price in zip(agent, prices, strict=True)]
        asked = [MIN_PRICE <= price <= MAX_PRICE for price in prices]
        default = [p if ask else price for p, price, ask in zip(blend, prices, asked, strict=True)]
        columns = {
            name: [(p - row.outcome) ** 2 for p, row in zip(column, rows, strict=True)]
            for name, column in {"price": prices, "agent": agent, "blend": blend, "default": default}.items()
        }
        markets = [row.question.split("/", 1)[-1] for row in rows]  # a market recurs in several rounds
        print(f"{path.stem}: {len(rows)} rows, {1 - fmean(asked):.0%} skipped")
        print(
            "  " + ", ".join(f"{name} {brier_index(fmean(column)):.2f}" for name, column in columns.items())
        )
        for new, old in (
            ("agent", "price"),
            ("blend", "price"),
            ("default", "price"),
            ("default", "agent"),
            ("default", "blend"),
        ):
            print(f"  {new} less {old}: {gain(columns[new], columns[old], markets)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds forecastbench/ and trials/")
    parser.add_argument("--only", choices=("families", "markets"))
    args = parser.parse_args()
    if args.only != "markets":
        show_families(args.data)
    if args.only != "families":
        show_markets(args.data)


if __name__ == "__main__":
    main()
