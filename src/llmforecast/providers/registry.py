"""Choosing a provider. Each is imported when it is chosen."""

from importlib.util import find_spec
from pkgutil import resolve_name

from llmforecast.common.errors import ConfigError
from llmforecast.net.services import checked_url
from llmforecast.providers.base import Provider
from llmforecast.providers.model import Model
from llmforecast.settings.config import ModelConfig
from llmforecast.settings.env import current_scope, find_key, key_variable
from llmforecast.settings.plugins import build_plugin, installed

PLUGINS = "llmforecast.providers"
HOSTED = ("gemini", "deepseek", "openai", "openrouter", "anthropic")
# The vendors that are reached by pydantic-ai's names for them, with no defaults of ours.
VENDORS = (
    "alibaba", "azure", "bedrock", "bedrock-mantle", "cerebras", "cloudflare", "cohere", "crusoe", "fireworks",
    "google-cloud", "groq", "heroku", "huggingface", "meta", "mistral", "moonshotai", "nebius", "otari",
    "ovhcloud", "sambanova", "snowflake", "stav", "together", "vercel", "xai", "zai",
)  # fmt: skip
_CLASSES = {
    "gemini": "llmforecast.providers.gemini:GeminiProvider",
    "deepseek": "llmforecast.providers.chat:DeepSeekProvider",
    "openai": "llmforecast.providers.chat:OpenAIProvider",
    "openrouter": "llmforecast.providers.chat:OpenRouterProvider",
    "anthropic": "llmforecast.providers.anthropic:AnthropicProvider",
    "compatible": "llmforecast.providers.chat:CompatibleProvider",
    "local": "llmforecast.providers.local:LocalProvider",
}


def has_key() -> bool:
    return any(find_key(key_variable(name)) for name in HOSTED)


def local_installed() -> bool:
    return all(find_spec(package) for package in ("xllamacpp", "gguf", "huggingface_hub"))


def default_provider(prefer: str = "gemini") -> str:
    """The preferred provider if its key is set, else the first with a key, else the embedded model.

    A client's own keys come first.
    """
    for name in sorted((prefer, *HOSTED), key=lambda name: key_variable(name) not in current_scope().keys):
        if find_key(key_variable(name)):
            return name
    if local_installed():
        return "local"
    raise ConfigError(
        f"There is no model to call. Set one of {', '.join(map(key_variable, HOSTED))}, as `llmforecast init` does,\n"
        "or run a small model with no key: uv run --extra local llmforecast ..."
    )


def make_provider(name: str, base_url: str | None = None) -> Provider:
    options = {"base_url": checked_url(base_url, "`base_url`")} if base_url else {}
    if name not in _CLASSES:
        plugins = installed(PLUGINS)
        if name in plugins:
            return build_plugin(plugins[name], Provider, **options)  # type: ignore[type-abstract]
        if name in VENDORS:
            from llmforecast.providers.vendors import VendorProvider

            return VendorProvider(name, **options)
        known = dict.fromkeys([*_CLASSES, *sorted(plugins), *VENDORS])
        raise ConfigError(f"There is no provider {name!r}: choose from {', '.join(known)}.")
    if base_url and name == "local":
        raise ConfigError("The local provider calls no server: leave out `base_url` or `provider`.")
    if base_url and name == "openai":
        name = "compatible"  # so that OpenAI's key goes to OpenAI alone
    provider: Provider = resolve_name(_CLASSES[name])(**options)
    return provider


def choose_model(config: ModelConfig, prefer: str = "gemini") -> Model:
    provider = config.provider
    if not isinstance(provider, Provider):
        name = provider or ("compatible" if config.base_url else default_provider(prefer))
        provider = make_provider(name.strip().lower(), config.base_url)
    return Model(provider, config)
