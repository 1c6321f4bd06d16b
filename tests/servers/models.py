"""Stand-ins for the hosted model services. Each refuses what the real one refuses."""

import base64
import json
import time
from dataclasses import dataclass

from tests.servers.base import Response, Server


@dataclass
class Call:
    """A request in no vendor's terms. Function calls and their responses are flattened to text."""

    model: str
    system: str
    messages: list  # (role, text), the role being "user" or "assistant"
    wants_json: bool

    @property
    def tokens(self):
        return _tokens(self.system + "".join(text for _, text in self.messages))


def _tokens(text):
    return len(text) // 4 + 1


def _text(answer):
    return answer if isinstance(answer, str) else json.dumps(answer)


class _ModelServer(Server):
    """`brain(call)` returns a dict (a function call or JSON), a str (text) or a Response (sent as is)."""

    def __init__(self, brain, key, latency):
        self.brain = brain or (lambda call: {"ok": True} if call.wants_json else "Hello.")
        self.key = key
        self.latency = latency
        self.calls = []
        super().__init__()

    def think(self, call):
        self.calls.append(call)
        time.sleep(self.latency)
        return self.brain(call)


SIGNATURE = b"\xfb\xff\xbfsigned"  # its standard and URL-safe encodings differ
GEMINI_LEVELS = {
    "gemini-helium": "minimal low medium high xhigh",
    "gemini-4-neon": "low medium high xhigh",
    "gemini-4-carbon": "low medium high",
    "gemini-3.8-flash": "low medium high",
    "gemini-3.1-pro-preview": "low medium high",
    "gemini-3.5-flash-lite": "minimal low medium high",
}
GEMINI_RETIRED = {"gemini-2.5-pro": "gemini-3.8-flash"}


def gemini_error(code, message, status="INVALID_ARGUMENT", details=()):
    return Response({"error": {"code": code, "message": message, "status": status, "details": details}}, code)


def gemini_reply(parts, finish="STOP", model="gemini-helium", **usage):
    content = {"content": {"role": "model", "parts": parts}} if parts is not None else {}
    counts = {"promptTokenCount": 100, "candidatesTokenCount": 10} | usage
    candidates = [{"finishReason": finish} | content]
    return Response({"candidates": candidates, "usageMetadata": counts, "modelVersion": model})


class GeminiServer(_ModelServer):
    def __init__(self, brain=None, key="gemini-test-key", latency=0.0):
        super().__init__(brain, key, latency)

    def handle(self, request):
        if request.headers.get("x-goog-api-key") != self.key:
            reason = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}
            return gemini_error(400, "API key not valid. Please pass a valid API key.", details=[reason])
        asked = request.path.removeprefix("/v1beta/models/").removesuffix(":generateContent")
        model = GEMINI_RETIRED.get(asked, asked)
        if model not in GEMINI_LEVELS:
            return gemini_error(404, f"models/{asked} is not found for API version v1beta", "NOT_FOUND")
        if request.method == "GET":
            return Response({"name": f"models/{model}"})
        body = request.json
        refusal = _refuse_config(model, body.get("generationConfig", {})) or _refuse_turns(body["contents"])
        return gemini_error(400, refusal) if refusal else self._answer(asked, model, body)

    def _answer(self, asked, model, body):
        functions = [each for tool in body.get("tools", []) for each in tool["functionDeclarations"]]
        turns = [
            ("user" if turn["role"] == "user" else "assistant", _flat(turn)) for turn in body["contents"]
        ]
        wants_json = bool(functions) or "responseMimeType" in body.get("generationConfig", {})
        call = Call(asked, _flat(body.get("systemInstruction", {})), turns, wants_json)
        answer = self.think(call)
        if isinstance(answer, Response):
            return answer
        part = {"text": _text(answer)}
        if functions and isinstance(answer, dict):
            function = {"id": f"call-{len(turns)}", "name": functions[0]["name"], "args": answer}
            part = {"functionCall": function, "thoughtSignature": base64.b64encode(SIGNATURE).decode()}
        counts = {"promptTokenCount": call.tokens, "candidatesTokenCount": _tokens(_text(answer))}
        return gemini_reply([part], model=model, **counts)


def _flat(turn):
    def flat(part):
        if "functionCall" in part:
            return json.dumps(part["functionCall"].get("args"))
        if "functionResponse" in part:
            return "\n".join(map(_text, part["functionResponse"]["response"].values()))
        return part.get("text", "")

    return "\n".join(map(flat, turn.get("parts", [])))


def _refuse_config(model, config):
    thinking = config.get("thinkingConfig", {})
    level = thinking.get("thinking_level", "high")
    if level.lower() not in GEMINI_LEVELS[model].split():
        return f"Thinking level {level} is not supported for this model."
    if "thinking_budget" in thinking or {"presencePenalty", "frequencyPenalty"} & set(config):
        return "Request contains an invalid argument."
    return None


