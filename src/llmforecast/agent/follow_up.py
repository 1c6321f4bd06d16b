"""A follow-up to a forecast: one short trial that starts from the run's notes, and is saved nowhere."""

from dataclasses import dataclass

from llmforecast.agent.briefing import SourceList
from llmforecast.agent.citations import invention_warning
from llmforecast.agent.forecaster import apply_fit
from llmforecast.agent.handover import carried_from, carried_opening
from llmforecast.agent.research import Research
from llmforecast.agent.services import Services
from llmforecast.agent.trial import TrialRunner
from llmforecast.common.errors import ConfigError, ForecastError
from llmforecast.common.usage import Usage
from llmforecast.core.claims import FinalAnswer
from llmforecast.core.events import Listener
from llmforecast.core.run import Run
from llmforecast.spending import Meter
from llmforecast.store.fits import load_fit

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
    model = services.members.lead
    if model.profile.small:
        raise ConfigError("A small model cannot answer a follow-up: name a larger one with `provider`.")
    research = Research(run.asked(), services, guard=run.leak_guard)
    research.user_notes = run.user_notes
    if run.as_of:  # which also refuses an engine that cannot search by date
        await research.probe(meter)
    answer = run.answer.model_dump_json(exclude_defaults=True)
    opening = carried_opening("follow_up", carried_from(run), text=text, run=run, answer=answer)
    trial = await TrialRunner(1, model, research, meter, opening, emit).run()
    if not trial.belief:
        meter.budget.check()
        raise ForecastError(f"The model gave no reply. {trial.error}")
    supposed, sources = run.pool_of([trial]), SourceList()
    then, now = run.answer, supposed.answer
    has_moved = any(abs(a - b) > _ROUNDING for a, b in zip(then.numbers, now.numbers, strict=True))
    has_moved |= then.figures()[len(then.numbers) :] != now.figures()[len(now.numbers) :]
    if run.calibration and (fit := load_fit(services.home)):
        apply_fit(supposed, fit)
    supposed.warnings = []  # or a conflict of the run's would mark this answer
    warnings = [*trial.warnings, *meter.warnings, invention_warning([trial])]
    return FollowUp(
        reply=sources.link(sources.renumber(trial.belief.update_reasoning, trial)),
        forecast=run.short_answer,
        would_be=supposed.short_answer if has_moved else None,
        answer=supposed.final if has_moved else None,
        warnings=list(dict.fromkeys(filter(None, warnings))),
        usage=meter.usage,
    )
