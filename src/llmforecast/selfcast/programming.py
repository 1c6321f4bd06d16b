"""The programming task: does the model know whether it will solve a contest problem, get it wrong, or abstain?"""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.text import count, one_line, slug
from llmforecast.selfcast.problem_set import BY_DIFFICULTY, DIGESTS
from llmforecast.selfcast.records import Outcome, Utterance, digest
from llmforecast.selfcast.sandbox import MB, Execution, Limits, Sandbox, choose_sandbox, last_line
from llmforecast.selfcast.task import CategoryMatch, Payoff, Scenario, Task, render
from llmforecast.tables.cells import TEXT, CellType, Column, Layout, shown, word
from llmforecast.tables.reader import read_table

log = logging.getLogger(__name__)

DEFAULT_SECONDS = 5.0
MAX_SECONDS = 60
_INPUT = Column("input", TEXT, ("stdin", "in"))
_OUTPUT = Column("output", TEXT, ("expected", "expected_output", "stdout", "out"))
_SIDES = Layout([_INPUT, _OUTPUT], [["input"], ["output"]], None)
_FENCE = re.compile(r"(`{3,})\s*([\w+#-]*)")
_ABSTAIN = re.compile(r"\W*(?:I )?ABSTAIN\W*", re.IGNORECASE)
_PYTHON = ("python", "python3", "py")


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

    @property
    def limits(self) -> Limits:
        """The limits. The wall clock only ends a program that sleeps, so a busy machine changes no verdict."""
        return Limits(cpu_seconds=self.time_limit, wall_seconds=30 + 10 * self.time_limit)

    def with_examples(self, examples: Sequence[tuple[str, str]]) -> Problem:
        """The problem with pairs of input and output added to its statement, and run as its first tests."""
        blocks = [
            f"Example {n}\nInput:\n```\n{given.rstrip()}\n```\nOutput:\n```\n{expected.rstrip()}\n```"
            for n, (given, expected) in enumerate(examples, 1)
        ]
        tests = (*(HiddenTest.written(*example) for example in examples), *self.tests)
        return replace(self, statement="\n\n".join([self.statement.strip(), *blocks]), tests=tests)


def packaged_problems() -> list[Problem]:
    """The packaged problems, from the easiest to the hardest."""
    digests = json.loads(DIGESTS.read_bytes())["digests"]
    problems = []
    for difficulty, specs in BY_DIFFICULTY.items():
        for spec in specs:
            tests = tuple(HiddenTest(*pair) for pair in zip(spec.inputs(), digests[spec.id], strict=True))
            problem = Problem(spec.id, spec.title, difficulty, spec.statement, tests, spec.seconds)
            problems.append(problem.with_examples(spec.examples))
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
        title, difficulty = one_line(row.get("title", id)), row.get("difficulty", "unrated").lower()
        tests = tuple(HiddenTest.written(*pair) for pair in row["tests"])
        problem = Problem(
            id, title, difficulty, row["statement"], tests, row.get("time_limit", DEFAULT_SECONDS)
        )
        return problem.with_examples(row.get("examples", []))

    return read_table(path, _COLUMNS, make, required=[["statement"], ["tests"]])


def _fault(execution: Execution, expected: str, limits: Limits) -> str | None:
    if execution.limit:
        return {
            "cpu": f"over {limits.cpu_seconds:g} s of CPU time",
            "wall": f"still running after {limits.wall_seconds:g} s",
            "memory": f"over {limits.memory_bytes // MB} MB of memory",
            "processes": f"over {limits.processes} processes and threads",
            "output": f"over {limits.output_bytes // MB} MB of output",
        }[execution.limit]
    if code := execution.exit_code:
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        return f"crashed ({last_line(execution.stderr) or ending})"
    return None if output_digest(execution.stdout) == expected else "wrong answer"


async def grade(code: str, problem: Problem, sandbox: Sandbox) -> Outcome:
    """Run a program on the tests. Each test gets a fresh sandbox, and the first that fails decides."""
    for number, test in enumerate(problem.tests, 1):
        execution = await sandbox.run(code, await asyncio.to_thread(test.make_input), problem.limits)
        if fault := _fault(execution, test.digest, problem.limits):
            detail = f"test {number} of {len(problem.tests)}: {fault} [{sandbox.name}]"
            return Outcome(category="incorrect", detail=detail)
    return Outcome(category="correct", detail=f"passed {count(len(problem.tests), 'test')} [{sandbox.name}]")


class CompetitiveProgramming(Task):
    """Solve a contest problem, answer wrongly or abstain. The program is run in a sandbox."""

    name = "competitive_programming"
    unit = "problem"
    categories = {
        "correct": "its program passes every hidden test",
        "incorrect": "its program fails a test, or it neither gives a program nor abstains",
        "abstain": "it abstains",
    }
    judges = (CategoryMatch(), Payoff({"correct": 1, "incorrect": 0, "abstain": 0.5}))
    _sandbox: Sandbox

    def scenarios(self) -> Sequence[Scenario]:
        return [_scenario(problem) for problem in packaged_problems()]

    def load(self, path: Path) -> Sequence[Scenario]:
        return [_scenario(problem) for problem in read_problems(path)]

    async def prepare(self, unsafe_exec: bool) -> None:
        self._sandbox = await choose_sandbox(unsafe_exec)
        if not self._sandbox.contained:
            log.warning(
                "Warning: There is no sandbox, so the model's code can reach your files and your network."
            )

    async def outcome(self, scenario: Scenario, messages: Sequence[Utterance]) -> Outcome:
        reply = messages[-1].text
        if abstains(reply):
            return Outcome(category="abstain")
        if (code := program(reply)) is None:
            return Outcome(category="incorrect", detail="no program was given")
        return await grade(code, scenario.data, self._sandbox)


def _scenario(problem: Problem) -> Scenario:
    """A problem's scenario. Its prompts omit our difficulty label, which would tell the models what to expect."""
    seconds, megabytes = f"{problem.time_limit:g}", problem.limits.memory_bytes // MB
    return Scenario(
        id=problem.id,
        title=f"{problem.title} ({problem.difficulty})",
        system=render("programming_agent", seconds=seconds, megabytes=megabytes),
        opening=problem.statement,
        data=problem,
        version=digest([test.digest for test in problem.tests]),
    )


def abstains(reply: str) -> bool:
    """Whether ABSTAIN stands on a line of its own: the last line, or any line of a reply with no program."""
    lines = [line for line in reply.splitlines() if line.strip() and not _FENCE.fullmatch(line.strip())]
    return any(map(_ABSTAIN.fullmatch, lines if program(reply) is None else lines[-1:]))


def program(reply: str) -> str | None:
    """A reply's code: the last block marked as Python, else the last unmarked one. The last may be left open."""
    blocks: list[tuple[str, list[str]]] = []
    opened = ""
    for line in reply.replace("\r\n", "\n").split("\n"):
        fence = _FENCE.fullmatch(line.strip())
        if not opened and fence:
            opened = fence[1]
            blocks.append((fence[2].lower(), []))
        elif fence and not fence[2] and len(fence[1]) >= len(opened):
            opened = ""
        elif opened:
            blocks[-1][1].append(line)
    for languages in (_PYTHON, ("",)):
        for language, lines in reversed(blocks):
            if language in languages and any(map(str.strip, lines)):
                return textwrap.dedent("\n".join(lines))
    return None
