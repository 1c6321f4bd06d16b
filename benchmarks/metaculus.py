"""What is lost between a pooled distribution and the CDF that the bot posts, on recorded flu forecasts."""

import argparse
import json
import math
import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.quantities import BINS, Case, baseline, cases, pool
from llmforecast.client.clients import CommandClient
from llmforecast.client.markets import enter_tournament, tournament_entries
from llmforecast.common.tasks import run_sync
from llmforecast.core.events import ignore
from llmforecast.providers.base import Request
from llmforecast.settings.config import Config, Limits
from llmforecast.sources.metaculus import Metaculus, Scale
from llmforecast.testing import ScriptedProvider, belief
from tests.servers.metaculus import TOKEN, MetaculusServer, question


def log_range(case: Case) -> tuple[float, float]:
    typical = dict(zip(case.levels, np.median(case.everyone, axis=0).tolist(), strict=True))
    half = 3 * (typical[0.95] - typical[0.05])
    return typical[0.5] - half, typical[0.5] + half


def pooled_score(case: Case) -> float:
    low, high = log_range(case)
    cdf = np.array([*map(pool(case.answers()).below, np.linspace(low, high, BINS + 1))])
    return baseline(cdf, (case.outcome - low) / (high - low))


def posted_cdfs(flu: list[Case], ranges: list[tuple[float, float]], home: Path) -> dict[int, list[float]]:
    """The model answers in counts, and the site's scale has its zero point at -1, which is the same log scale."""
    asked = Counter[int]()

    def answer(request: Request) -> str:
        number = int(re.findall(r"Question (\d+)", request.messages[0].text)[0])
        counts = np.expm1(np.sort(flu[number].trials[asked[number]])).round().tolist()
        asked[number] += 1
        return json.dumps(belief({100 * p: v for p, v in zip(flu[number].levels, counts, strict=True)}))

    posts = [
        {"id": n + 1, "question": question(n, "numeric", (*ends, -1), (True, True))}
        for n, ends in enumerate(ranges)
    ]
    site = MetaculusServer(posts, page=100)
    os.environ.update(METACULUS_TOKEN=TOKEN, LLMFORECAST_METACULUS_URL=site.url)
    Metaculus.seconds_between_calls = 0.0
    config = Config.of(provider=ScriptedProvider(answer), search="none", max_steps=1)
    client = CommandClient(config, Limits(), ignore)
    client.home = home
    entries = run_sync(tournament_entries(client, ["cup"], update=False))
    run_sync(enter_tournament(client, entries, publish=True))
    site.close()
    return {item["question"]: item["continuous_cdf"] for item in site.forecasts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds numeric/")
    flu = [case for name, case in cases(parser.parse_args().data / "numeric") if "flu" in name]
    ranges = [(math.expm1(low), math.expm1(high)) for low, high in map(log_range, flu)]
    with tempfile.TemporaryDirectory() as home:
        posted = posted_cdfs(flu, ranges, Path(home))
    scales = [Scale(low=low, high=high, zero_point=-1, open_low=True, open_high=True) for low, high in ranges]
    sent = fmean(scales[n].baseline(cdf, round(math.expm1(flu[n].outcome))) for n, cdf in posted.items())
    pooled = fmean(map(pooled_score, flu))
    print(f"{len(posted)} of {len(flu)} accepted. Posted {sent:.1f}, pooled {pooled:.1f} (target: within 1)")


if __name__ == "__main__":
    main()
