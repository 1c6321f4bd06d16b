"""The embedded model: llama.cpp serves it on loopback from inside this process, with no key."""

import os
import secrets
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from llmforecast.common.errors import ConfigError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.common.usage import Usage
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.chat import ChatProvider
from llmforecast.providers.progress import reporting
from llmforecast.providers.registry import local_installed

_WINDOW = 8192
_PROSE_TOKENS = 220
_TEMPERATURE = 0.2
_KEY = secrets.token_urlsafe()  # so that no other program on this machine can use the server
_starting = threading.Lock()


class LocalProvider(ChatProvider):
    """A GGUF model on this machine. Each model that is asked for gets a server, which lasts until the exit."""

    name = "local"
    title = "The embedded model"
    model = "HuggingFaceTB/SmolLM3-3B"
    thinking_levels = ()
    trials = 2
    max_output_tokens = 1024
    output_limit = 1024
    context_tokens = _WINDOW
    timeout = None  # a slow machine is no fault
    small = True

    def __init__(self) -> None:
        if not local_installed():
            raise ConfigError(
                "The local provider needs its extra: uv run --extra local llmforecast ...\n"
                "Where that has no build, serve a model with Ollama and use `base_url`."
            )
        self.key_env, self._key, self._base_url, self._refusals = "", _KEY, "local", {}

    def price(self, model: str, usage: Usage) -> float:
        return 0.0

    async def check(self, model: str) -> str:
        return "installed; the weights are downloaded on first use"

    async def prepare(self, model: str) -> str:
        await in_daemon_thread(lambda: self._url_of(model))
        return model

    def _url_of(self, model: str) -> str:
        with _starting:
            return f"{_server(model).listening_address}/v1"

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        await self.prepare(request.model)  # a summarizer may be another model
        if request.schema:
            request = replace(request, schema=bounded(request.schema))
        else:
            request = replace(request, max_output_tokens=min(request.max_output_tokens, _PROSE_TOKENS))
        if request.temperature is None:
            request = replace(request, temperature=_TEMPERATURE)
        with reporting("The model is working"):
            reply = await super()._generate(request, is_step=is_step)
        return replace(
            reply, served_model=request.model, usage=reply.usage.model_copy(update={"cost_usd": 0.0})
        )


def bounded(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema with limits where it has none. Unbounded, a small model writes nothing or never stops."""
    match schema.get("type"):
        case "object":
            return {**schema, "properties": {name: bounded(s) for name, s in schema["properties"].items()}}
        case "array":
            return {"maxItems": 2, **schema, "items": bounded(schema["items"])}
        case "string" if not {"enum", "pattern"} & schema.keys():
            return {"minLength": 4, "maxLength": 300, **schema}
        case "number" if schema.get("maximum") == 1 and schema.get("minimum", -1) >= 0:
            # llama.cpp enforces a range only for integers
            return {"enum": [n / 100 for n in range(1, 100) if n / 100 > schema["minimum"]]}
    return dict(schema)


@cache
def _server(model: str) -> Any:
    import xllamacpp

    from llmforecast.providers.weights import gguf_file

    file, options = gguf_file(model), xllamacpp.CommonParams()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = max(cores // 2, min(cores, 4))
    options.model.path, options.api_keys, options.verbosity = str(file), [_KEY], 0
    options.n_ctx, options.n_parallel, options.cache_ram_mib = _WINDOW, 1, 0
    options.default_template_kwargs = {"enable_thinking": "false"}
    try:
        return xllamacpp.Server(options)
    except RuntimeError as error:
        raise ConfigError(f"llama.cpp cannot load {file}: delete it, or choose another `model`.") from error
