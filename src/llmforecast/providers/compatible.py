"""Any server that speaks Chat Completions, such as Ollama, vLLM or llama.cpp."""

import re
from dataclasses import asdict, dataclass, replace

from llmforecast.common.errors import ConfigError, ServiceError
from llmforecast.common.usage import Usage
from llmforecast.net.retry import with_retries
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.chat import ChatProvider
from llmforecast.providers.hosted import quoted
from llmforecast.settings.env import find_key

_MAX_CHARACTERS_PER_TOKEN = 8  # prose has four or five
_MIN_CHARACTERS_TO_JUDGE = 2000
_USUAL_WINDOWS = (2048, 4096, 8192, 16_384, 32_768)
_RUN = re.compile(r"(.)\1{2,}", re.DOTALL)  # rules and indentation, of which one token holds dozens
_REMEDY = "widen the server's window (OLLAMA_CONTEXT_LENGTH for Ollama), and set `context_tokens` to match."


@dataclass(frozen=True)
class _PromptSize:
    """The size of a prompt as it was sent, and as the server counted it."""

    turns: int = 0
    characters: int = 0
    tokens: int = 0


class CompatibleProvider(ChatProvider):
    name = "compatible"
    title = "The model server"
    key_env = "LLMFORECAST_API_KEY"
    model = ""
    max_output_tokens = 4096
    output_limit = 16_384
    context_tokens = 32_768
    timeout = 900.0  # such servers often answer one call at a time, and the others wait

    def __init__(self, base_url: str | None = None) -> None:
        if not base_url:
            raise ConfigError("The compatible provider needs `base_url`, such as http://localhost:11434/v1.")
        super().__init__(base_url)

    def _find_key(self) -> str:
        return super()._find_key() if find_key(self.key_env) else "no-key"

    def price(self, model: str, usage: Usage) -> float | None:
        return None

    async def prepare(self, model: str) -> str:
        return await super().prepare(model or _only_model(await with_retries(self._model_names)))

    async def check(self, model: str) -> str:
        names = await self._model_names()
        if model and model not in names:
            return f"reached, but {model} is not among the models listed ({quoted(', '.join(names))})"
        return f"reached, {model or quoted(_only_model(names))} is served"

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        """Generate, and check the count of tokens, which shows when Ollama has silently cut a long prompt."""
        reply = await super()._generate(request, is_step=is_step)
        tokens = reply.usage.input_tokens
        if not tokens:
            return reply
        texts = [request.system, *(message.text for message in request.messages)]
        prompt = _PromptSize(len(request.messages), sum(len(_RUN.sub(r"\1", text)) for text in texts), tokens)
        if _was_truncated(prompt, _PromptSize()) or _was_truncated(prompt, _previous(request)):
            raise ServiceError(
                f"{self.title} cut the prompt to {tokens:,} tokens: {_REMEDY}", usage=reply.usage
            )
        if any(0 <= window - tokens <= 1 for window in _USUAL_WINDOWS) and prompt.characters > 4 * tokens:
            reply = replace(reply, warning=f"{self.title} may have cut a prompt short: {_REMEDY}")
        return replace(reply, native=asdict(prompt))


def _only_model(names: list[str]) -> str:
    if not names:
        raise ConfigError("The model server lists no model: load one, or name it with `model`.")
    if len(names) > 1:
        raise ConfigError(f"The model server has several models ({quoted(', '.join(names))}): use `model`.")
    return names[0]


def _previous(request: Request) -> _PromptSize:
    """The last prompt of which this one is a continuation."""
    for turns, message in reversed(list(enumerate(request.messages))):
        if isinstance(message.native, dict) and message.native.get("turns") == turns:
            return _PromptSize(**message.native)
    return _PromptSize()


def _was_truncated(prompt: _PromptSize, previous: _PromptSize) -> bool:
    """Whether the text added since `previous` brought too few tokens to have been read whole."""
    added = prompt.characters - previous.characters
    room = _MAX_CHARACTERS_PER_TOKEN * (prompt.tokens - previous.tokens)
    return added > max(room, _MIN_CHARACTERS_TO_JUDGE)
