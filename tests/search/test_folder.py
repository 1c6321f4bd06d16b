import os
from datetime import date
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import Client
from llmforecast.common.errors import ConfigError
from llmforecast.search.base import Page, SearchQuery
from llmforecast.search.documents import latest, periods_in_path
from llmforecast.search.folder import FolderSearch
from llmforecast.search.offline import Document, Index
from llmforecast.testing import ScriptedProvider, belief
from tests.readers.test_extract import pdf
from tests.search.asking import read, search

TEXT = "The bank held rates."


def page(*tags):
    head = "".join(f'<meta name="{name}" content="{value}">' for name, value in tags)
    return f"<html><head>{head}</head><body><p>{TEXT}</p></body></html>"


@pytest.fixture
def folder(home):
    def make(files):
        for name, body in files.items():
            path = home / "Docs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(body if isinstance(body, bytes) else body.encode())
        return FolderSearch("Docs")

    return make


@pytest.mark.parametrize(
    ("name", "body", "day"),
    [
        ("a.md", f"---\ndate: 2026-03-05 # sent\npublished: true\n---\n{TEXT}", "2026-03-05"),
        ("a.md", f'+++\ndate = 2026-03-05\nlastmod = "7 March 2026"\n+++\n{TEXT}', "2026-03-07"),
        ("a.MD", f"\r\n---\r\nDate: March 5, 2026\r\n---\r\n{TEXT}".encode("utf-16"), "2026-03-05"),
        ("a.txt", f"From: Ann\nDate: Thu, 5 Mar 2026 23:00:00 -0500\n\n{TEXT}", "2026-03-06"),
        ("a.md", f"---\ndate: 03/04/2026\n---\n{TEXT}", "2026-04-03"),
        ("a.md", f"---\ndate: 2026-03-05\nupdated: last week\n---\n{TEXT}", None),
        ("2026-04-01.md", f"---\ndate: 2026-03-05\n---\n{TEXT}", "2026-04-01"),
        ("2026/03/a.md", f"---\ndate: 2026-03-05\n---\n{TEXT}", "2026-03-05"),
        ("2026/04/a.md", f"---\ndate: 2026-03-05\n---\n{TEXT}", "2026-04-30"),
        ("2026/03/05/a.txt", TEXT, "2026-03-05"),
        ("2026/03/2026-03-05.txt", TEXT, "2026-03-05"),
        ("minutes_20260305T1200.txt", TEXT, "2026-03-05"),
        ("25.03.2026 minutes.txt", TEXT, "2026-03-25"),
        ("Minutes March 2026.txt", TEXT, "2026-03-31"),
        ("2026/a.txt", TEXT, "2026-12-31"),
        ("election-2028.txt", TEXT, None),
        ("a.html", page(("date", "2026-03-05"), ("last-modified", "March 9, 2026")), "2026-03-09"),
        ("a.html", "---\ndate: 2026-03-08\n---\n" + page(("date", "2026-03-05")), "2026-03-08"),
        ("a.pdf", pdf(TEXT, CreationDate="D:20260301", ModDate="D:20260401"), "2026-04-01"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_dates(folder, name, body, day):
    (result,) = search(folder({name: body}))
    assert (result.published and str(result.published.date()), result.captured) == (day, None)
    assert result.snippet.endswith(TEXT)


@given(
    st.dates(date(1990, 1, 1), date(2099, 12, 31)),
    st.sampled_from(
        ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%m-%d-%Y", "%d %b %Y", "%B %d, %Y", "%Y_%m"]
    ),
)
def test_a_date_in_a_path_is_never_read_as_earlier(day, spelling):
    assert latest(periods_in_path(PurePath(f"notes {day.strftime(spelling)} b.md"))).end.date() >= day


def test_later_and_undated_documents_take_no_places(folder, home, caplog):
    later = {f"2026-04-01 {n}.txt": "Rates rates rates." for n in range(30)}
    engine = folder(later | {"2026-03-31.md": f"# Minutes\n{TEXT}", "loose.txt": TEXT})
    (result,) = search(engine, "What will the rate be?", max_results=1, before=date(2026, 4, 1))
    assert (result.title, result.url) == ("Minutes", (home / "Docs/2026-03-31.md").as_uri())
    assert engine.name == f"folder:{home / 'Docs'}" and engine.offline
    assert read(engine, result.url, date(2026, 4, 1)).text.endswith(TEXT)
    assert read(engine, result.url, date(2026, 3, 31)) is None
    assert search(engine, before=date(2026, 1, 1)) == [] and "dated before 2026-01-01" in caplog.text
    assert caplog.text.count("No date for 1 file") == 1


def test_only_indexed_files_are_read(folder, home):
    (home / "outside.txt").write_text(TEXT)
    engine = folder({"a.txt": TEXT, ".hidden/b.txt": TEXT})
    assert len(search(engine)) == 1 and read(engine, (home / "outside.txt").as_uri()) is None


def test_bad_files_do_not_stop_the_rest(folder, home, caplog):
    engine = folder(
        {"a.pdf": b"%PDF-1.4 x", "b.txt": "", "c.txt": b"\0\1\2\3\4", "d.docx": "x", "e.txt": TEXT}
    )
    os.mkfifo(home / "Docs/pipe.txt")
    (home / "Docs/gone.txt").symlink_to("nowhere")
    (home / "Docs/loop").symlink_to(".")
    assert [result.title for result in search(engine)] == ["e"]
    assert "Skipped 6 files" in caplog.text


def test_an_edit_is_seen_by_a_clients_next_call(folder, home):
    client = Client(search=f"folder:{home / 'Docs'}", trials=1)
    for text, is_found in ((TEXT, False), ("Wheat is dear.", True)):
        folder({"a.txt": text})
        run = client.forecast("Will wheat rise?", provider=ScriptedProvider([belief(0.5)]))
        assert bool(run.trials[0].sources) is is_found


def test_nothing_to_search(folder, home):
    for attempt in (
        lambda: FolderSearch("absent"),
        lambda: search(folder({"a.docx": "x"})),
        lambda: search(folder({"a.txt": ""})),
        lambda: FolderSearch("Docs/a.txt"),
    ):
        with pytest.raises(ConfigError):
            attempt()


def found(text):
    texts = {
        "bank": TEXT,
        "café": "Le café ﬁnance.",
        "tokyo": "東京都の知事選挙",
        "long": "Filler. " * 900 + "Wheat is up.",
    }
    index = Index(Document(Page(name, "", body), None) for name, body in texts.items())
    return index.search(SearchQuery(text))


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ('NOT "rates', "bank"),
        ("title:rate* NEAR(", "bank"),
        ("CAFE", "café"),
        ("finance", "café"),
        ("知事選", "tokyo"),
    ],
)
def test_a_query_is_plain_words(query, name):
    assert [result.url for result in found(query)] == [name]


def test_a_snippet_is_the_passage_that_matches():
    assert "Wheat is up." in found("wheat")[0].snippet


@given(st.text(max_size=40) | st.text("\"'*^:(){}+- ANDOR\0", max_size=20))
def test_no_query_is_a_syntax_error(noise):
    assert "bank" in [result.url for result in found(f"rates {noise}")]
