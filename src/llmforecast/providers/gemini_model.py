"""pydantic-ai's model for Gemini, with the SDK's costly habits turned off. Importing this loads both."""

import warnings
from typing import Any

import httpx2
from google import genai
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider


class _OneRequestModel(GoogleModel):
    async def _build_content_and_config(self, *args: Any, **kwargs: Any) -> Any:
        contents, config = await super()._build_content_and_config(*args, **kwargs)
        config["automatic_continuation"] = False  # else the SDK sends, and pays for, any number of requests
        config["automatic_function_calling"] = {"disable": True}
        return contents, config


def gemini_model(name: str, key: str, base_url: str, http: httpx2.AsyncClient) -> GoogleModel:
    # A finish reason that is newer than the SDK is handled here, and needs no warning on the terminal.
    warnings.filterwarnings("ignore", r".* is not a valid \w+Reason", module=r"google\.genai")
    options = genai.types.HttpOptions(base_url=base_url, api_version="", httpx_async_client=http)
    client = genai.Client(api_key=key, vertexai=False, http_options=options)
    return _OneRequestModel(name, provider=GoogleProvider(client=client))
