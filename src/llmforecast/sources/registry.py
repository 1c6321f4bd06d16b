"""The market platforms, by the name that a run records."""

from llmforecast.sources.gamma import Gamma
from llmforecast.sources.kalshi import Kalshi
from llmforecast.sources.manifold import Manifold
from llmforecast.sources.market import MarketSource

PLATFORMS: dict[str, type[MarketSource]] = {source.platform: source for source in (Gamma, Manifold, Kalshi)}
