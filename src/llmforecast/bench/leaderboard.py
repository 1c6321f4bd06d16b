"""A folder of submissions as a leaderboard. A file or a round that cannot be used is named and passed over."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Literal

from llmforecast.bench.answer_key import (
    AnswerKey,
    answer_key,
    fetch_questions,
    fetch_resolutions,
    rounds_near,
)
from llmforecast.bench.ranking import Standing, Team, TeamSubmission, rank
from llmforecast.bench.scoring import IMPUTED, MAX_MISSING, mismatches, score_submission
from llmforecast.bench.validation import ValidSubmission, read_submission
from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.sources.forecastbench import is_market
from llmforecast.sources.forecastbench_rounds import RoundFile, Rounds, open_rounds

Incomplete = Literal["impute", "exclude", "answered"]
"""What missing rows do: count as 0.5; the same, but over 5% bars the submission; or go unscored."""

PRICE_CAVEAT = (
    "Markets are adjusted by the frozen price, which is some days older than the due date. The official "
    "leaderboard uses due-date prices, which are not public, so its market and overall scores differ."
)
_TREATMENTS = {"impute": f"count as {IMPUTED}", "answered": "are not scored"}


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str


@dataclass
class Leaderboard:
    """The standings. `origin` is where the rounds came from. `cautions` concern the ranking, `warnings` files."""

    created_at: datetime
    origin: str
    incomplete: Incomplete
    rounds: list[date] = field(default_factory=list)
    submissions: int = 0
    standings: list[Standing] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    caveat: str = PRICE_CAVEAT

    @property
    def groups(self) -> int:
        return len({standing.group for standing in self.standings if standing.group})


async def build_leaderboard(
    folder: Path, rounds: Path | None = None, *, incomplete: Incomplete = "impute", seed: int = 0
) -> Leaderboard:
    """Rank the submissions under `folder`. With none to rank, `standings` is empty.

    The rounds are those in `rounds`, else those in or beside `folder`, else the published ones.
    """
    if not folder.is_dir():
        remedy = "score one file with `bench score`" if folder.exists() else "check the path"
        raise InputError(f"{folder} is not a folder of submissions: {remedy}.")
    async with open_rounds(rounds or rounds_near(folder)) as source:
        builder = _Builder(folder, Leaderboard(clock.now(), source.origin, incomplete))
        by_round = builder.read()
        keys = await gather_or_cancel(builder.key(source, *which) for which in by_round)
    for key, submissions in zip(keys, by_round.values(), strict=True):
        for submission in submissions:
            builder.admit(submission, key)
    return builder.finish(seed)


def submission_files(folder: Path) -> list[Path]:
    """The JSON files that may be submissions, in natural order, so that a team's tenth follows its second."""
    found = (
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".json"
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (RoundFile.named(path.name) or path.name == "latest-llm.json")
    )
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), str(path.with_suffix(""))))


