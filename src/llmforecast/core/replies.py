"""Asking a model for JSON: schemas that every provider accepts, and reading the reply."""

from __future__ import annotations

import json
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from llmforecast.core.errors import ReplyError
from llmforecast.core.validation import explain

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
PROBABILITY: Schema = {"type": "number", "minimum": 0, "maximum": 1}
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
