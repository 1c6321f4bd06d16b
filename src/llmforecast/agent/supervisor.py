"""The trial that looks into what divides the others: what it is told, and when its answer stands."""

from collections.abc import Sequence

from llmforecast.agent.briefing import notes_of
from llmforecast.common.text import one_line
from llmforecast.core.belief import RESULT_ID, ids_in
from llmforecast.core.trial import Trial


def notes_for_supervisor(trials: Sequence[Trial]) -> list[str]:
    """Each trial's notes. Its ids would mean other sources to the supervisor, so each is written out."""

    def written_out(trial: Trial) -> str:
        def source(key: str) -> str:
            if not (found := trial.sources.get(key.lower())):
                return "a source that was never retrieved"
            how = "read" if found.read else "snippet only"
            return f"{one_line(found.title, 80)}, {found.published or 'undated'}, {how}, query: {found.query}"

        return RESULT_ID.sub(lambda match: source(match[0]), notes_of(trial))

    return list(map(written_out, trials))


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
