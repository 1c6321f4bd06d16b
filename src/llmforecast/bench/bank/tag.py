"""Having a cheap model give each new question a category, and judge whether it is fit to ask."""

from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from llmforecast.bench.bank.files import CATEGORIES, Bank, BankQuestion, LenientCategory, Tag
from llmforecast.common.replies import TEXT, choice, record, validated
from llmforecast.providers.judge import JudgeModel, JudgeRequest
from llmforecast.providers.prompts import Prompts

_SCHEMA = record(explanation=TEXT, category=choice(*CATEGORIES), fit=choice("yes", "no"))
_MAX_CHARS = 1000  # characters of each part of a question


class _Verdict(BaseModel):
    category: LenientCategory
    fit: bool


@dataclass(frozen=True)
class TagResult:
    """Counts of questions, `invalid` being among `tagged`. `unread` says what is wrong with each unreadable source."""

    tagged: int
    invalid: int
    untagged: int
    unread: list[str]


async def tag(bank: Bank, judge: JudgeModel) -> TagResult:
    """Tag the questions that have no tag. Resolved questions are never sampled, so they are not paid for."""
    tags, (data_by_source, unread) = bank.tags(), bank.load_all()
    new = [
        (source, question)
        for source, data in data_by_source.items()
        for question in data.questions.values()
        if not question.resolved and (source, question.id) not in tags
    ]
    verdicts = await judge.judge_all([_request(*asked) for asked in new])
    made = {
        (source, question.id): Tag(
            source=source, id=question.id, category=verdict.category, valid_question=verdict.fit
        )
        for (source, question), verdict in zip(new, verdicts, strict=True)
        if verdict
    }
    if made:
        bank.save_tags(tags | made)
    invalid = sum(not tag.valid_question for tag in made.values())
    return TagResult(len(made), invalid, len(new) - len(made), unread)


def _request(source: str, question: BankQuestion) -> JudgeRequest[_Verdict]:
    """The request for a tag. It holds no price or value, so that a paid answer stays of use after an update."""
    parts = (question.question, question.background, question.market_info_resolution_criteria)
    text = "\n\n".join(part.strip()[:_MAX_CHARS] for part in parts if part)
    prompts = Prompts.beside(__file__)
    system = prompts.render("tag_system", categories=CATEGORIES)
    prompt = prompts.render("tag", source=source, text=text)
    return JudgeRequest(system, prompt, _SCHEMA, partial(validated, _Verdict))
