"""An embedded model: mistralrs runs Hugging Face weights on this machine, with no key."""

import json
import logging
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from llmforecast.core.errors import ConfigError, ServiceError
from llmforecast.core.text import one_line
from llmforecast.core.usage import Usage
from llmforecast.jobs.tasks import in_daemon_thread
from llmforecast.providers.base import Provider, Reply, Request
from llmforecast.providers.registry import local_installed
from llmforecast.providers.weights import HubError, fetch_weights, quantised_folder, weight_bytes

T = TypeVar("T")
log = logging.getLogger(__name__)

DEFAULT_MODEL = "Qwen/Qwen3-1.7B"
FALLBACK_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_QUANTISE_ABOVE_BYTES = 1.5e9  # bytes of weights; smaller models fit unquantised, and read faster so
_PROSE_TOKENS = 220
_MAX_SKIPPED_DRAWS = 32
_SPACING = {"whitespace_flexible": False, "key_separator": ": "}  # as models are used to writing JSON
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
    folder = fetch_weights(model)
    try:
        if weight_bytes(folder) > _QUANTISE_ABOVE_BYTES:
            engine = _quantised(model, folder)
        else:
            from mistralrs import ModelDType

            log.warning("Loading %s.", model)
            engine = _load(folder, dtype=ModelDType.F32)
        _skip_draws(engine)
    except Exception as error:
        raise ConfigError(
            f"{model} cannot be loaded ({one_line(str(error))}): choose another `model`."
        ) from error
    return engine


def _load(folder: Path, quantise: str | None = None, **options: Any) -> Any:
    from mistralrs import Runner, Which

    which = Which.Plain(model_id=str(folder), **options)
    # The prefix cache would keep 100 MB for every call, without limit.
    return Runner(which=which, in_situ_quant=quantise, token_source="none", prefix_cache_n=0)


def _quantised(model: str, folder: Path) -> Any:
    """The model in 4 bits. They are kept for the next process, unless they cannot be written."""
    kept = quantised_folder(folder)
    if shards := sorted(map(str, kept.glob("*.uqff"))):
        log.warning("Loading %s.", model)
        with suppress(Exception):  # a damaged copy is made again
            return _load(folder, from_uqff=shards)
    shutil.rmtree(kept, ignore_errors=True)
    log.warning("Quantising %s into %s, which takes about a minute; this happens once.", model, kept.parent)
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent, ignore_cleanup_errors=True) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            engine = _load(folder, "Q4K", write_uqff=str(draft / "q4k.uqff"))
            with suppress(OSError):  # another process was first
                draft.rename(kept)
            return engine
    except Exception as error:
        log.warning("The quantised weights cannot be kept (%s).", one_line(str(error)))
        return _load(folder, "Q4K")


def _skip_draws(engine: Any) -> None:
    """Sample a random number of tokens. The sampler starts alike in every process, and takes no seed on a CPU."""
    from mistralrs import CompletionRequest

    n = 1 + secrets.randbelow(_MAX_SKIPPED_DRAWS)
    engine.send_completion_request(
        CompletionRequest(prompt="A", model="default", max_tokens=n, temperature=1.0, ignore_eos=True)
    )


def _generate(request: Request) -> Reply:
    engine = _engine(request.model)
    from mistralrs import ChatCompletionRequest

    turns = [{"role": "system", "content": request.system}]
    turns += [{"role": message.role, "content": message.text} for message in request.messages]
    options: dict[str, Any] = {"max_tokens": min(request.max_output_tokens, _PROSE_TOKENS)}
    if request.schema:
        grammar = bounded(request.schema) | {"x-guidance": _SPACING}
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
