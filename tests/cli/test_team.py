"""A team's weeks: their workbook, their own forecasts, and the brief."""

import csv
import io
import math
import re
import zipfile
from datetime import date

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import PatternFill
from pypdf import PdfReader

from llmforecast import Client
from llmforecast.core.probability import move_size
from llmforecast.report.charts import axis_labels
from llmforecast.store.people import people_on
from llmforecast.testing import belief
from tests.report.chromium import CHROMIUM, browser
from tests.servers.models import ChatServer

MONDAYS = ("2026-03-02", "2026-03-09", "2026-03-16", "2026-03-23")
HEADERS = ["id", "Question", "options", "Owner", "Ann", "Bob", "Gap", "closes_at", "Outcome"]

ON_A_PHONE = r"""
const broken = [], range = page.createRange(), texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
while (texts.nextNode()) for (const found of texts.currentNode.data.matchAll(/\d{4}-\d\d-\d\d|\d[\d,]{6,}/g)) {
  range.setStart(texts.currentNode, found.index), range.setEnd(texts.currentNode, found.index + found[0].length);
  if (range.getClientRects().length > 1) broken.push(texts.currentNode.data);
}
const labels = [...page.querySelectorAll(".plot text")].map(each => [each.textContent, each.getBoundingClientRect()]);
const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const bad = ([text, box]) => text && (box.left < 0 || box.right > 360 || labels.some(other => meet(box, other[1])));
return {broken, overprinted: labels.filter(bad).map(each => each[0])};
"""


class Team:
    """A model that says what `chances` has for a question, with the week's `news` as its reason."""

    def __init__(self, cli, serve, set_clock):
        self.cli, self.chances, self.news, self._set_clock = cli, {}, "No new fact.", set_clock
        self.server = ChatServer("deepseek", self.brain)
        serve(self.server, "DEEPSEEK", self.server.key)

    def brain(self, call):
        if "update_reasoning" not in call.system:
            return "The whole case." if "riefing" in call.system else self.news
        asked = re.search("^Question: (.*)", call.messages[0][1], re.M)[1]
        return belief(self.chances[asked], update_reasoning=self.news)

    def update(self, week, *args):
        self._set_clock(f"{MONDAYS[week]}T09:00:00Z")
        return self.cli("update", *args, "--search", "none", "--trials", "2")

    def brief(self, *args, out="brief.md"):
        done = self.cli("report", "--out", out, *(args or ("--changes", "7d")))
        assert done.code == 0, done.err
        with open(out, encoding="utf-8") as file:  # noqa: PTH123
            return file.read()


@pytest.fixture
def team(cli, serve, set_clock):
    return Team(cli, serve, set_clock)


