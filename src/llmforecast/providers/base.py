"""What an adapter for a language model owes, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from llmforecast.common.text import one_line, redact
from llmforecast.common.usage import Usage
from llmforecast.net.services import Connected

STEP_FUNCTION = "update_belief_and_act"

OutputMode = Literal["text", "native", "prompted", "tool"]
"""How a reply's form is asked for: not at all, by a JSON schema, by JSON mode, or by a forced function call."""


def quoted(detail: object) -> str:
    """A service's own words, fit for a message. Keys go first, as shortening could leave half of one."""
    return one_line(redact(str(detail or "")))


@dataclass(frozen=True)
class Message:
    """One turn. `native` is the provider's own form of its turn, to be sent back untouched."""

    role: Literal["user", "assistant"]
    text: str
    native: Any = None
    hidden_tokens: int = 0  # the most that `native` can add to a prompt


@dataclass(frozen=True)
class Request:
    """One call. With a `schema` the reply must be a JSON object, and the prompt describes that object."""

    model: str
    system: str
    messages: tuple[Message, ...]
    max_output_tokens: int
    schema: Mapping[str, Any] | None = None
    temperature: float | None = None
    thinking: str | None = None


@dataclass(frozen=True)
class Reply:
    """A model's answer, unchecked. Leave `usage.cost_usd` as None to have `Provider.price` fill it in."""

    text: str
    usage: Usage = field(default_factory=Usage)
    served_model: str | None = None
    truncated: bool = False
    native: Any = None
    warning: str | None = None


class Provider(Connected, ABC):
    """A source of language models. The attributes are defaults, which a user's settings replace.

    Each method makes one attempt. It raises `TransientError` where another attempt may help,
    `ServiceError` where this call is lost, and `ConfigError` or `QuotaError` where every call is.
    """

    name: str = "custom"
    model: str = "default"
    summarizer_model: str | None = None  # None: the forecasting model
    thinking: str | None = None
    summarizer_thinking: str | None = None
    thinking_levels: tuple[str, ...] | None = None  # None: any
    max_steps: int = 14
    max_output_tokens: int = 8192
    output_limit: int = 65_536  # the most that a cut-off reply may be given on a second try
    context_tokens: int = 128_000
    timeout: float | None = 300.0
    cache_write_factor: float = 1.0  # of the input price, where the user states that price
    trials: int = 5
    max_results: int = 10
    small: bool = False  # it gets a short prompt and gives a short belief, and its runs are marked

    @abstractmethod
    async def complete(self, request: Request) -> Reply:
        """A plain completion."""

    async def step(self, request: Request) -> Reply:
        """A belief step: the reply's text is a JSON object that follows `request.schema`."""
        return await self.complete(request)

    def price(self, model: str, usage: Usage) -> float | None:
        """What these tokens cost now, in US dollars, or None if that is unknown."""
        return None

    async def prepare(self, model: str) -> str:
        """Get ready to serve a model, and return the name of the one that will be served."""
        return model

    async def check(self, model: str) -> str:
        """For `doctor`: try the key and the connection without paying for tokens, and say what was found."""
        return "not checked"

    @property
    def address(self) -> str:
        """Where calls go. Calls to one address and model share a rate limit."""
        return self.name
