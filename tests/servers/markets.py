"""Stand-ins for the market platforms, with the real ones' refusals and traps, and made-up items for them."""

import json
from datetime import datetime

from tests.servers.base import Response, Server

NOW = "2027-01-10T12:00:00Z"
LATER = "2027-06-30T00:00:00Z"
NOT_FOUND = Response({"type": "not found error", "error": "not found"}, 404)


def gamma_market(number, price=0.4, **fields):
    item = {
        "id": str(number),
        "conditionId": f"0x{number:064x}",
        "slug": f"market-{number}",
        "question": f"Will {number} happen?",
        "description": f"The rules of {number}.",
        "outcomes": '["Yes", "No"]',
        "outcomePrices": None if price is None else json.dumps([str(price), str(round(1 - price, 6))]),
        "liquidityNum": 20_000,
        "endDate": LATER,
        "active": True,
        "closed": False,
        "acceptingOrders": True,
    }
    return {name: value for name, value in (item | fields).items() if value is not None}


def resolved(price):
    """The fields that change when a Gamma market resolves."""
    return {
        "closed": True,
        "umaResolutionStatus": "resolved",
        "outcomePrices": json.dumps([str(price), str(1 - price)]),
        "closedTime": "2027-01-09 23:00:00+00",
    }


def gamma_event(slug, *markets, tags=("politics",), **fields):
    return {
        "id": slug,
        "slug": slug,
        "title": f"Event {slug}",
        "tags": [{"id": str(n), "label": tag.title(), "slug": tag} for n, tag in enumerate(tags)],
        "endDate": LATER,
        "liquidity": sum(market.get("liquidityNum", 0) for market in markets),
        "closed": False,
        "markets": list(markets),
    } | fields


def _has_words(item, words):
    return all(word in json.dumps(item).lower() for word in words.split())


def _invalid(text):
    return Response({"type": "validation error", "error": text}, 422)


def _within(request, item, parameter, field, parse):
    low, high = request.param(f"{parameter}_min"), request.param(f"{parameter}_max")
    if field not in item:
        return not (low or high)
    value = parse(item[field])
    return (not low or value >= parse(low)) and (not high or value <= parse(high))


class GammaServer(Server):
    """`liquidity_order` is how it takes that undocumented order: "works", "as text" or "refused"."""

    def __init__(self, events=(), markets=(), liquidity_order="works"):
        self.events, self.loose, self.liquidity_order = list(events), list(markets), liquidity_order
        super().__init__()

    def market(self, number):
        return next(m for e in self.events for m in e["markets"] if m["id"] == str(number))

    def _markets(self):
        def bare(event):
            return {name: value for name, value in event.items() if name not in ("markets", "tags")}

        return self.loose + [m | {"events": [bare(e)]} for e in self.events for m in e["markets"]]

    def handle(self, request):
        if request.headers.get("user-agent", "").startswith("Python-urllib"):
            return Response("Forbidden", 403)
        match request.path.strip("/").split("/"):
            case ["events", "keyset"]:
                return self._page(request, "events", [e for e in self.events if self._event_fits(request, e)])
            case ["markets", "keyset"]:
                if any(len(request.query.get(name, ())) > 100 for name in ("id", "condition_ids")):
                    return _invalid("too many ids")
                if len(request.query.get("condition_ids", ())) > 40:
                    return Response("<html>Attention Required! | Cloudflare</html>", 403)
                if not all(name.isdecimal() for name in request.query.get("id", ())):
                    return _invalid("id is invalid")
                found = [m for m in self._markets() if self._market_fits(request, m)]
                return self._page(request, "markets", found)
            case ["public-search"]:
                found = [event for event in self.events if _has_words(event, request.param("q"))]
                return Response({"events": found} if found else {})
            case ["events", "slug", slug]:
                found = [event for event in self.events if event["slug"] == slug]
            case ["markets", "slug", slug]:
                found = [market for market in self._markets() if market["slug"] == slug]
            case ["markets", number]:
                found = [market for market in self._markets() if market["id"] == number]
            case _:
                found = []
        return Response(found[0]) if found else NOT_FOUND

    def _event_fits(self, request, event):
        tag, series = request.param("tag_slug"), request.param("series_id")
        return (
            request.param("closed") in (None, json.dumps(event["closed"]))
            and tag in (None, *(item["slug"] for item in event["tags"]))
            and series in (None, *(item["id"] for item in event.get("series", ())))
            and _within(request, event, "liquidity", "liquidity", float)
        )

    def _market_fits(self, request, market):
        return (
            market["active"]
            and request.param("closed", "false") == json.dumps(market["closed"])
            and market["id"] in request.query.get("id", [market["id"]])
            and market["conditionId"] in request.query.get("condition_ids", [market["conditionId"]])
            and _within(request, market, "liquidity_num", "liquidityNum", float)
            and _within(request, market, "volume_num", "volumeNum", float)
        )

    def _page(self, request, kind, found):
        order = request.param("order")
        if "offset" in request.query:
            return _invalid("offset is not allowed on keyset endpoints")
        if "_" in (order or "") or (order == "liquidity" and self.liquidity_order == "refused"):
            return _invalid("order fields are not valid")
        found = [
            item
            for item in found
            if item.get("version", "v1") in request.query.get("version", ["v1"])
            and _within(request, item, "end_date", "endDate", datetime.fromisoformat)
        ]
        if order:
            as_text = order == "volume" if kind == "markets" else self.liquidity_order == "as text"
            found.sort(
                key=lambda item: (str if as_text else float)(item.get(order, 0)),
                reverse=request.param("ascending") == "false",
            )
        start = int(request.param("after_cursor", "c0")[1:])
        end = start + min(int(request.param("limit", 20)), 100)
        return Response({kind: found[start:end]} | ({"next_cursor": f"c{end}"} if end < len(found) else {}))


