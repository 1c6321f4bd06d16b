"""A loopback HTTP server that records requests and can misbehave on cue."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


@dataclass
class Seen:
    method: str
    path: str
    query: dict  # name -> list of values
    headers: dict  # lower-case names
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)

    def param(self, name, default=None):
        return self.query.get(name, [default])[0]


@dataclass
class Response:
    body: object = b""  # bytes and str go as they are, anything else as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    trickle: float = 0  # seconds of blank lines before the body
    drop: bool = False  # hang up without an answer
    cut: bool = False  # hang up after the headers


class Server:
    """Subclasses write `handle`. Responses put in `script` are served first, one per request."""

    def __init__(self, handle=None):
        self.requests = []
        self.script = []
        if handle:
            self.handle = handle
        self._lock = threading.Lock()
        self._httpd = _Httpd(("127.0.0.1", 0), _Handler)
        self._httpd.owner = self
        self.url = f"http://127.0.0.1:{self._httpd.server_port}"
        threading.Thread(target=self._httpd.serve_forever, args=(0.01,), daemon=True).start()

    def handle(self, request):
        return Response({"error": "not found"}, 404)

    def respond(self, request):
        with self._lock:
            self.requests.append(request)
            scripted = self.script.pop(0) if self.script else None
        return scripted or self.handle(request)

    def close(self):
        self._httpd.shutdown()
        self._httpd.server_close()


class _Httpd(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        url = urlsplit(self.path)
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:  # the client was cancelled after its headers
            self.close_connection = True
            return
        if self.command == "POST" and not body:
            self._send(Response({"error": "the body is empty"}, 400))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        query = parse_qs(url.query, keep_blank_values=True)
        response = self.server.owner.respond(Seen(self.command, url.path, query, headers, body))
        if response.drop:
            self.close_connection = True
        else:
            self._send(response)

    do_POST = do_GET

    def _send(self, response):
        body = response.body
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        blanks = int(response.trickle / 0.05)
        self.send_response(response.status)
        for name, value in ({"Content-Type": "application/json"} | response.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(blanks + len(body)))
        self.end_headers()
        if response.cut:
            self.close_connection = True
            return
        for _ in range(blanks):
            self.wfile.write(b"\n")
            time.sleep(0.05)
        self.wfile.write(body)

    def log_message(self, *_):
        pass
