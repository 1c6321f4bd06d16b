import asyncio
import json
import logging
from datetime import date, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import InputError, ServiceError
from llmforecast.library.series import SeriesCache, describe
from llmforecast.sources.series import NoSeriesError, SeriesSource, Split, parse_chart, parse_csv, parse_doc
from tests.servers.base import Response, Server
from tests.servers.series import (
    TODAYS_NAME,
    TODAYS_PRICE,
    TOO_MANY,
    WEB_PAGE,
    DBnomicsServer,
    FredServer,
    YahooServer,
    daily,
)

day = date.fromisoformat
JOBS = {
    "2026-01-01": {"2026-02-06": 100, "2026-03-06": 101},
    "2026-02-01": {"2026-03-06": 102},
    "2026-03-01": {"2026-04-03": 103},
}


@pytest.fixture(autouse=True)
def _unpaced(monkeypatch, set_clock):
    monkeypatch.setattr(SeriesSource, "seconds_between_calls", 0)
    set_clock("2026-06-10T02:00")


def get(reference, known_on=None, series_cache=None):
    series_cache = series_cache or SeriesCache()
    return asyncio.run(
        series_cache.get(reference, day(known_on)) if known_on else series_cache.get(reference, None)
    )


@pytest.fixture(params=["keyless", "keyed"])
def fred_server(request, serve, monkeypatch):
    rates = daily("2026-06-01", [4.1, None, 4.2, 4.3, 4.4, 4.5])
    server = FredServer({"JOBS": JOBS, "SP500": rates, "DGS10": rates}, unarchived=["SP500"])
    for service in server.SERVICES:
        serve(server, service)
    if request.param == "keyed":
        monkeypatch.setenv("FRED_API_KEY", server.key)
    return server


def test_fred_hides_later_releases_and_revisions(fred_server):
    assert get("fred:JOBS", "2026-03-06").values == (100,)
    assert get("fred:JOBS", "2026-03-07").values == (101, 102)
    latest = get("fred:jobs")
    assert (latest.values, latest.frequency, latest.as_of) == ((101, 102, 103), "monthly", None)
    assert latest.period_end(day("2026-02-01")) == day("2026-02-28")


def test_fred_today_works_while_it_is_still_yesterday_in_chicago(fred_server):
    series = get("fred:DGS10", "2026-06-10")
    assert (series.values, series.caveats) == ((4.1, 4.2, 4.3, 4.4, 4.5), ())
    assert get("fred:DGS10", "2026-06-20").values == series.values


def test_fred_without_an_archive_fails_closed_in_the_past_only(fred_server):
    with pytest.raises(NoSeriesError, match="would leak"):
        get("fred:SP500", "2026-06-04")
    assert get("fred:SP500", "2026-06-10").values[-1] == 4.5


def test_an_unknown_fred_series_is_not_an_outage(fred_server):
    series_cache = SeriesCache()
    for known_on in (None, "2026-06-04"):
        with pytest.raises(NoSeriesError, match="no series 'NOPE'"):
            get("fred:NOPE", known_on, series_cache)
    assert get("fred:DGS10", "2026-06-04", series_cache).values == (4.1,)


def test_the_fred_key_gives_a_title_and_stays_out_of_logs_and_errors(serve, monkeypatch, caplog):
    server = serve(FredServer({"JOBS": JOBS}), "FRED_API")
    monkeypatch.setenv("FRED_API_KEY", server.key)
    with caplog.at_level(logging.INFO):
        assert get("fred:JOBS").title == "Title of JOBS"
    assert "api_key=[key]" in caplog.text and server.key not in caplog.text
    monkeypatch.setenv("FRED_API_KEY", "another-key")
    with pytest.raises(ServiceError, match="correct FRED_API_KEY"):
        get("fred:JOBS")


def test_keyless_fred_gets_a_fuller_user_agent_and_its_outage_names_the_key(serve):
    server = serve(Server(lambda _: Response(drop=True)), "FRED")
    with pytest.raises(ServiceError, match="set FRED_API_KEY"):
        get("fred:JOBS")
    assert " python-httpx2/" in server.requests[0].headers["user-agent"]


def test_a_series_that_fred_cuts_short_is_refused(serve, monkeypatch):
    server = serve(FredServer({"JOBS": JOBS}, page=2), "FRED_API")
    monkeypatch.setenv("FRED_API_KEY", server.key)
    with pytest.raises(ServiceError, match="only some"):
        get("fred:JOBS")


