"""Auditing finished runs: with the outcome in hand, did anything give it away?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any, Literal

from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.fields import outcome_in_words
from llmforecast.common.replies import TEXT, choice, record
from llmforecast.common.text import count
from llmforecast.core.claims import Target
from llmforecast.core.probability import wilson
from llmforecast.core.run import Run
from llmforecast.evals.champs import mean_of_known
from llmforecast.providers.judge import JudgeModel, JudgeRequest
from llmforecast.providers.prompts import Prompts
from llmforecast.spending import Meter

_BATCH_SIZE = 8


@dataclass(frozen=True)
class Passage:
    """A text to audit. `evidence` was shown to the forecaster. `reasoning` is its own, where its memory can show."""

    kind: Literal["evidence", "reasoning"]
    url: str
    text: str


@dataclass
class AuditedRun:
    """One run's audit. `leaked` is None where some passages went unjudged and the rest were clean."""

    id: str
    question: str
    as_of: date
    brier: float | None  # None for a number or a date
    passages: int
    leaked: bool | None = False
    leaks: list[Passage] = field(default_factory=list)


@dataclass(frozen=True)
class Audit:
    """The audit of many runs. The rate is the share of judged runs with a leak, and has a 95% Wilson interval."""

    runs: list[AuditedRun]
    judged: int
    leaked: int
    leak_rate: float | None
    interval: tuple[float, float] | None
    brier_leaked: float | None
    brier_clean: float | None


def passages_of(run: Run) -> list[Passage]:
    found: dict[Passage, None] = {}
    for trial in (each for each in run.trials if each.answered):  # a supervisor too
        for source in trial.sources.values():
            for text in source.shown or [""]:
                found[Passage("evidence", source.url, f"{source.title}\n{text}".strip())] = None
        if belief := trial.belief:
            evidence = [*belief.evidence_for, *belief.evidence_against]
            thoughts = [*evidence, belief.update_reasoning, belief.action_input]
            found[Passage("reasoning", "", "\n".join(filter(None, thoughts)))] = None
    return [passage for passage in found if passage.text or passage.url]


async def audit(runs: Sequence[Run], judge: JudgeModel) -> Audit:
    results: list[AuditedRun] = []
    parts: list[tuple[AuditedRun, list[Passage], JudgeRequest[list[bool]]]] = []
    for run in _auditable(runs, judge.meter):
        passages = passages_of(run)
        results.append(AuditedRun(run.id, run.question, run.date, _brier(run), len(passages)))
        for start in range(0, len(passages), _BATCH_SIZE):
            batch = passages[start : start + _BATCH_SIZE]
            parts.append((results[-1], batch, _request(run, batch, judge.model.profile.audit_chars)))
    verdicts = await judge.judge_all([request for _, _, request in parts])
    for (result, batch, _), verdict in zip(parts, verdicts, strict=True):
        result.leaks += [passage for passage, leak in zip(batch, verdict or (), strict=False) if leak]
        result.leaked = True if result.leaks else None if verdict is None else result.leaked
    leaked, clean = ([result for result in results if result.leaked is side] for side in (True, False))
    n = len(leaked) + len(clean)
    rate = len(leaked) / n if n else None
    interval = None if rate is None else wilson(rate, n)
    briers = (mean_of_known(run.brier for run in side) for side in (leaked, clean))
    return Audit(results, n, len(leaked), rate, interval, *briers)


def _outcomes(run: Run) -> list[str]:
    """The outcomes that a run has, in words."""
    return [
        (f"{claim.label}: " if isinstance(claim, Target) else "") + outcome_in_words(claim.outcome).upper()
        for claim in run.claims
        if claim.outcome not in (None, "void")
    ]


def _auditable(runs: Sequence[Run], meter: Meter) -> list[Run]:
    resolved = [run for run in runs if run.has_answer and _outcomes(run) and not run.info.conflict]
    if not resolved:
        raise InputError(
            "No run here has a forecast and an outcome: add outcomes with `llmforecast resolve`."
        )
    if left := len(runs) - len(resolved):
        meter.warn(f"Left out: {count(left, 'run')} with no forecast or no outcome.")
    if thin := sum(not (run.as_of or run.settings.get("keep_evidence")) for run in resolved):
        meter.warn(f"{count(thin, 'run')} kept no passages, so only titles and reasoning are audited there.")
    return resolved


def _request(run: Run, passages: Sequence[Passage], max_chars: int) -> JudgeRequest[list[bool]]:
    names = [f"item_{n}" for n in range(1, len(passages) + 1)]
    items = [f"{passage.url or '(the forecaster wrote)'}\n{passage.text[:max_chars]}" for passage in passages]
    prompts = Prompts.beside(__file__)
    prompt = prompts.render(
        "leaks", question=run.question, day=run.date, outcomes=_outcomes(run), items=items
    )
    schema = record(explanation=TEXT, **dict.fromkeys(names, choice("clean", "leak")))
    return JudgeRequest(prompts.render("leaks_system"), prompt, schema, partial(_verdicts, names))


def _verdicts(names: Sequence[str], reply: dict[str, Any]) -> list[bool]:
    words = [str(reply.get(name)).strip().lower() for name in names]
    if not set(words) <= {"clean", "leak"}:
        raise ReplyError(f"each of {', '.join(names)} should be clean or leak")
    return [word == "leak" for word in words]


def _brier(run: Run) -> float | None:
    pairs = ((claim.final_probability, claim.outcome) for claim in run.main_claims)
    return mean_of_known((p - y) ** 2 for p, y in pairs if p is not None and isinstance(y, int))
