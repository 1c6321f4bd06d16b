"""A tournament bot's fortnight against the stand-in site, on a simulated clock.

Sixty questions are each open for 90 minutes. Jobs start as the workflow's do: the schedule is delivered every 2 to
6.5 hours, and one start waits while a job runs. Each job is a process, and some are killed in a call or after a write.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from llmforecast.cli import main as command_line
from llmforecast.cli import markets
from llmforecast.common import clock
from llmforecast.sources.metaculus import Metaculus
from llmforecast.store.spend import spending
from llmforecast.testing import belief
from tests.servers.metaculus import TOKEN, MetaculusServer, question
from tests.servers.models import ChatServer

START, DAYS, QUESTIONS = datetime(2030, 1, 7, tzinfo=UTC), 14, 60
HOPELESS, WITH_OPTIONS = 101, 102  # both are open throughout
KILLED_AT_QUESTIONS = {5: "call", 15: "forecast", 25: "create", 35: "call", 45: "forecast"}
SETUP = timedelta(minutes=10)  # between two jobs
DOLLARS_PER_MILLION = 50


def set_time(file: Path, moment: datetime) -> None:
    draft = file.with_suffix(".new")
    draft.write_text(moment.isoformat())
    draft.replace(file)


def use_clock(file: Path) -> None:
    clock.now = lambda: datetime.fromisoformat(file.read_text())


def job(file: Path, span: str) -> int:
    use_clock(file)
    markets.sleep = lambda seconds: set_time(file, clock.now() + timedelta(seconds=seconds))
    Metaculus.seconds_between_calls = 0.0
    return command_line.run(["metaculus", "run", "--tournament", "cup", "--publish", "--for", span])


class Season:
    """The site, the model, and the faults that strike the job under way."""

    def __init__(self, rng: random.Random) -> None:
        asked = [
            question(HOPELESS),
            question(WITH_OPTIONS, "multiple_choice", options=["Elm", "Oak", "Other"]),
        ]
        for number in range(1, QUESTIONS + 1):
            opens = START + timedelta(days=rng.uniform(0, DAYS - 0.1))
            closes = opens + timedelta(minutes=90)
            asked.append(
                question(number, open_time=opens.isoformat(), scheduled_close_time=closes.isoformat())
            )
        self.site = MetaculusServer([{"id": q["id"], "question": q} for q in asked], page=100)
        self.site.after, self.model = self.after, ChatServer("deepseek", self.reply)
        self.kills, self.process = dict(KILLED_AT_QUESTIONS), None

    def kill_at(self, number: int, moment: str) -> None:
        if self.kills.get(number) == moment:
            del self.kills[number]
            self.process.kill()

    def reply(self, call) -> str:
        told = call.messages[0][1]
        for number in list(self.kills):
            if f"Question {number}?" in told:
                self.kill_at(number, "call")
        if f"Question {HOPELESS}?" in told or not call.wants_json:
            return "So it seems."
        options = len(self.site.question(WITH_OPTIONS)["options"])
        return json.dumps(belief([1 / options] * options if "Targets" in told else 0.3))

    def after(self, request) -> None:
        if request.method == "POST" and self.site.forecasts:
            self.kill_at(self.site.forecasts[-1]["question"], request.path.split("/")[-2])
        if (
            clock.now() > START + timedelta(days=3)
            and "Fir" not in self.site.question(WITH_OPTIONS)["options"]
        ):
            self.site.add_option(WITH_OPTIONS, "Fir")


def simulate(folder: Path, span: str, budget: float, seed: int) -> None:
    rng, file, settings = random.Random(seed), folder / "clock", folder / "llmforecast.toml"
    season = Season(rng)
    settings.write_text(
        f'provider = "deepseek"\nsearch = "none"\ntoken_price = "{DOLLARS_PER_MILLION},0"\nmonthly_budget = {budget}\n'
    )
    os.environ.update(
        LLMFORECAST_HOME=str(folder / "bot-home"),
        LLMFORECAST_CONFIG=str(settings),
        LLMFORECAST_METACULUS_URL=season.site.url,
        LLMFORECAST_DEEPSEEK_URL=season.model.url,
        METACULUS_TOKEN=TOKEN,
        DEEPSEEK_API_KEY=season.model.key,
    )
    set_time(file, START)
    use_clock(file)
    delivered, codes, log = START, Counter[int](), ""
    while max(delivered, clock.now()) < START + timedelta(days=DAYS):
        begun = max(delivered, clock.now())
        set_time(file, begun + SETUP)
        while delivered <= begun:
            delivered += timedelta(hours=rng.uniform(2, 6.5))
        command = [sys.executable, "-m", "benchmarks.fortnight", "--for", span, "--job", str(file)]
        season.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        log = season.process.communicate()[1]
        codes[season.process.returncode] += 1
    forecasts = Counter(item["question"] for item in season.site.forecasts)
    comments = Counter(comment["on_post"] for comment in season.site.comments)
    allowed = Counter([*range(1, QUESTIONS + 1), WITH_OPTIONS, WITH_OPTIONS])
    hopeless = sum(f"Question {HOPELESS}?" in call.messages[0][1] for call in season.model.calls)
    print(f"{codes.total()} jobs, by exit code: {dict(codes)}")
    print(f"Answered {sum(number <= QUESTIONS for number in forecasts)} of {QUESTIONS}")
    print(f"Duplicates: {(forecasts - allowed).total()} forecasts, {(comments - forecasts).total()} comments")
    print(f"Forecasts with no comment: {(forecasts - comments).total()}")
    print(f"Forecasts of the question that gained an option: {forecasts[WITH_OPTIONS]}")
    print(f"Calls for the question that always fails: {hopeless}")
    print(f"Spent ${spending(budget).spent_usd:.2f} of ${budget:.2f}. The last job ended with:")
    print(*log.splitlines()[-5:], sep="\n")
    season.site.close()
    season.model.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--for", dest="span", default="330m", help="how long a job makes passes")
    parser.add_argument("--budget", type=float, default=50, help="the monthly budget in dollars")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        sys.exit(job(args.job, args.span))
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder), args.span, args.budget, args.seed)


if __name__ == "__main__":
    main()
