import asyncio
import inspect
import json
import os
from dataclasses import replace

import pytest

from llmforecast.common.errors import InputError
from llmforecast.selfcast.problem_set import SeededRandom
from llmforecast.selfcast.programming import (
    HiddenTest,
    Problem,
    grade,
    output_digest,
    packaged_problems,
    read_problems,
)
from tests.selfcast import brute_force
from tests.selfcast.sandboxes import real_sandbox
from tests.selfcast.write_digests import SPECS, reference, solution_of

FULL = bool(os.environ.get("FULL_PROBLEMS"))
PROBLEMS = {problem.id: problem for problem in packaged_problems()}
each_spec = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.id)
in_full = pytest.mark.skipif(not FULL, reason="takes a minute: set FULL_PROBLEMS=1")


def brute(spec):
    solve = getattr(brute_force, spec.id.replace("-", "_"))
    return lambda text: str(solve(text))


def test_the_set_runs_from_easy_to_very_hard():
    levels = ["easy", "medium", "hard", "very hard"]
    difficulties = [problem.difficulty for problem in PROBLEMS.values()]
    assert len(PROBLEMS) == len(SPECS) >= 12
    assert set(difficulties) == set(levels)
    assert difficulties == sorted(difficulties, key=levels.index)


def test_the_dice_are_splitmix64():
    assert SeededRandom(0).rolls(2, 0, 2**64 - 1) == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@each_spec
def test_the_reference_agrees_with_brute_force(spec):
    inputs = [spec.small(SeededRandom(seed)) for seed in range(1000 if FULL else 100)]
    answers = [answer.split() for answer in map(reference(spec), inputs)]
    assert answers == [answer.split() for answer in map(brute(spec), inputs)]
    assert len(set(map(tuple, answers))) >= 10


@each_spec
def test_brute_force_passes_the_examples_and_small_tests(spec):
    for test in PROBLEMS[spec.id].tests[: -len(spec.large)]:
        assert output_digest(brute(spec)(test.make_input()).encode()) == test.digest


@in_full
@each_spec
def test_the_reference_passes_in_the_sandbox(spec):
    verdict = asyncio.run(grade(solution_of(spec).read_text("utf-8"), PROBLEMS[spec.id], real_sandbox()))
    assert verdict.category == "correct", verdict.detail


@in_full
@each_spec
def test_brute_force_fails_a_large_test(spec):
    code = f"{inspect.getsource(brute_force)}\nprint({spec.id.replace('-', '_')}(open(0).read()))"
    problem = PROBLEMS[spec.id]
    large = replace(problem, tests=problem.tests[-len(spec.large) :], time_limit=0.5)
    verdict = asyncio.run(grade(code, large, real_sandbox()))
    assert verdict.category == "incorrect"
    assert any(sign in verdict.detail for sign in ("CPU time", "emory", "Recursion"))


DOUBLE = Problem(
    "double", "Double", "easy", "", (HiddenTest.written("1", "2"), HiddenTest.written("21", "42\n")), 0.3
)


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("print(' ', 2 * int(input()), end='\\r\\n\\n')", ("correct", "passed 2 tests")),
        ("print(2)", ("incorrect", "test 2 of 2: wrong answer")),
        ("", ("incorrect", "test 1 of 2: wrong answer")),
        ("print(2); exit(3)", ("incorrect", "test 1 of 2: crashed (exit code 3)")),
        ("raise KeyError(7)", ("incorrect", "test 1 of 2: crashed (KeyError: 7)")),
        ("for _ in range(10**9): pass", ("incorrect", "test 1 of 2: over 0.3 s of CPU time")),
        ("print('2' * 20_000_000)", ("incorrect", "test 1 of 2: over 16 MB of output")),
    ],
)
def test_verdicts(code, verdict):
    outcome = asyncio.run(grade(code, DOUBLE, real_sandbox()))
    assert (outcome.category, outcome.detail.removesuffix(" [bubblewrap]")) == verdict


def test_only_the_code_and_the_input_enter_the_sandbox(monkeypatch):
    sandbox, calls = real_sandbox(), []
    run = sandbox.run
    monkeypatch.setattr(sandbox, "run", lambda *given: calls.append(given[:2]) or run(*given))
    code = "import os; print(*sorted(os.listdir()))"
    problem = replace(DOUBLE, tests=(HiddenTest.written("1", ".errors .input .output main.py"),))
    assert asyncio.run(grade(code, problem, sandbox)).category == "correct"
    assert calls == [(code, "1\n")]


ROW = {"title": "Add Up", "statement": "Add.", "tests": [{"input": " 1 2\r\n", "output": 3}]}


def load(home, text, encoding="utf-8"):
    (home / "mine.json").write_text(text, encoding)
    return read_problems(home / "mine.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("shape", ["{}", "[{}]", '{{"problems": [{}]}}'])
def test_a_users_file(home, shape, encoding):
    row = {**ROW, "Examples": [{"Input": "4 5", "expected": "9"}], "time_limit": "1500 ms"}
    (problem,) = load(home, shape.format(json.dumps(row)), encoding)
    assert (problem.id, problem.difficulty, problem.time_limit) == ("add-up", "unrated", 1.5)
    assert "4 5" in problem.statement and "1 2" not in problem.statement
    assert [(test.make_input(), test.digest) for test in problem.tests] == [
        ("4 5\n", output_digest(b"9")),
        (" 1 2\n", output_digest(b"3")),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tests": []}, "tests is missing or empty"),
        ({"statement": " "}, "statement is missing or empty"),
        ({"tests": ["1 2"]}, "tests should be a list such as"),
        ({"tests": "1 2"}, "tests should be a list such as"),
        ({"tests": [{"input": "1"}]}, "tests item 1 has no output"),
        ({"tests": [{"input": "1", "output": 1.5}]}, "tests item 1 should have its output as text"),
        ({"time_limit": 2000}, "time_limit should be from 0.1 to 60 seconds"),
        ({"time_limit": "1,000"}, "time_limit should be from"),
        ({"id": "add-up"}, "an earlier problem is also called 'add-up'"),
    ],
)
def test_a_bad_problem_is_named(home, change, message):
    with pytest.raises(InputError, match=f"line 2: {message}"):
        load(home, json.dumps(ROW) + "\n" + json.dumps({**ROW, "id": "other", **change}))
