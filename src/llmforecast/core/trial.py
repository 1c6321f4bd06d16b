"""The record of one trial, and what a large move of its belief rests on."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from llmforecast.common.fields import Day, Record
from llmforecast.common.text import count, one_line, percent
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.core.belief import Answer, Belief, ids_in
from llmforecast.core.probability import clip, logit
from llmforecast.core.quantity import nearest, summary, value_of

ReadAs = Literal["archived", "current"] | None  # which copy of a page a backtest read
Role = Literal["member", "supervisor"]
CALCULATION_IDS = "python_"  # how the ids of `run_python`'s results begin
_LARGE, _LARGE_IN_LOGITS, _TAIL = 0.35, 2.0, 0.02


class Source(Record):
    """Something that a trial retrieved. `shown` is the text that it was given, where that is kept.

    The `query` of a calculation is its code.
    """

    title: str = ""
    url: str = ""
    query: str = ""
    published: Day | None = None
    shown: list[str] = []
    read_as: ReadAs = None
    read: bool = False
    read_error: str | None = None
    unverified: list[str] = []  # the quotes of its extracts that are not on the page

    @property
    def key(self) -> str:
        """What makes two trials' sources the same one."""
        return self.url or self.title

    def is_private(self, source_id: str) -> bool:
        """Whether it is one of the user's own documents, or came from a private tool."""
        return self.url.startswith("file:") or source_id.startswith("private_")


class Step(Record):
    """One belief, any adjustments made to it, and in a line what its action brought."""

    belief: Belief
    stated: Answer | None = None  # what the model said, where code moved it
    notes: list[str] = []
    n_invented: int = 0  # the ids that it cites and that were never retrieved
    result: str = ""
    seconds: float = 0.0


class Quote(Record):
    """Words that a belief quotes. `anchor` is how the source spells them, or their longest part."""

    text: str
    source_id: str
    found: bool = False
    anchor: str = ""


class Citations(Record):
    """The final belief's reference cases by source. `fabricated` also counts invented ids in its prose."""

    grounded: int = 0
    prior: int = 0
    fabricated: int = 0
    invented_ids: list[str] = []
    quotes_found: int = 0
    quotes_missing: int = 0
    quotes: list[Quote] = []


class TrialStats(Record):
    steps_used: int = 0
    n_searches: int = 0
    n_failed_searches: int = 0
    n_reads: int = 0
    n_pages: int = 0
    n_lookups: int = 0
    n_repairs: int = 0
    n_folds: int = 0
    terminated_by: Literal["submit", "max_steps", "error"] = "error"
    seconds: float = 0.0
    citations: Citations = Field(default_factory=Citations)


class Trial(Answer):
    """One run of the belief loop. A trial that failed has an `error` and no probability."""

    number: int | None = None
    provider: str | None = None
    model: str | None = None
    role: Role = "member"
    stated: Answer | None = None  # what the model said, where code moved it
    private: bool = False  # it asked a private engine or tool
    blind: bool = False  # search failed it, so it answered with no result and is due again
    left_out: str | None = None  # why its answer is not in the pool
    error: str | None = None
    belief: Belief | None = None
    steps: list[Step] = []
    sources: dict[str, Source] = {}
    served_model: str | None = None
    warnings: list[str] = []
    usage: Usage = ZERO_USAGE
    stats: TrialStats = Field(default_factory=TrialStats)

    @property
    def said(self) -> Answer:
        return self.stated or self

    @property
    def has_searched(self) -> bool:
        """Whether a web search brought it a result."""
        return any(key.startswith("search_") for key in self.sources)

    @property
    def has_evidence(self) -> bool:
        """Whether it retrieved anything about this case, which the library, an earlier run and sums are not."""
        return any(not key.startswith(("library_", "earlier_", CALCULATION_IDS)) for key in self.sources)


def large_move(before: Belief, after: Belief) -> tuple[str, list[str]] | None:
    """A large move between two beliefs, as in "from 20% to 70%", and the ids that the later cites for it."""

    def size(pair: tuple[float, float]) -> float:
        start, end = (logit(clip(p, _TAIL, 1 - _TAIL)) for p in pair)
        return max(abs(pair[1] - pair[0]) / _LARGE, abs(end - start) / _LARGE_IN_LOGITS)

    start, end = largest = max(zip(before.numbers, after.numbers, strict=False), key=size, default=(0, 0))
    if size(largest) >= 1:
        words = f"from {percent(start)} to {percent(end)}"
    elif _has_left_its_range(before, after):
        words = f"from {summary(before.percentiles)} to {summary(after.percentiles)}"
    else:
        return None
    points = [*after.evidence_for, *after.evidence_against]
    if after.probability is not None and not after.percentiles:
        points = after.evidence_against if end < start else after.evidence_for
    cited = ids_in(" ".join(points)) or ids_in(f"{after.update_reasoning} {after.action_input}")
    return words, list(dict.fromkeys(cited))


def _has_left_its_range(before: Belief, after: Belief) -> bool:
    """Whether the median now lies beyond every percentile that was given."""
    if not (before.percentiles and after.percentiles):
        return False
    low, high = (value_of(before.percentiles[n].value) for n in (0, -1))
    return not low <= value_of(nearest(after.percentiles, 50)) <= high


def unread(ids: Sequence[str], sources: Mapping[str, Source]) -> list[str]:
    """Those of the ids that the trial knows only by a search's snippet."""
    read = {source.url for source in sources.values() if source.read}
    return [key for key in ids if key.startswith("search_") and sources[key].url not in read]


def thin_support(trials: Sequence[Trial]) -> dict[str, str]:
    """A label and its warning, if half of the trials or more moved far on one source or on unread ones."""
    moves = [
        (t, *move) for t in trials if t.steps and (move := large_move(t.steps[0].belief, t.steps[-1].belief))
    ]
    support: dict[str, Source] = {}
    any_read = False
    for trial, _, cited in moves:
        ids = [key for key in cited if key in trial.sources] or list(trial.sources)
        support |= {trial.sources[key].key: trial.sources[key] for key in ids}
        any_read |= len(unread(ids, trial.sources)) < len(ids)
    if not support or 2 * len(moves) < len(trials) or (any_read and len(support) > 1):
        return {}
    who = "The trial" if len(trials) == 1 else f"{len(moves)} of {count(len(trials), 'trial')}"
    moved = f"{who} moved far, {'' if len(moves) == 1 else 'one '}{moves[0][1]},"
    if len(support) > 1:
        return {"on unread snippets": f"{moved} on search snippets whose pages were not read."}
    (source,) = support.values()
    which = f"one source{'' if any_read else ', of which only a snippet was read'}"
    # Reports get passed on, so a file's folder is left out.
    address = source.url.rpartition("/")[2] if source.url.startswith("file:") else source.url
    named = f"{one_line(source.title, 80)} {one_line(address, 200)}".strip()
    return {"on one source" if any_read else "on one unread source": f"{moved} on {which}. Check it: {named}"}
