"""A round sampled from the published ones, and the rule for pairs against the published combination rows."""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from datetime import date
from pathlib import Path

from llmforecast.bench.bank.files import Bank
from llmforecast.bench.bank.resolve import RowState, pair_state
from llmforecast.bench.bank.sample import SampleOptions, sample
from llmforecast.bench.bank.update import import_rounds
from llmforecast.report.bench import show_sampled
from llmforecast.sources.forecastbench import ResolutionRow, read_question_set, read_resolution_set
from llmforecast.sources.forecastbench_rounds import FolderRounds

DUE = date(2026, 5, 10)
TOLERANCE = 1e-9


def compare_pairs(folder: Path, year: int) -> Counter[str]:
    """Each combination row is worked out from its parts' rows in the same file, and compared with its own."""
    found: Counter[str] = Counter()
    for file, path in FolderRounds(folder).paths().items():
        if file.kind != "resolutions" or file.due.year != year:
            continue
        rows = read_resolution_set(path).resolutions
        singles = {
            _key(row, row.id): RowState(row.resolved_to, row.resolved, row.resolution_date)
            for row in rows
            if not row.is_pair and row.resolved_to is not None
        }
        pairs = [row for row in rows if row.is_pair]
        found["sets"] += bool(pairs)
        for row in pairs:
            parts = [singles.get(_key(row, name), "waiting") for name in row.id]
            found.update(_compared(row, parts))
    return found


def _key(row: ResolutionRow, name: object) -> tuple[object, ...]:
    return row.source, name, None if row.is_market else row.resolution_date


def _compared(row: ResolutionRow, parts: list) -> list[str]:
    state = pair_state(parts, row.direction)
    if not isinstance(state, RowState) or row.resolved_to is None:
        return ["rows", "without a value"]
    facts = {
        "rows": True,
        "value": abs(state.value - row.resolved_to) <= TOLERANCE,
        "flag": state.resolved == row.resolved,
        "date": state.day == row.resolution_date,
        "market rows": row.is_market,
        "unresolved": not row.resolved,
        "resolved by one part": row.resolved
        and not all(isinstance(p, RowState) and p.resolved for p in parts),
        "parts of different dates": len({p.day for p in parts if isinstance(p, RowState)}) > 1,
    }
    return [name for name, holds in facts.items() if holds]


def show_samples(folder: Path, scratch: Path) -> None:
    bank = Bank(scratch / "bank")
    imported = import_rounds(bank, folder)
    print(f"Imported {sum(source.questions for source in imported.sources):,} questions.")
    recipes = {"default": SampleOptions(1), "unresolvable": SampleOptions(1, allow_unresolvable=True)}
    for name, recipe in (
        recipes | {"combos": SampleOptions(1, combos=True, allow_unresolvable=True)}
    ).items():
        done, again = (sample(bank, DUE, recipe, scratch / f"{name}-{n}") for n in (1, 2))
        llm, human = (read_question_set(path).questions for path in (done.llm, done.human))
        same = (done.llm.read_bytes(), done.human.read_bytes()) == (
            again.llm.read_bytes(),
            again.human.read_bytes(),
        )
        print(f"\n{recipe}")
        show_sampled(done)
        print(f"Markets: {sum(i.is_market for i in llm)} and {sum(i.is_market for i in human)}.", end=" ")
        print(f"A subset: {set(human) <= set(llm)}. The same twice: {same}.")
        frozen = sorted(item.frozen_on for item in llm)
        print(f"Frozen from {frozen[0]} to {frozen[-1]}, median {frozen[len(frozen) // 2]}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds forecastbench/")
    folder = parser.parse_args().data / "forecastbench"
    with tempfile.TemporaryDirectory() as scratch:
        show_samples(folder, Path(scratch))
    for year in (2025, 2024):
        found = compare_pairs(folder, year)
        print(f"\nCombination rows of {year}: " + "; ".join(f"{name} {n:,}" for name, n in found.items()))


if __name__ == "__main__":
    main()
