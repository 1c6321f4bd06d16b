"""A run's record: how it starts, and what follows from its trials."""

from __future__ import annotations

import secrets
from collections import Counter
from datetime import date

from llmforecast.agent.briefing import headline
from llmforecast.agent.research import Research
from llmforecast.agent.setup import Setup
from llmforecast.core import clock
from llmforecast.core.question import Question
from llmforecast.core.records import Run
from llmforecast.core.text import count
from llmforecast.core.usage import ZERO_USAGE
from llmforecast.core.version import VERSION
from llmforecast.providers.training import hindsight_warning
from llmforecast.stats.pooling import AUTO_FIRST, AUTO_MAX, disagree, pool

_ANSWERS = {"probability", "calibrated_probability"}  # which targets taken from another run still hold


def new_run(question: Question, setup: Setup, run_id: str | None = None) -> Run:
    return Run(
        id=run_id or secrets.token_hex(6),
        created_at=clock.now().replace(microsecond=0),
        question=question.text,
        **question.model_dump(exclude={"text": True, "targets": {"__all__": _ANSWERS}}),
        status="failed",
        usage=ZERO_USAGE,
        settings=setup.describe(),
        prompt_hash=setup.prompts.hash,
        package_version=VERSION,
    )


def trials_wanted(run: Run, setup: Setup) -> int:
    """How many trials the run should have, given those that have ended."""
    if setup.trials != "auto":
        return setup.trials
    if len(run.trials) >= AUTO_FIRST and disagree([t.numbers for t in run.trials[:AUTO_FIRST] if t.numbers]):
        return AUTO_MAX
    return AUTO_FIRST


def tally(run: Run, research: Research) -> None:
    """Bring the probability, status, headline and warnings up to date with the trials."""
    answering = run.answering
    wanted = max(trials_wanted(run, research.setup), len(run.trials))
    run.status = "failed" if not answering else "complete" if len(answering) == wanted else "partial"
    run.served_models = sorted({trial.served_model for trial in run.trials if trial.served_model})
    if answering:
        _set_probabilities(run, pool([trial.numbers for trial in answering], run.target_kind))
        run.summary = headline(run)
    run.warnings = [*_losses(run, wanted), *(_caveats(run, research) if answering else [])]


def _set_probabilities(run: Run, pooled: list[float]) -> None:
    """A calibration holds only for the probabilities that it was made of."""
    if pooled != [claim.probability for claim in run.claims]:
        run.calibration = None
        for claim, probability in zip(run.claims, pooled, strict=True):
            claim.probability, claim.calibrated_probability = probability, None


def _losses(run: Run, wanted: int) -> list[str]:
    errors = Counter(trial.error for trial in run.trials if trial.error)
    losses = [f"{n} of {count(wanted, 'trial')} failed. {error}" for error, n in errors.items()]
    if missing := wanted - len(run.trials):
        losses.append(f"{missing} of {count(wanted, 'trial')} did not finish.")
    return losses


def _backtest_caveats(run: Run, as_of: date, setup: Setup) -> list[str]:
    models = list(run.served_models or [setup.model.name])
    if any(trial.stats.n_pages for trial in run.trials):
        models.append(setup.model.summarizer)
    caveats = [warning for model in dict.fromkeys(models) if (warning := hindsight_warning(model, as_of))]
    if any(claim.resolved_on and claim.resolved_on < as_of for claim in run.claims):
        caveats.append(f"The question was resolved before {as_of}, so this is no test of forecasting.")
    if setup.engines and not setup.settings.leak_screen:
        caveats.append(
            "The leak screen was off, so a misdated or updated page may have given the answer away."
        )
    return caveats


def _caveats(run: Run, research: Research) -> list[str]:
    setup, answering = research.setup, run.answering
    caveats = []
    if setup.small:
        caveats.append(f"This is the forecast of a small model ({setup.model.name}): do not act on it.")
    if blind := sum(not trial.has_evidence for trial in answering):
        who = "This forecast" if blind == len(answering) else f"{blind} of {count(len(answering), 'trial')}"
        why = research.outage or ("No search brought a result." if setup.engines else "Search was off.")
        caveats.append(f"{who} had no web evidence. {why}")
    if research.outage and not blind:
        caveats.append(f"One search engine was left out. {research.outage}")
    if run.as_of:
        caveats += _backtest_caveats(run, run.as_of, setup)
    if invented := sum(trial.stats.citations.fabricated for trial in answering):
        caveats.append(
            f"The model cited {count(invented, 'source')} that it never retrieved; see `unverified`."
        )
    closes = [moment for moment in (run.closes_at, *(t.closes_at for t in run.targets)) if moment]
    if closes and min(closes) < (clock.start_of(run.as_of) if run.as_of else run.created_at):
        caveats.append(f"The question closed on {min(closes).date()}, so the answer may already be known.")
    return caveats + list(dict.fromkeys(warning for trial in run.trials for warning in trial.warnings))
