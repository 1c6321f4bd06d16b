"""A forecast made below the public functions, for what they do not offer."""

from llmforecast.core.events import ignore
from llmforecast.core.question import Question
from llmforecast.settings.config import Config, Limits
from llmforecast.workspace import Workspace


async def forecast_with(listener=ignore, **settings):
    done = await Workspace(on_event=listener).forecast(Question(text="Q?"), Config.of(**settings), Limits())
    return done.value