def test_fred_csv_is_read_by_position():
    rows = {day("2020-01-01"): None, day("2020-01-02"): 1.5}
    assert parse_csv(b"\xef\xbb\xbfDATE,X\r\n2020-01-01,.\r\n2020-01-02,1.5\r\n") == ("X", rows)
    assert [parse_csv(body) for body in (b"", b"PK\x03\x04", b"Sorry,friend\nno,data")] == [None] * 3


def test_fred_recordings(serve, monkeypatch, recorded):
    server = serve(Server(), "FRED_API")
    monkeypatch.setenv("FRED_API_KEY", "some-key")
    server.script = [Response(recorded("fred_observations.json"))]
    gdp = get("fred:GDP")
    assert (gdp.frequency, len(gdp.values), gdp.values[-1]) == ("quarterly", 311, 29349.924)
    revisions = recorded("fred_observations_vintages.json") | {"count": 0}
    for known_on, newest in (("2019-01-02", 20658.204), ("2018-11-28", 20659.029), ("2018-10-26", 20411.924)):
        server.script = [Response(revisions)]
        assert get("fred:GDP", known_on).values[-1] == newest
    server.script = [Response(recorded("fred_observations.json"))]
    with pytest.raises(NoSeriesError, match="would leak"):
        get("fred:GDP", "2019-01-02")


def test_yahoo_undoes_later_splits_and_shows_nothing_of_today(serve):
    prices = daily("2026-06-01", [400, None, 404, 101, 102])
    serve(YahooServer({"^X": prices}, {"^X": {"2026-06-04": 4}}), "YAHOO")
    then = get("yfinance:^x", "2026-06-04")
    assert (then.values, then.dates[-1], then.splits) == ((400, 404), day("2026-06-03"), ())
    assert TODAYS_NAME not in describe(then) and str(TODAYS_PRICE) not in describe(then)
    now = get("yahoo:^X")
    assert (now.values, now.title) == ((100, 101, 101, 102), TODAYS_NAME)
    assert [now.split_factor(day(since)) for since in ("2026-06-03", "2026-06-04")] == [4, 1]


def test_yahoo_leaves_out_a_session_under_way(serve, set_clock):
    serve(YahooServer({"X": daily("2026-06-08", [1, 2, 3])}, zone="Pacific/Auckland"), "YAHOO")
    assert get("yahoo:X", "2026-06-10").values == get("yahoo:X").values == (1, 2)
    set_clock("2026-06-10T04:30")
    assert get("yahoo:X").values == (1, 2, 3)


def test_a_half_day_today_lets_no_close_of_the_cutoff_day_through(serve):
    server = serve(YahooServer({"X": daily("2026-01-05", [1, 2, 3])}, zone="Pacific/Auckland"), "YAHOO")
    server.closes_at = time(12, 45)  # in summer, a quarter of an hour before midnight in UTC
    assert get("yahoo:X", "2026-01-07").values == (1, 2)


def test_yahoo_recordings(serve, recorded):
    server = serve(Server(lambda _: Response(recorded("yahoo_chart_daily.json"))), "YAHOO")
    apple = get("yahoo:AAPL")
    assert (len(apple.values), apple.values[0], apple.title) == (49, 129.04, "Apple Inc.")
    assert apple.splits == (Split(day("2020-08-31"), 4),)
    assert get("yahoo:AAPL", "2020-09-02").values == (129.04, 134.18)
    server.script = [Response(recorded(f"yahoo_chart_{name}.json")) for name in ("fx", "no_rows")]
    assert get("yahoo:EURUSD=X", "2020-01-03").dates == (day("2020-01-01"), day("2020-01-02"))
    with pytest.raises(NoSeriesError, match="no values"):
        get("yahoo:AAPL", "2025-02-02")


def test_dbnomics_waits_for_publication_and_says_so(serve):
    serve(
        DBnomicsServer({"m/T/c_1.D": daily("2026-06-01", [1, None, 3, 4, 5, 6], weekends=True)}), "DBNOMICS"
    )
    then = get("dbnomics:m_T_c_1.D", "2026-06-07")
    assert then.values == (1, 3, 4) and "later revisions" in describe(then)
    assert get("dbnomics:m/T/c_1.D").values == (1, 3, 4, 5, 6)


def test_dbnomics_recording(serve, recorded):
    serve(Server(lambda _: Response(recorded("dbnomics_series.json"))), "DBNOMICS")
    name = "dbnomics:CEPII/CHELEM-TRADE-CHEL/AES.AES.CAT."
    ceramics = get(name + "BB", "2024-01-01")
    assert (ceramics.frequency, ceramics.values[-1], ceramics.caveats) == ("annual", 1194.140426, ())
    assert "Ceramics" in ceramics.title
    assert get(name + "BA", "2021-06-01").dates[-1] == day("2019-01-01")
    with pytest.raises(NoSeriesError):
        get(name + "ZZ")


