"""Which open questions imply, exclude or repeat each other. A cheap model is asked once for each wording."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from llmforecast.common import clock
from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.replies import ask_json, choice, list_of, record, validated, with_problem
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import digest, normalised, one_line
from llmforecast.core.claims import label_of
from llmforecast.core.run import RunHead
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import Prompts
from llmforecast.search.offline import keywords
from llmforecast.spending import Meter
from llmforecast.store.files import read_versioned, to_json, write_atomically
from llmforecast.store.runs import load_run

RELATIONS_FORMAT = 1
_PER_CALL, _NEIGHBOURS, _ALL_UP_TO = 10, 6, 40
_MAX_TARGETS, _AT_ONCE = 12, 8
_NUMBER = {"type": "integer"}
_SCHEMA = record(
    pairs=list_of(record(first=_NUMBER, relation=choice("implies", "excludes", "same"), second=_NUMBER))
)
Word = Literal["implies", "excludes", "same"]


@dataclass(frozen=True, eq=False)
class Statement:
    """Something with a probability that will be true or false: a question, one of its targets, or its condition."""

    run: RunHead
    text: str
    probability: float
    is_condition: bool = False

    @cached_property
    def key(self) -> str:
        return digest([self.run.question_id, normalised(self.text)])

    def in_full(self) -> str:
        if self.is_condition:  # the close and the criteria are the question's
            return one_line(self.text, 400)
        close = f" It closes on {self.run.closes_at.date()}." if self.run.closes_at else ""
        return f"{one_line(self.text, 400)}{close} {one_line(load_run(self.run).resolution_criteria, 400)}".strip()


class Relation(NamedTuple):
    """`first` and `second` are the keys of statements."""

    first: str
    relation: Word
    second: str


class _Saved(BaseModel):
    """A statement's relations, and the keys of those that it was read `beside`."""

    format: int = RELATIONS_FORMAT
    relations: list[Relation] = []
    beside: list[str] = []


class _Pair(BaseModel):
    first: int
    relation: Word
    second: int


class _Reply(BaseModel):
    pairs: list[_Pair]


def statements_of(run: RunHead) -> list[Statement]:
    """A run's open statements. Of many targets, these are the likeliest."""
    found = []
    for claim in run.rules.plain_claims(run):
        if claim.outcome is None and claim.final_probability is not None:
            is_condition = run.rules.has_condition and claim is run.targets[0]
            text = f"{run.question} [{label_of(claim)}]" if label_of(claim) else run.question
            found.append(
                Statement(
                    run, label_of(claim) if is_condition else text, claim.final_probability, is_condition
                )
            )
    return sorted(found, key=lambda each: -each.probability)[:_MAX_TARGETS]


def _path(home: Path, statement: Statement) -> Path:
    return home / "relations" / f"{statement.key}.json"


def _saved(home: Path, statement: Statement) -> _Saved:
    with suppress(InputError):  # absent or damaged
        return read_versioned(_path(home, statement), _Saved, RELATIONS_FORMAT)
    return _Saved()


def saved_relations(home: Path, statements: Sequence[Statement]) -> list[Relation]:
    return [relation for statement in statements for relation in _saved(home, statement).relations]


def unread(home: Path, statements: Sequence[Statement]) -> dict[Statement, list[Statement]]:
    """Each statement that has yet to be read beside some of its neighbours, with those."""
    neighbours, beside = _Neighbours(statements), {each.key: _saved(home, each).beside for each in statements}
    found = {
        each: [
            other
            for other in neighbours.of(each)
            if other.run is not each.run
            and other.key not in beside[each.key]
            and each.key not in beside[other.key]
        ]
        for each in sorted(statements, key=lambda each: (each.run.question, each.key))
    }
    return {each: others for each, others in found.items() if others}


class _Neighbours:
    """Finds the statements that share the rarest words with one, so that a call does not grow with the list."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._all, self._with_word = statements, defaultdict[str, list[Statement]](list)
        for statement in sorted(statements, key=lambda each: each.key):  # so that ties always fall alike
            for word in keywords(statement.text):
                self._with_word[word].append(statement)

    def of(self, statement: Statement) -> Sequence[Statement]:
        if len(self._all) <= _ALL_UP_TO:
            return self._all
        scores = Counter[Statement]()
        for word in keywords(statement.text):
            weight = round(1000 * math.log(len(self._all) / len(others := self._with_word[word])))
            scores.update({other: weight for other in others if other.run is not statement.run})
        return [other for other, _ in scores.most_common(_NEIGHBOURS)]


async def read_relations(
    due: Mapping[Statement, list[Statement]], model: Model, meter: Meter, home: Path
) -> None:
    """Have the model relate each statement that is `due` to its neighbours, and save what it says."""
    prompts, new = Prompts.beside(__file__), list(due)
    turns = asyncio.Semaphore(min(_AT_ONCE, model.max_concurrency))

    async def relate(some: Sequence[Statement]) -> None:
        shown = list(dict.fromkeys([*some, *(other for each in some for other in due[each])]))

        async def ask(problem: str | None) -> str:
            lines = [f"{n}. {each.in_full()}" for n, each in enumerate(shown, 1)]
            prompt = prompts.render("relations", lines=lines, n_new=len(some), today=clock.today())
            system = prompts.render("relations_system")
            return (await model.summarize(system, with_problem(prompt, problem), meter, _SCHEMA)).text

        def read(data: dict[str, Any]) -> list[Relation]:
            keys, pairs = {n: each.key for n, each in enumerate(shown, 1)}, validated(_Reply, data).pairs
            if not all(pair.first in keys and pair.second in keys for pair in pairs):
                raise ReplyError(f"the numbers should be from 1 to {len(shown)}")
            return [Relation(keys[pair.first], pair.relation, keys[pair.second]) for pair in pairs]

        async with turns:
            found = await ask_json(ask, read, repairs=1)
        for each in some:
            saved = _saved(home, each)
            saved.relations += [
                relation for relation in found if each.key in (relation.first, relation.second)
            ]
            saved.beside = sorted({*saved.beside, *(other.key for other in shown)})
            write_atomically(_path(home, each), to_json(saved.model_dump()))

    await gather_or_cancel(relate(new[n : n + _PER_CALL]) for n in range(0, len(new), _PER_CALL))
