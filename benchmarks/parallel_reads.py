"""How much longer a step that reads five real news pages takes than one that reads one."""

import argparse
import asyncio
import gzip
import os
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path
from statistics import median

from llmforecast import Reply, Request, SearchResult, run_agent
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.search import PageServer

LATENCY, REPEATS, MAX_RATIO = 2.0, 7, 1.5


class Timed(ScriptedProvider):
    """Its summaries take `LATENCY`. Its beliefs take no time, which is the harder case for the ratio."""

    asked_at: tuple[float, ...] = ()

    async def step(self, request: Request) -> Reply:
        self.asked_at += (time.perf_counter(),)
        return await super().step(request)

    async def complete(self, request: Request) -> Reply:
        await asyncio.sleep(LATENCY)
        return await super().complete(request)


def seconds_to_read(urls: list[str]) -> float:
    ids = [f"search_1_result_{n + 1}" for n in range(len(urls))]
    provider = Timed([belief(0.3, "web_search"), belief(0.3, "read_files", source_ids=ids), belief(0.3)])
    trial = run_agent(
        "Will it?", provider=provider, search=FixedSearch([SearchResult("News", u) for u in urls])
    )
    if trial.stats.n_pages != len(urls):
        raise SystemExit(f"Not every page was read, so the time means nothing. {trial.warnings}")
    return provider.asked_at[2] - provider.asked_at[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="a folder of gzipped HTML pages")
    paths = sorted(parser.parse_args().pages.rglob("*.html.gz"))[: 6 * REPEATS]
    pages = {f"/{path.stem}": gzip.decompress(path.read_bytes()).decode(errors="replace") for path in paths}
    with tempfile.TemporaryDirectory() as home, chdir(home), closing(PageServer(pages)) as site:
        os.environ.update(LLMFORECAST_HOME=home, LLMFORECAST_ALLOW_PRIVATE_URLS="1", no_proxy="127.0.0.1")
        urls = [site.url + path for path in pages]
        rounds = [
            (seconds_to_read(urls[n : n + 1]), seconds_to_read(urls[n + 1 : n + 6]))
            for n in range(0, len(urls), 6)
        ]
    one, five = (median(side) for side in zip(*rounds, strict=True))
    print(f"One page {one:.2f} s, five {five:.2f} s: ratio {five / one:.2f}, target at most {MAX_RATIO}")
    print(f"The first round, which starts the readers: {rounds[0][0]:.2f} s and {rounds[0][1]:.2f} s")


if __name__ == "__main__":
    main()
