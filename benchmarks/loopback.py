"""DeepSeek, Gemini and Tavily on one loopback port, light enough not to be what is measured.

Unlike the stand-ins in `tests/servers/`, this checks nothing, and runs in a process of its own.
"""

from __future__ import annotations

import asyncio
import json
import multiprocessing
import random
import re
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from llmforecast.common.usage import Usage
from llmforecast.providers.catalog import list_price
from llmforecast.testing import belief

FAULTS = ("429", "500", "drop", "junk")
ANSWER, BRIEFING = 0.6, "Bottom line: likely [1]."
_OUTPUT_TOKENS, _SEARCH_MICRODOLLARS = 300, 8000
_OUTPUT_CAP = re.compile(rb'"(?:max_tokens|maxOutputTokens)": ?(\d+)')
_MARK = "one more step"  # in every belief, so that a request shows how many steps came before it
_SENTENCE = "The report gives figures for the last three years, and says how they were gathered. "


@dataclass(frozen=True)
class Script:
    """`failing` is the share of calls that meet one of `FAULTS`.

    `cut` is the share of the other model calls that are billed at their output cap, and cut after the headers.
    """

    latency: float = 1.0
    steps: int = 6
    failing: float = 0.0
    cut: float = 0.0


class Services:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._random = random.Random(0)
        self._counts: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = head.partition("content-length:")[2].partition("\r")[0]
                status, body = await self._answer(head.split()[1], await reader.readexactly(int(length or 0)))
                length = str(1000 if body is None else len(body))
                lines = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {length}"
                writer.write(f"{lines}\r\n\r\n{body or ''}".encode())
                if body is None:
                    break
        writer.close()

    async def _answer(self, path: str, body: bytes) -> tuple[int, str | None]:
        if path == "/counts":
            return 200, json.dumps(self._counts)
        self._counts["requests"] += 1
        fault = self._random.choice(FAULTS) if self._random.random() < self._script.failing else None
        if path != "/search" and fault != "429":
            await asyncio.sleep(self._script.latency)
        if fault:
            return self._fail(fault)
        if path == "/search":
            self._counts["searches"] += 1
            self._counts["microdollars"] += _SEARCH_MICRODOLLARS
            return 200, json.dumps(_results(self._counts["searches"]))
        self._counts["model calls"] += 1
        if self._script.cut and self._random.random() < self._script.cut:
            self._counts["cut"] += 1
            self._bill(path, body, int(_OUTPUT_CAP.findall(body)[0]))
            return 200, None
        self._bill(path, body, _OUTPUT_TOKENS)
        is_step = b"functionDeclarations" in body or b"response_format" in body
        answer = self._belief(body.count(_MARK.encode()) + 1) if is_step else BRIEFING
        return 200, json.dumps((_gemini if "gemini" in path else _chat)(path, answer, len(body) // 4))

    def _bill(self, path: str, body: bytes, output_tokens: int) -> None:
        model = path.rpartition("/")[2].partition(":")[0] if "gemini" in path else "deepseek-flash"
        usage = Usage(input_tokens=len(body) // 4, output_tokens=output_tokens)
        cost = (
            list_price("google" if "gemini" in path else "deepseek", model, usage) if self._script.cut else 0
        )
        self._counts["microdollars"] += round(1e6 * cost)

    def _fail(self, fault: str) -> tuple[int, str]:
        self._counts[fault] += 1
        if fault == "drop":
            raise ConnectionError
        if fault == "junk":
            return 200, self._random.choice(("<html>Bad gateway</html>", '{"choices": [{"mess', "{}", ""))
        return int(fault), json.dumps({"error": {"code": int(fault), "message": "Try again."}})

    def _belief(self, step: int) -> dict[str, Any]:
        """No query comes twice, so trials save nothing by sharing."""
        last = step >= self._script.steps
        self._counts["steps"] += 1
        self._counts["trials"] += last
        return belief(
            ANSWER,
            "submit" if last else "web_search",
            f"query {self._counts['steps']}",
            update_reasoning=f"{_MARK}. {_SENTENCE * 4}",
            evidence_for=[_SENTENCE] * 3,
            evidence_against=[_SENTENCE] * 3,
        )


def _results(serial: int) -> dict[str, Any]:
    hits = [
        {"title": f"Report {n}", "url": f"https://news.example/{serial}/{n}", "content": _SENTENCE * 5}
        for n in range(10)
    ]
    return {"results": hits}


def _chat(_: str, answer: dict[str, Any] | str, tokens: int) -> dict[str, Any]:
    message = {"role": "assistant", "content": answer if isinstance(answer, str) else json.dumps(answer)}
    return {
        "model": "deepseek-flash",
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": _OUTPUT_TOKENS},
    }


def _gemini(path: str, answer: dict[str, Any] | str, tokens: int) -> dict[str, Any]:
    call = {
        "functionCall": {"name": "update_belief_and_act", "args": answer},
        "thoughtSignature": "c2ln" * 250,
    }
    part = {"text": answer} if isinstance(answer, str) else call
    return {
        "modelVersion": path.rpartition("/")[2].partition(":")[0],
        "candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [part]}}],
        "usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": _OUTPUT_TOKENS},
    }


def _serve(listener: socket.socket, script: Script) -> None:
    async def forever() -> None:
        server = await asyncio.start_server(Services(script).serve, sock=listener, backlog=4096)
        await server.serve_forever()

    asyncio.run(forever())


@contextmanager
def serving(script: Script) -> Iterator[str]:
    """Yields the address. `/counts` tells what has been served."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.Process(target=_serve, args=(listener, script), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.join()
