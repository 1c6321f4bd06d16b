"""OpenAI."""

from llmforecast.providers.chat import ChatProvider


class OpenAIProvider(ChatProvider):
    """OpenAI's adapter. A step uses a JSON schema, as reasoning models refuse function tools on this endpoint."""

    name = "openai"
    title = "OpenAI"
    key_env = "OPENAI_API_KEY"
    origin = "https://api.openai.com"
    path = "/v1"
    unsupported = frozenset({"temperature", "max_tokens"})
    openai_headers = True
    model = "gpt-6.1-terra"
    summarizer_model = "gpt-6-luna"
    thinking_levels = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
    max_output_tokens = 32_768
    output_limit = 65_536
    context_tokens = 1_050_000
