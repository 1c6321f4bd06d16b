import re
import unicodedata

import pytest

from llmforecast.core.belief import RESULT_ID
from llmforecast.report.html import POLICY
from tests.report.chromium import CHROMIUM, browser, measure, printed_text
from tests.report.forecasts import every_run, pages_of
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
# The lowest contrast (WCAG) of any text with all that is painted behind it, and the page's own brightness.
CONTRAST = """
page.querySelectorAll("details").forEach(fold => fold.open = true);
const paint = page.createElement("canvas").getContext("2d", {willReadFrequently: true});
const light = colours => {
  for (const colour of ["white", ...colours]) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
  const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(v => ((v / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
};
const behind = e => e ? [...behind(e.parentElement), view.getComputedStyle(e).backgroundColor] : [];
const ratios = [...page.body.querySelectorAll(":not(title)")]
  .filter(e => [...e.childNodes].some(node => node.nodeType == 3 && node.data.trim()))
  .map(e => light([view.getComputedStyle(e)[e.ownerSVGElement ? "fill" : "color"]]) / light(behind(e)));
return {paper: light(behind(page.body)), lowest: Math.min(...ratios.map(r => Math.max(r, 1 / r)))};
"""


def test_every_page_fits_a_phone():
    for name, found in measure(every_page() | pages_of(every_run()), LOOK, PHONE).items():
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


def test_every_forecast_can_be_read_in_the_dark():
    for name, found in measure(pages_of(every_run()), CONTRAST, 1100, dark=True).items():
        assert found["paper"] < 0.1 and found["lowest"] >= 4.5, name


def squeezed(text):
    """Text without its spaces and ligatures, which a PDF does not keep."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def test_paper_has_every_point_and_address():
    histories = every_run()
    for name, page in pages_of(histories).items():
        wanted = re.findall(r'href="(http[^"#]+)"', page)
        for run in histories.get(name, [])[-1:]:
            beliefs = [step.belief for trial in run.trials for step in trial.steps]
            texts = [
                text for b in beliefs for text in (*b.evidence_for, *b.evidence_against, b.update_reasoning)
            ]
            wanted += [re.split(rf"[\[(]|{RESULT_ID.pattern}", text)[0] for text in texts]
            wanted += [s.url for t in run.trials for s in t.sources.values() if s.url.startswith("http")]
            wanted += [run.question, run.resolution_criteria[-40:]]
        printed = squeezed(printed_text(page))
        assert wanted and [text for text in wanted if squeezed(text) not in printed] == [], name


def test_the_folded_evidence_prints_in_its_own_section():
    printed = squeezed(printed_text(pages_of(every_run())["yes_no"]))
    section = printed.partition("Bottomline")[2].partition("Wherethetrialsdiffer")[0]
    assert (
        "Staffarebeinghired" in section and "councilhasapprovedthefinal" in section and "3more" not in section
    )


def test_paper_is_light_and_has_the_wide_layout():
    script = """
    const [first, second] = [...page.querySelectorAll("#evidence > section")].map(e => e.offsetTop);
    return [first == second, page.querySelector("td.wide").offsetWidth > 0, view.getComputedStyle(page.body).color];
    """
    sheet = browser().show(
        pages_of(every_run())["options"], 680, dark=True, media="print"
    )  # A4 within its margins
    assert sheet.run(script) == [True, True, "rgb(29, 33, 38)"]
