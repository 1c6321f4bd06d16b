"""Measuring, photographing and printing pages in one headless Chromium, driven over its DevTools pipe."""

import atexit
import base64
import io
import itertools
import json
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import closing
from functools import cache

from pypdf import PdfReader

from tests.servers.base import Response, Server

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *(
        "--disable-background-networking",
        "--disable-component-update",
        "--hide-scrollbars",
        "--no-proxy-server",
    ),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
)
A4 = {"paperWidth": 8.27, "paperHeight": 11.69}
_SECONDS = 120


class Browser:
    """One tab. DevTools can run a script in a page whose policy forbids its own."""

    def __init__(self):
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={self._profile.name}", "--remote-debugging-pipe"]
        on_its_pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        self._process = subprocess.Popen(
            on_its_pipes + command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._ids, self._unread, self._events, self._session = itertools.count(1), b"", [], {}
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **tab)
        self._call("Page.enable")

    def close(self):
        self._process.communicate(timeout=_SECONDS)  # it ends when its pipe does
        self._profile.cleanup()

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], _SECONDS)
            if not (ready and (chunk := self._process.stdout.read(1 << 20))):
                raise RuntimeError("Chromium did not answer.")
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        self._events.append(message.get("method"))
        return message

    def _call(self, method, **params):
        asked = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(asked).encode() + b"\0")
        while (reply := self._receive()).get("id") != asked["id"]:
            pass
        if "error" in reply or "exceptionDetails" in reply["result"]:
            raise RuntimeError(f"{method} failed: {reply}")
        return reply["result"]

    def show(self, html, width=1100, *, dark=False, media=""):
        self._call(
            "Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False
        )
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self._call("Emulation.setEmulatedMedia", media=media, features=[scheme])
        with closing(Server(lambda _: Response(html, headers={"Content-Type": "text/html"}))) as server:
            self._events.clear()
            self._call("Page.navigate", url=server.url)
            while "Page.loadEventFired" not in self._events:
                self._receive()
        return self

    def run(self, script):
        """What `script` returns. It is given the document, `page`, and its window, `view`."""
        expression = f"((page, view) => {{ {script} }})(document, window)"
        return self._call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get(
            "value"
        )

    def screenshot(self, height=None):
        """The page as a PNG, whole or down to `height`."""
        width, whole = self.run("return [view.innerWidth, page.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height or whole, "scale": 1}
        return base64.b64decode(
            self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"]
        )

    def pdf(self):
        return base64.b64decode(self._call("Page.printToPDF", **A4)["data"])


@cache
def browser():
    """The browser that all tests of a process share."""
    shared = Browser()
    atexit.register(shared.close)
    return shared


def measure(pages, script, width, **how):
    """What `script` returns for each of the pages, by name. `how` is as for `Browser.show`."""
    return {name: browser().show(page, width, **how).run(script) for name, page in pages.items()}


def printed_text(html):
    """The text of the page, printed on A4."""
    return "\n".join(
        sheet.extract_text() for sheet in PdfReader(io.BytesIO(browser().show(html).pdf())).pages
    )
