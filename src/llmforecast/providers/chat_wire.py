"""Reading the bodies that Chat Completions servers send under HTTP 200."""

import json
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from llmforecast.core.errors import LostReplyError, ServiceError
from llmforecast.core.replies import final_object
from llmforecast.core.usage import Usage
from llmforecast.net.values import amount, field
from llmforecast.providers.base import Reply
from llmforecast.providers.chat_faults import ChatFailure
from llmforecast.providers.hosted import quoted

_INTERRUPTED = {"insufficient_system_resource", "aborted", "error"}


class _PromptDetails(BaseModel):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None


class _TokenCounts(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    prompt_cache_hit_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _PromptDetails | None = None
    completion_tokens: NonNegativeInt | None = None  # reasoning included
    cost: Any = None
    is_byok: Any = None  # on OpenRouter: the vendor bills the user's own key, and `cost` is only the fee
    cost_details: Any = None

    def as_usage(self) -> Usage:
        details = self.prompt_tokens_details or _PromptDetails()
        cost = amount(self.cost)
        if self.is_byok is True:
            upstream = amount(field(self.cost_details, "upstream_inference_cost"))
            cost = None if upstream is None else upstream + (cost or 0)
        return Usage(
            input_tokens=self.prompt_tokens or 0,
            cached_tokens=self.prompt_cache_hit_tokens or details.cached_tokens or 0,
            cache_write_tokens=details.cache_write_tokens or 0,
            output_tokens=self.completion_tokens or 0,
            cost_usd=cost,
        )


class _Message(BaseModel):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None

    def text(self, *, finished: bool) -> str:
        """The content. Under a schema some servers leave that empty, and file the answer as reasoning."""
        content = self.content or ""
        if isinstance(content, list):
            content = "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
        if finished and not content.strip():
            content = final_object(str(self.reasoning_content or self.reasoning)) or ""
        # Half of a surrogate pair is valid JSON, but could not be sent back or saved.
        return content.strip().encode(errors="replace").decode()


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _TokenCounts | None = None
    error: Any = None


class _ListedModel(BaseModel):
    id: str


class _ModelList(BaseModel):
    data: list[_ListedModel] | None  # Ollama's is null until a model is pulled


def read_reply(service: str, body: bytes) -> Reply:
    """The reply, or the fault that stands in its place."""
    try:
        completion = _Completion.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        raise LostReplyError(f"{service}'s answer was not the JSON of a reply.") from None
    usage = completion.usage.as_usage() if completion.usage else None
    choice = completion.choices[0] if completion.choices else _Choice()
    if error := completion.error or choice.error:
        raise ChatFailure(error, usage=usage)
    message, finish = choice.message or _Message(), choice.finish_reason
    if finish == "content_filter" or message.refusal:
        cause = quoted(message.refusal or finish)
        raise ServiceError(
            f"{service} withheld its reply ({cause}): reword the question or try another model.",
            usage=usage or Usage(),
        )
    if finish in _INTERRUPTED or not completion.choices:
        raise LostReplyError(f"{service} gave up on its reply ({finish or 'it was empty'}).", usage=usage)
    return Reply(
        message.text(finished=finish != "length"),
        usage or Usage(),
        completion.model,
        truncated=finish == "length",
    )


def read_models(body: bytes) -> list[str] | None:
    """The names in a list of models, or None if the body is no such list."""
    try:
        return [model.id for model in _ModelList.model_validate_json(body).data or []]
    except ValueError:
        return None