class _Builder:
    def __init__(self, folder: Path, board: Leaderboard) -> None:
        self.folder, self.board = folder, board
        self.admitted: dict[tuple[Team, date], TeamSubmission] = {}

    def name(self, path: Path) -> str:
        return one_line(path.relative_to(self.folder).as_posix())

    def skip(self, path: Path, reason: object) -> None:
        """Record why a file is left out. The page may be published, so it does not show where the folder is."""
        message = str(reason).replace(f"{path}, row", "Row").replace(str(path), "the file")
        self.board.skipped.append(Skipped(self.name(path), one_line(message[:1].upper() + message[1:], 400)))

    def read(self) -> dict[tuple[date, bool], list[ValidSubmission]]:
        by_round: dict[tuple[date, bool], list[ValidSubmission]] = {}
        for path in submission_files(self.folder):
            try:
                submission = read_submission(path)
            except InputError as error:
                self.skip(path, error)
                continue
            if submission.due:
                by_round.setdefault((submission.due, submission.for_humans), []).append(submission)
            else:
                self.skip(path, "It names no round: set question_set, as in 2026-04-26-llm.json.")
        return by_round

    async def key(self, source: Rounds, due: date, for_humans: bool) -> AnswerKey | str:
        """The round's key, or why there is none."""
        try:
            if (resolutions := await fetch_resolutions(source, due)) is None:
                return f"There is no resolution set for {due} yet."
            try:
                questions = await fetch_questions(source, due, for_humans=for_humans)
            except InputError as error:
                self.board.warnings.append(str(error))
                questions = None
            if for_humans and not questions:
                return f"It answers the set for humans, and {due}-human.json is not among the rounds."
            key = answer_key(due, resolutions, questions, only_asked=for_humans)
        except (InputError, ServiceError) as error:
            return f"The round of {due} cannot be read. {error}"
        return key if key.outcomes else f"No question of {due} has resolved yet."

    def admit(self, submission: ValidSubmission, key: AnswerKey | str) -> None:
        if isinstance(key, str):
            return self.skip(submission.path, key)
        try:
            card = score_submission(submission, key)
        except InputError as error:
            return self.skip(submission.path, error)
        if card.overall.missing == card.overall.n:
            return self.skip(submission.path, "It has no forecast for any resolved row.")
        if card.flagged and self.board.incomplete == "exclude":
            lacks = f"{card.overall.missing:,} of {card.overall.n:,} scored rows"
            return self.skip(submission.path, f"It lacks {lacks}: over {MAX_MISSING:.0%} of a half.")
        team = Team(submission.organization, submission.model, submission.model_organization)
        if first := self.admitted.get((team, key.due)):
            twin = self.name(first.file.path)
            if first.file.forecasts == submission.forecasts:
                return self.skip(submission.path, f"It is a copy of {twin}.")
            team = team._replace(model=f"{team.model} ({self.name(submission.path)})")
            self.warn(submission, [f"{twin} has the same model and round, so it is ranked apart."])
        self.warn(submission, [*submission.warnings, *mismatches(submission, key)])
        self.admitted[team, key.due] = TeamSubmission(team, submission, key, card.flagged)
        return None

    def warn(self, submission: ValidSubmission, warnings: Sequence[str]) -> None:
        self.board.warnings += [f"{self.name(submission.path)}: {warning}" for warning in warnings]

    def finish(self, seed: int) -> Leaderboard:
        board, admitted = self.board, list(self.admitted.values())
        board.standings = rank(admitted, impute=board.incomplete != "answered", seed=seed)
        board.rounds = sorted({s.key.due for s in admitted})
        board.submissions = len(admitted)
        board.skipped.sort(key=lambda skipped: skipped.file)
        board.cautions = _cautions(board, admitted)
        return board


def _cautions(board: Leaderboard, admitted: Sequence[TeamSubmission]) -> list[str]:
    found = []
    if flagged := sum(s.flagged for s in admitted):
        found.append(
            f"Over {MAX_MISSING:.0%} of the dataset or market rows are missing in {flagged} of "
            f"{count(len(admitted), 'submission')}, which ForecastBench would not rank. "
            f"Here the missing rows {_TREATMENTS[board.incomplete]}."
        )
    if board.groups > 1:
        found.append(
            f"The teams fall into {board.groups} groups that share no dataset question. Between groups, "
            "a gap may come from easier questions, and the intervals do not allow for that."
        )
    unpriced = {
        (key.due, row)
        for key in {id(s.key): s.key for s in admitted}.values()
        for row in key.outcomes
        if is_market(row[0]) and row not in key.prices
    }
    if unpriced:
        rounds = ", ".join(map(str, sorted({due for due, _ in unpriced})))
        found.append(
            f"No question set gives a frozen price for {count(len(unpriced), 'market row')} of {rounds}, "
            "so those count as of average difficulty."
        )
    for half in ("dataset", "market"):
        if board.standings and not any(getattr(standing, half).n for standing in board.standings):
            found.append(f"No {half} row is scored yet, so the overall score is that of the other half.")
    if any(standing.rank is None for standing in board.standings):
        found.append("A team has no rank until it is scored on both dataset and market questions.")
    return found
