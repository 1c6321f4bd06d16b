"""A forecast made below the public functions, for what they do not offer."""

from llmforecast.client.clients import CommandClient
from llmforecast.core.events import ignore
from llmforecast.core.question import Question
from llmforecast.settings.config import Config, Limits


async def forecast_with(listener=ignore, **settings):
    client = CommandClient(Config.of(**settings), Limits(), listener)
    done = await client.forecast_one(Question(text="Will it?"), client.single_runner({}, client.store))
    return done.value