def manifold_market(name, **fields):
    return {
        "id": name,
        "slug": f"slug-{name}",
        "url": f"https://manifold.markets/someone/slug-{name}",
        "question": f"Will {name} happen?",
        "outcomeType": "BINARY",
        "probability": 0.4,
        "totalLiquidity": 1000,
        "createdTime": 1_790_000_000_000,
        "closeTime": int(datetime.fromisoformat(LATER).timestamp() * 1000),
        "isResolved": False,
        "description": {"type": "doc", "content": []},
        "textDescription": f"The rules of {name}.",
    } | fields


class ManifoldServer(Server):
    def __init__(self, markets=()):
        self.markets = list(markets)
        super().__init__()

    def handle(self, request):
        match request.path.strip("/").split("/"):
            case ["v0", "search-markets"]:
                limit, offset = int(request.param("limit", 100)), int(request.param("offset", 0))
                if max(limit, offset) > 1000:
                    return Response({"message": "Error validating request."}, 400)
                kind = request.param("contractType")
                found = [m for m in self.markets if kind in (None, m["outcomeType"]) and not m["isResolved"]]
                found = [m for m in found if _has_words(m, request.param("term", ""))]
                found.sort(key=lambda market: -market["totalLiquidity"])
                lite = [{k: v for k, v in m.items() if "escription" not in k} for m in found]
                return Response(lite[offset : offset + limit])
            case ["v0", "market" | "slug" as kind, name]:
                for market in self.markets:
                    if market["id" if kind == "market" else "slug"] == name:
                        return Response(market)
        return Response({"message": "Contract not found"}, 404)


def kalshi_market(ticker, bid=0.38, ask=0.42, **fields):
    return {
        "ticker": ticker,
        "event_ticker": ticker.rpartition("-")[0],
        "title": "Who wins?",
        "yes_sub_title": ticker.rpartition("-")[2].title(),
        "rules_primary": f"Yes if {ticker.rpartition('-')[2].title()} wins.",
        "rules_secondary": "The official count decides.",
        "status": "active",
        "result": "",
        "yes_bid_dollars": f"{bid:.4f}",
        "yes_ask_dollars": f"{ask:.4f}",
        "last_price_dollars": "0.0000",
        "liquidity_dollars": "0.0000",
        "open_interest_fp": "100.00",
        "close_time": LATER,
    } | fields


class KalshiServer(Server):
    """`historical` markets have moved, and no list shows them."""

    def __init__(self, markets=(), historical=(), exclusive=True):
        self.markets, self.historical, self.exclusive = list(markets), list(historical), exclusive
        self.series, self.events = {}, {}
        super().__init__()

    def handle(self, request):
        match request.path.removeprefix("/trade-api/v2/").split("/"):
            case ["markets"]:
                return self._page(request)
            case ["events", ticker] if found := [m for m in self.markets if m["event_ticker"] == ticker]:
                event = {"event_ticker": ticker, "title": "Who wins?", "mutually_exclusive": self.exclusive}
                event |= self.events.get(ticker, {})
                if request.param("with_nested_markets") == "true":
                    return Response({"event": event | {"markets": found}, "markets": []})
                return Response({"event": event, "markets": found})
            case ["series", ticker] if ticker in self.series:
                return Response({"series": {"ticker": ticker} | self.series[ticker]})
            case [*old, "markets", ticker]:
                for market in self.historical if old else self.markets:
                    if market["ticker"] == ticker:
                        return Response({"market": market})
        return Response({"error": {"code": "not_found", "message": "not found"}}, 404)

    def _page(self, request):
        limit, start = int(request.param("limit", 100)), int(request.param("cursor", 0))
        if limit > 1000 or request.param("status") == "active":
            return Response({"error": {"code": "bad_request", "message": "bad request"}}, 400)
        found = [
            market
            for market in self.markets
            if market["ticker"] in request.param("tickers", market["ticker"]).split(",")
            and request.param("series_ticker") in (None, market["ticker"].partition("-")[0])
            and (request.param("status") != "open" or market["status"] == "active")
            and not (request.param("mve_filter") == "exclude" and "mve_collection_ticker" in market)
        ]
        end = start + limit
        return Response({"markets": found[start:end], "cursor": str(end) if end < len(found) else ""})
