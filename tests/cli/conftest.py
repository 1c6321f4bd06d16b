import pytest

from llmforecast.testing import belief
from tests.servers.anthropic import AnthropicServer
from tests.servers.models import ChatServer, GeminiServer


def researcher(call):
    """Searches once, then submits 0.62."""
    if not call.wants_json:
        return "Bottom line: likely [1]."
    if len(call.messages) == 1 and "web_search" in call.system:
        return belief(0.4, "web_search", "latest news")
    return belief(0.62, evidence_for=["a fact [search_1_result_1]"] if len(call.messages) > 1 else [])


@pytest.fixture
def deepseek(serve):
    server = ChatServer("deepseek", researcher)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def anthropic(serve):
    server = AnthropicServer(researcher)
    return serve(server, "ANTHROPIC", server.key)


@pytest.fixture
def gemini(serve):
    server = GeminiServer(researcher)
    return serve(server, "GEMINI", server.key)
