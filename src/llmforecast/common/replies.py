"""Asking a model for JSON: schemas that every provider accepts, reading the reply less any reasoning, and repairs."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from llmforecast.common.errors import ReplyError
from llmforecast.common.fields import explain
from llmforecast.common.text import count

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
PROBABILITY: Schema = {"type": "number", "minimum": 0, "maximum": 1}
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Reader = Callable[[dict[str, Any]], T]  # of a reply's object. It raises `ReplyError` with what to mend.
_MAX_OBJECTS, _MAX_BLOCKS = 200, 10
_OBJECT_START = re.compile(r'\{(?=\s*"|\s*\}\s*\Z)')
_MORE_OF_AN_OBJECT = re.compile(r"\A[^{]*\}|\{[^{}]*:")
_BRACE_OR_STRING = re.compile(r'[{}]|"(?:[^"\\]|\\.)*+"')
# How the families of open models open and close their reasoning, and wrap what follows.
_TAGS = r"(?:\w+:)?think(?:ing)?|thought|reasoning"
_OPENS = re.compile(
    rf"<(?:{_TAGS})>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|begin_of_thought\|>|<\|channel>"
    r"|(?:<\|start\|>assistant)?<\|channel\|> ?(?:analysis|commentary)"
)
_CLOSES = re.compile(
    r"</(?:\w+:)?think>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|<\|end_of_thought\|>|<channel\|>|assistantfinal"
    r"|<\|channel\|> ?final(?:[^\n{]{0,40}?<\|message\|>)?|\[BEGIN FINAL RESPONSE\]"
)
_CLOSES_IF_OPENED = re.compile(rf"{_CLOSES.pattern}|</(?:{_TAGS})>")  # these are words that prose may use
_WRAPPERS = re.compile(
    r"<\|(?:return|end|(?:START|END)_RESPONSE|(?:begin|end)_of_(?:box|solution))\|>|\[END FINAL RESPONSE\]"
    r"|\A\s*<answer>|</answer>\s*\Z"
)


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


def without_reasoning(reply: str) -> str:
    """A reply less the reasoning that a server left in it. The opening mark may have been part of the prompt."""
    text = reply.strip()
    if not _OPENS.match(text) and (close := _CLOSES.search(text)) and not _is_mentioned(text, close):
        text = text[close.end() :].strip()
    for _ in range(_MAX_BLOCKS):
        if _OPENS.match(text):  # with no end, it was cut off while reasoning
            text = text[close.end() :].strip() if (close := _CLOSES_IF_OPENED.search(text)) else ""
    return reply if text == reply.strip() and not _WRAPPERS.search(text) else _WRAPPERS.sub("", text).strip()


def _is_mentioned(text: str, mark: re.Match[str]) -> bool:
    """Whether a closing mark stands within a sentence or a JSON object, and so is being talked about."""
    in_sentence = re.match(r"[`'\".,;:)]| [a-z]", text[mark.end() : mark.end() + 2])
    answer = final_object(text)
    in_object = answer is not None and text.rfind(answer) < mark.start()
    return bool((in_sentence and not text.startswith("```", mark.end()) and mark.start()) or in_object)


def final_object(text: str) -> str | None:
    """The JSON object that a text ends with, if it ends with one."""
    text, decoder = text.strip().rstrip("`").strip(), json.JSONDecoder(strict=False)
    for start in islice(re.finditer(r'\{\s*"', text), _MAX_OBJECTS if text.endswith("}") else 0):
        with suppress(ValueError, RecursionError):
            if decoder.raw_decode(text, start.start())[1] == len(text):
                return text[start.start() :]
    return None


def json_object(reply: str) -> dict[str, Any]:
    """The object that a reply gives, which may stand in a code fence or after prose that has braces.

    An object that is broken, cut off or one of several in a line is an error, so that no part of it, earlier
    draft or quoted object passes for the answer.
    """
    if not reply.strip():
        raise ReplyError("the reply was blank")
    decoder, found, end = json.JSONDecoder(strict=False), None, 0
    for start in (mark.start() for mark in _OBJECT_START.finditer(reply)):
        if start >= end:
            stands_apart = not end or reply.endswith(("\n", ">", "```", "```json"), 0, start)
            try:
                found, end = decoder.raw_decode(reply, start)
            except (ValueError, RecursionError):
                found, end = None, _closing(reply, start)
            found = found if stands_apart else None
    if not isinstance(found, dict) or _MORE_OF_AN_OBJECT.search(reply[end:]):
        raise ReplyError("the reply was not one whole JSON object")
    return found


def _closing(text: str, start: int) -> int:
    """Where the brace at `start` is closed, or else the end of the text."""
    depth = 0
    for mark in _BRACE_OR_STRING.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return mark.end()
    return len(text)


def validated(model: type[M], data: dict[str, Any]) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise ReplyError(explain(error)) from None


async def ask_json(ask: Callable[[str | None], Awaitable[str]], read: Reader[T], repairs: int) -> T:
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
