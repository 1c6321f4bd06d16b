"""Asking a model for JSON: schemas that every provider accepts, reading the reply, and repairs."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from llmforecast.core.errors import ReplyError
from llmforecast.core.fields import explain
from llmforecast.core.text import count

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
PROBABILITY: Schema = {"type": "number", "minimum": 0, "maximum": 1}
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)


def choice(*values: str) -> Schema:
    return {"type": "string", "enum": list(values)}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def record(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def json_object(reply: str) -> dict[str, Any]:
    """The one object in a reply, which may stand in a code fence or after a preamble."""
    text = reply.strip()
    if not text:
        raise ReplyError("the reply was blank")
    if not text.startswith("{"):
        text = _THINKING.sub("", text)
    body = text[text.find("{") : text.rfind("}") + 1]
    try:
        found: dict[str, Any] = json.loads(body, strict=False)
    except (ValueError, RecursionError):
        raise ReplyError("the reply was not one whole JSON object") from None
    return found


def validated(model: type[M], data: dict[str, Any]) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise ReplyError(explain(error)) from None


async def ask_json(
    ask: Callable[[str | None], Awaitable[str]], read: Callable[[dict[str, Any]], T], repairs: int
) -> T:
    """What `read` makes of a reply's object. An unusable reply is sent back, up to `repairs` times.

    `ask` is given what was wrong with the last reply, or None at first.
    """
    problem = None
    for _ in range(repairs + 1):
        try:
            reply = await ask(problem)
            return read(json_object(reply))
        except ReplyError as error:
            problem = str(error)
    raise ReplyError(f"The model gave no usable reply after {count(repairs, 'repair')}: {problem}.")


def with_problem(prompt: str, problem: str | None) -> str:
    """A prompt for `ask_json` where there is no conversation to add to."""
    return f"{prompt}\n\nYour last reply could not be used: {problem}." if problem else prompt
