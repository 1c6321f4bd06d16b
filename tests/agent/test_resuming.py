"""Runs that start from an earlier one, or beside files that an earlier one left."""

import asyncio
import json
from pathlib import Path

import pytest

from llmforecast import ForecastError, SearchResult, ServiceError, aggregate_forecasts
from llmforecast.core.events import ignore
from llmforecast.core.question import Question
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobRunner
from llmforecast.settings.config import Config, Limits
from llmforecast.store.fits import save_fit
from llmforecast.store.runs import RunStore, evidence_path
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.agent.test_calibrating import fit

LOST = ServiceError("lost")


def batch(steps, questions=("Q?",), search="none", **settings):
    """The progress, and each saved record by its question."""
    config = Config.of(provider=ScriptedProvider(steps), search=search, trials=2, **settings)
    runner = JobRunner(
        Path(), RunStore(Path("runs")), config, Limits(concurrency=1), ignore, brief=False, needs_search=False
    )
    progress, _ = asyncio.run(runner.run([Job(Question(text=text)) for text in questions], ignore))
    records = (json.loads(path.read_text(encoding="utf-8")) for path in sorted(Path("runs").glob("*.json")))
    return progress, {record["question"]: record for record in records}


def test_a_resumed_run_keeps_no_calibration_of_its_old_probability():
    path = save_fit(Path(), fit(slope=2))
    _, before = batch([belief(0.75), LOST])
    assert before["Q?"]["calibrated_probability"] == pytest.approx(0.9)
    path.unlink()
    _, after = batch([belief(0.25)])
    assert after["Q?"]["probability"] == pytest.approx(0.5)
    assert (after["Q?"]["calibrated_probability"], after["Q?"]["calibration"]) == (None, None)


def test_targets_of_an_earlier_run_bring_no_numbers_along(home):
    settings = {"search": "none", "trials": 1}
    path = save_fit(Path(), fit(slope=2))
    first = aggregate_forecasts(
        "Who?", options=["A", "B"], provider=ScriptedProvider([belief([0.7, 0.3])]), **settings
    )
    path.unlink()
    again = Question(text="Who?", targets=first.targets, target_kind="options")
    with pytest.raises(ForecastError, match="No trial gave an answer"):
        aggregate_forecasts(again, provider=ScriptedProvider(lambda _: "no JSON"), **settings)
    (failed,) = (
        json.loads(path.read_text()) for path in sorted(Path("runs").glob("*.json")) if path != first.path
    )
    assert [(t["probability"], t["calibrated_probability"]) for t in failed["targets"]] == [(None, None)] * 2


def test_a_run_edited_into_no_question_stops_no_other(caplog):
    batch([belief(0.3), LOST])
    (path,) = sorted(Path("runs").glob("*.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target_kind": "options"}))
    progress, records = batch(lambda _: belief(0.3), ["Q?", "Another?"])
    assert (progress.failed, records["Another?"]["status"]) == (1, "complete")
    assert path.name in caplog.text and "Mend or delete it" in caplog.text


def test_damaged_evidence_loses_no_trial():
    settings = {"search": FixedSearch([SearchResult("A", "http://127.0.0.1/a", "a")]), "keep_evidence": True}
    trial = [belief(0.3, "web_search"), belief(0.3)]
    _, before = batch([*trial, LOST], **settings)
    evidence_path(RunStore(Path("runs")).folder, before["Q?"]["id"]).write_text("{")
    progress, after = batch(trial, **settings)
    assert [trial["probability"] for trial in after["Q?"]["trials"]] == [0.3, 0.3]
    assert progress.done == 0 and "evidence could not be saved" in after["Q?"]["warnings"][-1]
