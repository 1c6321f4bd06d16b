"""How long `llmforecast --help` takes, against importing the openai SDK."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from statistics import median

REPEATS = 15
MAX_RATIO = 0.5


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    program = shutil.which("llmforecast", path=sysconfig.get_path("scripts"))
    if program is None:
        raise SystemExit("llmforecast is not installed for this Python: run the script with `uv run`.")
    commands = {
        "llmforecast --help": [program, "--help"],
        'python -c "import openai"': [sys.executable, "-c", "import openai"],
    }
    with tempfile.TemporaryDirectory() as cache:
        # Without a bytecode cache the SDK is compiled at every import, which flatters the ratio.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=cache)
        for command in commands.values():
            seconds(command)
        # Taking turns spreads any other load on the machine over both.
        rounds = [[seconds(command) for command in commands.values()] for _ in range(REPEATS)]
    columns = list(zip(*rounds, strict=True))
    for name, times in zip(commands, columns, strict=True):
        print(f"{name:27}median {median(times):.3f} s, from {min(times):.3f} to {max(times):.3f}")
    ratio = median(columns[0]) / median(columns[1])
    print(f"ratio {ratio:.2f}, target at most {MAX_RATIO}: {'met' if ratio <= MAX_RATIO else 'MISSED'}")


if __name__ == "__main__":
    main()
