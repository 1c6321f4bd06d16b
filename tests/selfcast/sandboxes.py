"""The real sandbox, for tests that need it."""

import asyncio
import os
from functools import cache

import pytest

from llmforecast.common.errors import ConfigError
from llmforecast.selfcast.sandbox import choose_sandbox


@cache
def _chosen():
    try:
        return asyncio.run(choose_sandbox(unsafe=False))
    except ConfigError as error:
        return str(error)


def real_sandbox():
    """Skips where there is none, unless REQUIRE_SANDBOX says that this machine can have one."""
    if isinstance(found := _chosen(), str):
        (pytest.fail if os.environ.get("REQUIRE_SANDBOX") else pytest.skip)(found)
    return found
