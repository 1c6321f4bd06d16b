"""Requests, replies and errors in Anthropic's terms. Importing this module loads the SDK."""

import json
from typing import Any

import httpx2
from anthropic import AsyncStream, transform_schema

from llmforecast.core.errors import ConfigError, ForecastError, LostReplyError, QuotaError, ServiceError
from llmforecast.core.usage import Usage
from llmforecast.net.http import status_fault
from llmforecast.providers.base import Message, Reply, Request
from llmforecast.providers.hosted import bad_key, bad_thinking, quoted

_CACHE = {"cache_control": {"type": "ephemeral"}}  # for five minutes
_SPENT = ("billing_error", "spend_limit_reached", "credit balance", "api usage limits")
_TOO_LONG = "The call is too large for {} ({}): lower `context_tokens`."


class StaleThinkingError(ServiceError):
    """Earlier thinking blocks were refused, as their signatures do not fit this conversation."""


def body(request: Request, *, cache: bool) -> dict[str, Any]:
    """The whole request. It asks for a stream, since networks drop a connection that is silent for minutes."""
    output: dict[str, Any] = {}
    if request.thinking and not request.model.startswith("claude-haiku-4"):  # which has no levels
        output["effort"] = request.thinking
    if request.schema is not None:
        output["format"] = {
            "type": "json_schema",
            "schema": transform_schema({"type": "object", **request.schema}),
        }
    marker = _CACHE if cache else {}  # at the top level it marks the last turn
    system = [{"type": "text", "text": request.system} | marker] if request.system.strip() else None
    fields = {
        "model": request.model,
        "max_tokens": request.max_output_tokens,
        "stream": True,
        "system": system,
        "output_config": output,
        "messages": list(map(_turn, request.messages)),
    }
    return {name: value for name, value in fields.items() if value} | marker


def _turn(message: Message) -> dict[str, Any]:
    """Claude's own turns go back as they came, for their signed thinking. A blank turn would be refused."""
    text = message.text if message.text.strip() else "(blank)"
    return {"role": message.role, "content": message.native if isinstance(message.native, list) else text}


async def read_reply(response: httpx2.Response, model: str) -> Reply:
    """The reply under an HTTP 200, or the fault that stands in its place."""
    try:
        return _reply(await _message(response, model), model)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise LostReplyError("Anthropic's answer was not the stream of a reply.") from error


async def _message(response: httpx2.Response, model: str) -> dict[str, Any]:
    """The message that a stream adds up to. Blocks stay plain JSON, with any field that the SDK does not know."""
    message: dict[str, Any] = {}
    async for sent in AsyncStream.raw_events(response):
        match sent.event:
            case "message_start":
                message = sent.json()["message"]
            case "content_block_start":
                message["content"].append(sent.json()["content_block"])
            case "content_block_delta":
                event = sent.json()
                block, delta = message["content"][event["index"]], event["delta"]
                for field in delta.keys() & {"text", "thinking", "signature"}:
                    block[field] = (block.get(field) or "") + delta[field]
            case "message_delta":
                event = sent.json()
                message |= event["delta"]
                message["usage"] |= {name: n for name, n in event["usage"].items() if n is not None}
            case "message_stop":
                return message
            case "error":
                if message:  # what it had written by then is not counted, and may be billed
                    raise LostReplyError(f"Anthropic broke off its reply ({_detail(sent.json())}).")
                raise fault(429 if "rate_limit_error" in sent.data else 500, sent.json(), model)
    raise LostReplyError("Anthropic's reply ended before it was complete.")


def _reply(message: dict[str, Any], model: str) -> Reply:
    usage, stop = _usage(message["usage"]), message["stop_reason"]
    if stop == "refusal":
        category = quoted((message.get("stop_details") or {}).get("category") or "no reason given")
        remedy = "reword the question or try another model"
        if category == "reasoning_extraction":
            remedy = "it took the prompt as asking for its inner reasoning, so use another `provider`"
        raise ServiceError(f"{model} declined to answer ({category}): {remedy}.", usage=usage)
    if stop == "model_context_window_exceeded":
        raise ServiceError(_TOO_LONG.format(model, stop), usage=usage)
    if stop not in ("end_turn", "max_tokens"):
        raise LostReplyError(f"Anthropic sent no usable reply ({quoted(stop)}).", usage=usage)
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    # Blank text is refused when it is sent back, and so is thinking that was cut off before its signature.
    blocks = [block for block in message["content"] if block["type"] != "text" or block["text"].strip()]
    native = blocks if blocks and blocks[-1]["type"] == "text" else None
    return Reply(text, usage, message.get("model"), stop == "max_tokens", native)


def _usage(counts: dict[str, Any]) -> Usage:
    read, written = (counts.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    return Usage(
        input_tokens=counts["input_tokens"] + read + written,
        cached_tokens=read,
        cache_write_tokens=written,
        output_tokens=counts["output_tokens"],
    )


def _detail(error: object) -> str:
    inner = error.get("error") if isinstance(error, dict) else None
    return quoted(inner.get("message") if isinstance(inner, dict) else error)


def fault(status: int, error: object, model: str, wait: float | None = None) -> ForecastError:
    # Searched as text, since any part of the body may be missing and a proxy's has another shape.
    text, detail = json.dumps(error, default=str).lower(), _detail(error)
    if status == 401:
        return bad_key("Anthropic", "ANTHROPIC_API_KEY")
    if status == 402 or any(words in text for words in _SPENT):  # these also come as 400 and 429
        return QuotaError(
            f"Anthropic's credit or spend limit is used up ({detail}): add credit or raise the limit."
        )
    if status == 403 or "organization_on_hold" in text:
        return ConfigError(f"Anthropic denied access ({detail}): check ANTHROPIC_API_KEY and its account.")
    if status == 404:
        return ConfigError(
            f"Anthropic has no model {model!r}: name a current one. "
            "If you set `base_url`, which ends in /v1, or LLMFORECAST_ANTHROPIC_URL, check that too."
        )
    if status == 413 or (status == 400 and "prompt is too long" in text):
        return ServiceError(_TOO_LONG.format(model, detail))
    if status == 400 and "signature" in text:
        return StaleThinkingError(f"Anthropic refused the conversation's earlier thinking ({detail}).")
    if status == 400 and "effort" in text:
        return bad_thinking("Anthropic", model, detail)
    if status == 400 and "max_tokens" in text:
        return ConfigError(f"Anthropic refused the output cap ({detail}): set `max_output_tokens`.")
    return status_fault("Anthropic", status, detail, wait)
