"""The warnings on a run: what was lost, and what its reader should know before acting on it."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta

from llmforecast.agent.citations import invention_warning
from llmforecast.agent.research import Research
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.text import count
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.providers.catalog import hindsight_warning

_STALE = timedelta(days=2)


def late_warnings(run: Run) -> list[str]:
    """A warning if the trials that are added to a saved live run now may know more than its first ones did."""
    if not run.as_of and any(claim.outcome is not None for claim in run.claims):
        return [f"Some trials were made after the outcome was known, on {clock.today()}."]
    if not run.as_of and clock.now() - run.created_at > _STALE:
        return [f"Some trials were made later than the run's date, on {clock.today()}."]
    return []


def losses_of(run: Run, wanted: int) -> list[str]:
    errors = Counter(trial.error for trial in run.trials if trial.error)
    losses = [f"{n} of {count(wanted, 'trial')} failed. {error}" for error, n in errors.items()]
    if missing := wanted - len(run.trials):
        losses.append(f"{missing} of {count(wanted, 'trial')} did not finish.")
    return losses


def unread_pages(trials: Sequence[Trial]) -> list[str]:
    """A warning if most of the pages that were asked for could not be read, with the commonest cause."""
    causes = Counter(s.read_error for trial in trials for s in trial.sources.values() if s.read_error)
    read = sum(trial.stats.n_pages for trial in trials)
    if causes.total() <= read:
        return []
    which = "Most pages could not" if read else "No page could"
    return [f"{which} be read, so snippets stood in for them. {causes.most_common(1)[0][0]}"]


def why_no_evidence(trials: Sequence[Trial], research: Research) -> str:
    if not research.services.engines:
        return "Search was off."
    has_tried = any(trial.stats.n_searches for trial in trials if not trial.has_evidence)
    return research.outage or (
        "No search brought a result." if has_tried else "The model chose not to search."
    )


def _backtest_caveats(run: Run, as_of: date, services: Services) -> list[str]:
    models = list(run.served_models or filter(None, (trial.model for trial in run.answering)))
    if any(trial.stats.n_pages for trial in run.trials):
        models.append(services.summarizer.summarizer)
    caveats = [warning for model in dict.fromkeys(models) if (warning := hindsight_warning(model, as_of))]
    if unsafe := [tool.name for tool in services.tools if not tool.backtest_safe]:
        caveats.append(
            f"This backtest left out {', '.join(unsafe)}, as only tools marked backtest_safe may be used."
        )
    if services.engines and not services.config.leak_screen:
        caveats.append(
            "The leak screen was off, so a misdated or updated page may have given the answer away."
        )
    return caveats


def caveats_of(run: Run, research: Research) -> list[str]:
    services, answering = research.services, run.answering
    caveats = [
        f"{model.name} is too small a model to act on."
        for model in services.members.models
        if model.profile.small and run.small_model
    ]
    if caveats and (services.tools or services.series):
        caveats.append("A small model cannot call tools, so `tools` and `series` were not used by it.")
    caveats += filter(None, run.rules.warnings(run).values())
    if blind := sum(not trial.has_evidence for trial in answering):
        who = "This forecast" if blind == len(answering) else f"{blind} of {count(len(answering), 'trial')}"
        caveats.append(f"{who} had no web evidence. {why_no_evidence(answering, research)}")
    if research.outage and not blind:
        caveats.append(f"One search engine was left out. {research.outage}")
    caveats += unread_pages(answering)
    if run.as_of:
        caveats += _backtest_caveats(run, run.as_of, services)
    if any(claim.resolved_on and claim.resolved_on < run.date for claim in run.claims):
        caveats.append(f"The question was resolved before {run.date}, so this is no test of forecasting.")
    elif run.outcome_known:
        caveats.append("The outcome was known when this was forecast, so it is no test of forecasting.")
    caveats += filter(None, [invention_warning(run.trials)])
    quotes = [quote for trial in run.trials if trial.answered for quote in trial.stats.citations.quotes]
    if missing := sum(not quote.found for quote in quotes):
        which = f"{missing} of {count(len(quotes), 'quote')}"
        caveats.append(f"{which} could not be found in the cited source, and each such quote is marked.")
    closes = [moment for moment in (run.closes_at, *(t.closes_at for t in run.targets)) if moment]
    if closes and min(closes) < (clock.start_of(run.as_of) if run.as_of else run.created_at):
        caveats.append(f"The question closed on {min(closes).date()}, so the answer may already be known.")
    return caveats + [warning for trial in run.trials for warning in trial.warnings]
