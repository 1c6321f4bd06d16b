import pytest

from llmforecast.report.html import POLICY
from tests.report.chromium import CHROMIUM, measure
from tests.report.samples import every_page, hostile_text
from tests.servers.base import Server

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")]

PHONE = 360
LOOK = """
page.querySelectorAll("details").forEach(fold => fold.open = true);
return {
  width: page.documentElement.scrollWidth,
  scrolling: [...page.querySelectorAll(".scroll > table:not(.matrix)")]
    .filter(table => table.offsetWidth > table.parentNode.clientWidth).map(table => table.rows[0].innerText),
  injected: page.querySelectorAll(".pwn, script:not(#sorter), img, iframe, link").length,
  protocols: [...new Set([...page.links].map(link => link.protocol))],
  flat: [...page.querySelectorAll(".plot > svg")].filter(plot => plot.clientHeight < 100).length,
  title: page.querySelector("h1")?.innerText,
};
"""


def test_every_page_fits_a_phone():
    for name, found in measure(every_page(), LOOK, PHONE).items():
        assert found["title"], name
        assert (found["width"], found["scrolling"], found["flat"]) == (PHONE, [], 0), name


def test_hostile_text_makes_no_element_no_request_and_no_overflow(serve):
    target, control = serve(Server()), serve(Server())
    pages = every_page(hostile_text(target.url))
    assert all(POLICY in page for page in pages.values())
    # Escaping has to hold by itself, so each page is also opened without its policy.
    pages |= {f"{name}-bare": page.replace(POLICY, "") for name, page in pages.items()}
    found = measure(pages | {"unescaped": hostile_text(control.url)}, LOOK, PHONE)

    unescaped = found.pop("unescaped")
    assert unescaped["injected"] and unescaped["width"] > PHONE and control.requests
    assert target.requests == []
    for name, page in found.items():
        assert (page["width"], page["injected"]) == (PHONE, 0), name
        assert page["title"] and set(page["protocols"]) <= {"http:", "https:"}, name
