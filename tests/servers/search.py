"""Loopback stand-ins for search services and web sites. Their error bodies are made-up, not recorded."""

import html
import math
import time
from collections import deque
from datetime import UTC, datetime
from email.utils import format_datetime
from urllib.parse import urlencode

from llmforecast.common import clock
from tests.servers.base import Response, Server

HTML = {"Content-Type": "text/html; charset=utf-8"}
DEFAULT_HITS = [
    {
        "title": f"Report {n}",
        "url": f"https://news.example/report-{n}",
        "snippet": f"What report {n} found.",
        "date": f"2026-03-0{n}",
    }
    for n in (1, 2, 3)
]


def brave_error(status, code, detail="Refused.", meta=None, headers=None):
    error = {"id": "0", "status": status, "code": code, "detail": detail, "meta": meta or {}}
    return Response({"type": "ErrorResponse", "error": error, "time": 0}, status, headers or {})


def tavily_error(status, message, headers=None):
    return Response({"detail": {"error": message}}, status, headers or {})


def keyless_error(status=429, wait=None, window="hour"):
    error = {"code": "rate_limited", "message": "Keyless limit reached.", "window": window}
    return Response({"error": error | {"retry_after_seconds": wait, "next_actions": []}}, status)


class _SearchServer(Server):
    """`hits` is a list of {title, url, snippet, date}, or a function from a query to one.

    Exclusions are not applied, so that a client's own check can be tested.
    """

    def __init__(self, hits, key):
        self.hits = DEFAULT_HITS if hits is None else hits
        self.key = key
        self.queries = []  # those that were answered
        super().__init__()

    def _find(self, query, limit):
        self.queries.append(query)
        return list(self.hits(query) if callable(self.hits) else self.hits)[:limit]


class BraveServer(_SearchServer):
    def __init__(self, hits=None, key="brave-test-key", per_second=1000):
        self.per_second = per_second
        self.refusals = 0  # for calling too fast
        self._starts = deque()
        super().__init__(hits, key)

    def handle(self, request):
        if request.path != "/res/v1/web/search":
            return brave_error(404, "NOT_FOUND")
        if request.headers.get("x-subscription-token") != self.key:
            return brave_error(422, "SUBSCRIPTION_TOKEN_INVALID", "The subscription token is invalid.")
        if not self._valid(request):
            return brave_error(422, "VALIDATION", "Unable to validate request parameter(s).")
        left = self._admit(request.at)
        headers = {
            "X-RateLimit-Limit": f"{self.per_second}, 2000",
            "X-RateLimit-Remaining": f"{max(left, 0)}, 1900",
            "X-RateLimit-Reset": "1, 1419704",
        }
        if left < 0:
            meta = {"rate_limit": self.per_second, "quota_limit": 2000, "quota_current": 100}
            return brave_error(429, "RATE_LIMITED", "Request rate limit exceeded.", meta, headers)
        hits = self._find(request.param("q"), int(request.param("count", "20")))
        body = {"type": "search", "query": {"original": request.param("q"), "more_results_available": False}}
        if hits:
            body["web"] = {"type": "search", "results": [self._result(hit) for hit in hits]}
        return Response(body, headers=headers)

    @staticmethod
    def _valid(request):
        query, count = request.param("q", ""), request.param("count", "20")
        return (
            request.headers.get("accept") in ("application/json", "*/*")
            and len(query) <= 400
            and 1 <= len(query.split()) <= 50
            and count.isdigit()
            and 1 <= int(count) <= 20
        )

    def _admit(self, moment):
        """The calls left in this second; negative if this one is refused."""
        with self._lock:
            while self._starts and self._starts[0] <= time.monotonic() - 1:
                self._starts.popleft()
            if len(self._starts) >= self.per_second:
                self.refusals += 1
                return -1
            self._starts.append(moment)
            return self.per_second - len(self._starts)

    @staticmethod
    def _result(hit):
        result = {"title": html.escape(hit["title"]), "url": hit["url"]}
        if hit.get("snippet"):
            result["description"] = f"<strong>{html.escape(hit['snippet'])}</strong>"
        if hit.get("date"):
            result["page_age"] = datetime.fromisoformat(hit["date"]).strftime("%Y-%m-%dT%H:%M:%S")
        return result


