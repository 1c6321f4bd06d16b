"""The real `llmforecast batch`, in a process and a home of its own, against the loopback services."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

from benchmarks.loopback import Script, serving

PROVIDERS = ("deepseek", "gemini")
OPEN_FILES = 256  # the soft limit on macOS


class Ended(NamedTuple):
    code: int
    seconds: float
    cpu_seconds: float
    peak_mb: float


@dataclass
class Batch:
    home: Path
    url: str
    flags: list[str]

    def start(self, *flags: str) -> subprocess.Popen[bytes]:
        env = os.environ | {
            "LLMFORECAST_HOME": str(self.home),
            "LLMFORECAST_MARKETS": "false",
            "LLMFORECAST_COHERENCE": "false",
            "no_proxy": "127.0.0.1",
        }
        for service in ("DEEPSEEK", "GEMINI", "TAVILY"):
            env |= {f"LLMFORECAST_{service}_URL": self.url, f"{service}_API_KEY": "loopback-key"}
        command = [sys.executable, "-m", "llmforecast", "batch", "questions.txt", "--out", "results.csv"]
        env["LLMFORECAST_MAX_COST"] = "none"  # unless a flag gives a cap
        with (self.home / "log.txt").open("w") as log:
            return subprocess.Popen(
                [*command, *self.flags, *flags],
                cwd=self.home,
                env=env,
                stdout=log,
                stderr=log,
                preexec_fn=_limit_open_files,
            )

    def run(self, *flags: str) -> Ended:
        started, process = time.perf_counter(), self.start(*flags)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Ended(process.returncode, time.perf_counter() - started, used.ru_utime + used.ru_stime, peak)

    def counts(self) -> Counter[str]:
        with build_opener(ProxyHandler({})).open(f"{self.url}/counts") as reply:
            return Counter(json.load(reply))

    def last_words(self) -> str:
        return "\n".join((self.home / "log.txt").read_text().splitlines()[-12:])


def _limit_open_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def question(number: int) -> str:
    return f"Will event {number} happen by 2030?"


@contextmanager
def batch_of(questions: int, script: Script, **flags: object) -> Iterator[Batch]:
    with tempfile.TemporaryDirectory() as folder, serving(script) as url:
        home = Path(folder)
        (home / "questions.txt").write_text("".join(f"{question(n)}\n" for n in range(questions)))
        yield Batch(home, url, [f"--{name}={value}" for name, value in flags.items()])


@contextmanager
def compiled(providers: list[str]) -> Iterator[None]:
    """Fill a bytecode cache, which an installed package has after its first use."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PYTHONDONTWRITEBYTECODE="")
        os.environ.setdefault("PYTHONPYCACHEPREFIX", cache)
        for provider in providers:
            with batch_of(1, Script(0, 2), provider=provider, search="tavily", trials=1) as batch:
                batch.run()
        yield


def load() -> str:
    return f"load {os.getloadavg()[0]:.1f}"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
