"""Every command in the manual runs against stand-ins, in its page's order, and prints what the page shows.

A `text` block straight after an `sh` block is an excerpt of that block's output, in which `...` skips text. A comment
such as `<!-- a week later -->` names a method of `Reader` that does what the page's prose takes for granted.
"""

import io
import json
import re
import shlex
import webbrowser
from pathlib import Path

import pytest

from llmforecast.cli import markets
from llmforecast.net.retry import Pacer
from tests.manual import world
from tests.servers.metaculus import TOKEN
from tests.sources.forecastbench_files import write_files

PAGES = [world.ROOT / "README.md", *sorted(world.ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if "```sh" in page.read_text(encoding="utf-8")]
PARTS = re.compile(r"<!-- (.*?) -->|```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
# `.ci/run` installs a wheel and runs the tests, and tests/api/test_mcp.py starts the server as a client does.
RUN_ELSEWHERE = ("uv tool install", "uv run pytest", "claude mcp add", "llmforecast mcp")
# The kinds of run that the manual's ids stand for.
IDS = {"3f9a": "yes_no", "3f9fa75f": "yes_no", "81c2": "by_date|given|decision", "5d07": "number"}
PROVIDERS = ("deepseek", "openrouter", "openai", "gemini", "anthropic")


class Reader:
    """A new user in an empty folder, with keys in the environment."""

    def __init__(self, cli, serve, set_clock, monkeypatch):
        self.cli, self.set_clock = cli, set_clock
        self.model, self.gamma, self.repository = world.start_services(serve)
        world.write_files()
        set_clock(world.START)
        monkeypatch.delenv("LLMFORECAST_COHERENCE")
        for name, value in {"METACULUS_TOKEN": TOKEN, "COLUMNS": "110", "LLMFORECAST_HOME": "."}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(Pacer, "_ready", lambda _: 0.0)
        monkeypatch.setattr("sys.stdin", io.StringIO("\n" * 100))  # `init` gets its defaults
        monkeypatch.setattr(webbrowser, "open", bool)
        monkeypatch.setattr(markets, "sleep", lambda _: set_clock(world.days_later(1)))

    def type(self, line):
        """Run a line, and return all that it printed."""
        if line.startswith(RUN_ELSEWHERE):
            return ""
        program, *words = shlex.split(line.removeprefix("uv run --extra local "), comments=True)
        assert program == "llmforecast", line
        done = self.cli(*(_latest_run(IDS[word]) if word in IDS else word for word in words))
        assert done.code == 0, f"{line}\n{done.out}{done.err}"
        return done.out + done.err

    def a_forecast(self):
        self.type(f'llmforecast forecast "{world.QUESTIONS[0]}"')

    def a_watch_list(self):
        world.write_watch_list()

    def a_week_later(self):
        self.set_clock(world.days_later(7))
        self.model.news["crewed spacecraft"] = 0.6
        world.settle(self.gamma)

    def a_year_later(self):
        self.set_clock(world.days_later(350))

    def an_edited_prompt(self):
        world.edit_prompt()

    def the_published_rounds(self):
        write_files(Path("forecastbench-datasets"), world.published_rounds())

    def a_settled_submission(self):
        self.type("llmforecast bench run latest --trials 1 --out submissions/acme.json")
        self.repository.files |= world.published_rounds(today_settled_on="2027-01-17")

    def the_task_is_saved(self):
        page = (world.ROOT / "docs" / "self-forecasting.md").read_text(encoding="utf-8")
        Path("pushback.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])


def _latest_run(kinds):
    runs = [json.loads(path.read_text()) for path in sorted(Path("runs").glob("*.json"), key=_saved_at)]
    return [run["id"] for run in runs if re.match(kinds, run["kind"]) and not run["market"]][-1]


def _saved_at(path):
    return path.stat().st_mtime_ns


def _comparable(text):
    """The words of an output, without its bold marks, or the ids and timings that differ from run to run."""
    text = text.replace("**", "")
    return " ".join(
        re.sub(r"(?<![0-9a-z.])q?(?=\d*[a-f]|\d{8})[0-9a-f]{8,12}\b|\b\d+ s\b", "#", text).split()
    )


@pytest.fixture
def reader(cli, serve, set_clock, monkeypatch):
    return Reader(cli, serve, set_clock, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_does_what_it_shows(page, reader):
    for scene, commands, shown in PARTS.findall(page.read_text(encoding="utf-8")):
        if scene:
            getattr(reader, scene.replace(" ", "_").replace("-", "_"))()
        printed = "".join(map(reader.type, commands.splitlines()))
        excerpts = (re.escape(_comparable(excerpt)) for excerpt in shown.split("..."))
        assert re.search(".*?".join(excerpts), _comparable(printed)), f"{commands}\n{printed}"


def test_the_examples_in_help_run(reader):
    """Each runs after what it takes for granted, which is listed by the example's first words."""
    before = {
        "update watch.xlsx": lambda: (Path("watch.xlsx").unlink(missing_ok=True), reader.a_watch_list()),
        "draft": lambda: Path("watch.xlsx").unlink(missing_ok=True),
        "resolve 81c2": 'forecast "Will Artemis III launch?" --by 2027-12-31 --by 2028-12-31',
        "resolve bench_runs": reader.a_settled_submission,
        "runs export": Path("forecasts.csv").unlink,
        "postmortem": "eval accuracy --label base --limit 3",
        "eval accuracy": reader.an_edited_prompt,
        "eval compare": "eval run --label baseline --trials 1",
        "eval search": lambda: reader.gamma.events.extend(world.settled_events()),
        "bench score": lambda: world.submit_an_old_round(reader.type),
        "bench sample": "bench bank update",
        "bench bank import": reader.the_published_rounds,
    }
    reference = (world.ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    examples = re.findall(r"(?m)^ *llmforecast (.*)", reference)
    assert len(examples) > 60
    for example in examples:
        for start in [start for start in before if example.startswith(start)]:
            step = before.pop(start)
            reader.type(f"llmforecast {step}") if isinstance(step, str) else step()
        if example.startswith("resolve 81c2"):
            reader.a_year_later()
        reader.type(f"llmforecast {example}")
        reader.set_clock(world.START)
    assert not before


def test_the_readme_gives_the_costs_that_a_dry_run_does(cli, set_clock, monkeypatch):
    Path("one.txt").write_text("Will it rain?")
    costs = []
    for provider, hour in [("deepseek", "02"), *((name, "12") for name in PROVIDERS)]:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "never-sent")
        set_clock(f"2027-01-18T{hour}:00:00Z")
        plan = cli("batch", "one.txt", "--provider", provider, "--dry-run", "--json").json
        costs.append(f"${plan['estimated_cost_usd']:.2f}")
    peak, usual, *others = costs
    row = f"| {usual}, or {peak} in its peak hours | {' | '.join(others)} |"
    assert row in (world.ROOT / "README.md").read_text(encoding="utf-8")


def test_a_few_questions_get_their_scores_and_no_tables(cli):
    Path("few.csv").write_text("probability,market_price,outcome\n0.9,0.5,1\n0.3,0.4,0\n")
    assert cli("score", "--from", "few.csv").out.split("\n\n")[1:-1] == [
        "So far: Brier 0.0500 against 0.2500 for always saying 50%, on 2 questions.\n"
        "So far: Brier 0.0500 against 0.2050 for the market price, on 2 questions.\n"
        "Any good? Too few to tell. A lower Brier score is better. Resolve 18 more for a verdict."
    ]


def test_a_long_dry_run_sums_up_by_category(reader):
    lines = reader.type("llmforecast bench run latest --dry-run").splitlines()
    assert [line.split() for line in lines[:2]] == [["Category", "To", "do", "Done"], ["infer", "40", "0"]]
    assert len(lines) < 8
