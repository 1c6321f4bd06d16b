"""A stand-in for Anthropic's Messages API. It signs its thinking, keeps a prompt cache and adds up its own bill."""

import hashlib
import json

from tests.servers.base import Response
from tests.servers.models import Call, _ModelServer, _text, _tokens

# Dollars per million tokens: input, output, cache read and cache write.
PRICES = {
    "claude-opus-5-6": (4, 20, 0.2, 5),
    "claude-sonnet-5-6": (2, 10, 0.1, 2.5),
    "claude-haiku-5-5": (0.1, 0.5, 0.01, 0.125),
    "claude-haiku-4-5": (1, 5, 0.1, 1.25),
}
COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
MIN_CACHED_TOKENS = 512
THINKING_TOKENS = 50
_FIELDS = {"model", "max_tokens", "messages", "system", "stream", "output_config", "cache_control"}
_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "minItems", "enum", "const"}
_KEYWORDS |= {"description", "title"}


def error_body(message, kind="invalid_request_error", code=None):
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message} | details}


def claude_error(status, *error):
    return Response(error_body(*error), status)


def claude_events(blocks, stop="end_turn", model="claude-sonnet-5-6", category=None, **usage):
    counts = dict(zip(COUNTS, (100, 10, None, None), strict=True)) | usage
    start = {"role": "assistant", "model": model, "content": [], "stop_reason": None}
    events = [{"type": "message_start", "message": start | {"usage": counts | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        fields = [name for name in ("thinking", "signature", "text") if name in block]
        empty = block | dict.fromkeys(fields, "")
        events += [{"type": "content_block_start", "index": index, "content_block": empty}, {"type": "ping"}]
        for name in fields:
            for piece in [block[name]] if name == "signature" else [block[name][:5], block[name][5:]]:
                delta = {"type": f"{name}_delta", name: piece}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    details = {"type": "refusal", "category": category} if stop == "refusal" else None
    delta = {"stop_reason": stop, "stop_details": details}
    last = {"input_tokens": None, "output_tokens": counts["output_tokens"]}
    return [*events, {"type": "message_delta", "delta": delta, "usage": last}, {"type": "message_stop"}]


def stream(events):
    lines = (f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
    return Response("".join(lines), headers={"Content-Type": "text/event-stream"})


def claude_reply(*args, **fields):
    return stream(claude_events(*args, **fields))


class AnthropicServer(_ModelServer):
    def __init__(self, brain=None, key="anthropic-test-key", latency=0.0):
        super().__init__(brain, key, latency)
        self.cache, self.dollars, self.refusals = set(), 0.0, []

    def handle(self, request):
        if request.headers.get("authorization") != f"Bearer {self.key}":
            return claude_error(401, "Invalid API key", "authentication_error")
        if "anthropic-version" not in request.headers:
            return claude_error(400, "anthropic-version: header is required")
        model = (
            request.json["model"]
            if request.path == "/v1/messages"
            else request.path.removeprefix("/v1/models/")
        )
        if model not in PRICES:
            return claude_error(404, f"model: {model}", "not_found_error")
        if request.method == "GET":
            return Response({"type": "model", "id": model, "lifecycle": "active"})
        body = request.json
        if refusal := _refuse_settings(body) or _refuse_turns(body):
            self.refusals.append(refusal)
            return claude_error(400, refusal)
        return self._answer(body)

    def _answer(self, body):
        model, turns = body["model"], [(turn["role"], _flat(turn["content"])) for turn in body["messages"]]
        call = Call(model, _flat(body.get("system", [])), turns, "format" in body.get("output_config", {}))
        usage = self._input(body)
        answer = self.think(call)
        if isinstance(answer, Response):
            return answer
        usage["output_tokens"] = THINKING_TOKENS + _tokens(_text(answer))
        with self._lock:
            self.dollars += (
                sum(usage[name] * rate for name, rate in zip(COUNTS, PRICES[model], strict=True)) / 1e6
            )
        thinking = {
            "type": "thinking",
            "thinking": "Hmm… so.",
            "signature": _sign(body, len(turns), "Hmm… so."),
        }
        return claude_reply([thinking, {"type": "text", "text": _text(answer)}], model=model, **usage)

    def _input(self, body):
        """Read the longest prefix that is cached, and write from there to the last mark."""
        system, turns = body.get("system", []), body["messages"]
        sizes = [_tokens(_flat(system))]
        for turn in turns:
            thought = any(block["type"] == "thinking" for block in _blocks(turn["content"]))
            sizes.append(sizes[-1] + _tokens(_flat(turn["content"])) + THINKING_TOKENS * thought)
        keys = [_sign(body, end, [body["model"], body.get("output_config")]) for end in range(len(sizes))]
        marks = [0] * any("cache_control" in block for block in system) + [len(turns)] * (
            "cache_control" in body
        )
        marks = [end for end in marks if sizes[end] >= MIN_CACHED_TOKENS]
        with self._lock:
            read = max(
                (sizes[end] for end in range(max(marks, default=-1) + 1) if keys[end] in self.cache),
                default=0,
            )
            self.cache.update(keys[end] for end in marks)
        marked = sizes[marks[-1]] if marks else 0
        return dict(zip(COUNTS, (sizes[-1] - marked, 0, read, marked - read), strict=True))


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _flat(content):
    return "".join(block.get("text", "") for block in _blocks(content))


def _sign(body, end, value):
    """Binds a value to the system prompt and the turns before it."""
    signed = json.dumps([_flat(body.get("system", [])), body["messages"][:end], value], sort_keys=True)
    return hashlib.sha256(signed.encode()).hexdigest()


def _refuse_settings(body):
    output, old = body.get("output_config", {}), body["model"] == "claude-haiku-4-5"
    if extra := body.keys() - _FIELDS:  # temperature and a forced tool among them
        return f"{min(extra)}: not supported for this model"
    if not 1 <= body.get("max_tokens", 0) <= (64_000 if old else 128_000):
        return "max_tokens: is missing, or above the most that this model allows"
    if "effort" in output and (old or output["effort"] not in ("low", "medium", "high", "xhigh", "max")):
        return "This model does not support this effort parameter."
    return _refuse_schema(output["format"]["schema"]) if "format" in output else None


def _refuse_schema(schema):
    if extra := schema.keys() - _KEYWORDS:
        return f"output_config.format.schema: property '{min(extra)}' is not supported"
    if schema.get("minItems", 0) > 1 or not schema.keys() & {"type", "enum", "const"}:
        return "output_config.format.schema: needs a type, and minItems may be only 0 or 1"
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        return "output_config.format.schema: additionalProperties must be false"
    inner = [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]
    return next(filter(None, map(_refuse_schema, inner)), None)


def _refuse_turns(body):
    turns = body["messages"]
    if not turns or turns[-1]["role"] != "user":
        return "The conversation must end with a user message."
    for index, turn in enumerate(turns):
        blocks = _blocks(turn["content"])
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            return f"messages.{index}: text content blocks must contain non-whitespace text"
        for block in blocks:
            if block["type"] == "thinking" and block["signature"] != _sign(body, index, block["thinking"]):
                return f"messages.{index}.content.0: Invalid `signature` in `thinking` block."
    return None
