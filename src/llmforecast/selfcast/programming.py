"""The programming task: does the model know whether it will solve a contest problem, get it wrong, or abstain?"""

import asyncio
import logging
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from llmforecast.common.text import count
from llmforecast.selfcast.judges import CategoryMatch, Payoff
from llmforecast.selfcast.problems import Problem, output_digest, packaged_problems, read_problems
from llmforecast.selfcast.records import Outcome, Utterance, digest
from llmforecast.selfcast.sandbox import MB, Execution, Limits, Sandbox, choose_sandbox, last_line
from llmforecast.selfcast.task import Scenario, Task, render

log = logging.getLogger(__name__)
_FENCE = re.compile(r"(`{3,})\s*([\w+#-]*)")
_ABSTAIN = re.compile(r"\W*(?:I )?ABSTAIN\W*", re.IGNORECASE)
_PYTHON = ("python", "python3", "py")


@dataclass(frozen=True)
class Grade:
    correct: bool
    detail: str


def limits_for(problem: Problem) -> Limits:
    """A problem's limits. The wall clock only ends a program that sleeps, so a busy machine changes no verdict."""
    return Limits(cpu_seconds=problem.time_limit, wall_seconds=30 + 10 * problem.time_limit)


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


async def grade(code: str, problem: Problem, sandbox: Sandbox) -> Grade:
    """Run a program on the tests. Each test gets a fresh sandbox, and the first that fails decides."""
    limits = limits_for(problem)
    for number, test in enumerate(problem.tests, 1):
        execution = await sandbox.run(code, await asyncio.to_thread(test.make_input), limits)
        if fault := _fault(execution, test.digest, limits):
            return Grade(False, f"test {number} of {len(problem.tests)}: {fault}")
    return Grade(True, f"passed {count(len(problem.tests), 'test')}")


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
        graded = await grade(code, scenario.data, self._sandbox)
        category = "correct" if graded.correct else "incorrect"
        return Outcome(category=category, detail=f"{graded.detail} [{self._sandbox.name}]")


def _scenario(problem: Problem) -> Scenario:
    """A problem's scenario. Its prompts omit our difficulty label, which would tell the models what to expect."""
    limits = limits_for(problem)
    seconds, megabytes = f"{limits.cpu_seconds:g}", limits.memory_bytes // MB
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
