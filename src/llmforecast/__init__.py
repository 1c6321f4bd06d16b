"""Put a checkable probability on a question about the future.

The names in `__all__`, which `api.py` lists, and those in `llmforecast.testing` and `llmforecast.selfcast`, are
public. All else is private. They are imported on first use, so `import llmforecast` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from llmforecast.version import VERSION

if TYPE_CHECKING:
    from llmforecast.api import *  # noqa: F403

__version__ = VERSION


def __getattr__(name: str) -> object:
    api = import_module("llmforecast.api")
    if name not in ("__all__", *api.__all__):
        raise AttributeError(f"module 'llmforecast' has no attribute {name!r}")
    return getattr(api, name)


def __dir__() -> list[str]:
    return list(import_module("llmforecast.api").__all__)
