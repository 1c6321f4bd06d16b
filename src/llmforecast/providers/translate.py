"""Our requests and replies in pydantic-ai's terms. Importing this module loads the library."""

import json
import warnings
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from llmforecast.common.errors import LostReplyError, RefusalError
from llmforecast.common.replies import final_object
from llmforecast.common.usage import Usage
from llmforecast.providers.base import STEP_FUNCTION, Message, Reply, Request
from llmforecast.providers.faults import too_large, usage_of
from llmforecast.providers.hosted import OutputMode, quoted

# A retired model is reported in our own words, once its service has answered for it.
warnings.filterwarnings("ignore", "Model .* is deprecated by its provider")

_RESPONSE = TypeAdapter(ModelResponse)
_NOT_RUN = "Not run: make one call at each step."
# Vendors' finish reasons that the library has no word for, or too mild a one.
_WHOLE = {"eos", "eos_token", "end_turn", "stop_sequence"}
_REFUSED = {"language", "missing_thought_signature"}


def messages(request: Request) -> list[ModelMessage]:
    """The conversation. The user's turn after a function call is sent as that call's result."""
    turns: list[ModelMessage] = []
    if request.system.strip():
        turns.append(ModelRequest([SystemPromptPart(request.system)]))
    calls: list[ToolCallPart] = []
    for message in request.messages:
        if message.role == "assistant":
            turns.append(response := _own_turn(message))
            calls = response.tool_calls
        elif calls:
            step = _step_call(calls)
            results = [
                ToolReturnPart(call.tool_name, message.text if call is step else _NOT_RUN, call.tool_call_id)
                for call in calls
            ]
            turns.append(ModelRequest(results))
            calls = []
        else:
            turns.append(ModelRequest([UserPromptPart(message.text)]))
    return turns


def _own_turn(message: Message) -> ModelResponse:
    """A model's turn as it came or, where `native` holds no such thing, its text. A blank one would be refused."""
    if isinstance(message.native, dict) and "response" in message.native:
        with suppress(ValidationError):
            return _RESPONSE.validate_python(message.native["response"])
    return ModelResponse([TextPart(message.text if message.text.strip() else "(blank)")])


def _step_call(calls: list[ToolCallPart]) -> ToolCallPart | None:
    return next((call for call in calls if call.tool_name == STEP_FUNCTION), None)


def parameters(request: Request, mode: OutputMode) -> ModelRequestParameters:
    """What asks for the reply's form. Our prompts describe the object, so the library adds no words about it."""
    if mode == "text":
        return ModelRequestParameters()
    schema = {"type": "object", **(request.schema or {})}
    if mode == "tool":
        purpose = "Record your updated belief and choose the next action."
        function = ToolDefinition(
            name=STEP_FUNCTION, description=purpose, parameters_json_schema=schema, kind="output"
        )
        return ModelRequestParameters(output_mode=mode, output_tools=[function], allow_text_output=False)
    output = OutputObjectDefinition(schema, name="reply", strict=True)
    return ModelRequestParameters(output_mode=mode, output_object=output, prompted_output_template=False)


def read_reply(response: ModelResponse, service: str, *, streamed: bool) -> Reply:
    """The reply, or the fault that stands in its place. One that is not known to have ended well is lost."""
    usage, details = usage_of(response.usage), response.provider_details or {}
    finish = str(details.get("finish_reason") or "")
    if response.finish_reason == "content_filter" or finish.lower() in _REFUSED:
        cause = details.get("refusal_category") or details.get("refusal") or details.get("block_reason")
        raise RefusalError(
            f"{service} declined to answer ({quoted(cause or finish)}): reword the question or try another model.",
            usage=usage or Usage(),
        )
    if finish == "model_context_window_exceeded":
        raise too_large(response.model_name, finish, usage)
    if not finish and streamed:  # what it wrote after the first count of tokens may be billed too
        raise LostReplyError(f"{service}'s reply ended before it was complete.")
    has_ended = response.finish_reason in ("stop", "length", "tool_call") or finish.lower() in _WHOLE
    if not (has_ended if finish else response.parts):
        raise LostReplyError(
            f"{service} sent no usable reply ({quoted(finish) or 'it was empty'}).", usage=usage
        )
    if response.tool_calls and not _step_call(response.tool_calls):
        called = quoted(response.tool_calls[0].tool_name)
        raise LostReplyError(f"{service} called {called}, which it was not offered.", usage=usage)
    truncated = response.finish_reason == "length"
    text, native = _text(response), None
    if text:  # an empty turn would be refused when sent back, as would thinking without its signature
        native = _native(response)
    elif not truncated:  # under a schema, some servers file the whole answer as reasoning
        text = final_object(response.thinking or "") or ""
    return Reply(text, usage or Usage(), response.model_name, truncated, native)


def _text(response: ModelResponse) -> str:
    if call := _step_call(response.tool_calls):
        return json.dumps(call.args_as_dict())
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    return text.strip().encode(errors="replace").decode()  # half of a surrogate pair could not be saved


def _native(response: ModelResponse) -> dict[str, Any] | None:
    """What sending the turn back needs, as plain JSON for the journal."""
    needed = {"parts", "provider_name", "model_name"}
    with suppress(ValueError):  # text that cannot be encoded
        return {"response": _RESPONSE.dump_python(response, mode="json", include=needed, exclude_none=True)}
    return None
