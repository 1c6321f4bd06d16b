import re

import pytest

from llmforecast.testing import belief
from tests.servers.models import ChatServer


def brain(call):
    if not call.wants_json:
        return "So."
    asked = call.messages[0][1]
    if "The answer is a number" in asked:
        points = [{"percentile": p, "value": v} for p, v in ((5, 1), (50, 3), (95, 6))]
        return belief(0.5, percentiles=points)
    width = len(re.findall(r"(?m)^\d+\. ", asked.partition("Targets:")[2]))
    return belief([1 / width] * width if width else 0.62)


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", brain)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def keyless_model(serve):
    """A server whose key is set nowhere."""
    return serve(ChatServer("deepseek", brain), "DEEPSEEK")