@pytest.mark.parametrize(
    ("server", "service", "reference"),
    [(YahooServer, "YAHOO", "yahoo:NOPE"), (DBnomicsServer, "DBNOMICS", "dbnomics:a/b/c")],
)
def test_an_unknown_series_is_asked_for_once(serve, server, service, reference):
    server, series_cache = serve(server(), service), SeriesCache()
    for _ in range(2):
        with pytest.raises(NoSeriesError, match="check the id"):
            get(reference, series_cache=series_cache)
    assert len(server.requests) == 1


@pytest.mark.parametrize("reply", [WEB_PAGE, TOO_MANY, Response("", 403), Response(drop=True), Response({})])
@pytest.mark.parametrize("reference", ["fred:A", "yahoo:A", "dbnomics:a/b/c"])
def test_a_source_that_is_down_gets_a_rest(serve, set_clock, reference, reply):
    server, series_cache = serve(Server(lambda _: reply), reference.partition(":")[0].upper()), SeriesCache()
    asked = []
    for suffix, moment in (("1", "02:00"), ("2", "02:04"), ("3", "02:06")):
        set_clock(f"2026-06-10T{moment}")
        with pytest.raises(ServiceError, match="is down"):
            get(reference + suffix, series_cache=series_cache)
        asked.append(len(server.requests))
    assert asked[0] == asked[1] < asked[2]


def test_many_trials_cause_one_download_and_the_cache_is_bounded(serve, monkeypatch, set_clock):
    server = serve(YahooServer(dict.fromkeys("AB", daily("2026-06-01", [1, 2]))), "YAHOO")
    server.script = [TOO_MANY]
    monkeypatch.setattr("llmforecast.library.series.MAX_SERIES", 1)
    series_cache = SeriesCache()

    async def trials():
        async with series_cache:
            return await asyncio.gather(
                *(series_cache.get(name, None) for name in ["yahoo:A", "yfinance:a"] * 10)
            )

    assert len(set(asyncio.run(trials()))) == 1 and len(server.requests) == 2
    for name in "ABA":
        get(f"yahoo:{name}", series_cache=series_cache)
    assert len(server.requests) == 4
    set_clock("2026-06-10T03:00")
    get("yahoo:A", series_cache=series_cache)
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("reference", "located"),
    [
        (" FRED: dgs10 ", "fred:DGS10"),
        ("https://fred.stlouisfed.org/series/DGS10#0", "fred:DGS10"),
        ("alfred.stlouisfed.org/series?seid=GDP", "fred:GDP"),
        ("https://uk.finance.yahoo.com/quote/%5EGSPC/history/?p=1", "yahoo:^GSPC"),
        (
            "https://db.nomics.world/IMF/WEO:2024-10/USA.NGDP_R?tab=table",
            "dbnomics:IMF/WEO:2024-10/USA.NGDP_R",
        ),
    ],
)
def test_references(reference, located):
    source, name = SeriesCache().locate(reference)
    assert f"{source.prefix}:{name}" == located


@pytest.mark.parametrize(
    "reference",
    ["", "DGS10", "fred:A,B", "yahoo:..", "dbnomics:a/b", "dbnomics:a/../c", "dbnomics:a/b/c+d", "http://["],
)
def test_what_names_no_single_series_is_refused(reference):
    with pytest.raises(InputError):
        SeriesCache().locate(reference)


def test_every_forecastbench_series_is_found_by_id_and_by_address(shared):
    path = max((shared / "forecastbench/datasets/question_sets").glob("2*-llm.json"))
    questions = json.loads(path.read_bytes())["questions"]
    series = [question for question in questions if question["source"] in ("fred", "yfinance", "dbnomics")]
    locate = SeriesCache().locate
    assert series and all(locate(f"{one['source']}:{one['id']}") == locate(one["url"]) for one in series)


CELLS = st.none() | st.floats() | st.integers() | st.dates().map(str) | st.just("NA") | st.just([])


@given(st.lists(st.tuples(CELLS, CELLS), max_size=6))
def test_odd_cells_never_give_a_value_from_the_future(rows):
    keys, values, known_on = [row[0] for row in rows], [row[1] for row in rows], day("2020-01-01")
    chart = {"meta": {"exchangeTimezoneName": "Asia/Tokyo"}, "timestamp": keys}
    chart["indicators"] = {"quote": [{"close": values}]}
    doc = {"period_start_day": keys, "value": values}
    for series in (parse_chart(chart, "X", known_on), parse_doc(doc, "a/b/c", known_on)):
        assert all(series.period_end(dated) < known_on for dated in series.dates)