class TavilyServer(_SearchServer):
    """Takes its key, or no key together with the keyless header."""

    def __init__(self, hits=None, key="tavily-test-key"):
        super().__init__(hits, key)

    def handle(self, request):
        if (request.method, request.path) != ("POST", "/search"):
            return Response({"detail": "Not Found"}, 404)
        bearer = request.headers.get("authorization")
        keyless = bearer is None and request.headers.get("x-tavily-access-mode") == "keyless"
        if not keyless and bearer != f"Bearer {self.key}":
            return tavily_error(401, "Unauthorized: missing or invalid API key.")
        body = request.json
        if problem := self._problem(body):
            return tavily_error(400, problem)
        dated = body.get("include_published_date") or body.get("topic") == "news"
        hits = self._find(body["query"], body.get("max_results", 5))
        results = [self._result(hit, dated) for hit in hits]
        return Response({"query": body["query"], "answer": None, "results": results, "response_time": 0.1})

    @staticmethod
    def _problem(body):
        if not 1 <= len(body.get("query", "").strip()) <= 400:
            return "Query is missing or too long."
        if not 0 <= body.get("max_results", 5) <= 20:
            return "Invalid max_results."
        if len(body.get("exclude_domains", ())) > 150:
            return "Too many excluded domains."
        if "days" in body and body.keys() & {"start_date", "end_date"}:
            return "days cannot be used with start_date or end_date."
        return None

    @staticmethod
    def _result(hit, dated):
        result = {"url": hit["url"], "title": hit["title"], "content": hit.get("snippet", "")}
        if dated and hit.get("date"):
            moment = datetime.fromisoformat(hit["date"]).replace(tzinfo=UTC)
            result["published_date"] = format_datetime(moment, usegmt=True)
        return result | {"score": 0.5, "raw_content": None}


def exa_error(status, tag, message="Refused.", headers=None):
    return Response({"requestId": "0", "error": message, "tag": tag}, status, headers or {})


class ExaServer(_SearchServer):
    """`snapshots` maps an address to (time, text). With a `refusal`, that answers every call for one."""

    def __init__(self, hits=None, key="exa-test-key", snapshots=None):
        self.snapshots = snapshots or {}
        self.refusal = None
        super().__init__(hits, key)

    def handle(self, request):
        if request.headers.get("x-api-key") != self.key:
            return exa_error(401, "INVALID_API_KEY")
        body = request.json
        options = body.get("contents", {}) if request.path == "/search" else body
        if "snapshotAsOf" in options and self.refusal:
            return self.refusal
        if request.path == "/contents":
            hits, cost = [{"url": url, "title": "Stored"} for url in body["urls"]], 0.001
        elif body.keys() & {"highlights", "text", "snapshotAsOf"} or not 1 <= body["numResults"] <= 100:
            return exa_error(400, "INVALID_REQUEST_BODY")
        else:
            hits, cost = self._find(body["query"], body["numResults"]), 0.007
        results = [self._result(hit, options) for hit in hits]
        return Response({"results": results, "costDollars": {"total": cost}})

    def _result(self, hit, options):
        result = {"id": hit["url"], "url": hit["url"], "title": hit["title"], "author": None}
        text = hit.get("snippet", "Today's text.")
        if hit.get("date"):
            result["publishedDate"] = f"{hit['date']}T00:00:00.000Z"
        if "snapshotAsOf" in options and hit["url"] in self.snapshots:
            result["snapshotAt"], text = self.snapshots[hit["url"]]
        contents = {"highlights": [text], "text": text}
        return result | {name: value for name, value in contents.items() if name in options}


