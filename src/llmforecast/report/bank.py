"""What the commands of one's own benchmark did, for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from llmforecast.common.text import count
from llmforecast.report.progress import StatusLines
from llmforecast.report.terminal import say, show_table

if TYPE_CHECKING:
    from llmforecast.bench.bank.nightly import NightlyResult
    from llmforecast.bench.bank.resolve import ResolveResult
    from llmforecast.bench.bank.sample import SampleResult
    from llmforecast.bench.bank.tag import TagResult
    from llmforecast.bench.bank.update import UpdateResult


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
