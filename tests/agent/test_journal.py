"""A forecast that is cut short goes on from its last paid call."""

import asyncio
import itertools
import json
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from datetime import UTC, datetime

import pytest

from llmforecast import Page, Question, QuotaError, Reply, SearchResult, ServiceError, Usage
from llmforecast.client.clients import CommandClient
from llmforecast.core.events import Notice
from llmforecast.jobs.matching import Job
from llmforecast.settings.config import Config, Limits
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.cli.conftest import deepseek, gemini  # noqa: F401
from tests.servers.search import TavilyServer

EARLY = datetime(2025, 5, 1, tzinfo=UTC)
IDS = [f"search_1_result_{n}" for n in (1, 2, 3)]
SEARCH, DONE = belief(0.3, "web_search"), belief(0.6)


class Killed(BaseException):
    pass


class Archive(FixedSearch):
    offline = True

    def __init__(self):
        super().__init__(
            [SearchResult(f"T{n}", f"https://a.example/{n}", f"Snippet {n}", EARLY) for n in range(4)]
        )

    async def read(self, url, before):
        return Page(url, "T", f"The whole of {url}.", EARLY)


def batch(provider, question=None, events=None, **settings):
    """The run of a batch of one."""
    config = Config.of(**{"provider": provider, "search": Archive(), "trials": 1} | settings)
    jobs = [Job(question or Question(text="Will Red win?"))]
    results, client = [], CommandClient(config, Limits(), (events if events is not None else []).append)
    asyncio.run(client.runner().run(jobs, results.append))
    return results[0].run if results else None


class Researcher(ScriptedProvider):
    """Makes every kind of model call, and dies on the `fatal`th, with no chance to save."""

    def __init__(self, answered, fatal=None):
        super().__init__(self._step, self._completion)
        self.answered, self._calls, self._fatal = answered, itertools.count(), fatal

    def _count(self, request):
        if self._fatal is not None and next(self._calls) >= self._fatal:
            raise Killed
        self.answered.append((request.system, request.messages, request.max_output_tokens))

    def _step(self, request):
        self._count(request)
        turn = len(request.messages) // 2
        if turn == 2 and request.max_output_tokens == 8192:
            return Reply("{", Usage(output_tokens=9), truncated=True)
        line = [
            SEARCH,
            "junk",
            belief(0.4, "read_files", source_ids=IDS),
            belief(0.4, "web_search", "more"),
            DONE,
        ][turn]
        return Reply(json.dumps(line), Usage(input_tokens=50, output_tokens=5), native={"signature": [turn]})

    def _completion(self, request):
        self._count(request)
        items = re.findall(r"(item_\d+):\n(.*?)</untrusted>", request.messages[0].text, re.DOTALL)
        return {name: "leak" if "Snippet 3" in text else "clean" for name, text in items} or "An extract."


def test_a_kill_at_any_call_repeats_no_other(home, monkeypatch):
    question = Question(text="Will Red win?", as_of="2025-06-01")

    def essence(run):
        record = run.model_dump(mode="json", exclude={"created_at", "id"})
        return re.sub(r'"seconds": [\d.]+', "", json.dumps(record))

    whole = batch(Researcher(expected := []), question, keep_evidence=True)
    assert (len(expected), whole.dropped, whole.trials[0].stats.n_pages) == (15, {"screened out": 1}, 3)
    for fatal in range(len(expected)):
        monkeypatch.setenv("LLMFORECAST_HOME", str(home / str(fatal)))
        answered = []
        with pytest.raises(Killed):
            batch(Researcher(answered, fatal), question, keep_evidence=True)
        run = batch(Researcher(answered), question, keep_evidence=True)
        assert (Counter(map(repr, answered)), essence(run)) == (
            Counter(map(repr, expected)),
            essence(whole),
        ), fatal
        (evidence,) = (home / str(fatal)).glob("runs/evidence/*.json")
        assert len(json.loads(evidence.read_text())["items"]) == 6
        assert list((home / str(fatal)).glob("runs/journal/*")) == []


def test_a_steps_pages_are_summarized_at_once():
    class Watched(ScriptedProvider):
        busy = most = 0

        async def complete(self, request):
            self.busy += 1
            self.most = max(self.most, self.busy)
            await asyncio.sleep(0.2)
            self.busy -= 1
            return await super().complete(request)

    provider = Watched([SEARCH, belief(0.3, "read_files", source_ids=IDS), DONE])
    assert (batch(provider).trials[0].stats.n_pages, provider.most) == (3, 3)


@pytest.mark.parametrize("fault", [QuotaError("spent"), ServiceError("refused")])
def test_a_failed_trial_goes_on_from_its_last_step(fault):
    assert batch(ScriptedProvider([SEARCH, fault])).status == "failed"
    run = batch(provider := ScriptedProvider([DONE]))
    assert (run.probability, run.warnings, len(run.trials[0].steps)) == (0.6, [], 2)
    assert "Snippet 1" in provider.step_requests[0].messages[-1].text


