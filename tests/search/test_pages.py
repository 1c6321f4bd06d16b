import asyncio
import gzip
import shutil
import ssl
import subprocess
from ipaddress import ip_address
from pathlib import Path

import pytest

from llmforecast.common.errors import LostReplyError, ServiceError, TransientError, UnreachableError
from llmforecast.net import http
from llmforecast.net import http as public
from llmforecast.search.pages import PageFetcher
from tests.servers.base import Response
from tests.servers.search import PageServer

TEXT = {"Content-Type": "text/plain"}
LOOPBACK = ip_address("127.0.0.1")


def redirect(location, **headers):
    return Response("", 302, {"Location": location, **headers})


def fetch(*urls, **limits):
    """The last of the pages, all read by one fetcher."""

    async def read():
        async with PageFetcher() as fetcher:
            vars(fetcher).update(limits)
            return [await fetcher.fetch(url) for url in urls][-1]

    return asyncio.run(read())


@pytest.fixture
def server(serve):
    server = serve(
        PageServer({"/": "<html><head><title>Rates</title></head><body><p>Held.</p></body></html>"})
    )
    server.port = server.url.rpartition(":")[2]
    return server


@pytest.fixture
def names(monkeypatch):
    """Made-up names lead to the test's own server, which counts as public. Any other host is private."""
    looked_up = []

    async def resolve(host):
        looked_up.append(host)
        return [LOOPBACK]

    monkeypatch.setattr(public, "resolve", resolve)
    monkeypatch.setattr(public, "is_public", lambda _: looked_up[-1].endswith(".example"))
    return looked_up


@pytest.fixture
def site(server, names):
    return f"http://news.example:{server.port}"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_however_it_is_written(server, host):
    with pytest.raises(ServiceError, match="LLMFORECAST_ALLOW_PRIVATE_URLS=1"):
        fetch(f"http://{host}:{server.port}/")
    assert server.requests == []


