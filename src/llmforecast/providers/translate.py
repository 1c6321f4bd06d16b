"""Our requests, replies and faults in pydantic-ai's terms."""

import json
import warnings
from contextlib import suppress
from typing import Any

import httpx2
from pydantic import TypeAdapter, ValidationError
from pydantic_ai import exceptions as library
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
from pydantic_ai.usage import RequestUsage

from llmforecast.common.errors import (
    ConfigError,
    CrowdedError,
    ForecastError,
    LostReplyError,
    QuotaError,
    RefusalError,
    ServiceError,
    UnreachableError,
)
from llmforecast.common.replies import final_object
from llmforecast.common.usage import Usage
from llmforecast.net.http import HttpResponse, transport_fault
from llmforecast.providers.base import STEP_FUNCTION, Message, OutputMode, Reply, Request, quoted

# Vendors give these under several statuses, so their words decide.
_NO_CREDIT = (
    "insufficient_quota|key limit exceeded|billing_error|spend_limit_reached|credit balance|api usage limits"
)
_DAILY_QUOTA = r'per[- ]day|"quotaid":\s*"[^"]*perday'
_ZERO_QUOTA = r"limit: 0(?!\.?\d)"
_UNKNOWN_MODEL = (
    r"model_not_found|not a valid model|supported api model names|model\b.{0,80}\bnot (exist|found)"
)
_TOO_LARGE = "context.(length|size|window)|request too large|prompt is too long|input token count"
_BAD_SETTINGS = {
    "thinking": "effort|reasoning is mandatory|support thinking|thinking.?(level|config)|thinking is not",
    "max_output_tokens": "max_tokens|max_completion_tokens",
}
# A retired model is reported in our own words, once its service has answered for it.
warnings.filterwarnings("ignore", "Model .* is deprecated by its provider")
warnings.filterwarnings("ignore", "Failed to extract usage")  # such a call has an unknown cost

_RESPONSE = TypeAdapter(ModelResponse)
_NOT_RUN = "Not run: make one call at each step."
# Vendors' finish reasons that the library has no word for, or too mild a one.
_WHOLE = {"eos", "eos_token", "end_turn", "stop_sequence"}
_REFUSED = {"language", "missing_thought_signature"}


class LateError(library.ModelHTTPError):
    """An error that came under HTTP 200, once work had begun, with what that work was billed."""

    def __init__(self, status: int, model: str, body: Any, usage: RequestUsage) -> None:
        super().__init__(status, model, body, in_stream=True)
        self.usage = usage


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *(_causes(error.__cause__) if error.__cause__ else ())]


def rejection_in(error: BaseException, service: str = "") -> HttpResponse | None:
    """The server's answer behind an error, if it was a rejection."""
    for cause in _causes(error):
        if isinstance(cause, library.ModelHTTPError):
            body = json.dumps(cause.body or "", default=str).encode()
            return HttpResponse(service, cause.status_code, cause.headers or {}, body)
        response = getattr(cause, "response", None)
        if isinstance(response, httpx2.Response) and not response.is_success:
            return HttpResponse(service, response.status_code, response.headers, response.content)
    return None


def sorted_fault(error: Exception, service: str, key_env: str, model: str | None) -> ForecastError:
    """Our error for whatever the library, an SDK or the connection raised."""
    if rejection := rejection_in(error, service):
        fault = rejection_fault(rejection, key_env, model, error)
        if isinstance(error, LateError) and isinstance(fault, ServiceError):
            fault.usage = usage_of(error.usage)
        return fault
    if broken := next((cause for cause in _causes(error) if isinstance(cause, httpx2.RequestError)), None):
        return transport_fault(service, broken)
    detail = quoted(error)
    if isinstance(error, library.ModelConnectionError) and error.phase == "connect":
        return UnreachableError(f"{service} cannot be reached ({detail}): check the network and the address.")
    is_signed_out = any("Credentials" in type(cause).__name__ for cause in _causes(error))  # of a cloud's SDK
    if is_signed_out or isinstance(error, library.UserError | library.ModelAuthenticationError):
        return ConfigError(f"{service} cannot be called: {detail}")
    return LostReplyError(f"{service}'s answer was not a whole reply ({detail}).")


