"""What `llmforecast calibrate` gains or loses on forecasts that it was not fitted on."""

from __future__ import annotations

import argparse
import io
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from datetime import date
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.recorded import Row, brier_index, load, two_round_files
from llmforecast.cli import main as cli
from llmforecast.core.probability import logit_mean
from llmforecast.settings.env import default_home

MIN_MEAN, MAX_LOSS = 69.7, 0.3
WALK_FROM = date(2025, 6, 1)
COLUMNS = ("raw", "price", "platt", "auto")


def command(*args: object) -> Any:
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = cli.run(["calibrate", *map(str, args), "--json"])
    if code:
        raise SystemExit(err.getvalue())
    return json.loads(out.getvalue())


def table(rows: Sequence[Row], hide: set[str] | None = None) -> Path:
    path = default_home() / "table.jsonl"
    path.write_text("".join(row.model_dump_json(exclude=hide) + "\n" for row in rows), encoding="utf-8")
    return path


def forecasts(method: str, known: Sequence[Row], new: Sequence[Row]) -> list[float]:
    """The probabilities of `new`, by a method that has seen only the outcomes of `known`."""
    if method in ("raw", "price"):
        return [
            row.prior if method == "price" and row.prior is not None else logit_mean(row.trials)
            for row in new
        ]
    command("--from", table(known), "--method", method)
    return command("--apply", table(new, hide={"outcome", "resolved_on"}))


def scores(splits: Sequence[tuple[Sequence[Row], Sequence[Row]]]) -> dict[str, float]:
    tested = [row for _, new in splits for row in new]
    return {
        method: brier_index(tested, [p for known, new in splits for p in forecasts(method, known, new)])
        for method in COLUMNS
    }


def across_rounds(rows: Sequence[Row]) -> dict[str, float]:
    first, second = ([row for row in rows if row.date == day] for day in sorted({row.date for row in rows}))
    return scores([(first, second), (second, first)])


def walk_forward(rows: Sequence[Row]) -> dict[str, float]:
    days = sorted({row.date for row in rows if row.date >= WALK_FROM})
    return scores(
        [([r for r in rows if r.resolved_on < day], [r for r in rows if r.date == day]) for day in days]
    )


def show(name: str, results: Sequence[dict[str, float]]) -> None:
    print(f"{name:28}" + "".join(f"{fmean(each[column] for each in results):8.2f}" for column in COLUMNS))


def verdict(claim: str, met: bool) -> None:
    print(f"{claim}: {'met' if met else 'MISSED'}")


def report(data: Path) -> None:
    print(f"{'Brier Index':28}" + "".join(f"{column:>8}" for column in COLUMNS))
    results = {path.stem: across_rounds(load(path)) for path in two_round_files(data)}
    for kind in ("anchored", "unanchored"):
        group = {name: each for name, each in results.items() if name.endswith(f"-{kind}")}
        for name, each in group.items():
            show(name, [each])
        show(f"mean, {kind}", list(group.values()))
    show("mean, all", list(results.values()))
    walked = walk_forward(load(data / "trials" / "gemini-pro-25-rounds.jsonl"))
    show("walking forward", [walked])
    mean = fmean(each["auto"] for each in results.values())
    loss = max(each["raw"] - each["auto"] for each in results.values())
    verdict(f"mean {mean:.2f}, target at least {MIN_MEAN}", mean >= MIN_MEAN)
    verdict(f"worst loss on a file {loss:.2f}, target at most {MAX_LOSS}", loss <= MAX_LOSS)
    verdict("walking forward, target not below raw", walked["auto"] >= walked["raw"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds trials/")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LLMFORECAST_HOME"] = folder
        report(parser.parse_args().data)


if __name__ == "__main__":
    main()
