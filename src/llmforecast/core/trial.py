"""The record of one trial: its steps, sources and statistics."""

from typing import Literal

from pydantic import Field

from llmforecast.common.fields import Day, Record
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.core.belief import Answer, Belief

ReadAs = Literal["archived", "current"] | None  # which copy of a page a backtest read


class Source(Record):
    """Something that a trial retrieved. `shown` is the text that it was given, where that is kept."""

    title: str = ""
    url: str = ""
    query: str = ""
    published: Day | None = None
    shown: list[str] = []
    read_as: ReadAs = None
    read: bool = False
    read_error: str | None = None
    unverified: list[str] = []  # the quotes and figures of its extracts that are not on the page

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
    role: Literal["member", "supervisor"] = "member"
    stated: Answer | None = None  # what the model said, where code moved it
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
        """Whether it retrieved anything about this case, which neither the library nor an earlier run counts as."""
        return any(not key.startswith(("library_", "earlier_")) for key in self.sources)
