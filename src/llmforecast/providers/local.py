"""An embedded model: mistralrs runs Hugging Face weights on this machine, with no key."""

import json
import logging
import os
import threading
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from llmforecast.core.errors import ConfigError, ServiceError
from llmforecast.core.text import one_line
from llmforecast.core.usage import Usage
from llmforecast.jobs.tasks import in_daemon_thread
from llmforecast.providers.base import Provider, Reply, Request
from llmforecast.providers.registry import local_installed
from llmforecast.providers.weights import HubError, fetch_weights, weight_bytes

T = TypeVar("T")
log = logging.getLogger(__name__)

DEFAULT_MODEL = "Qwen/Qwen3-1.7B"
FALLBACK_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_QUANTISE_ABOVE_BYTES = 1.5e9  # bytes of weights; smaller models fit unquantised, and read faster so
_PROSE_TOKENS = 220
_engine_lock = threading.Lock()


class LocalProvider(Provider):
    name = "local"
    model = DEFAULT_MODEL
    thinking_levels = ()
    max_steps = 3
    trials = 2
    max_results = 4
    max_output_tokens = 1024
    output_limit = 1024
    context_tokens = 8192
    timeout = None  # calls queue for one engine, and cannot be stopped half way
    small = True

    def __init__(self) -> None:
        if not local_installed():
            raise ConfigError(
                "The local provider needs its extra: uv run --extra local llmforecast ...\n"
                "It has no build for Intel Macs or musl; there, serve a model with Ollama and use `base_url`."
            )

    async def prepare(self, model: str) -> str:
        try:
            await _run_locked(lambda: _engine(model))
        except HubError as error:
            if model != DEFAULT_MODEL:
                raise
            log.warning("%s is not available (%s), so %s is used.", model, error.cause, FALLBACK_MODEL)
            return await self.prepare(FALLBACK_MODEL)
        return model

    async def complete(self, request: Request) -> Reply:
        return await _run_locked(lambda: _generate(request))

    def price(self, model: str, usage: Usage) -> float:
        return 0.0

    async def check(self, model: str) -> str:
        return "installed; the weights are downloaded on first use"


def bounded(schema: Mapping[str, Any], max_chars: int = 200) -> dict[str, Any]:
    """The schema with limits where it has none. Unbounded, a small model writes nothing or never stops."""
    limits: dict[str, Any] = {}
    parts: dict[str, Any] = {}
    match schema.get("type"):
        case "object":
            parts["properties"] = {
                name: bounded(part, max_chars) for name, part in schema["properties"].items()
            }
        case "array":
            limits["maxItems"] = 1 if schema["items"].get("type") == "object" else 2
            parts["items"] = bounded(schema["items"], 120)
        case "string" if not {"enum", "pattern", "maxLength"} & schema.keys():
            limits = {
                "pattern": f"^[A-Za-z][A-Za-z0-9 ,.;:()%$?'-]{{11,{max_chars}}}$"
            }  # plain words, no markup
        case "number" if (schema.get("minimum"), schema.get("maximum")) == (0, 1):
            parts = {"minimum": 0.01, "maximum": 0.99, "multipleOf": 0.01}
    return limits | dict(schema) | parts


@lru_cache(maxsize=2)
def _engine(model: str) -> Any:
    os.environ.setdefault("RUST_LOG", "off")  # else its logs go to stdout
    from mistralrs import ModelDType, Runner, Which

    folder = fetch_weights(model)
    large = weight_bytes(folder) > _QUANTISE_ABOVE_BYTES
    log.warning("Loading %s%s.", model, ", which takes about a minute" if large else "")
    which = Which.Plain(model_id=str(folder), dtype=ModelDType.Auto if large else ModelDType.F32)
    try:
        return Runner(which=which, in_situ_quant="Q4K" if large else None, token_source="none")
    except Exception as error:
        raise ConfigError(
            f"{model} cannot be loaded ({one_line(str(error))}): choose another `model`."
        ) from error


def _generate(request: Request) -> Reply:
    engine = _engine(request.model)
    from mistralrs import ChatCompletionRequest

    turns = [{"role": "system", "content": request.system}]
    turns += [{"role": message.role, "content": message.text} for message in request.messages]
    options: dict[str, Any] = {"max_tokens": min(request.max_output_tokens, _PROSE_TOKENS)}
    if request.schema:
        grammar = bounded(request.schema) | {"x-guidance": {"whitespace_flexible": False}}
        options = {"max_tokens": request.max_output_tokens, "grammar": json.dumps(grammar)}
        options["grammar_type"] = "json_schema"
    temperature = 0.3 if request.temperature is None else request.temperature
    try:
        response = engine.send_chat_completion_request(
            ChatCompletionRequest(
                messages=turns,
                model="default",
                temperature=temperature,
                top_p=0.9,
                enable_thinking=False,
                **options,
            )
        )
    except (ValueError, RuntimeError) as error:
        raise ServiceError(f"The local model failed: {one_line(str(error))}") from error
    choice, used = response.choices[0], response.usage
    usage = Usage(input_tokens=used.prompt_tokens, output_tokens=used.completion_tokens, cost_usd=0.0)
    return Reply(
        choice.message.content or "", usage, request.model, truncated=choice.finish_reason == "length"
    )


async def _run_locked(work: Callable[[], T]) -> T:
    """Run `work` in a thread, under the engine's lock: calls that overlap fail."""

    def locked() -> T:
        with _engine_lock:
            try:
                return work()
            except Exception:
                raise
            except BaseException as panic:  # how a panic in Rust arrives
                raise ServiceError(f"The local model crashed: {one_line(str(panic))}") from panic

    return await in_daemon_thread(locked)
