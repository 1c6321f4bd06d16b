"""ForecastBench for a terminal, a table and a page: submissions, leaderboards, the bank and the library."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from llmforecast.bench.bank.nightly import NightlyResult
from llmforecast.bench.bank.resolve import ResolveResult
from llmforecast.bench.bank.sample import SampleResult
from llmforecast.bench.bank.update import TagResult, UpdateResult
from llmforecast.bench.leaderboard import CONSTANTS, Leaderboard, Standing
from llmforecast.bench.scoring import RoundScore, SubmissionScores
from llmforecast.common.text import count, one_line
from llmforecast.library.store import OWN, SimilarQuestion, SimilarQuestions
from llmforecast.library.sync import SyncReport
from llmforecast.report.charts import range_styles
from llmforecast.report.events import StatusLines
from llmforecast.report.html import render_page
from llmforecast.report.terminal import MISSING, figure, filled_columns, say, show_section, show_table
from llmforecast.sources.forecastbench_rounds import CREDIT
from llmforecast.stats.bootstrap import Interval
from llmforecast.store.files import refuse_replacing, write_output
from llmforecast.tables.writer import write_table

_HALVES = ("overall", "dataset", "market")
_FIGURES = ("brier_index", "low", "high", "brier", "raw_brier", "n")
COLUMNS = (
    *("rank", "organization", "model", "model_organization"),
    *(f"{half}_{figure}" for half in _HALVES for figure in _FIGURES),
    *("rounds", "missing", "flagged", "group", "baseline"),
)
_COIN = 50.0


def show_scorecard(card: SubmissionScores) -> None:
    say(f"{card.organization}, {card.model}: round of {card.forecast_due_date}", "bold")
    if not card.overall.n:
        say("The file is valid. There is no outcome to score it on yet.")
        return
    header = ("Rows", "Missing", "Brier", "Brier Index")
    halves = {"Dataset": card.dataset, "Market": card.market, "Overall": card.overall}
    for title, scores in (("Questions", halves), ("Source", card.sources)):
        show_section((title, *header), [(name, *_cells(score)) for name, score in scores.items()])
    say()
    if card.unresolved:
        say(f"Not scored: {count(card.unresolved, 'unresolved row')}.")
    say("These scores are raw. `llmforecast bench leaderboard` adjusts for difficulty.")


def _cells(score: RoundScore) -> tuple[str, ...]:
    return f"{score.n:,}", f"{score.missing:,}", figure(score.brier, ".4f"), figure(score.brier_index, ".1f")


def show_leaderboard(board: Leaderboard) -> None:
    header = ("#", "Overall", "95%", "Dataset", "Market", "Rows", "Missing", "Group", "Model")
    rows = [
        (
            row.rank,
            figure(row.overall.brier_index, ".1f"),
            MISSING if row.overall.low is None else f"{row.overall.low:.1f}-{row.overall.high:.1f}",
            figure(row.dataset.brier_index, ".1f"),
            figure(row.market.brier_index, ".1f"),
            f"{row.overall.n:,}",
            f"{row.missing:,}",
            row.group if board.groups > 1 else None,
            f"{row.organization}: {row.model}",
        )
        for row in board.standings
    ]
    size = f"{count(board.submissions, 'submission')}, {count(len(board.rounds), 'round')}"
    show_table(*filled_columns(header, rows), f"Adjusted Brier Index: {size}")
    say(f"\n{board.caveat}")


def write_leaderboard(board: Leaderboard, out: Path, overwrite: bool) -> tuple[Path, Path]:
    """Write `leaderboard.csv` and `leaderboard.html` in the folder `out`."""
    table, page = out / "leaderboard.csv", out / "leaderboard.html"
    refuse_replacing(page, overwrite)
    write_table(table, COLUMNS, map(_flat, board.standings), overwrite=overwrite)
    bars = range_styles([_bar(row) for row in board.standings], mark=_COIN)
    write_output(page, render_page("leaderboard.html", board=board, bars=bars), overwrite)
    return table, page


def _flat(standing: Standing) -> dict[str, object]:
    fields = asdict(standing)
    figures = {
        f"{half}_{name}": round(value, 6) if isinstance(value, float) else value
        for half in _HALVES
        for name, value in fields[half].items()
    }
    return fields | figures | {"rounds": len(standing.rounds)}


def _bar(row: Standing) -> Interval | None:
    """A row's overall index. A constant forecast gets no bar, as it would stretch the scale."""
    if row.overall.brier_index is None or row.model in CONSTANTS:
        return None
    return Interval(row.overall.brier_index, row.overall.low, row.overall.high)


class UpdateProgress(StatusLines):
    """The progress of an update: a line for each source, since a slow one takes minutes."""

    def __call__(self, source: str, done: UpdateResult | None) -> None:
        state = "updating" if done is None else "failed" if done.error else count(done.questions, "question")
        self.set(source, f"{source}: {state}", done=bool(done), in_pipe=bool(done))


def show_updated(sources: Sequence[UpdateResult]) -> None:
    rows = [
        (s.source, f"{s.questions:,}", f"{s.new:,}", f"{s.resolved:,}", "failed" if s.error else "done")
        for s in sources
    ]
    show_table(("Source", "Questions", "New", "Newly resolved", "Status"), rows)


def show_tagged(done: TagResult) -> None:
    left = f" Still untagged: {done.untagged:,}." if done.untagged else ""
    say(f"Tagged {count(done.tagged, 'question')}, {done.invalid:,} of them as not fit to ask.{left}")


def show_sampled(done: SampleResult) -> None:
    say(f"{done.llm}: {count(done.questions, 'question')}. {done.human}: {done.human_questions:,}.")
    rows = [
        (s.source, "market" if s.market else "dataset", f"{s.available:,}", s.singles, s.pairs, s.human)
        for s in done.shares
    ]
    show_table(("Source", "Kind", "Available", "Single", "Pairs", "For people"), rows)
    categories = sum((Counter(share.categories) for share in done.shares), Counter[str]())
    say("Categories: " + "; ".join(f"{name} {n:,}" for name, n in categories.most_common()) + ".")
    if done.left_out:
        say("Left out: " + "; ".join(f"{n:,} {reason}" for reason, n in done.left_out.items()) + ".")


def show_resolved(done: ResolveResult) -> None:
    if not done.rounds:
        say("No round is ready to be resolved.")
        return
    rows = [
        (r.due, *(f"{n:,}" for n in (r.resolved, r.new, r.priced, r.waiting, r.void)), r.path)
        for r in done.rounds
    ]
    show_table(("Round", "Resolved", "New", "At a price", "Waiting", "Void", "File"), rows)


def show_night(night: NightlyResult, pages: Sequence[Path]) -> None:
    show_updated(night.updated)
    if night.tagged:
        show_tagged(night.tagged)
    if night.sampled:
        show_sampled(night.sampled)
    if night.resolved:
        show_resolved(night.resolved)
    say(f"Wrote {' and '.join(map(str, pages))}." if pages else "No submission can be ranked yet.")


def show_synced(done: SyncReport) -> None:
    if files := done.forecastbench:
        say(f"{CREDIT}: {count(files.read, 'file')} read, {files.unchanged} unchanged.")
    say(f"Your runs: {done.runs.read} read, {done.runs.unchanged} unchanged, {done.runs.removed} removed.")
    say(f"{done.path} holds {count(done.questions, 'question')} and {count(done.outcomes, 'outcome')}.")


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
