"""Why forecasts missed, in a model's judgement, and the general lessons that it draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from llmforecast.agent.briefing import SourceList, notes_of
from llmforecast.common import clock
from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import TEXT, choice, list_of, record
from llmforecast.common.text import one_line
from llmforecast.core.claims import label_of
from llmforecast.core.run import Run
from llmforecast.evals.accuracy import Miss, scored_claims
from llmforecast.net.values import array
from llmforecast.providers.judge import JudgeModel, JudgeRequest
from llmforecast.providers.prompts import Prompts

CAUSES = {
    "rules": "the rules",
    "evidence": "missing evidence",
    "weighing": "the weighing",
    "luck": "bad luck",
}
_MAX_TRIALS, _MAX_LESSONS = 3, 5


@dataclass(frozen=True)
class Finding(Miss):
    """One miss. `cause` is one of `CAUSES`, and is model-labelled."""

    cause: str
    explanation: str


@dataclass(frozen=True)
class Postmortem:
    """The outcomes behind the `lessons` were known by `known_by`. It `is_whole` if no call failed."""

    findings: list[Finding]
    lessons: list[str]
    known_by: date
    is_whole: bool


async def examine(runs: Sequence[Run], judge: JudgeModel) -> Postmortem:
    """Read each run. Bad luck teaches nothing, and lessons reach any prompt, so private runs give none either."""
    prompts = Prompts.beside(__file__)
    schema = record(explanation=TEXT, cause=choice(*CAUSES))
    requests = [JudgeRequest(prompts.render("miss_system"), _prompt(run), schema, _cause) for run in runs]
    read = [
        (run, Finding(run.id, run.question, _forecast_of(run), run.short_outcome, *verdict))
        for run, verdict in zip(runs, await judge.judge_all(requests), strict=True)
        if verdict
    ]
    telling = [
        (run, found) for run, found in read if found.cause != "luck" and not run.drew_on_private_sources
    ]
    lessons = None
    if telling:
        prompt = prompts.render("lessons", findings=[found for _, found in telling], causes=CAUSES)
        system = prompts.render("lessons_system", most=_MAX_LESSONS)
        request = JudgeRequest(system, prompt, record(lessons=list_of(TEXT)), _lessons)
        (lessons,) = await judge.judge_all([request])
    days = (c.resolved_on or clock.today() for run, _ in telling for c in run.claims if c.outcome is not None)
    is_whole = len(read) == len(runs) and bool(lessons or not telling)
    return Postmortem([found for _, found in read], lessons or [], max(days, default=clock.today()), is_whole)


def _forecast_of(run: Run) -> str:
    """The final answer in words, without the targets that are still open."""
    claims = list(scored_claims(run).values())
    if len(claims) == len(run.main_claims):
        return run.short_answer
    return "; ".join(f"{label_of(claim)} {claim.final_words}" for claim in claims)


def _prompt(run: Run) -> str:
    sources, trials = SourceList(), [trial for trial in run.pooled if trial.steps][:_MAX_TRIALS]
    notes = [sources.renumber(notes_of(trial, run), trial) for trial in trials]
    actions = [
        one_line(f"{step.belief.action}: {step.belief.action_input} ({step.result})", 300)
        for trial in trials
        for step in trial.steps[:-1]
    ]
    titles = [f"[{n}] {s.title} ({s.published or 'undated'})" for n, s in enumerate(sources.sources, 1)]
    return Prompts.beside(__file__).render("miss", run=run, notes=notes, actions=actions, sources=titles)


def _cause(reply: dict[str, Any]) -> tuple[str, str]:
    if (cause := str(reply.get("cause")).strip().lower()) not in CAUSES:
        raise ReplyError(f"cause should be one of {', '.join(CAUSES)}")
    return cause, one_line(str(reply.get("explanation") or ""), 800)


def _lessons(reply: dict[str, Any]) -> list[str]:
    lessons = [each.strip() for each in array(reply.get("lessons")) if isinstance(each, str) and each.strip()]
    if not lessons:
        raise ReplyError("lessons should list one or more sentences")
    return lessons[:_MAX_LESSONS]
