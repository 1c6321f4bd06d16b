"""What a supervisor or an update is told of earlier trials, and how its answer is set against theirs."""

import re
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from llmforecast.agent.briefing import SourceList, all_figures, notes_of
from llmforecast.agent.citations import mark_quotes
from llmforecast.agent.conversation import Opening
from llmforecast.agent.research import Research
from llmforecast.common.errors import ForecastError
from llmforecast.common.text import markdown_literal, one_line
from llmforecast.core.belief import RESULT_ID, UNVERIFIED, Answer, ids_in
from llmforecast.core.run import Carried, Follows, Link, Run
from llmforecast.core.trial import CALCULATION_IDS, Source, Trial
from llmforecast.spending import Meter

_MAX_TRIALS, _MAX_REASON_CHARS = 3, 500
_NUMBERED = re.compile(r"\[(\d{1,3})\]")  # a citation, as `SourceList.link` leaves it
_SENTENCE_END = re.compile(r"(?<=[a-z0-9%)\]\"”]{2}[.!?]) (?=[A-Z])")


def member_opening(run: Run) -> Opening:
    """How a run's trials begin: from the last forecast, if it is an update that is not made afresh."""
    if not (run.follows and run.carried) or run.follows.fresh:
        return Opening()
    priced = any(c.market_price is not None and (c.market or c.prior == c.market_price) for c in run.claims)
    return carried_opening("update", run.carried, follows=run.follows, priced=priced or run.is_anchored)


def carried_opening(prompt: Literal["update", "follow_up"], carried: Carried, **values: Any) -> Opening:
    """An opening that shows an earlier forecast's notes, and lets the trial cite their sources."""
    listed = [f"[{key}] {s.title} ({s.published or 'undated'}) {s.url}" for key, s in carried.sources.items()]
    return Opening(prompt, values | {"carried": carried, "listed": listed}, carried.sources, carried.private)


def supervisor_opening(run: Run) -> Opening:
    values = {"notes": notes_for_supervisor(run), "pooled": all_figures(run.answer, run)}
    return Opening("supervisor", values, private=run.drew_on_private_sources)


def notes_for_supervisor(run: Run) -> list[str]:
    """Each trial's notes. Its ids would mean other sources to the supervisor, so each is written out."""

    def written_out(trial: Trial, match: re.Match[str]) -> str:
        if not (source := trial.sources.get(key := match[0].lower())):
            return "a source that was never retrieved"
        if key.startswith(CALCULATION_IDS):
            return one_line(source.title, 80)
        how = "read" if source.read else "snippet only"
        return f"{one_line(source.title, 80)}, {source.published or 'undated'}, {how}, query: {source.query}"

    return [RESULT_ID.sub(partial(written_out, trial), notes_of(trial, run)) for trial in run.pooled]


def why_not_followed(trial: Trial) -> str | None:
    """Why a supervisor's answer does not replace the pool, if it does not."""
    belief = trial.belief
    if belief is None or belief.confidence != "high" or trial.stats.terminated_by != "submit":
        return "it was not confident"
    cited = ids_in(" ".join([*belief.evidence_for, *belief.evidence_against, belief.action_input]))
    misquoted = {quote.source_id for quote in trial.stats.citations.quotes if not quote.found}
    read = {source.key for source in trial.sources.values() if source.read}
    if not any(key in trial.sources and trial.sources[key].key in read for key in set(cited) - misquoted):
        return "it cited no source that it had read, or misquoted it"
    return None


