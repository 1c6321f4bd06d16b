"""How the track record and its linked pages grow with the number of runs: time to write, size, and time to show."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.report.chromium import CHROMIUM, measure
from tests.report.samples import made_up_record, trial

REPEATS = 3
_TIMES = """
const clock = view.performance;
page.documentElement.scrollHeight;
const shown = clock.now();
[...page.querySelectorAll("#list th button")].find(head => head.textContent == "Brier").click();
page.documentElement.scrollHeight;
return [shown / 1000, (clock.now() - shown) / 1000];
"""


def save_runs(folder: Path, runs: int) -> None:
    trials = [trial(0.4, 0.3, 0.35, 0.3, 0.25, 0.22)] * 5
    folder.mkdir()
    for number in range(runs):
        record = made_up_record(number) | {"trials": trials}
        (folder / f"run-{record['id']}.json").write_text(json.dumps(record, indent=2), encoding="utf-8")


def write_page(home: Path) -> tuple[float, Path]:
    command, started = [sys.executable, "-m", "llmforecast", "report", "--json"], time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | {"LLMFORECAST_HOME": str(home)}, capture_output=True, check=True
    )
    return time.perf_counter() - started, Path(json.loads(done.stdout)["path"])


def write_page_after_an_edit(home: Path) -> tuple[float, Path]:
    next(home.glob("runs/*.json")).touch()
    return write_page(home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[50, 5000])
    sizes = parser.parse_args().runs
    if CHROMIUM is None:
        raise SystemExit("No Chromium is on PATH: install it.")
    print("| Runs | Run files | First report | Later report | Page | Linked pages | Shown | Sorted |")
    print("| --- " * 8 + "|")
    for runs in sizes:
        with tempfile.TemporaryDirectory() as folder:
            home = Path(folder)
            save_runs(home / "runs", runs)
            stored = sum(path.stat().st_size for path in home.glob("runs/*"))
            first, _ = write_page(home)
            linked = sum(path.stat().st_size for path in home.glob("reports/*/*"))
            seconds, paths = zip(*(write_page_after_an_edit(home) for _ in range(REPEATS)), strict=True)
            page = paths[0].read_text(encoding="utf-8")
        times = [measure({"page": page}, _TIMES, 1100)["page"] for _ in range(REPEATS)]
        shown, ordered = map(median, zip(*times, strict=True))
        print(
            f"| {runs:,} | {stored / 1e6:.0f} MB | {first:.1f} s | {median(seconds):.1f} s "
            f"| {len(page.encode()) / 1e6:.2f} MB | {linked / 1e6:.0f} MB | {shown:.2f} s | {ordered:.2f} s |"
        )
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