def workbook(path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Risks"
    sheet.append(["Our risks"])
    sheet.append(HEADERS)
    sheet.append(["R-1", "Will the quay open?", None, "Cy", 0.137, 0.6, "=E3-F3", date(2026, 6, 30)])
    sheet.append([])
    sheet.append(["R-2", "Will the ferry run?", None, "Di", 0.8, 0.5, "=E5-F5", date(2026, 6, 30)])
    sheet.append(["R-3", "Who wins the race?", "Red|Blue|Green", "Cy", None, None, None, date(2026, 6, 30)])
    sheet["B3"].fill, sheet["E3"].number_format = PatternFill("solid", fgColor="FFFF00"), "0.0%"
    other, chart = book.create_sheet("Summary"), BarChart()
    other["A1"] = "=SUM(Risks!G3:G5)"
    chart.add_data(Reference(sheet, 5, 3, 5, 5))
    other.add_chart(chart)
    sheet.column_dimensions.group("J", "XFD", hidden=True)
    book.save(path)


def edit(path, **cells):
    book = openpyxl.load_workbook(path)
    for name, value in cells.items():
        book["Risks"][name] = value
    book.save(path)


def test_three_weeks_from_a_workbook(team, cli, home):
    quay, ferry = "Will the quay open?", "Will the ferry run?"
    team.chances = {quay: 0.2, ferry: 0.7, "Who wins the race?": [0.5, 0.3, 0.2]}
    workbook(home / "watch.xlsx")
    theirs = (home / "watch.xlsx").read_bytes()
    assert team.update(0, "watch.xlsx", "--out", "1.xlsx", "--people", "ann,Bob").code == 0
    assert (home / "watch.xlsx").read_bytes() == theirs
    before, after = zipfile.ZipFile(io.BytesIO(theirs)), zipfile.ZipFile(home / "1.xlsx")
    changed = {name for name in before.namelist() if before.read(name) != after.read(name)}
    assert changed <= {"xl/worksheets/sheet1.xml", "xl/styles.xml", "xl/workbook.xml"}
    sheet = openpyxl.load_workbook(home / "1.xlsx")["Risks"]
    assert (sheet.max_row, sheet["G3"].value, sheet["B3"].fill.fgColor.rgb) == (6, "=E3-F3", "00FFFF00")
    assert [sheet[f"J{n}"].value for n in (2, 3, 4, 6)] == [
        "forecast",
        "20%",
        None,
        "Red 50% · Blue 30% · Green 20%",
    ]
    assert sheet["K3"].value.date() == date(2026, 3, 2) and not sheet.column_dimensions["J"].hidden

    edit(home / "1.xlsx", E3=0.4)
    team.chances[quay] = 0.6
    done = team.update(1, "1.xlsx", "--out", "2.xlsx")
    assert "Ignored 2 columns of 1.xlsx: 'Owner', 'Gap'." in done.err
    headers = [cell.value for cell in openpyxl.load_workbook(home / "2.xlsx")["Risks"][2]]
    assert headers.count("forecast") == 1 and [h for h in headers if "forecast_" in h] == ["forecast_target"]
    assert "60%" in cli("history", "r-1").out and cli("runs", "show", "R-3").code == 0

    edit(home / "2.xlsx", I3="yes", I5="no", I6="blue", F3=0.99)
    assert [row["status"] for row in team.update(2, "2.xlsx", "--json").json] == ["resolved"] * 5
    assert "Favourite: Red, 50%. | Blue, which had 30%" in team.brief().replace("\\", "")
    assert not any(word in str(team.server.calls) for word in ("Ann", "13.7", "0.137"))

    def brier(first, second, other):
        """The quay's first figure stood for 7 days and its second for 8. The ferry's never changed."""
        return ((7 * (1 - first) ** 2 + 8 * (1 - second) ** 2) / 15 + other**2) / 2

    said = {"llmforecast": (0.2, 0.6, 0.7), "ann": (0.137, 0.4, 0.8), "Bob": (0.6, 0.6, 0.5)}
    odds = [math.prod(p / (1 - p) for p in each) ** (1 / 3) for each in zip(*said.values(), strict=True)]
    said["The pool of all"] = [each / (1 + each) for each in odds]
    found = {group["name"]: group for group in cli("score", "--json").json["by_person"]}
    assert {name: group["scores"]["brier"] for name, group in found.items()} == pytest.approx(
        {name: brier(*figures) for name, figures in said.items()}
    )
    assert found["Bob"]["comparison"]["gain"]["mean"] == pytest.approx(
        brier(0.2, 0.6, 0.7) - brier(0.6, 0.6, 0.5)
    )
    assert "The pool of all" in cli("score").out and "The pool of all" in team.brief(
        "runs", out="record.html"
    )


def test_a_workbook_with_no_header_gets_one_above_the_results(team, home):
    team.chances = {"Will the quay open?": 0.2}
    book = openpyxl.Workbook()
    book.active.append(["Will the quay open?"])
    book.save(home / "watch.xlsx")
    assert team.update(0, "watch.xlsx", "--out", "1.xlsx").code == 0
    header, row = openpyxl.load_workbook(home / "1.xlsx").active.values
    assert (header[:2], row[:2]) == (("question", "forecast"), ("Will the quay open?", "20%"))
    assert team.update(1, "1.xlsx").code == 0


def test_an_outcome_in_the_sheet_is_dated_as_resolve_dates_it(team, cli, home):
    team.chances = {"Will A?": 0.2, "Will B?": 0.2}
    (home / "list.csv").write_text("id,question,outcome\na,Will A?,\nb,Will B?,\n")
    team.update(0, "list.csv")
    (home / "list.csv").write_text("id,question,outcome\na,Will A?,yes\n")
    team.update(1, "list.csv")
    cli("resolve", "b", "--outcome", "yes")
    team.update(2, "list.csv")
    assert [run.resolved_on for run in Client().runs()] == [date(2026, 3, 9)] * 2


@pytest.mark.parametrize(
    ("columns", "answer", "cells", "outcomes"),
    [
        ("by,2026-03-03|2026-04-01", [0.2, 0.4], ["5 March 2026"], [0, 1]),
        ("by,2026-03-03|2026-04-01", [0.2, 0.4], ["never"], [0, 0]),
        ("options,1|2", [0.5, 0.5], ["2", "1"], [1, 0]),
        ("options,Red|Blue", [0.5, 0.5], ["void"], ["void", "void"]),
        ("given,It rains", [0.5, 0.2, 0.4], ["no"], [None, 0, 0]),
        ('decision,"Hire Ann, and Bob|Wait"', [0.5, 0.4], ["wait", "yes"], ["void", 1]),
    ],
)
def test_the_outcome_cell_takes_any_kinds_outcome(team, home, columns, answer, cells, outcomes):
    header, _, cell = columns.partition(",")
    team.chances = {"Will it?": answer}
    for week, outcome in enumerate(["", *cells]):
        (home / "list.csv").write_text(f"question,{header},outcome\nWill it?,{cell},{outcome}\n")
        assert team.update(week, "list.csv").code == 0
    assert [target.outcome for target in Client().runs()[0].targets] == outcomes


def test_an_outcome_that_is_no_option_stops_only_its_row(team, home):
    team.chances = {"Will it?": 0.3}
    (home / "list.csv").write_text("question,options,outcome\nWho wins?,Red|Blue,Pink\nWill it?,,\n")
    done = team.update(0, "list.csv", "--json")
    assert [row["status"] for row in done.json] == ["skipped", "new"] and "Red" in done.err


def test_a_table_of_an_update_by_id_can_come_back(team, cli):
    team.chances = {"Who wins?": [0.4, 0.6]}
    made = cli(
        "forecast", "Who wins?", "--option", "Red", "--option", "Blue", "--search", "none", "--json"
    ).json
    cli("update", made["id"], "--out", "out.csv")
    assert {row["question_id"] for row in cli("update", "out.csv", "--json").json} == {made["question_id"]}


def test_a_table_that_comes_back_keeps_the_users_cells_and_gives_no_outcome_of_ours(team, cli, home):
    team.chances = {"Will A?": 0.3, "Will B?": 0.3}
    (home / "list.csv").write_text("id,question,target\na,Will A?,Q3\nb,Will B?,Q4\n")
    team.update(0, "list.csv")
    cli("resolve", "a", "--outcome", "yes")
    team.update(1, "list.csv", "--out", "1.csv")
    cli("resolve", "a", "--outcome", "no")
    lines = (home / "1.csv").read_text().splitlines()
    (home / "1.csv").write_text("\n".join(map(",".join, zip(lines, ("outcome", "", "pending"), strict=True))))
    assert team.update(2, "1.csv", "--out", "2.csv").code == 0
    a, b = csv.DictReader((home / "2.csv").read_text().splitlines())
    assert (a["forecast_outcome"], a["target"], b["outcome"], b["target"]) == ("0", "Q3", "pending", "Q4")


def test_a_row_that_is_rolled_on_in_a_copy_keeps_its_id_and_not_its_peoples_figures(team, cli, home):
    team.chances = {"Will it open in March?": 0.3, "Will it open in April?": 0.6}
    (home / "list.csv").write_text("id,question,Ann,Bob\nR1,Will it open in March?,0.95,\n")
    team.update(0, "list.csv", "--people", "Ann,Bob", "--out", "1.csv")
    (home / "1.csv").write_text((home / "1.csv").read_text().replace("March?,0.95,", "April?,0.95,0.2"))
    for week in (1, 2):
        (row,) = team.update(week, "1.csv", "--json").json
    assert "April" in cli("history", "R1").out
    assert people_on(home, row["question_id"]).people == {"Ann": {}, "Bob": {date(2026, 3, 9): 0.2}}


def test_a_scheduled_update_reports_a_steady_climb(team, home):
    (home / "list.txt").write_text("Will it?\n")
    printed = []
    for week, chance in enumerate((0.3, 0.38, 0.46, 0.54)):
        team.chances["Will it?"] = chance
        printed.append(bool(team.update(week, "list.txt", "--min-change", "10").out))
    assert printed == [False, False, True, False]


def test_a_bare_one_among_percentages_is_not_taken_for_certainty(team, home):
    team.chances = {"Will A?": 0.3, "Will B?": 0.3}
    (home / "list.csv").write_text("question,Ann\nWill A?,1\nWill B?,30%\n")
    assert "write 1% or 100%" in team.update(0, "list.csv", "--people", "Ann").err


def test_peoples_columns_are_checked(team, home):
    team.chances = {"Will it?": 0.3}
    (home / "list.csv").write_text("question,prior,Ann\nWill it?,0.5,likely\n")
    assert "no column" in team.update(0, "list.csv", "--people", "Bob").err
    assert "which the model sees" in team.update(0, "list.csv", "--people", "prior").err
    done = team.update(0, "list.csv", "--people", "Ann")
    assert done.code == 0 and "Ann's forecast of 'Will it?' is not recorded" in done.err


@pytest.mark.parametrize("step", [1, -1])
def test_each_forecaster_of_a_table_gets_a_verdict(cli, home, step):
    rows = [
        f"Will {n}?,{name},{p},{int(n % 4 > 0)}"
        for name, p in (("Ann", 0.99), ("Bob", 0.55))
        for n in range(200)
    ]
    (home / "all.csv").write_text("\n".join(["question,forecaster,probability,outcome", *rows[::step]]))
    shown = cli("score", "--from", "all.csv").out
    assert (
        "Is Ann calibrated? No, overconfident" in shown and "Is Bob calibrated? No, underconfident" in shown
    )
    assert "Am I" not in shown
    assert cli("score", "--from", "all.csv", "--json").json["bias"]["gaps"]["yes"]["said"] == pytest.approx(
        0.77
    )


@pytest.mark.parametrize(
    ("chances", "statuses"),
    [
        ([0.005, 0.045, 0.09, 0.14], ["moved", "moved", "moved"]),
        ([0.4, 0.43, 0.46, 0.47], ["steady", "moved", "steady"]),
        ([0.001, 0.005, 0.002, 0.009], ["steady", "steady", "steady"]),
    ],
)
def test_a_move_is_judged_in_odds_and_from_the_last_full_forecast(team, cli, home, chances, statuses):
    (home / "list.txt").write_text("Will it?\n")
    found = []
    for week, chance in enumerate(chances):
        team.chances["Will it?"] = chance
        (row,) = team.update(week, "list.txt", "--json").json
        found.append(row["status"])
        assert "The whole case." in cli("runs", "show", row["question_id"]).out
        assert week == 0 or ("1 moved" in team.brief()) == (row["status"] == "moved")
    assert found[1:] == statuses


def test_a_moves_size_is_the_same_both_ways_and_for_no():
    for a, b in ((0.005, 0.045), (0.3, 0.7), (0.0, 0.001), (0.5, 0.5)):
        assert move_size(a, b) == move_size(b, a) == pytest.approx(move_size(1 - a, 1 - b))


def test_a_move_in_small_steps_gets_the_reasons_that_account_for_it(team, home):
    (home / "list.txt").write_text("Will it?\n")
    for week, (chance, news) in enumerate(
        [(0.4, ""), (0.44, "A leak."), (0.48, "A vote."), (0.48, "No new fact.")]
    ):
        team.chances["Will it?"], team.news = chance, news
        team.update(week, "list.txt")
    page = team.brief("--changes", "21d")
    assert "A leak." in page and "A vote." in page and "No new fact" not in page


def test_the_brief_can_be_limited_and_a_scheduled_update_is_silent(team, cli, home):
    team.chances = {"Will A?": 0.3, "Will B?": 0.3, "Will C?": [0.1, 0.2]}
    rows = "Will A?,Cy,ports,\nWill B?,Di,roads,\nWill C?,Di,roads,2026-03-20|2026-12-31\n"
    (home / "list.csv").write_text(f"question,Owner,category,by\n{rows}")
    team.update(0, "list.csv")
    team.chances |= {"Will A?": 0.6, "Will B?": 0.38}
    shown = team.update(1, "list.csv", "--min-change", "10").out
    assert "Will A?" in shown and "Will B?" not in shown
    assert "| 2026-03-20 |" in team.brief().partition("## Due")[2]
    for flags in (("--category", "Ports"), ("--list", "list.csv", "--where", "owner=cy")):
        page = team.brief("--changes", "7d", *flags)
        assert "Will A?" in page and "Will B?" not in page
    assert "a column of" in cli("report", "--changes", "7d", "--list", "list.csv", "--where", "Boss=Cy").err
    done = team.update(2, "list.csv", "--min-change", "10")
    assert (done.code, done.out, done.err) == (0, "", "")


def test_a_loss_in_the_track_record_opens_its_own_run(team, cli, home):
    (home / "list.txt").write_text("Will it?\n")
    for week, chance in enumerate((0.05, 0.9)):
        team.chances["Will it?"] = chance
        (row,) = team.update(week, "list.txt", "--json").json
    team._set_clock("2026-03-12T09:00:00Z")
    cli("resolve", row["question_id"], "--outcome", "yes")
    links = re.findall('href="(record-questions/[^"]+)"', team.brief("runs", out="record.html"))
    figures = [re.search('class="figure">([^<]+)', (home / link).read_text())[1] for link in links]
    assert (figures[0], figures[-1]) == ("5%", "90%")


def test_axis_labels_are_short_and_exact():
    assert axis_labels([0, 1_600_000, 2_000_000]) == ["0", "1.6M", "2M"]
    assert axis_labels([-0.5, 2500]) == ["-0.5", "2,500"]


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")
def test_the_first_printed_sheet_holds_eight_moves_among_thirty(team, home):
    asked = [
        f"Will the harbour authority open terminal {n} to container ships before July 2026?"
        for n in range(30)
    ]
    rows = [f"{text},{'2026-03-18' if n in (8, 9, 10) else '2026-06-30'}," for n, text in enumerate(asked)]
    team.chances = dict.fromkeys(asked, 0.3)
    (home / "list.csv").write_text("\n".join(["question,closes_at,outcome", *rows]))
    team.update(0, "list.csv")
    team.chances |= {text: 0.4 + n / 20 for n, text in enumerate(asked[:8])}
    team.news = (
        "The authority said on 2026-03-05 that " + "the cranes have passed their trials, and " * 10 + "so on."
    )
    rows[-2:] = [f"{row}no" for row in rows[-2:]]
    (home / "list.csv").write_text("\n".join(["question,closes_at,outcome", *rows]))
    team.update(1, "list.csv")
    page = team.brief(out="brief.html")
    sheets = [sheet.extract_text() for sheet in PdfReader(io.BytesIO(browser().show(page).pdf())).pages]
    first = " ".join(sheets[0].split())
    assert all(f"terminal {n} to" in first for n in (*range(11), 28, 29)) and len(sheets) <= 3
    assert "so on." in " ".join(sheets[1].split())
    lines = "return [...page.querySelectorAll('time')].map(each => each.getClientRects().length)"
    phone = browser().show(page, 360)
    assert "&lt;" not in page and set(phone.run(lines)) == {1}
    assert phone.run("return page.documentElement.scrollWidth") == 360


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")
@pytest.mark.parametrize(
    ("kind", "values"),
    [("--number", (1_040_000, 1_690_000, 2_740_000)), ("--date", ("2027-01-15", "2027-03-20", "2027-11-30"))],
)
def test_a_phone_breaks_no_figure_and_overprints_no_axis(team, cli, kind, values):
    team.chances = {"What will it be?": dict(zip((5, 50, 95), values, strict=True))}
    team._set_clock("2026-03-01T09:00:00Z")
    made = cli("forecast", "What will it be?", kind, "--search", "none", "--json").json
    team.update(1, made["id"])
    phone = browser().show(team.brief(made["question_id"], out="run.html"), 360)
    assert phone.run(ON_A_PHONE) == {"broken": [], "overprinted": []}
