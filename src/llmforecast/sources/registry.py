"""The market platforms, by the name that a run records."""

from llmforecast.sources.base import MarketSource
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.kalshi import Kalshi
from llmforecast.sources.manifold import Manifold

PLATFORMS: dict[str, type[MarketSource]] = {source.platform: source for source in (Gamma, Manifold, Kalshi)}
