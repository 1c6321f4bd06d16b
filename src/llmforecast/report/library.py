"""The library in a terminal."""

from pathlib import Path

from llmforecast.common.text import count, one_line
from llmforecast.library.similar import SimilarQuestion, SimilarQuestions
from llmforecast.library.store import OWN
from llmforecast.library.sync import LibrarySize, SyncResult
from llmforecast.report.terminal import say, show_table
from llmforecast.sources.forecastbench_rounds import CREDIT


def show_synced(path: Path, size: LibrarySize, files: SyncResult | None, runs: SyncResult) -> None:
    if files:
        say(f"{CREDIT}: {count(files.read, 'file')} read, {files.unchanged} unchanged.")
    say(f"Your runs: {runs.read} read, {runs.unchanged} unchanged, {runs.removed} removed.")
    say(f"{path} holds {count(size.questions, 'question')} and {count(size.outcomes, 'outcome')}.")


def show_similar(found: SimilarQuestions) -> None:
    if found.yes_rate is None or found.interval is None:
        say("No similar question had resolved.")
    else:
        rows = [(_outcome(c), c.known_on, c.source, one_line(c.question, 300)) for c in found.cases]
        show_table(("Outcome", "Known on", "Source", "Question"), rows)
        low, high = found.interval
        cases = count(len(found.cases), "question")
        say(f"\nYES rate: {found.yes_rate:.0%} of {cases} (95% interval {low:.0%} to {high:.0%}).", "bold")
    if found.early_resolvers:
        early = count(found.early_resolvers, "question")
        say(f"Left out: {early} that resolved before a close that is still ahead, since such skew to YES.")
    if any(case.source != OWN for case in found.cases):
        say(f"From {CREDIT}.", "dim")


def _outcome(case: SimilarQuestion) -> str:
    if case.times > 1:
        return f"YES {round(case.outcome * case.times)} of {case.times}"
    return "YES" if case.outcome else "NO"
