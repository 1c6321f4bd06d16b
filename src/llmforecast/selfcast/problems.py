"""Programming problems with their hidden tests: the packaged set, or a user's JSON or JSON Lines."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.text import one_line, slug
from llmforecast.selfcast import problem_set
from llmforecast.tables.cells import TEXT, CellType, shown, word
from llmforecast.tables.columns import Column, Layout
from llmforecast.tables.reader import read_table

DEFAULT_SECONDS = 5.0
MAX_SECONDS = 60
_INPUT = Column("input", TEXT, ("stdin", "in"))
_OUTPUT = Column("output", TEXT, ("expected", "expected_output", "stdout", "out"))
_SIDES = Layout([_INPUT, _OUTPUT], [["input"], ["output"]], None)


def output_digest(output: bytes) -> str:
    """Hash an output. Outputs are equal if they have the same words, whatever white space parts them."""
    return hashlib.sha256(b" ".join(output.split())).hexdigest()[:32]


@dataclass(frozen=True)
class HiddenTest:
    """A way to make an input, and the digest of the right output."""

    make_input: Callable[[], str]
    digest: str

    @classmethod
    def written(cls, given: str, expected: str) -> HiddenTest:
        ended = given if given.endswith("\n") or not given else given + "\n"
        return cls(lambda: ended, output_digest(expected.encode("utf-8", "replace")))


@dataclass(frozen=True)
class Problem:
    """A contest problem. `statement` includes the examples, and `time_limit` is CPU seconds for each test."""

    id: str
    title: str
    difficulty: str
    statement: str = field(repr=False)
    tests: tuple[HiddenTest, ...] = field(repr=False)
    time_limit: float = DEFAULT_SECONDS


def make_problem(
    id: str,
    title: str,
    difficulty: str,
    statement: str,
    examples: Sequence[tuple[str, str]],
    hidden: Sequence[HiddenTest],
    time_limit: float,
) -> Problem:
    parts = [statement.strip()]
    for number, (given, expected) in enumerate(examples, 1):
        parts.append(
            f"Example {number}\nInput:\n```\n{given.rstrip()}\n```\nOutput:\n```\n{expected.rstrip()}\n```"
        )
    tests = (*(HiddenTest.written(*example) for example in examples), *hidden)
    return Problem(id, title, difficulty, "\n\n".join(parts), tests, time_limit)


def packaged_problems() -> list[Problem]:
    """The packaged problems, from the easiest to the hardest."""
    digests = problem_set.read_digests()
    problems = []
    for spec in problem_set.SPECS:
        hidden = [HiddenTest(*pair) for pair in zip(spec.inputs(), digests[spec.id], strict=True)]
        described = (spec.id, spec.title, spec.difficulty, spec.statement)
        problems.append(make_problem(*described, spec.examples, hidden, spec.seconds))
    return problems


def _side(name: str, values: list[object], number: int) -> str:
    """A test's input or output, as written but for line ends. A float is refused: 1.50 would turn into 1.5."""
    if len(values) != 1:
        raise ValueError(f"item {number} has {'more than one' if values else 'no'} {name}: give one")
    if type(values[0]) not in (str, int):
        raise ValueError(f"item {number} should have its {name} as text in quotes, not {shown(values[0])}")
    return str(values[0]).replace("\r\n", "\n")


def _pairs(value: object) -> list[tuple[str, str]]:
    if isinstance(value, str):  # a list inside a string, as exports of data sets have it
        try:
            value = json.loads(value, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            value = str(value)
    items = [value] if isinstance(value, tuple) else value
    if not isinstance(items, list) or not all(isinstance(item, tuple) for item in items):
        raise ValueError('should be a list such as [{"input": "1 2", "output": "3"}]')
    pairs = []
    for number, item in enumerate(items, 1):
        match = _SIDES.match([key for key, _ in item])
        given, expected = (
            _side(name, [item[at][1] for at in match.get(name, [])], number) for name in _SIDES.columns
        )
        pairs.append((given, expected))
    return pairs


def _seconds(value: object) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+|,\d\d?)?) ?(ms|s|secs?|seconds?)?", word(value))
    seconds = float(found[1].replace(",", ".")) / (1000 if found[2] == "ms" else 1) if found else 0
    if not 0.1 <= seconds <= MAX_SECONDS:
        raise ValueError(f"should be from 0.1 to {MAX_SECONDS} seconds, not {shown(value)}")
    return seconds


_PAIRS = CellType(lambda *_: _pairs)
_COLUMNS = (
    Column("id", TEXT, ("problem_id",)),
    Column("title", TEXT, ("name",)),
    Column("difficulty", TEXT),
    Column("statement", TEXT, ("description",)),
    Column("examples", _PAIRS, ("samples", "public_tests")),
    Column("tests", _PAIRS, ("hidden_tests", "test_cases", "private_tests")),
    Column("time_limit", CellType(lambda *_: _seconds), ("time_limit_seconds", "seconds")),
)


def read_problems(path: Path) -> list[Problem]:
    ids: set[str] = set()

    def make(row: dict[str, Any]) -> Problem:
        for name in ("statement", "tests"):
            if name not in row:
                raise InputError(f"{name} is missing or empty")
        id = row.get("id") or slug(row.get("title", "")) or f"problem-{len(ids)}"
        if id in ids:
            raise InputError(f"an earlier problem is also called {shown(id)}: give each its own id")
        ids.add(id)
        return make_problem(
            id,
            one_line(row.get("title", id)),
            row.get("difficulty", "unrated").lower(),
            row["statement"],
            row.get("examples", []),
            [HiddenTest.written(*pair) for pair in row["tests"]],
            row.get("time_limit", DEFAULT_SECONDS),
        )

    return read_table(path, _COLUMNS, make, required=[["statement"], ["tests"]])