def test_private_addresses_can_be_allowed(server, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_ALLOW_PRIVATE_URLS", "1")
    page = fetch(server.url + "/")
    assert (page.url, page.title, page.text) == (server.url + "/", "Rates", "Held.")


def test_the_request_goes_to_the_checked_address_under_the_hosts_name(server, site, names):
    server.pages["/old"] = redirect("/?from=old")
    assert fetch(site + "/old").url == site + "/?from=old"
    assert {request.headers["host"] for request in server.requests} == {f"news.example:{server.port}"}
    assert names == ["news.example"] * 2


def test_a_redirect_to_a_private_address_is_refused(server, site):
    server.pages["/out"] = redirect(server.url + "/")
    with pytest.raises(ServiceError, match="not a public address"):
        fetch(site + "/out")
    assert [request.path for request in server.requests] == ["/out"]


def test_one_private_address_refuses_the_host(monkeypatch):
    async def resolve(_):
        return [ip_address("93.184.216.34"), LOOPBACK]

    monkeypatch.setattr(public, "resolve", resolve)
    with pytest.raises(ServiceError, match="not a public address"):
        asyncio.run(public.public_addresses("news.example"))


def test_a_proxy_is_given_the_checked_address(server, site, serve, monkeypatch):
    proxy = serve(PageServer({"/": "<p>By proxy.</p>"}))
    targets = []
    handler = proxy._httpd.RequestHandlerClass
    monkeypatch.setattr(handler, "log_request", lambda self, *_: targets.append(self.path))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr(http, "_LOOPBACK", ())  # which stands for a public address here
    assert fetch(site + "/").text == "By proxy."
    assert targets == [server.url + "/"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_each_host_at_an_address_must_match_the_certificate(server, names, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=news.example"
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=DNS:news.example"], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    accept = server._httpd.socket.accept
    server._httpd.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("", 0))
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").absolute()))
    with pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(f"https://news.example:{server.port}/", f"https://other.example:{server.port}/")
    assert len(server.requests) == 1


def test_no_cookies_or_passwords_are_sent(server, site):
    server.pages["/in"] = redirect("/", **{"Set-Cookie": "visitor=1"})
    fetch(site.replace("//", "//name:word@") + "/in", site)
    assert [request.headers.keys() & {"cookie", "authorization"} for request in server.requests] == [
        set()
    ] * 3


@pytest.mark.parametrize(
    ("location", "reason"),
    [
        ("http://polymarket.com:{port}/", "betting site"),
        ("ftp://news.example:{port}/", "Only http"),
        ("http://news.example:99999/", "malformed"),
        ("http://news.example:port/", "malformed"),
        ("http://xn--:{port}/", "malformed|not a public"),
        ("/out", "redirects more than 8"),
    ],
)
def test_bad_redirects(server, site, location, reason):
    server.pages["/out"] = redirect(location.format(port=server.port))
    with pytest.raises(ServiceError, match=reason):
        fetch(site + "/out")
    assert {request.path for request in server.requests} == {"/out"}


@pytest.mark.parametrize(
    "url", ["", "news.example/a", "file:///absent", "http://", "http://[", "http://a\0/"]
)
def test_bad_addresses(names, url):
    with pytest.raises(ServiceError):
        fetch(url)
    assert names == []


@pytest.mark.parametrize(
    ("response", "expected", "reason"),
    [
        (Response("", 404), ServiceError, "404"),
        (Response("", 503), TransientError, "503"),
        (Response(drop=True), LostReplyError, "broke"),
        (Response(b"\x89PNG", headers={"Content-Type": "image/png"}), ServiceError, "image/png"),
        (Response("x" * 2000, headers=TEXT), ServiceError, "larger than"),
        (
            Response(gzip.compress(b"x" * 9999), 200, TEXT | {"Content-Encoding": "gzip"}),
            ServiceError,
            "larger",
        ),
        (Response("plain", 200, TEXT | {"Content-Encoding": "gzip"}), LostReplyError, "broke"),
        ("", ServiceError, "no text"),
    ],
)
def test_failures(server, site, response, expected, reason):
    server.pages["/"] = response
    with pytest.raises(expected, match=reason) as caught:
        fetch(site, max_bytes=1000)
    assert caught.type is expected


def test_a_closed_port(names, closed_url):
    with pytest.raises(UnreachableError):
        fetch(closed_url.replace("127.0.0.1", "news.example"))


def test_a_trickling_page_runs_out_of_time(server, site):
    server.pages["/"] = Response("late", headers=TEXT, trickle=5)
    with pytest.raises(TransientError, match=r"within 0\.2 s"):
        fetch(site, download_seconds=0.2)


def refresh(content, text="Moving."):
    return (
        f'<html><head><META HTTP-EQUIV="Refresh" content="{content}"></head><body><p>{text}</p></body></html>'
    )


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (refresh("0; url=/"), "Held."),
        (refresh("3;URL='/'", ""), "Held."),
        (refresh("0; url=/old#top"), "Moving."),
        (refresh("5"), "Moving."),
        (refresh("1800; url=/"), "Moving."),
        ('<noscript><meta http-equiv="refresh" content="0; url=/"></noscript><p>Moving.</p>', "Moving."),
    ],
)
def test_a_meta_refresh_is_a_redirect(server, site, page, text):
    server.pages["/old"] = page
    assert fetch(f"{site.rstrip('/')}/old").text == text


@pytest.mark.parametrize(("target", "cause"), [("/b", "more than 8 times"), ("file:///notes", "Only http")])
def test_a_meta_refresh_keeps_to_the_rules_of_redirects(server, site, target, cause):
    server.pages |= {"/a": refresh(f"0; url={target}", ""), "/b": refresh("0; url=/a", "")}
    with pytest.raises(ServiceError, match=cause):
        fetch(f"{site.rstrip('/')}/a")


def test_the_links_of_the_main_text(site, server):
    many = "".join(f"<li><a href='/n/{n}'>Note {n}</a>" for n in range(300))
    server.pages["/a/b"] = (
        "<html><body><nav><a href='/home'>Home</a></nav><main><p>See <a href='c#top'>the <b>poll</b></a>, "
        "<a href='c'>again</a>, <a href='#n'>below</a>, <a href='mailto:a@b.example'>us</a>, <a href='//['>it</a>."
        f"<table><tr><td><a href='https://x.example/d'>Acme</a><td>4</table><ul>{many}</ul></main></body></html>"
    )
    page = fetch(f"{site}/a/b")
    assert page.links[:2] == (("the poll", f"{site}/a/c"), ("Acme", "https://x.example/d"))
    assert len(page.links) == 200 and "http" not in page.text
