"""Ensembles and cascades, replayed from recorded trials through the forecaster, and a batch that loses a vendor."""

import argparse
import asyncio
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.recorded import Row, brier_index, by_question, load
from llmforecast import Provider, Question, QuotaError, Reply, Request, Target, TransientError, Usage
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.services import Services
from llmforecast.client.clients import CommandClient
from llmforecast.common.errors import LostReplyError, UnreachableError
from llmforecast.core.events import ignore
from llmforecast.core.run import RunHead
from llmforecast.jobs.matching import Job
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import Scope, scoped
from llmforecast.spending import Budget, WorkPool
from llmforecast.store.runs import RunStore
from llmforecast.testing import belief

PRICES = {
    "gemini-pro": 0.171,
    "gemini-flash": 0.066,
    "kimi": 0.043,
}  # a trial: recorded tokens at list prices
MAX_LOSS, MAX_SHARE = 0.15, 0.30
PRO, FLASH, KIMI = PRICES
SETUPS: dict[str, dict[str, Any]] = {
    "Five Pro": {"ensemble": [PRO]},
    "Five Flash": {"ensemble": [FLASH]},
    "Five Kimi": {"ensemble": [KIMI]},
    "Pro, Flash, Kimi in turn": {"ensemble": [PRO, FLASH, KIMI]},
    "Pro on auto": {"ensemble": [PRO], "trials": "auto"},
    "Flash, escalating to Pro": {"ensemble": [FLASH], "escalate": [PRO]},
}
FAULTS = (QuotaError, TransientError, UnreachableError, LostReplyError)


class Replay(Provider):
    """Gives a question's recorded trials in order. After `fails_after` calls it raises `fault`."""

    def __init__(self, model: str, questions: Sequence[Sequence[Row]]) -> None:
        self.name, self.model, self.billed = "replay", model, 0.0
        self._questions, self._asked = questions, Counter[int]()
        self.fault: type[Exception] | None = None
        self.fails_after = 0

    def price(self, model: str, usage: Usage) -> float:
        return PRICES[self.model]

    async def step(self, request: Request) -> Reply:
        await asyncio.sleep(0)
        if self.fault and self._asked.total() >= self.fails_after:
            self.billed += PRICES[self.model] * (self.fault is LostReplyError)
            raise self.fault("The vendor has failed.")
        number = int(re.findall(r"Recorded (\d+)", request.messages[0].text)[0])
        said = [row.trials[self._asked[number] % len(row.trials)] for row in self._questions[number]]
        self._asked[number] += 1
        self.billed += PRICES[self.model]
        return Reply(json.dumps(belief(said)), Usage(input_tokens=1, cost_usd=PRICES[self.model]))

    async def complete(self, request: Request) -> Reply:
        return Reply("A briefing.", Usage(input_tokens=1, cost_usd=0.0))


def shared_questions(data: Path, suffix: str) -> dict[str, list[list[Row]]]:
    """By model, the questions of the rows that every model answered, in one order."""
    files = {
        m: {(r.question, r.resolved_on): r for r in load(data / "trials" / f"{m}-{suffix}.jsonl")}
        for m in PRICES
    }
    keys = sorted(set.intersection(*map(set, files.values())))
    return {model: by_question(rows[key] for key in keys) for model, rows in files.items()}


def question(number: int, rows: Sequence[Row]) -> Question:
    targets = tuple(Target(id=str(n), label=str(row.resolved_on)) for n, row in enumerate(rows))
    return Question(text=f"Recorded {number}", targets=targets, target_kind="separate")


def config(setup: dict[str, Any], providers: dict[str, Replay]) -> Config:
    members = {
        name: [providers[m] for m in setup[name]] for name in ("ensemble", "escalate") if name in setup
    }
    return Config.of(**setup | members, search="none", max_steps=1, library=False)


async def replay(
    setup: dict[str, Any], recorded: dict[str, list[list[Row]]], home: Path
) -> tuple[float, float, float]:
    """The Brier Index, and a question's cost and trials."""
    questions = recorded[PRO]
    async with Services(config(setup, {m: Replay(m, own) for m, own in recorded.items()}), home) as services:
        forecaster = Forecaster(services, None, WorkPool(Limits(), budget=Budget()), brief=False)
        runs = [
            await forecaster.finish(forecaster.new_run(question(*each), "id"))
            for each in enumerate(questions)
        ]
    index = brier_index(
        [r for rows in questions for r in rows], (t.probability or 0 for r in runs for t in r.targets)
    )
    return index, fmean(run.usage.cost_usd or 0 for run in runs), fmean(len(run.trials) for run in runs)


async def under_fault(
    fault: type[Exception], cap: float, recorded: dict[str, list[list[Row]]], home: Path
) -> str:
    providers = {model: Replay(model, own) for model, own in recorded.items()}
    jobs = [Job(question(*each)) for each in enumerate(recorded[PRO][:100])]
    providers[FLASH].fault, providers[FLASH].fails_after = fault, len(jobs)  # it has two trials of each
    runs: list[RunHead] = []
    settings = config({"ensemble": [FLASH, PRO, KIMI]}, providers)
    with scoped(Scope(home)):  # so that the replayed costs stay out of the user's ledger
        runner = CommandClient(settings, Limits.of(max_cost=cap), ignore).runner(store=RunStore(home))
    await runner.run(jobs, lambda result: runs.append(result.run) if result.run else None)
    whole, told = (
        sum(r.status == "complete" for r in runs),
        sum("was down" in " ".join(r.warnings) for r in runs),
    )
    billed = sum(provider.billed for provider in providers.values())
    return f"{fault.__name__:18} {whole} of {len(jobs)} complete, {told} say so, ${billed:.2f} billed of ${cap:g}"


async def report(data: Path, home: Path) -> None:
    for suffix in ("anchored", "unanchored"):
        recorded = shared_questions(data, suffix)
        print(f"{f'{suffix}, {len(recorded[PRO])} questions':30}{'Index':>7}{'cost':>8}{'trials':>8}")
        results = {name: await replay(setup, recorded, home) for name, setup in SETUPS.items()}
        for name, (index, cost, trials) in results.items():
            print(f"  {name:28}{index:7.2f}{cost:8.3f}{trials:8.2f}")
        (best, full, _), *_, (index, cost, _) = results.values()
        print(
            f"  Cascade: loses {best - index:.2f} (target {MAX_LOSS}), for {cost / full:.0%} (target {MAX_SHARE:.0%})"
        )
    for number, (fault, cap) in enumerate([*((fault, 60) for fault in FAULTS), (LostReplyError, 40)]):
        print(await under_fault(fault, cap, recorded, home / str(number)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds trials/")
    os.environ["LLMFORECAST_RETRY_WAIT"] = "0.001"
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(report(parser.parse_args().data, Path(home)))


if __name__ == "__main__":
    main()