def usage_of(counts: RequestUsage) -> Usage | None:
    """The library's counts as ours, or None if the server gave none."""
    if not (counts.input_tokens or counts.output_tokens or counts.cost is not None):
        return None
    return Usage(
        input_tokens=counts.input_tokens,
        cached_tokens=counts.cache_read_tokens,
        cache_write_tokens=counts.cache_write_tokens,
        output_tokens=counts.output_tokens,
        cost_usd=None if counts.cost is None else float(counts.cost),
    )


def too_large(model: str | None, detail: str, usage: Usage | None = None) -> ServiceError:
    remedy = "lower `context_tokens` or `max_output_tokens`"
    return ServiceError(f"The call is too large for {model} ({detail}): {remedy}.", usage=usage)


def rejection_fault(
    rejection: HttpResponse, key_env: str, model: str | None = None, error: Exception | None = None
) -> ForecastError:
    """Our error for a vendor's rejection. `error` is the library's, where the request went through it."""
    if fault := _account_fault(rejection, key_env, error) or (
        model and _request_fault(rejection, model, error)
    ):
        return fault
    if rejection.status in (404, 405):
        remedy = "check the address, which for most servers ends in /v1"
        return ConfigError(f"{rejection.service} answered HTTP {rejection.status}: {remedy}.")
    delay = rejection.says(r'"retrydelay":\s*"(\d+(?:\.\d+)?)s"')
    fault = rejection.fault(wait=float(delay[1]) if delay else None)
    has_begun = getattr(error, "in_stream", False)  # the error came under HTTP 200, once work had started
    return LostReplyError(str(fault)) if has_begun and rejection.status >= 500 else fault


def _account_fault(rejection: HttpResponse, key_env: str, error: Exception | None) -> ForecastError | None:
    service, status, detail = rejection.service, rejection.status, rejection.detail
    if status == 401 or rejection.says("api_key_invalid"):
        return ConfigError(f"{service} refused the key: check {key_env}.")
    # Gemini names a delay of under a minute with these too, but no such wait will help.
    if status == 429 and rejection.says(_ZERO_QUOTA):
        return QuotaError(f"This {service} key has no quota for the model: turn on billing, or use another.")
    if status == 429 and rejection.says(_DAILY_QUOTA):
        return QuotaError(f"{service}'s daily quota is spent: wait a day, or use another model.")
    if status == 402 or isinstance(error, library.ModelQuotaExceededError) or rejection.says(_NO_CREDIT):
        return QuotaError(
            f"{service} has no credit left for this key ({detail}): add credit or raise its limit."
        )
    if status == 403 and rejection.says("moderation|flagged"):
        return RefusalError(
            f"{service} declined to answer ({detail}): reword the question or try another model."
        )
    if status == 403 or rejection.says("failed_precondition|organization_on_hold"):
        return ConfigError(f"{service} denied access ({detail}): check {key_env} and its account.")
    return None


def _request_fault(rejection: HttpResponse, model: str, error: Exception | None) -> ForecastError | None:
    service, status, detail = rejection.service, rejection.status, rejection.detail
    if status >= 500:
        if rejection.says("context size has been exceeded"):  # llama.cpp, whose calls share one window
            return CrowdedError(f"{service}'s window is full: widen it, or lower `context_tokens`.")
        return None
    if status == 404 or rejection.says(_UNKNOWN_MODEL):
        return ConfigError(
            f"{service} has no model {model!r} ({detail}): name one that it serves. "
            "If you set the address, check that too: for most servers it ends in /v1."
        )
    if (
        status == 413
        or isinstance(error, library.ModelContextWindowExceededError)
        or rejection.says(_TOO_LARGE)
    ):
        return too_large(model, detail)
    for setting, words in _BAD_SETTINGS.items():
        if status in (400, 422) and rejection.says(words):
            return ConfigError(f"{service} refused a setting for {model} ({detail}): change `{setting}`.")
    return None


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
