"""pydantic-ai's model for Gemini, with the SDK's costly habits turned off. Importing this loads both."""

import base64
import warnings
from typing import Any

import httpx2
from google import genai
from pydantic.alias_generators import to_camel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider


class _OneRequestModel(GoogleModel):
    async def _build_content_and_config(self, *args: Any, **kwargs: Any) -> Any:
        built: Any = await super()._build_content_and_config(*args, **kwargs)
        contents, config = built
        config["automatic_continuation"] = False  # else the SDK sends, and pays for, any number of requests
        config["automatic_function_calling"] = {"disable": True}
        # The SDK would check and convert every turn again at each step, which takes a third of a batch's CPU time.
        config["http_options"]["extra_body"] = {"contents": [_as_sent(turn) for turn in contents]}
        return "-", config


def _as_sent(turn: dict[str, Any]) -> dict[str, Any]:
    """A turn as the API spells it: its parts' keys in camel case, and their signatures in base 64."""
    parts = [
        {
            to_camel(key): base64.b64encode(v).decode() if isinstance(v, bytes) else v
            for key, v in part.items()
        }
        for part in turn["parts"]
    ]
    return turn | {"parts": parts}


def gemini_model(name: str, key: str, base_url: str, http: httpx2.AsyncClient) -> GoogleModel:
    # A finish reason that is newer than the SDK is handled here, and needs no warning on the terminal.
    warnings.filterwarnings("ignore", r".* is not a valid \w+Reason", module=r"google\.genai")
    options = genai.types.HttpOptions(base_url=base_url, api_version="", httpx_async_client=http)
    client = genai.Client(api_key=key, vertexai=False, http_options=options)
    return _OneRequestModel(name, provider=GoogleProvider(client=client))
