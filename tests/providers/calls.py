"""Short ways to call a provider."""

import asyncio

from llmforecast.providers.base import Message, Request
from llmforecast.providers.model import Model
from llmforecast.settings.config import ModelConfig
from llmforecast.spending import Meter

SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
QUESTION = Message("user", "Will it rain?")


def run(provider, work):
    async def connected():
        async with provider:
            return await work

    return asyncio.run(connected())


def request(provider, *later, **changes):
    fields = {
        "model": provider.model or "qwen3:8b",
        "system": "Forecast.",
        "messages": (QUESTION, *later),
        "max_output_tokens": 1000,
        "schema": SCHEMA,
        "temperature": 1.0,
        "thinking": provider.thinking,
    }
    return Request(**fields | changes)


def step(provider, *later, **changes):
    """One attempt at a step, with `later` following the question."""
    return run(provider, provider.step(request(provider, *later, **changes)))


def complete(provider, **changes):
    return run(provider, provider.complete(request(provider, **changes)))


def answered(reply, text):
    """The two turns that the loop appends."""
    return Message("assistant", reply.text.strip() or "(blank)", reply.native), Message("user", text)


def step_with_retries(provider, **settings):
    meter = Meter()
    model = Model(provider, ModelConfig(**settings))
    return run(provider, model.step("Forecast.", [QUESTION], SCHEMA, meter)), meter.usage
