"""Proxies and certificates: it works, or the variable is named."""

import os
import select
import shutil
import socket
import ssl
import subprocess
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from tests.cli.conftest import researcher
from tests.servers.base import Response, Server
from tests.servers.models import ChatServer

FORECAST = ("forecast", "Will it?", "--search", "none", "--trials", "1")


@pytest.fixture(autouse=True)
def _no_proxy_settings(home, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
def ollama(serve):
    return serve(ChatServer("ollama", researcher))


@pytest.fixture
def socks(ollama):
    """A SOCKS5 proxy that leads every name to the model server."""

    class Relay(BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(300)
            client.sendall(b"\x05\x00")
            client.recv(300)
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            with socket.create_connection(ollama._httpd.server_address) as server:
                while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
                    (server if ready is client else client).sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"socks5://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def test_a_socks_proxy_works(cli, socks, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", socks)
    assert cli(*FORECAST, "--base-url", "http://models.example/v1", "--json").json["probability"] == 0.62


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_no_proxy_is_used_for_this_machine(cli, ollama, serve, monkeypatch, variable, host):
    proxy = serve(Server(lambda _: Response("Denied", 403)))
    monkeypatch.setenv(variable, proxy.url)
    assert cli(*FORECAST, "--base-url", ollama.base_url.replace("127.0.0.1", host)).code == 0
    assert not proxy.requests


@pytest.mark.parametrize("fault", ["refuses", "is down", "speaks no socks"])
def test_a_proxy_in_the_way_is_named(cli, serve, monkeypatch, closed_url, fault):
    proxy = serve(Server(lambda _: Response("Denied", 403)))
    if fault == "speaks no socks":
        proxy._httpd.finish_request = lambda client, _: client.sendall(b"HTTP/1.1 400 No\r\n\r\n")
    addresses = {
        "refuses": proxy.url,
        "is down": closed_url,
        "speaks no socks": proxy.url.replace("http", "socks5"),
    }
    monkeypatch.setenv("HTTP_PROXY", addresses[fault])
    done = cli(*FORECAST, "--base-url", "http://models.example/v1", "--model", "m")
    assert done.code and "proxy in HTTP_PROXY" in done.err and "NO_PROXY" in done.err


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ALL_PROXY", "socks://user:secret@127.0.0.1:1080/"),
        ("https_proxy", "http://127.0.0.1:port"),
        ("SSL_CERT_FILE", "missing.pem"),
        ("SSL_CERT_FILE", __file__),
    ],
)
@pytest.mark.parametrize("line", [FORECAST, (*FORECAST, "--search", "tavily"), ("markets",), ("doctor",)])
def test_a_variable_that_cannot_be_used_is_named(cli, gemini, monkeypatch, variable, value, line):
    monkeypatch.setenv(variable, value)
    done = cli(*line)
    assert done.code and variable in done.out + done.err
    assert "Unexpected" not in done.err and "secret" not in done.out + done.err


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_untrusted_certificate_names_the_remedy_which_works(cli, ollama, monkeypatch, home):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=own"
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    accept = ollama._httpd.socket.accept
    ollama._httpd.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("", 0))
    line = (*FORECAST, "--base-url", ollama.base_url.replace("http", "https"))
    assert "set SSL_CERT_FILE" in cli(*line).err
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "cert.pem"))
    assert cli(*line).code == 0