def test_a_trial_that_fails_twice_at_one_step_starts_again_and_says_so():
    batch(ScriptedProvider([SEARCH, ServiceError("too long")]))
    batch(ScriptedProvider([ServiceError("too long")]))
    run = batch(ScriptedProvider([DONE]), events=(events := []))
    assert Notice("Trial 1 failed twice at the same step, so it starts again.") in events
    assert len(run.trials[0].steps) == 1


def test_a_native_turn_that_json_cannot_hold_is_replaced_by_the_belief():
    first = Reply(
        json.dumps(SEARCH | {"evidence_for": ["a kept fact"]}), Usage(input_tokens=1), native=object()
    )
    batch(ScriptedProvider([first, QuotaError("spent")]))
    run = batch(provider := ScriptedProvider([DONE]))
    (message,) = provider.step_requests[0].messages
    assert (run.probability, "a kept fact" in message.text, "search_1_result_1" in message.text) == (
        0.6,
        True,
        True,
    )


def test_a_trial_that_goes_on_later_is_told_the_date(set_clock):
    set_clock("2027-01-01T12:00:00Z")
    batch(ScriptedProvider([SEARCH, QuotaError("spent")]))
    set_clock("2027-01-09T12:00:00Z")
    run = batch(provider := ScriptedProvider([DONE]))
    assert "Today is now 2027-01-09" in provider.step_requests[0].messages[-1].text
    assert "later than the run's date" in str(run.warnings)


def test_what_the_guard_barred_stays_barred_for_trials_that_are_added():
    question, flawed = (
        Question(text="Will Red win?", as_of="2025-06-01"),
        {f"item_{n}": "clean" for n in range(1, 5)},
    )
    for trials, screen in ((1, flawed | {"item_4": "leak"}), (2, flawed)):
        provider = ScriptedProvider([SEARCH, DONE], lambda r, screen=screen: screen if r.schema else "So.")
        run = batch(provider, question, trials=trials)
        assert ("Snippet 3" in str(provider.step_requests), run.dropped) == (False, {"screened out": 1})


def test_a_finished_run_is_marked_unfinished_before_more_trials_are_paid_for(home):
    seen = []

    class Peeking(ScriptedProvider):
        async def step(self, request):
            while (record := json.loads(path.read_text()))["status"] == "complete":
                await asyncio.sleep(0.001)
            seen.append(record["settings"]["trials"])
            return await super().step(request)

    path = batch(ScriptedProvider([DONE])).path
    assert (batch(Peeking([DONE]), trials=2, timeout=30).status, seen) == ("complete", [2])


def test_a_deleted_run_is_made_afresh():
    batch(ScriptedProvider([SEARCH, QuotaError("spent")])).path.unlink()
    assert len(batch(ScriptedProvider([DONE])).trials[0].steps) == 1


@pytest.mark.parametrize("damage", [b"", b"\x00\xff\n", b'{"format": 1}\n[[["trial 1"], {"trial": 7}]]\n'])
def test_a_damaged_journal_costs_only_its_steps(home, damage):
    batch(ScriptedProvider([SEARCH, QuotaError("spent")]))
    next(home.glob("runs/journal/*")).write_bytes(damage)
    assert batch(ScriptedProvider([DONE])).probability == 0.6


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("vendor", ["deepseek", "gemini"])
def test_a_stopped_process_is_resumed_through_the_real_sdk(vendor, stop, request, cli, serve):
    server, stalled, release = request.getfixturevalue(vendor), threading.Semaphore(0), threading.Event()
    serve(TavilyServer(), "TAVILY")

    def brain(call):
        if len(call.messages) == 5 and not release.is_set():
            stalled.release()
            release.wait(60)
        return "So." if not call.wants_json else SEARCH if len(call.messages) < 7 else DONE

    server.brain = brain
    command = [
        sys.executable,
        "-m",
        "llmforecast",
        "forecast",
        "Will it?",
        "--trials",
        "3",
        "--max-steps",
        "9",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert all(stalled.acquire(timeout=60) for _ in range(3))
        (listed,) = cli("runs", "list", "--json").json
        assert "Another process" in cli("runs", "resume", listed["id"]).err
        process.send_signal(stop)
        said = process.stderr.read()
    release.set()
    if stop == signal.SIGTERM:
        assert (process.returncode, said.splitlines()[-1]) == (
            130,
            f"To go on: llmforecast runs resume {listed['id']}",
        )
    run = cli("runs", "resume", listed["question_id"], "--json").json
    assert (run["status"], run["settings"]["max_steps"], run["summary"][-3:]) == ("complete", 9, "So.")
    assert [trial["stats"]["steps_used"] for trial in run["trials"]] == [4] * 3
    assert len(server.calls) == 3 * 4 + 1 + 3  # the steps, the briefing, and the calls that were in flight
    assert (cli("runs", "resume", listed["id"]).code, len(server.calls)) == (0, 16)
