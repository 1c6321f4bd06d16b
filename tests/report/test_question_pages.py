import json
import os
import shutil
from urllib.parse import unquote

from llmforecast import Client
from tests.report.records import updates
from tests.report.samples import Page
from tests.scoring.saved_runs import record, save


def saved(data):
    """Saved a while ago: a page is never taken to be up to date with a file that has only just changed."""
    path = save(data)
    os.utime(path, (1e9, 1e9))
    return path


def report(out=None, **flags):
    """Write the track record, and return the files that it links to by their titles."""
    path = Client().report(out=out, **flags)
    links = {link for link in Page(path.read_text("utf-8")).values("href") if not link.startswith("#")}
    pages = (path.parent / unquote(link) for link in links)
    return {page.read_text("utf-8").partition("<title>")[2].partition("</title>")[0]: page for page in pages}


def test_a_question_has_one_page_with_its_history_and_a_way_back(home):
    for data in [*updates("u", "Will it end?", [0.2, 0.4, 0.65]), record("other")]:
        saved(data)
    saved(
        record(
            "u04",
            question="Will it end?",
            closes_at="2025-03-03T12:00:00Z",
            probability=None,
            status="failed",
        )
        | {"created_at": "2025-03-04T00:00:00Z"}
    )
    pages = report(home / "site" / "a: my #1.html")
    assert set(pages) == {"Will it end?", "Will other?"}
    assert set(pages.values()) == set((home / "site" / "a: my #1-questions").iterdir())
    page = Page(pages["Will it end?"].read_text("utf-8"))
    assert "65% chance" in page.text and "Over time" in page.text and "20%" in page.text
    assert "../a%3A%20my%20%231.html" in page.values("href")


def test_only_what_changed_is_written_again(home, set_clock):
    set_clock("2025-06-01T00:00:00Z")
    saved(record("same")), saved(record("edited")), saved(record("closing", closes_at="2025-07-01"))

    def rewritten():
        before = {path: path.stat().st_ino for path in home.glob("reports/*/*")}
        return {title for title, path in report().items() if before.get(path) != path.stat().st_ino}

    assert len(rewritten()) == 3 and rewritten() == set()
    saved(record("edited", outcome=1))
    assert rewritten() == {"Will edited?"}
    saved(record("update", question="Will same?", created_at="2025-02-01T00:00:00Z"))
    assert rewritten() == {"Will same?"}
    set_clock("2025-08-01T00:00:00Z")
    assert rewritten() == {"Will closing?"}
    (home / "judgements").mkdir()
    assert len(rewritten()) == 3


def test_pages_of_questions_that_are_gone_go_and_no_other_file(cli, home):
    gone, _ = saved(record("gone")), saved(record("taken"))
    pages = report()
    folder = pages["Will gone?"].parent
    shutil.copy(pages["Will gone?"], folder / "my copy.html")
    (folder / "notes.html").write_text("mine")
    (folder / "more").mkdir()
    pages["Will taken?"].write_text("mine too")
    gone.unlink()
    done = cli("report", "--json")
    assert (
        done.json == {"path": str(home / "reports" / "track-record.html")}
        and "is not llmforecast's" in done.err
    )
    assert {path.name for path in folder.iterdir()} == {
        "my copy.html",
        "notes.html",
        "more",
        pages["Will taken?"].name,
    }
    assert pages["Will taken?"].read_text() == "mine too" and report() == {}


def test_backtests_and_words_asked_anew_have_pages_of_their_own(home):
    saved(record("a", question="Rain?", outcome=1, resolved_on="2025-01-11"))
    saved(record("b", question="Rain?", created_at="2025-02-01T00:00:00Z"))
    saved(record("c", question="Snow?", as_of="2024-01-01"))
    assert set(report()) == {"Rain?"} and set(report(backtests=True)) == {"Snow?"}
    assert len(list(home.glob("reports/track-record-questions/*"))) == 2


def test_a_run_with_damaged_trials_is_listed_without_a_link(cli):
    path = saved(record("bad"))
    (page,) = report().values()
    path.write_text(json.dumps(record("bad", format=2, trials=[{"steps": 7}])))
    done = cli("report")
    assert done.code == 0 and "a question has no page" in done.err and not page.exists() and report() == {}
