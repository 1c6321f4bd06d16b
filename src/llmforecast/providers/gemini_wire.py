"""Requests and replies in Gemini's terms. Importing this module loads the SDK."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from google.genai import types

from llmforecast.core.errors import LostReplyError, ServiceError
from llmforecast.core.usage import Usage
from llmforecast.providers.base import STEP_FUNCTION, Message, Reply, Request
from llmforecast.providers.hosted import quoted

_TRUNCATED = {"MAX_TOKENS", "CONTINUATION"}
_MALFORMED = {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"}
_REFUSED = {
    "SAFETY",
    "RECITATION",
    "PROHIBITED_CONTENT",
    "BLOCKLIST",
    "SPII",
    "LANGUAGE",
    "ESCALATION",
    "PUP_LIMITED_DISABLED",
    "MISSING_THOUGHT_SIGNATURE",
}
# These can cause a 400 with no explanation. Replies are checked locally in any case.
_RISKY_KEYWORDS = {
    *("$schema", "const", "discriminator", "examples", "format", "title"),
    *("exclusiveMaximum", "exclusiveMinimum", "maxItems", "minItems"),
}
_NOT_RUN = "Not run: make one call at each step."
_REMEDY = "reword the question or try another model."


def config(request: Request, *, as_call: bool) -> types.GenerateContentConfig:
    """The whole request. Turns go in `extra_body`, or the SDK would convert each of them at every step."""
    settings = types.GenerateContentConfig(
        http_options=types.HttpOptions(extra_body={"contents": _contents(request.messages)}),
        system_instruction=request.system or None,
        max_output_tokens=request.max_output_tokens,
        automatic_continuation=False,  # else the SDK sends, and pays for, any number of further requests
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    )
    if request.thinking:
        settings.thinking_config = types.ThinkingConfig(thinking_level=types.ThinkingLevel(request.thinking))
    if request.schema is not None and as_call:
        _force_call(settings, _supported_schema(request.schema))
    elif request.schema is not None:
        settings.response_mime_type = "application/json"
        settings.response_json_schema = _supported_schema(request.schema)
    return settings


def _force_call(settings: types.GenerateContentConfig, schema: dict[str, Any]) -> None:
    function = types.FunctionDeclaration(
        name=STEP_FUNCTION,
        description="Record your updated belief and choose the next action.",
        parameters_json_schema=schema,
    )
    forced = types.FunctionCallingConfig(
        mode=types.FunctionCallingConfigMode.ANY, allowed_function_names=[STEP_FUNCTION]
    )
    settings.tools = [types.Tool(function_declarations=[function])]
    settings.tool_config = types.ToolConfig(function_calling_config=forced)


def _supported_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    kept = {keyword: value for keyword, value in schema.items() if keyword not in _RISKY_KEYWORDS}
    if "const" in schema:
        kept["enum"] = [schema["const"]]
    for keyword in kept.keys() & {"properties", "$defs"}:
        kept[keyword] = {name: _supported_schema(inner) for name, inner in kept[keyword].items()}
    for keyword in kept.keys() & {"anyOf", "oneOf", "prefixItems"}:
        kept[keyword] = [_supported_schema(inner) for inner in kept[keyword]]
    for keyword in ("items", "additionalProperties"):
        if isinstance(kept.get(keyword), Mapping):
            kept[keyword] = _supported_schema(kept[keyword])
    return kept


def _contents(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Gemini's turns. The model's go back as they came, for their thought signatures, and every call is answered."""
    turns: list[dict[str, Any]] = []
    calls: list[dict[str, Any]] = []
    for message in messages:
        turn = message.native
        if not (isinstance(turn, dict) and "parts" in turn):
            parts = _responses(calls, message.text) or [{"text": message.text}]
            turn = {"role": "user" if message.role == "user" else "model", "parts": parts}
        turns.append(turn)
        calls = [part["functionCall"] for part in turn["parts"] if "functionCall" in part]
    return turns


def _responses(calls: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    chosen = next((call for call in calls if call.get("name") == STEP_FUNCTION), None)
    return [
        {
            "functionResponse": {key: call[key] for key in ("id", "name") if key in call}
            | {"response": {"output": text if call is chosen else _NOT_RUN}}
        }
        for call in calls
    ]


def _calls(content: types.Content) -> list[types.FunctionCall]:
    return [part.function_call for part in content.parts or [] if part.function_call]


def _step_call(calls: list[types.FunctionCall]) -> types.FunctionCall | None:
    return next((call for call in calls if call.name == STEP_FUNCTION), None)


def read_reply(response: types.GenerateContentResponse) -> Reply:
    """The reply under an HTTP 200, or the fault that stands in its place."""
    usage = _usage(response.usage_metadata)
    candidate = _candidate(response, usage)
    finish = candidate.finish_reason.value if candidate.finish_reason else "STOP"
    if finish in _REFUSED:
        raise ServiceError(f"Gemini withheld its reply ({finish}): {_REMEDY}", usage=usage)
    content = candidate.content or types.Content()
    text = _text(content, usage)
    if finish in _MALFORMED or not (text or finish == "STOP" or finish in _TRUNCATED):
        raise LostReplyError(f"Gemini sent no usable reply ({quoted(finish)}).", usage=usage)
    turn = content.model_dump(mode="json", by_alias=True, exclude_none=True)
    native = turn if text.strip() else None  # an empty turn would be refused when sent back
    return Reply(text, usage or Usage(), response.model_version, finish in _TRUNCATED, native)


def _candidate(response: types.GenerateContentResponse, usage: Usage | None) -> types.Candidate:
    if response.candidates:
        return response.candidates[0]
    if response.prompt_feedback and (reason := response.prompt_feedback.block_reason):
        raise ServiceError(f"Gemini blocked the prompt ({quoted(reason.value)}): {_REMEDY}", usage=usage)
    raise LostReplyError("Gemini sent an empty reply.", usage=usage)


def _text(content: types.Content, usage: Usage | None) -> str:
    calls = _calls(content)
    if call := _step_call(calls):
        return json.dumps(call.args or {})
    if calls:
        raise LostReplyError(f"Gemini called {quoted(calls[0].name)}, which it was not offered.", usage=usage)
    return "".join(part.text or "" for part in content.parts or [] if not part.thought)


def _usage(counts: types.GenerateContentResponseUsageMetadata | None) -> Usage | None:
    if counts is None:
        return None
    return Usage(
        input_tokens=(counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0),
        cached_tokens=counts.cached_content_token_count or 0,
        output_tokens=(counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0),
    )
