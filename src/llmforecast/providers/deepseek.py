"""DeepSeek."""

from typing import Any

from llmforecast.providers.base import Request
from llmforecast.providers.chat import ChatProvider


class DeepSeekProvider(ChatProvider):
    """DeepSeek's adapter. A step uses JSON mode: it refuses schemas, and a forced tool call while thinking."""

    name = "deepseek"
    title = "DeepSeek"
    key_env = "DEEPSEEK_API_KEY"
    origin = "https://api.deepseek.com"
    unsupported = frozenset({"json_schema"})
    model = "deepseek-flash"
    summarizer_model = "deepseek-flash"
    thinking = "high"
    summarizer_thinking = "off"
    thinking_levels = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
    max_steps = 24
    max_output_tokens = 65_536
    output_limit = 393_216
    context_tokens = 1_000_000
    timeout = 900.0  # under load a call may queue for ten minutes before it starts

    def _body(self, request: Request, refused: set[str]) -> dict[str, Any]:
        ignored = set() if request.thinking == "off" else {"temperature"}
        return super()._body(request, refused | ignored)

    def _thinking(self, level: str) -> dict[str, Any]:
        if level == "off":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled"}, "reasoning_effort": level}