def carried_from(last: Run) -> Carried:
    """The last forecast's notes, under ids by which a new trial can cite their sources and checked quotes."""
    keys: dict[str, str] = {}
    sources: dict[str, Source] = {}

    def new_id(trial: Trial, match: re.Match[str]) -> str:
        if not (source := trial.sources.get(old := match[0].lower())):
            return UNVERIFIED
        key = keys.setdefault(source.key, f"earlier_1_result_{len(keys) + 1}")
        kept = sources.setdefault(key, Source(title=source.title, url=source.url, published=source.published))
        kept.shown += [q.text for q in trial.stats.citations.quotes if q.found and q.source_id == old]
        return key

    trials = [trial for trial in last.pooled[:_MAX_TRIALS] if trial.steps]
    notes = [RESULT_ID.sub(partial(new_id, trial), notes_of(trial, last)) for trial in trials]
    own = f"**The briefing of {last.date}, when the forecast was {markdown_literal(last.short_answer)}**\n\n"
    briefing = last.earlier_briefing or (last.briefing and own + last.briefing)
    return Carried(notes=notes, sources=sources, private=last.drew_on_private_sources, briefing=briefing)


def has_moved(run: Run, answer: Answer) -> bool:
    """Whether an answer has moved from the last full forecast, so that small steps add up."""
    # That forecast is kept as percentiles, so this answer's scenarios are compared as percentiles too.
    before = (run.follows.baseline or run.follows).answer if run.follows else None
    return before is not None and run.rules.has_moved(before, answer.without_scenarios(), run)


def final_has_moved(run: Run, follows: Follows) -> bool:
    """Whether an update's final answer is to be reported as a move."""
    if (before := (follows.baseline or follows).final) is None:
        return has_moved(run, run.answer)
    return run.rules.inner.has_moved(before, run.final, run)


def is_quiet(run: Run) -> bool:
    """Whether the run is an update whose one trial agreed with the last forecast."""
    return run.follows is not None and len(run.answering) == 1 and not has_moved(run, run.answer)


async def explain(run: Run, research: Research, meter: Meter) -> str:
    """Record why an update moved or did not, and return that with its sources in Markdown.

    A quiet one, or a small model's, gives its trial's own words, which costs no call.
    """
    follows, sources = run.follows, SourceList()
    assert follows is not None
    trial, quiet = run.pooled[0], is_quiet(run) or research.services.summarizer.profile.small
    notes = [] if quiet else [sources.renumber(notes_of(each, run), each) for each in run.pooled]
    reason = sources.renumber(trial.steps[-1].belief.update_reasoning, trial)
    if not quiet:

        async def write() -> str:
            earlier = [RESULT_ID.sub("earlier", note) for note in run.carried.notes] if run.carried else []
            values: dict[str, Any] = {
                "follows": follows,
                "earlier": earlier,
                "notes": notes,
                "before": run.previous_answer,
                "now": run.short_answer,
            }
            return (await research.summarize("change", meter, user_notes=run.user_notes, **values)).text

        with suppress(ForecastError):  # the trial's own words serve
            reason = await research.journal.cached(f"change {run.answer.in_words(100)}", str, write) or reason
    quotable = [q.text for each in run.pooled for q in each.stats.citations.quotes if q.found]
    reason = " ".join(_SENTENCE_END.split(one_line(reason, 4000))[:2])
    reason, _ = mark_quotes(reason, [*quotable, run.question, *(note.text for note in run.user_notes)])
    reason = one_line(reason, _MAX_REASON_CHARS)
    if follows.moved and run.calibration and not has_moved(run, run.answer):
        reason = f"The trials say about the same as before, and the move comes from the calibration. {reason}"
    if follows.moved and (first := follows.baseline):
        reason = f"{reason} It was {first.final.in_words()} on {first.date}."
    if follows.fresh:
        reason = f"Forecast afresh, without the last forecast. {reason}"
    linked = sources.link(reason)
    text = linked.partition("\n")[0]
    cited = list(dict.fromkeys(_NUMBERED.findall(text)))
    follows.reason = _NUMBERED.sub(lambda match: f"[{cited.index(match[1]) + 1}]", text)
    listed = (sources.sources[int(number) - 1] for number in cited)
    follows.sources = [Link(title=source.title, url=source.url) for source in listed]
    return linked
