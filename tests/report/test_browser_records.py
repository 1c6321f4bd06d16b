"""The track record and the pages of experiments, in a real browser."""

import re
import time
import unicodedata
from contextlib import suppress
from urllib.parse import unquote

import pytest

from llmforecast.core.run import RunHead
from llmforecast.report.evals import MAY_REMEMBER, contest_page
from llmforecast.report.record_page import record_page
from llmforecast.report.selfcast import selfcast_page
from tests.bench.made_rounds import MAY, make_round, submit
from tests.report.chromium import CHROMIUM, browser, printed_text
from tests.report.records import INSTRUCTIONS, experiment, mixed_records, updates
from tests.report.samples import contest
from tests.scoring.saved_runs import save
from tests.servers.base import Response, Server

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")]

PHONE = 360
RECORDS = mixed_records()
QUESTIONS = list(dict.fromkeys(data["question"] for data in RECORDS))
PHRASES = {
    "record": [
        *QUESTIONS,
        "Am I calibrated?",
        "said on 2025-03-12, in one of 12 runs",
        "2025-04-01 to 2025-09-30",
        "2.1 to 3.6",
        "calibration error",
    ],
    "self": [
        "won 0 of 3 comparisons",
        *INSTRUCTIONS,
        "0 is perfect",
        "Counting the arrangements of shelf 17",
    ],
    "contest": [MAY_REMEMBER, "One search of", "+0.030 to +0.070", "Who wins the cup?"],
    "leaderboard": ["Forecasting Collective", "Observatory", "How it is scored"],
}
LOOK = r"""
page.querySelectorAll("details").forEach(fold => fold.open = true);
const broken = [], spilt = [], range = page.createRange();
const texts = page.createTreeWalker(page.querySelector("main"), NodeFilter.SHOW_TEXT);
while (texts.nextNode()) {
  const node = texts.currentNode, cell = node.parentElement.closest("td, th")?.getBoundingClientRect();
  for (const word of node.data.matchAll(/[\w.,]+/g)) {
    range.setStart(node, word.index), range.setEnd(node, word.index + word[0].length);
    const boxes = [...range.getClientRects()];
    if (boxes.length > 1) broken.push(word[0]);
    if (cell && boxes.some(box => box.left < cell.left - 1 || box.right > cell.right + 1)) spilt.push(word[0]);
  }
}
const {backgroundColor, color} = view.getComputedStyle(page.body);
return {
  width: page.documentElement.scrollWidth, broken, spilt, colours: [backgroundColor, color],
  scrolling: [...page.querySelectorAll(".scroll:not(:has(.matrix))")]
    .filter(box => box.scrollWidth > box.clientWidth + 1).length,
};
"""
LISTED = """
return [...page.querySelectorAll("#list tbody tr")].filter(row => row.offsetHeight)
  .map(row => [row.querySelector("code"), ...[...row.cells].slice(1)].map(cell => cell.innerText));
"""


def record():
    return record_page([RunHead.model_validate(data) for data in RECORDS], backtests=False)


@pytest.fixture(params=PHRASES)
def named_page(request, cli, home):
    def leaderboard():
        make_round(home, MAY, [1, 0, 1, 1, 0], [(0.9, 1), (0.3, 0), (0.6, 1), (0.2, 0), (0.5, 1)])
        submit(
            home / "in", "Forecasting Collective", MAY, [0.9, 0.2, 0.7, 0.6, 0.1], [0.9, 0.2, 0.7, 0.1, 0.6]
        )
        submit(home / "in", "Observatory", MAY, [0.6, 0.5, 0.7, 0.4, 0.3], [0.8, 0.4, 0.5, 0.3, 0.5])
        assert cli("bench", "leaderboard", "in").code == 0
        return (home / "leaderboard.html").read_text("utf-8")

    makers = {
        "record": record,
        "self": lambda: selfcast_page(experiment()),
        "contest": lambda: contest_page(contest()),
        "leaderboard": leaderboard,
    }
    return request.param, makers[request.param]()


