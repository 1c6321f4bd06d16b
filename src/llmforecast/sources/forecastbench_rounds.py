"""ForecastBench's rounds, from a folder or from the public repository, and the mark on a user's own."""

from __future__ import annotations

import asyncio
import hashlib
import re
from abc import ABC, abstractmethod
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.text import one_line
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.retry import pacer_for, with_retries
from llmforecast.net.services import Connected, service_origin
from llmforecast.net.values import objects, parse_day
from llmforecast.sources.forecastbench import (
    MAX_FILE_BYTES,
    QuestionSet,
    ResolutionSet,
    parse_question_set,
    parse_resolution_set,
    read_bytes,
)
from llmforecast.store.files import write_atomically

REPOSITORY = "forecastingresearch/forecastbench-datasets"
CREDIT = f"ForecastBench, by the Forecasting Research Institute ({REPOSITORY}, CC BY-SA 4.0)"
LATEST = "latest"
_SERVICE = "GitHub"
_SUFFIXES: dict[str, Kind] = {"-llm": "llm", "-human": "human", "_resolution_set": "resolutions"}
_NAME = re.compile(rf"(\d{{4}}-\d\d-\d\d)({'|'.join(_SUFFIXES)})\.json")
_MARKER_FILE = ".own-rounds"

Kind = Literal["llm", "human", "resolutions"]


class RoundFile(NamedTuple):
    due: date
    kind: Kind

    @classmethod
    def named(cls, name: str) -> RoundFile | None:
        if (match := _NAME.fullmatch(name)) and (due := parse_day(match[1])):
            return cls(due, _SUFFIXES[match[2]])
        return None

    @property
    def name(self) -> str:
        suffix = next(suffix for suffix, kind in _SUFFIXES.items() if kind == self.kind)
        return f"{self.due}{suffix}.json"

    @property
    def path(self) -> str:
        """Its place in the repository."""
        return f"datasets/{'resolution_sets' if self.kind == 'resolutions' else 'question_sets'}/{self.name}"


def content_hash(data: bytes) -> str:
    """Git's id of a file's content, so that a folder and the repository give one file the same version."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class Rounds(Connected, ABC):
    """A source of rounds. Use it in `async with`. A round is named by its due date, or as `latest`."""

    origin: str

    @abstractmethod
    async def files(self) -> dict[RoundFile, str]:
        """Every question set and resolution set with its `content_hash`, so that a sync reads what changed."""

    @abstractmethod
    async def fetch(self, file: RoundFile) -> bytes | None:
        """The file's content, or None if there is no such file."""

    async def dates(self) -> list[date]:
        """The rounds that have a question set, oldest first."""
        return sorted({file.due for file in await self.files() if file.kind != "resolutions"})

    async def resolved_dates(self) -> list[date]:
        """The rounds that have their resolutions too, oldest first."""
        files = await self.files()
        asked = {file.due for file in files if file.kind != "resolutions"}
        return sorted(due for due in asked if RoundFile(due, "resolutions") in files)

    async def latest(self) -> date:
        if not (dates := await self.dates()):
            raise InputError(f"{self.origin} holds no question set, such as 2026-04-26-llm.json.")
        return dates[-1]

    async def due(self, which: date | str) -> date:
        if isinstance(which, date):
            return which
        if which.strip().lower() == LATEST:
            return await self.latest()
        if day := parse_day(which):
            return day
        raise InputError(f"A round is a date such as 2026-04-26, or latest, not {one_line(which, 60)!r}.")

    async def find_questions(self, due: date, *, for_humans: bool = False) -> QuestionSet | None:
        file = RoundFile(due, "human" if for_humans else "llm")
        data = await self.fetch(file)
        return None if data is None else parse_question_set(data, file.name)

    async def find_resolutions(self, due: date) -> ResolutionSet | None:
        file = RoundFile(due, "resolutions")
        data = await self.fetch(file)
        return None if data is None else parse_resolution_set(data, file.name)

    async def question_set(self, which: date | str) -> QuestionSet:
        """The round's set for models, or its set for people where that is the only one."""
        due = await self.due(which)
        if found := await self.find_questions(due) or await self.find_questions(due, for_humans=True):
            return found
        nearest = sorted(sorted(await self.dates(), key=lambda other: abs(other - due))[:3])
        remedy = f" The nearest are {', '.join(map(str, nearest))}." if nearest else ""
        raise InputError(f"{self.origin} has no question set due on {due}.{remedy}")

    async def resolution_set(self, which: date | str) -> ResolutionSet:
        due = await self.due(which)
        if found := await self.find_resolutions(due):
            return found
        raise InputError(f"{self.origin} has no resolutions for {due}: choose an earlier round.")


