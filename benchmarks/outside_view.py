"""The outside view, walking forward over ForecastBench's rounds."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

from benchmarks import calibration, recorded
from benchmarks.calibration import verdict
from llmforecast.core.probability import logit_mean
from llmforecast.library.outside_view import OutsideView
from llmforecast.library.store import LAGS, Library, known_on
from llmforecast.sources.forecastbench import read_question_set, read_resolution_set
from llmforecast.sources.forecastbench_rounds import FolderRounds, RoundFile
from llmforecast.stats.bootstrap import mean_interval
from llmforecast.stats.scores import brier_index

TARGET, MAX_SECONDS = 60.0, 10
LAST_CHOSEN_ON = date(2026, 3, 1)
PARTS = ("walk", "invariance", "lags", "prior")

Files = dict[RoundFile, Path]
Slot = tuple[date, str, str, date]  # due date, source, id, resolution date


def command(home: Path, *args: object) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "llmforecast", *map(str, args)],
        env=os.environ | {"LLMFORECAST_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(done.stderr)


def submission(home: Path, questions: Path) -> list[dict]:
    out = home / f"for-{questions.name}"
    command(home, "bench", "run", questions, "--provider", "none", "--offline", "--out", out)
    return json.loads(out.read_text(encoding="utf-8"))["forecasts"]


def full_rounds(files: Files) -> dict[date, Path]:
    return dict(sorted((file.due, path) for file, path in files.items() if file.kind == "llm"))


def dataset_outcomes(files: Files) -> dict[Slot, int]:
    return {
        (due, row.source, str(row.id), row.resolution_date): row.outcome
        for due in full_rounds(files)
        if (path := files.get(RoundFile(due, "resolutions")))
        for row in read_resolution_set(path).resolutions
        if not row.is_market and not row.is_pair and row.outcome is not None
    }


def show_walk(forecasts: dict[Slot, float], outcomes: dict[Slot, int]) -> None:
    errors = {slot: (forecasts[slot] - outcome) ** 2 for slot, outcome in outcomes.items()}
    sources = sorted({slot[1] for slot in errors})
    groups = {str(due): [s for s in errors if s[0] == due] for due in sorted({slot[0] for slot in errors})}
    groups["chosen on"] = [slot for slot in errors if slot[0] <= LAST_CHOSEN_ON]
    groups["held out"] = [slot for slot in errors if slot[0] > LAST_CHOSEN_ON]
    groups["all"] = list(errors)
    print(f"{'Brier Index':12}{'rows':>7}{'all':>8}" + "".join(f"{source:>11}" for source in sources))
    for name, slots in groups.items():
        if slots:
            each = (brier_index(fmean(errors[s] for s in slots if s[1] == source)) for source in sources)
            whole = brier_index(fmean(errors[slot] for slot in slots))
            print(f"{name:12}{len(slots):7}{whole:8.2f}" + "".join(f"{index:11.2f}" for index in each))
    spread = mean_interval(list(errors.values()), (slot[0] for slot in errors))
    if spread.low is not None and spread.high is not None:
        print(f"95% interval, by round: {brier_index(spread.high):.1f} to {brier_index(spread.low):.1f}")
    verdict(f"{brier_index(spread.mean):.2f}, target at least {TARGET}", brier_index(spread.mean) >= TARGET)


def blind_copy(files: Files, due: date, folder: Path) -> None:
    """The files without later rounds, and with every outcome on or after `due` flipped."""
    folder.mkdir(exist_ok=True)
    for file, path in files.items():
        if file.due <= due:
            document = json.loads(path.read_bytes())
            for row in document.get("resolutions", ()):
                if row["resolution_date"] >= str(due) and isinstance(row["resolved_to"], int | float):
                    row["resolved_to"] = 1 - row["resolved_to"]
            (folder / file.name).write_text(json.dumps(document), encoding="utf-8")


def show_invariance(files: Files, submissions: dict[date, list[dict]], home: Path) -> None:
    home.mkdir()
    changed = 0
    for due, path in full_rounds(files).items():  # oldest first, so the library never holds a later round
        blind_copy(files, due, home / "rounds")
        command(home, "library", "sync", "--from", home / "rounds")
        changed += sum(a != b for a, b in zip(submission(home, path), submissions[due], strict=True))
    total = sum(map(len, submissions.values()))
    verdict(f"{changed} of {total} forecasts change when the future is deleted and flipped", not changed)


def estimates(library: Library | None, files: Files) -> Iterator[tuple[Slot, float]]:
    for due, path in full_rounds(files).items():
        items = [item for item in read_question_set(path).questions if not item.is_pair]
        view = OutsideView(library, due, items)
        for item in items:
            for day, estimate in view.estimate(item).items():
                if day:
                    yield (due, item.source, str(item.id), day), estimate.probability


def show_lags(files: Files, outcomes: dict[Slot, int], home: Path) -> None:
    def show(name: str, library: Library | None) -> None:
        errors = [(p - outcomes[slot]) ** 2 for slot, p in estimates(library, files) if slot in outcomes]
        print(f"{name:20}{brier_index(fmean(errors)):8.2f}")

    for days in (0, 30):
        with patch.dict(LAGS, dict.fromkeys(LAGS, days)), Library(home / "library.sqlite") as library:
            show(f"every lag {days} days", library)
    show("no library", None)


def with_prior(rows: Iterable[recorded.Row], forecasts: dict[Slot, float]) -> list[recorded.Row]:
    """The dataset rows of the full rounds, with the outside view as their prior."""
    slots = ((row, (row.date, row.category, row.question.split("/", 2)[2], row.resolved_on)) for row in rows)
    return [row.model_copy(update={"prior": forecasts[slot]}) for row, slot in slots if slot in forecasts]


def prior_scores(splits: Sequence[tuple[list[recorded.Row], list[recorded.Row]]]) -> list[float]:
    def bare(rows: list[recorded.Row]) -> list[recorded.Row]:
        return [row.model_copy(update={"prior": None}) for row in rows]

    tested = [row for _, new in splits for row in new]
    columns = (
        [logit_mean(row.trials) for row in tested],
        [row.prior for row in tested],
        [p for known, new in splits for p in calibration.forecasts("auto", bare(known), bare(new))],
        [p for known, new in splits for p in calibration.forecasts("auto", known, new)],
    )
    return [len(tested), *(recorded.brier_index(tested, column) for column in columns)]


def show_prior(data: Path, forecasts: dict[Slot, float]) -> None:
    results = {}
    for path in recorded.two_round_files(data):
        rows = with_prior(recorded.load(path), forecasts)
        first, second = ([r for r in rows if r.date == day] for day in sorted({r.date for r in rows}))
        results[path.stem] = prior_scores([(first, second), (second, first)])
    results["mean"] = [fmean(column) for column in zip(*results.values(), strict=True)]
    rows = with_prior(recorded.load(data / "trials" / "gemini-pro-25-rounds.jsonl"), forecasts)
    splits = [
        ([r for r in rows if known_on(r.category, r.resolved_on) < day], [r for r in rows if r.date == day])
        for day in sorted({row.date for row in rows})
    ]
    results["walking forward"] = prior_scores([(known, new) for known, new in splits if known])
    names = ("rows", "trials", "outside", "calibrated", "with prior")
    print(f"{'Dataset Brier Index':26}" + "".join(f"{name:>12}" for name in names))
    for name, (n, *scores) in results.items():
        print(f"{name:26}{n:12.0f}" + "".join(f"{score:12.2f}" for score in scores))


def report(data: Path, parts: Sequence[str], home: Path) -> None:
    files = FolderRounds(data / "forecastbench").paths()
    command(home, "library", "sync", "--from", data / "forecastbench")
    submissions, seconds, busy = {}, [], []
    for due, path in full_rounds(files).items():
        started, used = time.perf_counter(), sum(os.times()[2:4])
        submissions[due] = submission(home, path)
        seconds.append(time.perf_counter() - started)
        busy.append(sum(os.times()[2:4]) - used)
    forecasts = {
        (due, row["source"], str(row["id"]), date.fromisoformat(row["resolution_date"])): row["forecast"]
        for due, rows in submissions.items()
        for row in rows
        if row["resolution_date"]
    }
    outcomes = dataset_outcomes(files)
    if "walk" in parts:
        show_walk(forecasts, outcomes)
        took = f"a round takes {median(seconds):.1f} s, and {max(seconds):.1f} s at most"
        print(f"processor time of a round: {median(busy):.1f} s, and {max(busy):.1f} s at most")
        verdict(f"{took}, target under {MAX_SECONDS} s", max(seconds) < MAX_SECONDS)
    if "lags" in parts:
        show_lags(files, outcomes, home)
    if "prior" in parts:
        show_prior(data, forecasts)
    if "invariance" in parts:
        show_invariance(files, submissions, home / "blind")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds forecastbench/ and trials/")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part; may be repeated")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LLMFORECAST_HOME"] = folder
        report(args.data, args.only or PARTS, Path(folder))


if __name__ == "__main__":
    main()
