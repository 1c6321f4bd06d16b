"""Every test gets an empty home, no keys, and no way to reach anything but loopback.

Tests marked `live` keep the keys and the network.
"""

import io
import ipaddress
import json
import logging
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest
from dotenv import dotenv_values
from hypothesis import HealthCheck, settings

from llmforecast.cli import main
from llmforecast.common import clock
from llmforecast.common.text import decode
from llmforecast.net import retry as pacing

SHARED = Path(__file__).parents[2] / "shared"
SERVICES = (
    "GEMINI",
    "DEEPSEEK",
    "OPENAI",
    "OPENROUTER",
    "ANTHROPIC",
    "BRAVE",
    "TAVILY",
    "EXA",
    "ASKNEWS",
    "WIKIPEDIA",
    "WAYBACK",
    "FORECASTBENCH",
)
SERVICES += ("GAMMA", "MANIFOLD", "KALSHI", "METACULUS")
SERVICES += ("FRED", "ALFRED", "FRED_API", "YAHOO", "DBNOMICS")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def closed_url():
    """A loopback address that refuses connections: the port is held, and nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def _live_settings(request):
    """From the environment, then from the checkout's `.env`."""
    if "live" not in request.config.getoption("markexpr"):  # `-m "not local"` selects them too
        pytest.skip("it calls a real service: ask for it with -m live")
    wanted = re.compile(r"\w+_API_KEY|LLMFORECAST_(\w+_URL|CONTACT|LIVE|RETRY_WAIT)")
    dotenv = request.config.rootpath / ".env"
    saved = dotenv_values(stream=io.StringIO(decode(dotenv.read_bytes()), None)) if dotenv.is_file() else {}
    return {
        name: value for name, value in {**saved, **os.environ}.items() if value and wanted.fullmatch(name)
    }


@pytest.fixture(autouse=True)
def home(request, tmp_path, monkeypatch, closed_url):
    kept = _live_settings(request) if request.node.get_closest_marker("live") else None
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "METACULUS_TOKEN")) or name.startswith(
            ("LLMFORECAST_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "LOG_LEVEL")
        ):
            monkeypatch.delenv(name)
    offline = {f"LLMFORECAST_{service}_URL": closed_url for service in SERVICES}
    offline |= {"LLMFORECAST_RETRY_WAIT": "0.001", "no_proxy": "127.0.0.1,localhost"}
    offline["LLMFORECAST_COHERENCE"] = "false"  # few stand-ins can relate questions
    for name, value in (offline if kept is None else kept).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LLMFORECAST_CONFIG", str(tmp_path / ".config" / "config.toml"))
    monkeypatch.setattr(pacing, "_pacers", {})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@pytest.fixture(autouse=True)
def _loopback_only(request, monkeypatch):
    if request.node.get_closest_marker("local") or request.node.get_closest_marker("live"):
        return
    connect, lookup = socket.socket.connect, socket.getaddrinfo

    def guarded_connect(self, address):
        if isinstance(address, tuple) and not _is_loopback(address[0]):
            raise OSError(f"tests may not connect to {address[0]}")
        return connect(self, address)

    def guarded_lookup(host, *args, **kwargs):
        if not _is_loopback(host.decode() if isinstance(host, bytes) else host):
            raise socket.gaierror(f"tests may not look up {host}")
        return lookup(host, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    monkeypatch.setattr(socket, "getaddrinfo", guarded_lookup)


@pytest.fixture
def serve(request, monkeypatch):
    """Close a server after the test. With a service's name, point that service at it and set its key."""

    def register(server, service=None, key=None):
        request.addfinalizer(server.close)
        if service:
            monkeypatch.setenv(f"LLMFORECAST_{service}_URL", server.url)
        if key:
            monkeypatch.setenv(f"{service}_API_KEY", key)
        return server

    return register


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder of recorded data is not beside this checkout")
    return SHARED


@pytest.fixture
def recorded(shared):
    """A real service's recorded reply, by file name."""
    return lambda name: json.loads((shared / "services" / "replies" / name).read_text(encoding="utf-8"))


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""

    def run(*args):
        capsys.readouterr()
        code = main.run([str(arg) for arg in args])
        return Finished(code, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def _default_logging():
    yield
    logger = logging.getLogger("llmforecast")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def set_clock(monkeypatch):
    """Stop the clock at an ISO time."""
    return lambda moment: monkeypatch.setattr(clock, "now", lambda: clock.parse_time(moment))
