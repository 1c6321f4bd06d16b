"""What a run retrieved, kept so that later runs can search the same evidence."""

from pathlib import Path

from pydantic import BaseModel

from llmforecast.common.errors import InputError, StoreError
from llmforecast.common.fields import Day, Moment
from llmforecast.store.files import read_versioned, to_json, write_atomically

EVIDENCE_FORMAT = 1
FOLDER = "evidence"


class EvidenceItem(BaseModel):
    """A search result, or with `text` a page. `retrieved_at` is the real time, also in a backtest."""

    url: str
    title: str = ""
    snippet: str = ""
    text: str | None = None
    published: Moment | None = None
    captured: Moment | None = None
    retrieved_at: Moment


class Evidence(BaseModel):
    format: int = EVIDENCE_FORMAT
    run_id: str
    question: str
    as_of: Day | None = None
    items: list[EvidenceItem] = []


def evidence_path(runs: Path, run_id: str) -> Path:
    """A run's evidence file. It is apart from the run's own, which stays quick to read."""
    return runs / FOLDER / f"{run_id}.json"


def read_evidence(path: Path) -> Evidence:
    return read_versioned(path, Evidence, EVIDENCE_FORMAT)


def write_evidence(runs: Path, evidence: Evidence) -> None:
    write_atomically(evidence_path(runs, evidence.run_id), to_json(evidence.model_dump(mode="json")))


def add_evidence(runs: Path, more: Evidence) -> None:
    """Join evidence to what an earlier attempt at the run stored. An item is kept once."""
    path = evidence_path(runs, more.run_id)
    try:
        earlier = read_evidence(path).items if path.exists() else []
    except InputError as error:
        raise StoreError(f"{error} Mend or delete it.") from None
    items = {(item.url, item.snippet, item.text): item for item in reversed(earlier + more.items)}
    write_evidence(runs, more.model_copy(update={"items": list(items.values())[::-1]}))
