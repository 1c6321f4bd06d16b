"""A follow-up to a forecast: one short trial that starts from the run's notes, and is saved nowhere."""

from dataclasses import dataclass

from llmforecast.agent.briefing import SourceList
from llmforecast.agent.conversation import Opening
from llmforecast.agent.forecaster import apply_fit
from llmforecast.agent.handover import carried_from, listed_sources
from llmforecast.agent.research import Research
from llmforecast.agent.services import Services
from llmforecast.agent.trial import TrialRunner
from llmforecast.common.errors import ConfigError, ForecastError
from llmforecast.common.usage import Usage
from llmforecast.core.claims import FinalAnswer
from llmforecast.core.events import Listener
from llmforecast.core.run import GuardState, Run
from llmforecast.spending import Meter
from llmforecast.store.fits import load_fit
from llmforecast.store.journal import Journal

MAX_STEPS, _ROUNDING = 4, 0.005


@dataclass(frozen=True)
class FollowUp:
    """A reply in Markdown. `would_be` and `answer` are set where a challenge or a supposition moves the answer."""

    reply: str
    forecast: str
    would_be: str | None
    answer: FinalAnswer | None
    warnings: list[str]
    usage: Usage


async def follow_up(run: Run, text: str, services: Services, meter: Meter, emit: Listener) -> FollowUp:
    """Answer `text` from a run's evidence. If that is private, no outside source is asked."""
    model, carried = services.members.lead, carried_from(run)
    if model.profile.small:
        raise ConfigError("A small model cannot answer a follow-up: name a larger one with `provider`.")
    research = Research(run.asked(), services, Journal(), run.leak_guard or GuardState())
    research.user_notes = run.user_notes
    if run.as_of:  # which also refuses an engine that cannot search by date
        await research.probe(meter)
    answer = run.answer.model_dump_json(exclude_defaults=True)
    values = {
        "text": text,
        "run": run,
        "answer": answer,
        "carried": carried,
        "listed": listed_sources(carried),
    }
    opening = Opening(
        "follow_up", values, sources=carried.sources, private=carried.private, is_follow_up=True
    )
    trial = await TrialRunner(1, model, research, meter, meter, emit, opening).run()
    if not trial.belief:
        meter.budget.check()
        raise ForecastError(f"The model gave no reply. {trial.error}")
    supposed, sources = run.pool_of([trial]), SourceList()
    then, now = run.answer, supposed.answer
    has_moved = any(abs(a - b) > _ROUNDING for a, b in zip(then.numbers, now.numbers, strict=True))
    has_moved |= then.figures()[len(then.numbers) :] != now.figures()[len(now.numbers) :]
    if run.calibration and (fit := load_fit(services.home)):
        apply_fit(supposed, fit)
    supposed.warnings, warnings = [], [*trial.warnings, *meter.warnings]
    if invented := trial.stats.citations.invented_ids:
        warnings.append(
            f"The model cited what it never retrieved, now marked unverified: {', '.join(invented)}."
        )
    return FollowUp(
        reply=sources.link(sources.renumber(trial.belief.update_reasoning, trial)),
        forecast=run.short_answer,
        would_be=supposed.short_answer if has_moved else None,
        answer=supposed.final if has_moved else None,
        warnings=list(dict.fromkeys(warnings)),
        usage=meter.usage,
    )
