"""Stand-ins for OpenAI's and Anthropic's web search, written from their SDKs' types and their guides.

Each reply uses 10,000 tokens in and 200 out, and holds text by the model that no result may repeat.
"""

from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from tests.servers.anthropic import claude_error
from tests.servers.base import Response
from tests.servers.models import chat_error
from tests.servers.search import _SearchServer

INVENTED = "The model made this up."


def openai_reply(results, status="completed", searches=1, action=None, **fields):
    action = action or {"type": "search", "query": INVENTED}
    call = {"type": "web_search_call", "id": "ws_1", "status": status, "action": action, "results": results}
    cited = {"type": "url_citation", "url": "https://invented.example/", "title": INVENTED}
    said = {"type": "message", "content": [{"type": "output_text", "text": INVENTED, "annotations": [cited]}]}
    reply = {
        "model": "gpt-6-luna",
        "output": [{"type": "reasoning", "summary": []}, call, said],
        "usage": {"input_tokens": 10_000, "output_tokens": 200},
        "tool_usage": {"web_search": {"num_requests": searches}},
    }
    return Response(reply | fields)


def search_error(code):
    return {"type": "web_search_tool_result_error", "error_code": code}


def anthropic_reply(*contents, citations=None, **fields):
    blocks = [{"type": "web_search_tool_result", "tool_use_id": "s", "content": each} for each in contents]
    searches = {"web_search_requests": sum(isinstance(each, list) for each in contents)}
    reply = {
        "model": "claude-haiku-5-5",
        "content": [*blocks, {"type": "text", "text": INVENTED, "citations": citations}],
        "usage": {"input_tokens": 10_000, "output_tokens": 200, "server_tool_use": searches},
    }
    return Response(reply | fields)


class OpenAISearchServer(_SearchServer):
    def __init__(self, hits=None, key="openai-test-key"):
        super().__init__(hits, key)

    def handle(self, request):
        if request.headers.get("authorization") != f"Bearer {self.key}":
            return chat_error(401, "Incorrect API key provided.", code="invalid_api_key")
        if request.path == "/v1/models":
            return Response({"data": [{"id": "gpt-6-luna"}]})
        if request.path != "/v1/responses":
            return chat_error(404, "Invalid URL.")
        body = request.json
        if unknown := body.keys() - ResponseCreateParamsNonStreaming.__annotations__.keys():
            return chat_error(400, f"Unknown parameter: {unknown}.")
        blocked = body["tools"][0].get("filters", {}).get("blocked_domains", [])
        if len(blocked) > 100 or any("://" in domain for domain in blocked):
            return chat_error(400, "Invalid 'tools[0].filters.blocked_domains'.")
        labels = "\ue200cite\ue202turn0search0\ue201 [wordlim: 200] Published: 2 days ago; Crawled: today; "
        results = [
            {"type": "text_result", "title": h["title"], "url": h["url"], "snippet": labels + h["snippet"]}
            for h in self._find(body["input"], 20)
        ]
        return openai_reply(results if "web_search_call.results" in body.get("include", []) else None)


class AnthropicSearchServer(_SearchServer):
    """Its model cites the first result only."""

    def __init__(self, hits=None, key="anthropic-test-key"):
        super().__init__(hits, key)

    def handle(self, request):
        if request.headers.get("authorization") != f"Bearer {self.key}":
            return claude_error(401, "Invalid API key", "authentication_error")
        if "anthropic-version" not in request.headers:
            return claude_error(400, "anthropic-version: header is required")
        if request.path == "/v1/models/claude-haiku-5-5":
            return Response({"id": "claude-haiku-5-5"})
        if request.path != "/v1/messages":
            return claude_error(404, "Not found", "not_found_error")
        body = request.json
        if body.keys() - MessageCreateParamsNonStreaming.__annotations__.keys() or "max_tokens" not in body:
            return claude_error(400, "The fields are not valid.")
        (tool,) = body["tools"]
        if {"allowed_domains", "blocked_domains"} <= tool.keys() or tool["name"] != "web_search":
            return claude_error(400, "tools.0 is not valid.")
        hits = self._find(body["messages"][0]["content"], 10)
        common = {"type": "web_search_result", "encrypted_content": "Eqgf", "page_age": "April 29, 2026"}
        results = [common | {"title": hit["title"], "url": hit["url"]} for hit in hits]
        cited = [{"url": hit["url"], "cited_text": hit["snippet"]} for hit in hits[:1]]
        return anthropic_reply(results, citations=cited)
