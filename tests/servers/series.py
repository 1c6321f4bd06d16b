"""Loopback stand-ins for FRED, Yahoo and DBnomics that mislead as the real ones do.

FRED's CSV and all error bodies are made-up, not recorded. Dates are ISO strings. A test may change
`series` or `prices` while the server runs.
"""

import math
from datetime import date, datetime, time, timedelta
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from llmforecast.common import clock
from tests.servers.base import Response, Server

WEB_PAGE = Response(
    "<!DOCTYPE html>\n<html><body>Sorry, no</body></html>", headers={"Content-Type": "text/html"}
)
TOO_MANY = Response("Too Many Requests", 429, {"Content-Type": "text/plain"})
TODAYS_PRICE, TODAYS_NAME = 244.87, "Merged Holdings Inc."


def daily(first, values, *, weekends=False):
    """{day: value} from `first` on."""
    day, rows = date.fromisoformat(first), {}
    for value in values:
        while day.weekday() > 4 and not weekends:
            day += timedelta(1)
        rows[day.isoformat()] = value
        day += timedelta(1)
    return rows


class FredServer(Server):
    """FRED, ALFRED and the API in one.

    `series` is {id: {day: value}}. A value is a number published the next day, None for a missing one, or
    {day of release: number} for one that is late or revised.
    """

    SERVICES = ("FRED", "ALFRED", "FRED_API")

    def __init__(self, series=None, *, unarchived=(), key="fred-test-key", page=100_000):
        self.series = {"GDP": {"2000-01-01": 10002.2}} | (series or {})
        self.unarchived, self.key, self.page = set(unarchived), key, page
        super().__init__()

    def handle(self, request):
        if request.path.startswith("/fred/series"):
            return self._api(request)
        name = request.param("id")
        if name not in self.series or request.path not in ("/graph/fredgraph.csv", "/graph/alfredgraph.csv"):
            return WEB_PAGE
        column, vintage = name, None
        if "alfred" in request.path:
            vintage = None if name in self.unarchived else request.param("vintage_date")
            column += "_" + (vintage or _fred_today()).replace("-", "")
        rows = "".join(
            f"{day},{'' if value is None else value}\n" for day, value in self._rows(name, vintage)
        )
        return Response(f"observation_date,{column}\n{rows}", headers={"Content-Type": "application/csv"})

    def _rows(self, name, vintage):
        for day, value in sorted(self.series[name].items()):
            releases = (
                value if isinstance(value, dict) else {str(date.fromisoformat(day) + timedelta(1)): value}
            )
            if out := [release for release in releases if release <= (vintage or str(clock.today()))]:
                yield day, releases[max(out)]

    def _api(self, request):
        name, start, end = map(request.param, ("series_id", "realtime_start", "realtime_end"))
        if request.param("api_key") != self.key:
            return _refused("The value for variable api_key is not registered.")
        if request.param("file_type") != "json":
            return Response("<?xml version='1.0'?><observations/>")
        if name not in self.series:
            return _refused("The series does not exist.")
        if start != end:
            return _refused("This exceeds the maximum number of vintage dates allowed (2000).")
        if start and start > _fred_today():
            return _refused("Variable realtime_start can not be after today's date.")
        if start and name in self.unarchived:
            return _refused("The series does not exist in ALFRED but may exist in FRED.")
        if request.path == "/fred/series":
            return Response({"seriess": [{"id": name, "title": f"Title of {name}", "units": "Percent"}]})
        window = dict.fromkeys(("realtime_start", "realtime_end"), start or _fred_today())
        rows = [
            window | {"date": d, "value": "." if v is None else str(v)} for d, v in self._rows(name, start)
        ]
        offset = int(request.param("offset", 0))
        return Response(window | {"count": len(rows), "observations": rows[offset : offset + self.page]})


def _fred_today():
    return str(clock.now().astimezone(ZoneInfo("America/Chicago")).date())


def _refused(message):
    return Response({"error_code": 400, "error_message": f"Bad Request.  {message}"}, 400)


class YahooServer(Server):
    """`prices` is {symbol: {day: close as quoted then}}, and `splits` {symbol: {day: new shares per old}}."""

    def __init__(self, prices=None, splits=None, zone="America/New_York"):
        self.prices, self.splits, self.zone = prices or {}, splits or {}, ZoneInfo(zone)
        self.closes_at = time(16)  # today
        super().__init__()

    def _stamp(self, day, at=time(9, 30)):
        return int(datetime.combine(date.fromisoformat(day), at, self.zone).timestamp())

    def handle(self, request):
        symbol = unquote(request.path.removeprefix("/v8/finance/chart/"))
        if symbol not in self.prices:
            error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
            return Response({"chart": {"result": None, "error": error}}, 404)
        now = clock.now().timestamp()
        first, last = int(request.param("period1")), min(int(request.param("period2")), now)
        splits = {day: n for day, n in self.splits.get(symbol, {}).items() if self._stamp(day) <= now}
        bars = {
            self._stamp(day): close and close / math.prod(n for split, n in splits.items() if split > day)
            for day, close in sorted(self.prices[symbol].items())
            if first <= self._stamp(day) <= last
        }
        meta = {
            "currency": "USD",
            "longName": TODAYS_NAME,
            "regularMarketPrice": TODAYS_PRICE,
            "exchangeTimezoneName": self.zone.key,
            "currentTradingPeriod": {"regular": {"end": self._stamp(str(clock.today()), self.closes_at)}},
        }
        result = {"meta": meta, "indicators": {"quote": [{"close": list(bars.values())} if bars else {}]}}
        if bars:
            result["timestamp"] = list(bars)
        events = {
            str(stamp): {"date": stamp, "numerator": n, "denominator": 1}
            for day, n in splits.items()
            if first <= (stamp := self._stamp(day)) <= last
        }
        if events and "split" in request.param("events", ""):
            result["events"] = {"splits": events}
        return Response({"chart": {"result": [result], "error": None}})


class DBnomicsServer(Server):
    """`series` is {provider/dataset/code: {first day of the period: value or None}}. It ignores the clock."""

    def __init__(self, series=None, frequency="daily"):
        self.series, self.frequency = series or {}, frequency
        super().__init__()

    def handle(self, request):
        name = unquote(request.path.removeprefix("/v22/series/"))
        if name not in self.series:
            return Response({"message": f"Series {name!r} not found"}, 404)
        code, rows = name.rpartition("/")[2], self.series[name]
        doc = {"@frequency": self.frequency, "series_code": code, "series_name": f"Name of {code}"}
        doc["indexed_at"] = clock.now().isoformat()
        if request.param("observations") in ("true", "1"):
            values = ["NA" if value is None else value for value in rows.values()]
            doc |= {"period": list(rows), "period_start_day": list(rows), "value": values}
        return Response({"errors": None, "series": {"docs": [doc], "num_found": 1}})
