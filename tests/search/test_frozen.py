from datetime import UTC, date, datetime

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.common.errors import ConfigError
from llmforecast.search.offline import FrozenSearch
from llmforecast.store.runs import Evidence, EvidenceItem, add_evidence
from llmforecast.testing import ScriptedProvider, belief
from tests.search.asking import read, search

URL = "https://news.example/rates"
MARCH, APRIL = datetime(2026, 3, 5, 12, tzinfo=UTC), datetime(2026, 4, 5, 12, tzinfo=UTC)


@pytest.fixture
def store(home):
    def write(run_id, retrieved_at, *items, as_of=None):
        items = [EvidenceItem(**{"url": URL, "retrieved_at": retrieved_at} | item) for item in items]
        add_evidence(home / "runs", Evidence(run_id=run_id, question="Q?", as_of=as_of, items=items))
        return FrozenSearch(home)

    return write


def test_live_evidence_is_known_from_its_retrieval(store, caplog):
    engine = store("a", MARCH, {"snippet": "Rates held.", "published": "2020-01-01T00:00:00Z"})
    assert search(engine, before=date(2026, 3, 5)) == search(engine, before=date(2026, 3, 4)) == []
    assert caplog.text.count("`as_of=2026-03-06`") == 1
    (result,) = search(engine, before=date(2026, 3, 6))
    assert (result.snippet, result.captured, result.published.year) == ("Rates held.", MARCH, 2020)
    assert read(engine, URL) is None and search(engine, exclude_domains=("news.example",)) == []


def test_a_backtests_evidence_is_usable_from_its_own_date(store):
    items = {"snippet": "Held.", "published": MARCH}, {"text": "Rates held."}
    engine = store("a", APRIL, *items, as_of=date(2026, 3, 20))
    assert search(engine, before=date(2026, 3, 19)) == [] and read(engine, URL, date(2026, 3, 19)) is None
    (result,) = search(engine, before=date(2026, 3, 20))
    assert (result.published, result.captured) == (MARCH, None)


def test_each_cutoff_gets_its_own_version_of_a_page(store):
    store("b", MARCH, {"text": "Rates may fall."})
    engine = store("a", APRIL, {"text": "Rates fell."})
    assert [result.snippet for result in search(engine, before=date(2026, 4, 1))] == ["Rates may fall."]
    assert read(engine, URL, date(2026, 4, 1)).text == "Rates may fall."
    assert (read(engine, URL).text, len(search(engine))) == ("Rates fell.", 1)


def test_a_damaged_file_is_skipped(store, home, caplog):
    engine = store("a", MARCH, {"snippet": "Rates held."})
    (home / "runs/evidence/b.json").write_text("{")
    assert len(search(engine)) == 1 and "b.json" in caplog.text


def test_no_evidence(store, home):
    with pytest.raises(ConfigError, match="`keep_evidence`"):
        FrozenSearch(home)
    with pytest.raises(ConfigError, match="`keep_evidence`"):
        search(store("a", MARCH))


def test_a_run_on_a_folder_is_replayed_from_each_kind_of_path(store, home, set_clock):
    set_clock("2026-03-05T12:00:00Z")
    (home / "docs").mkdir()
    (home / "docs/note.txt").write_text("Rates held.")
    provider = ScriptedProvider([belief(0.3, "web_search", action_input="rates"), belief(0.8)])
    run = aggregate_forecasts(
        "Will rates fall?", provider=provider, search="folder:docs", trials=1, keep_evidence=True
    )
    store("other", MARCH, {"snippet": "Rates elsewhere."})
    paths = (run.path, home / f"runs/evidence/{run.id}.json", home / "runs", home / "runs/evidence", home)
    assert [len(search(FrozenSearch(path), before=date(2026, 3, 6))) for path in paths] == [1, 1, 2, 2, 2]
