"""A forecast made below the public functions, for what they do not offer."""

from llmforecast.client import Client
from llmforecast.core.config import Config, Limits
from llmforecast.core.events import ignore
from llmforecast.core.question import Question


async def forecast_with(listener=ignore, **settings):
    done = await Client(on_event=listener).forecast(Question(text="Q?"), Config.of(**settings), Limits())
    return done.value