def _refuse_turns(turns):
    if turns[-1]["role"] != "user" or not all(turn.get("parts") for turn in turns):
        return "Every turn needs parts, and the last turn must be the user's."
    pending = []
    for turn in turns:
        answers = [part["functionResponse"] for part in turn["parts"] if "functionResponse" in part]
        if [(answer.get("id"), answer["name"]) for answer in answers] != pending:
            return "Function response parts must match the function call parts of the turn before."
        calls = [part for part in turn["parts"] if "functionCall" in part]
        if calls and base64.urlsafe_b64decode(calls[0].get("thoughtSignature", "")) != SIGNATURE:
            return "Function call is missing a thought_signature in functionCall parts."
        pending = [(part["functionCall"].get("id"), part["functionCall"]["name"]) for part in calls]
    return None


CHAT_DIALECTS = {
    "deepseek": ("", ["deepseek-flash", "deepseek-v4-pro"]),
    "openai": ("/v1", ["gpt-6.1-terra", "gpt-6-luna"]),
    "openrouter": ("/api/v1", ["google/gemini-3.8-flash", "google/gemini-3.5-flash-lite"]),
    "ollama": ("/v1", ["qwen3:8b"]),
}


def chat_error(status, message, **fields):
    return Response({"error": {"message": message} | fields}, status)


def chat_reply(content, finish="stop", model=None, **usage):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content}}
    counts = {"prompt_tokens": 100, "completion_tokens": 10} | usage
    return Response(
        {"id": "1", "object": "chat.completion", "model": model, "choices": [choice], "usage": counts}
    )


class ChatServer(_ModelServer):
    """`base_url` is the address for an SDK. Ollama takes any key, and cuts prompts to `window` tokens."""

    def __init__(self, dialect, brain=None, key="chat-test-key", latency=0.0):
        super().__init__(brain, key, latency)
        self.dialect = dialect
        self.prefix, models = CHAT_DIALECTS[dialect]
        self.models = list(models)
        self.base_url = self.url + self.prefix
        self.window = None

    def handle(self, request):
        # OpenRouter's list of models is public, and so says nothing about a key.
        public = self.dialect == "ollama" or request.path == "/api/v1/models"
        if not public and request.headers.get("authorization") != f"Bearer {self.key}":
            return chat_error(401, f"Incorrect API key provided: {request.headers.get('authorization')}")
        if request.path == f"{self.prefix}/models":
            return Response({"object": "list", "data": [{"id": name} for name in self.models]})
        if request.path == "/api/v1/key" and self.dialect == "openrouter":
            return Response({"data": {"usage": 0}})
        if request.path != f"{self.prefix}/chat/completions":
            return Response("404 page not found", 404, {"Content-Type": "text/plain"})
        return (
            self._refuse_model(request.json["model"]) or self._refuse(request.json) or self._answer(request)
        )

    def _refuse_model(self, model):
        if model in self.models:
            return None
        return {
            "deepseek": chat_error(400, "Model Not Exist"),
            "openai": chat_error(404, f"The model `{model}` does not exist", code="model_not_found"),
            "openrouter": chat_error(400, f"{model} is not a valid model ID", code=400),
            "ollama": chat_error(404, f"model '{model}' not found"),
        }[self.dialect]

    def _refuse(self, body):
        kind = body.get("response_format", {}).get("type")
        if kind == "json_object" and "json" not in json.dumps(body["messages"]).lower():
            return chat_error(400, "Prompt must contain the word 'json' to use 'response_format'.")
        if self.dialect == "deepseek" and kind == "json_schema":
            return chat_error(400, "This response_format type is unavailable now")
        if self.dialect == "deepseek" and "tool_choice" in body:
            return chat_error(400, "Thinking mode does not support this tool_choice")
        if self.dialect == "deepseek" and not 1 <= body.get("max_tokens", 1) <= 393_216:
            return chat_error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 393216]")
        if self.dialect == "openai" and "max_tokens" in body:
            return chat_error(
                400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        if self.dialect == "openai" and body.get("temperature", 1) != 1:
            return chat_error(400, "Unsupported value: 'temperature'. Only the default (1) is supported.")
        return None

    def _answer(self, request):
        body = request.json
        system = "".join(turn["content"] for turn in body["messages"] if turn["role"] == "system")
        turns = [(turn["role"], turn["content"]) for turn in body["messages"] if turn["role"] != "system"]
        call = Call(body["model"], system, turns, "response_format" in body)
        answer = self.think(call)
        if isinstance(answer, Response):
            return answer
        read, written = min(call.tokens, self.window or call.tokens), _tokens(_text(answer))
        usage = {"prompt_tokens": read, "completion_tokens": written}
        if self.dialect == "openrouter":
            usage["cost"] = (read + 5 * written) / 1e6
        return chat_reply(_text(answer), model=call.model, **usage)