def test_a_dark_phone_breaks_no_word_and_cuts_no_figure(named_page):
    found = browser().show(named_page[1], PHONE, dark=True).run(LOOK)
    paper, ink = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in found.pop("colours"))
    assert paper < 40 and ink > 200
    assert found == {"width": PHONE, "broken": [], "spilt": [], "scrolling": 0}


def test_paper_has_all_of_it(named_page):
    name, page = named_page
    printed = "".join(unicodedata.normalize("NFKC", printed_text(page)).split())  # undoes ligatures
    assert [phrase for phrase in PHRASES[name] if "".join(phrase.split()) not in printed] == []
    assert name != "record" or printed.count("OutcomeDateBrierGain") > 1  # on each sheet of the list
    assert "Showmore" not in printed and "Anystatus" not in printed


def test_the_list_sorts_and_filters():
    tab = browser().show(record(), PHONE)

    def after_click(text):
        button = f'[...page.querySelectorAll("button")].find(each => each.textContent.startsWith("{text}"))'
        return tab.run(f"{button}.click(); {LISTED}")

    def after_typing(**fields):
        typing = "".join(f'page.getElementById("{name}").value = "{text}";' for name, text in fields.items())
        sent = 'page.getElementById("words").dispatchEvent(new Event("input", {bubbles: true}));'
        return [row[0] for row in tab.run(typing + sent + LISTED)]

    assert len(tab.run(LISTED)) == 25 and len(after_click("Show more")) == len(QUESTIONS) == 66
    for falling in (True, False):
        briers = [row[5] for row in after_click("Brier")]
        assert briers == [*sorted(briers[:43], key=float, reverse=falling), *"–" * 23]
    assert after_click("Gain")[0][0] == "cup" and after_click("Gain")[0][6] == "−0.574"
    assert after_click("Question")[0][0] == "cars"
    assert after_typing(words="MARCH strike") == ["strike12"]
    assert tab.run('return page.getElementById("matches").innerText') == "Filtered to 1 of 66."
    assert after_typing(words="", status="resolved", topic="general") == ["cpi", "rocket", "strike12"]
    assert after_typing(status="open") == ["cars"] and after_typing(words="strike") == []


def test_without_its_script_the_list_is_whole_and_has_no_dead_controls():
    """The policy allows only the script as it was written."""
    tab = browser().show(record().replace("let limit", "let  limit"), PHONE)
    assert len(tab.run(LISTED)) == len(QUESTIONS)
    assert not tab.run(
        'return [...page.querySelectorAll("button, input, select")].some(it => it.offsetHeight)'
    )


def test_a_link_leads_to_the_question_and_back(cli, home, serve):
    for data in updates("strike", "Will the strike end?", [0.9, 0.6, 0.35], outcome=0):
        save(data)
    assert cli("report", "--out", "my record #1.html").code == 0

    def file(asked):
        path = home / unquote(asked.path[1:])
        return Response(
            path.read_text("utf-8") if path.is_file() else "", headers={"Content-Type": "text/html"}
        )

    def arrives(script, title):
        tab.run(script)
        for _ in range(200):
            with suppress(RuntimeError):  # between two pages
                if tab.run('return page.readyState == "complete" && page.title') == title:
                    return tab.run("return page.body.innerText")
            time.sleep(0.05)
        pytest.fail(f"{title} did not open")

    tab = browser().show("")
    arrives(f'view.location = "{serve(Server(file)).url}/my%20record%20%231.html"', "Track record")
    text = arrives('page.querySelector("#list a").click()', "Will the strike end?")
    assert "35%" in text and "Over time" in text and "90%" in text
    assert "All questions" in arrives('page.querySelector(".back a").click()', "Track record")


def test_due_leads_to_the_questions_that_are_due():
    script = """
    page.querySelector("a[data-show=due]").click();
    return [...page.querySelectorAll("#list tbody tr")].filter(row => !row.hidden).map(row => row.dataset.status);
    """
    assert set(browser().show(record()).run(script)) == {"due"}