class FolderRounds(Rounds):
    """Rounds on disk: a copy of the repository, its `datasets` folder, or one folder with all the files."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder: name one that holds ForecastBench's files.")
        self.folder = folder
        self.origin = str(folder)

    def paths(self) -> dict[RoundFile, Path]:
        patterns = ("*.json", "*_sets/*.json", "datasets/*.json", "datasets/*_sets/*.json")
        found = (path for pattern in patterns for path in sorted(self.folder.glob(pattern)))
        return {file: path for path in found if (file := RoundFile.named(path.name)) and path.is_file()}

    async def files(self) -> dict[RoundFile, str]:
        return await asyncio.to_thread(
            lambda: {file: content_hash(read_bytes(path)) for file, path in self.paths().items()}
        )

    async def fetch(self, file: RoundFile) -> bytes | None:
        path = self.paths().get(file)
        return read_bytes(path) if path else None


class GitHubRounds(Rounds):
    """The published rounds, as plain downloads. Only `files` calls GitHub's API, which allows few keyless calls."""

    origin = REPOSITORY

    async def files(self) -> dict[RoundFile, str]:
        api = service_origin("FORECASTBENCH", "https://api.github.com")
        answer = await self._get(f"{api}/repos/{REPOSITORY}/git/trees/main?recursive=1")
        if answer.json().get("truncated"):
            raise ServiceError(f"{_SERVICE} did not list all of {REPOSITORY}: clone it and name its folder.")
        hashes = {str(entry.get("path")): str(entry.get("sha")) for entry in objects(answer.list_at("tree"))}
        named = {path: RoundFile.named(path.rpartition("/")[2]) for path in hashes}
        return {file: hashes[path] for path, file in named.items() if file and file.path == path}

    async def fetch(self, file: RoundFile) -> bytes | None:
        return await self._download(file.path)

    async def latest(self) -> date:
        link = await self._download("datasets/question_sets/latest-llm.json") or b""
        # A symbolic link is served as the name of its target.
        file = RoundFile.named(link[:200].decode(errors="replace").strip().rpartition("/")[2])
        return file.due if file else await super().latest()

    async def _download(self, path: str) -> bytes | None:
        raw = service_origin("FORECASTBENCH", "https://raw.githubusercontent.com")
        answer = await self._get(f"{raw}/{REPOSITORY}/main/{path}")
        return answer.body if answer.status == 200 else None

    async def _get(self, url: str) -> HttpResponse:
        async def attempt() -> HttpResponse:
            answer = await send(self.http, _SERVICE, "GET", url, seconds=180, max_bytes=MAX_FILE_BYTES)
            if answer.status in (403, 429) and answer.headers.get("x-ratelimit-remaining") == "0":
                raise ServiceError(
                    f"{_SERVICE}'s hourly limit for this address is spent: "
                    f"try later, or clone {REPOSITORY} and name its folder."
                )
            if answer.status not in (200, 404):
                raise answer.fault()
            return answer

        return await with_retries(attempt, pacer_for(_SERVICE))


def open_rounds(folder: Path | None = None) -> Rounds:
    """The rounds in `folder`, or the published ones."""
    return FolderRounds(folder) if folder else GitHubRounds()


def mark_as_own(folder: Path) -> None:
    """Mark a folder's rounds as the user's, with a file beside the question sets, whose format has no room for it."""
    note = "These rounds were sampled by llmforecast, not published by ForecastBench.\n"
    write_atomically(folder / _MARKER_FILE, note)


def are_own(rounds: Rounds) -> bool:
    paths = rounds.paths().values() if isinstance(rounds, FolderRounds) else ()
    return any(path.with_name(_MARKER_FILE).exists() for path in paths)