def asknews_error(code, detail="Refused.", headers=None):
    return Response({"code": code, "detail": detail}, code // 1000, headers or {})


class AskNewsServer(_SearchServer):
    """A hit may also have `crawled`. With a `gap` in seconds it is the free plan, which takes one call at a time.

    Where the service's rule is unknown it takes the strictest, and applies every limit on time at once.
    With `filters` off it applies none.
    """

    def __init__(self, hits=None, key="asknews-test-key", gap=0.0, credits=1000, filters=True):
        self.gap, self.credits, self.filters = gap, credits, filters
        self.refusals = self.running = self.most_running = 0
        self.while_running = lambda: None
        self._last_start = -math.inf
        super().__init__(hits, key)

    def handle(self, request):
        if (request.method, request.path) != ("GET", "/v1/news/search"):
            return asknews_error(404000)
        if request.headers.get("authorization") != f"Bearer {self.key}":
            return asknews_error(401000, "Unauthorized")
        if not self._valid(request):
            return asknews_error(422000, [{"loc": ["query"], "msg": "Input is not valid"}])
        archive = request.param("historical", "false").lower() == "true"
        cost = 5 if archive else 1
        if refusal := self._admit(request.at, cost):
            return refusal
        self.while_running()
        hits = [hit for hit in self._find(request.param("query"), None) if self._in(hit, request, archive)]
        articles = [self._article(hit) for hit in hits[: int(request.param("n_articles", "10"))]]
        with self._lock:
            self.running -= 1
        as_dicts = articles if articles and request.param("return_type") in ("dicts", "both") else None
        return Response({"as_dicts": as_dicts, "as_string": None, "offset": 0, "usage": {"credits": cost}})

    @staticmethod
    def _valid(request):
        numbers = ("n_articles", "hours_back", "start_timestamp", "end_timestamp")
        choices = {
            "method": ("kw", "nl", "both"),
            "return_type": ("string", "dicts", "both"),
            "strategy": ("default", "latest news", "news knowledge"),
            "time_filter": ("crawl_date", "pub_date"),
        }
        return all(request.param(name, "1").lstrip("-").isdigit() for name in numbers) and all(
            request.param(name, allowed[0]) in allowed for name, allowed in choices.items()
        )

    def _admit(self, moment, cost):
        with self._lock:
            wait = self._last_start + self.gap - moment
            if self.running >= (1 if self.gap else 5):
                self.refusals += 1
                return asknews_error(429001, headers={"X-Concurrency-Limit": "1" if self.gap else "5"})
            if self.gap and wait > 0:
                self.refusals += 1
                return asknews_error(429000, headers={"Retry-After": f"{wait:.3f}"})
            if self.credits < cost:
                return asknews_error(403012, "Usage limit exceeded.")
            self._last_start, self.credits, self.running = moment, self.credits - cost, self.running + 1
            self.most_running = max(self.most_running, self.running)
            return None

    def _in(self, hit, request, archive):
        if not self.filters:
            return True
        crawled = request.param("time_filter", "crawl_date") == "crawl_date" and hit.get("crawled")
        moment, now = clock.parse_time(crawled or hit["date"]).timestamp(), clock.now().timestamp()
        hours = min(int(request.param("hours_back", "24")), math.inf if archive else 48)
        start = max(int(request.param("start_timestamp", "0")), now - 3600 * hours)
        return start <= moment <= float(request.param("end_timestamp", now))

    @staticmethod
    def _article(hit):
        return {
            "article_url": hit["url"],
            "title": hit["title"],
            "eng_title": hit["title"],
            "summary": hit.get("snippet", ""),
            "key_points": hit.get("points"),
            "pub_date": hit.get("date"),
            "crawl_date": hit.get("crawled"),
            "source_id": "Example",
            "language": "en",
        }


class WikipediaServer(Server):
    """`articles` maps today's title to its revisions, oldest first, each (ISO time ending in Z, wikitext)."""

    def __init__(self, articles):
        self.pages = [
            {"pageid": n, "ns": 0, "title": title, "revisions": list(enumerate(history, 100 * n))}
            for n, (title, history) in enumerate(articles.items(), 1)
        ]
        super().__init__()

    def handle(self, request):
        if not request.headers.get("user-agent", "").startswith("llmforecast/"):
            return Response("Please set a user-agent.", 403)
        if len(request.param("srsearch", "")) > 300 or (request.param("revids") and request.param("rvlimit")):
            return Response({"error": {"code": "invalidparammix", "info": "Refused."}})
        if request.param("list") == "search":
            hits = self._search(request.param("srsearch"))[: int(request.param("srlimit"))]
            return Response({"query": {"search": hits}})
        pages = [self._as_asked(page, request) for page in self.pages if self._is_asked(page, request)]
        return Response({"query": {"pages": pages or [{"ns": 0, "missing": True}]}})

    def _search(self, query):
        enough, words = any if " OR " in query else all, query.replace(" OR ", " ").split()
        hits = []
        for page in self.pages:
            _, (saved, text) = page["revisions"][-1]
            if not text.startswith("#") and enough(word in text.lower() for word in words):
                snippet = f'<span class="searchmatch">{html.escape(text)}</span>'
                hits.append(
                    {"pageid": page["pageid"], "title": page["title"], "snippet": snippet, "timestamp": saved}
                )
        return hits

    @staticmethod
    def _is_asked(page, request):
        return (
            request.param("titles") == page["title"]
            or request.param("pageids") == str(page["pageid"])
            or request.param("revids") in [str(number) for number, _ in page["revisions"]]
        )

    @staticmethod
    def _as_asked(page, request):
        revisions = [
            {"revid": number, "timestamp": saved, "slots": {"main": {"content": text}}}
            for number, (saved, text) in page["revisions"]
            if saved <= request.param("rvstart", "9") and request.param("revids") in (None, str(number))
        ]
        head = {name: value for name, value in page.items() if name != "revisions"}
        return head | ({"revisions": revisions[-1:]} if revisions else {})


class WaybackServer(Server):
    """`snapshots` maps an address to {14-digit time: HTML, or a Response}."""

    def __init__(self, snapshots):
        self.snapshots = snapshots
        super().__init__()

    def handle(self, request):
        if request.path == "/cdx/search/cdx":
            stamps = sorted(
                s for s in self.snapshots.get(request.param("url"), ()) if s <= request.param("to")
            )
            rows = [[stamp] for stamp in stamps[int(request.param("limit")) :]]
            return Response([["timestamp"], *rows] if rows else [])
        stamp, _, url = request.path.removeprefix("/web/").partition("id_/")
        url += "?" + urlencode(request.query, doseq=True) if request.query else ""
        page = self.snapshots.get(url, {}).get(stamp, Response("Not archived.", 404, HTML))
        if not isinstance(page, str):
            return page
        moment = datetime.strptime(stamp, "%Y%m%d%H%M%S").replace(tzinfo=UTC)
        return Response(page, headers=HTML | {"Memento-Datetime": format_datetime(moment, usegmt=True)})


class PageServer(Server):
    """A web site. `pages` maps a path to a Response, or to a str that is served as HTML."""

    def __init__(self, pages):
        self.pages = pages
        super().__init__()

    def handle(self, request):
        page = self.pages.get(request.path, Response("<h1>Not found</h1>", 404, HTML))
        return Response(page, headers=HTML) if isinstance(page, str) else page
