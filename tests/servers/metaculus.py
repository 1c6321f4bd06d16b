"""A stand-in for Metaculus with the site's refusals and traps, and made-up posts for it."""

import copy
import time
from itertools import pairwise

from llmforecast.common import clock
from tests.servers.base import Response, Server

TOKEN = "a-metaculus-token"
FIELDS = {"binary": "probability_yes", "multiple_choice": "probability_yes_per_category"}


def question(number, kind="binary", scaling=(None, None, None), open_bounds=(False, False), **fields):
    return {
        "id": number,
        "title": f"Question {number}?",
        "type": kind,
        "status": "open",
        "description": f"The story of {number}.",
        "resolution_criteria": f"The rules of {number}.",
        "fine_print": f"The small print of {number}.",
        "scheduled_close_time": "2090-01-01T00:00:00Z",
        "scheduled_resolve_time": "2091-01-01T00:00:00Z",
        "scaling": dict(zip(("range_min", "range_max", "zero_point"), scaling, strict=True)),
        "open_lower_bound": open_bounds[0],
        "open_upper_bound": open_bounds[1],
        "resolution": None,
    } | fields


def questions_in(post):
    if "conditional" in post:
        return [post["conditional"][name] for name in ("question_yes", "question_no")]
    return (
        [post["question"]] if "question" in post else post.get("group_of_questions", {}).get("questions", [])
    )


def status_of(asked):
    """A question's status by the clock, unless a test has set another."""
    if asked.get("open_time") and clock.now() < clock.parse_time(asked["open_time"]):
        return "upcoming"
    is_over = asked["status"] == "open" and clock.parse_time(asked["scheduled_close_time"]) <= clock.now()
    return "closed" if is_over else asked["status"]


def _is_listed(post, request):
    statuses = {status_of(asked) for asked in questions_in(post)} or {"open"}
    is_in = request.param("tournaments") in (None, *post.get("tournaments", ["cup"]))
    return is_in and request.param("statuses") in (None, *({"open"} & statuses or statuses))


def why_refused(asked, item):
    name = FIELDS.get(asked["type"], "continuous_cdf")
    if set(item) - {"question", "end_time"} != {name}:
        return "wrong field"
    if item.get("end_time") and clock.parse_time(item["end_time"]) <= clock.now():
        return "its end has passed"
    value = item[name]
    if name == "probability_yes":
        return None if 0.001 <= value <= 0.999 else "out of range"
    if name != "continuous_cdf":
        fits = set(value) == set(asked["options"]) and all(0.001 <= p <= 0.999 for p in value.values())
        return None if fits and abs(sum(value.values()) - 1) <= 1e-5 else "bad options"
    bins, cdf = asked.get("inbound_outcome_count") or 200, [round(x, 10) for x in value]
    steps = [round(b - a, 9) for a, b in pairwise(cdf)]
    if len(steps) != bins or min(steps) < round(0.01 / bins, 9) or max(steps) > 40 / bins:
        return "bad steps"
    starts = cdf[0] >= 0.001 if asked["open_lower_bound"] else cdf[0] == 0
    ends = cdf[-1] <= 0.999 if asked["open_upper_bound"] else cdf[-1] == 1
    return None if starts and ends else "bad ends"


class MetaculusServer(Server):
    """It takes 8 requests in `window` seconds. `fault(request)` may give a response, before or `after` the work."""

    def __init__(self, posts, *, window=0.0, page=4):
        self.posts, self.window = {post["id"]: post for post in posts}, window
        self.forecasts, self.comments, self.limited, self.page = [], [], 0, page
        self.may_forecast = True
        self.fault = self.after = lambda request: None
        super().__init__()

    def question(self, number):
        return next(q for post in self.posts.values() for q in questions_in(post) if q["id"] == number)

    def add_option(self, number, option):
        """Add an option before the catch-all, which ends the forecasts that stand."""
        self.question(number)["options"].insert(-1, option)
        for item in self.forecasts:
            if item["question"] == number:
                item["end_time"] = clock.now().timestamp() - 1

    def handle(self, request):
        if self.window and sum(request.at - seen.at < self.window for seen in self.requests) > 8:
            self.limited += 1
            return Response("Slow down", 429)
        if request.headers.get("authorization") != f"Token {TOKEN}":
            return Response({"detail": "Invalid token."}, 403)
        if fault := self.fault(request):
            return fault
        answer = self._answer(request)
        return self.after(request) or answer

    def _answer(self, request):
        match request.method, request.path.strip("/").split("/")[1:]:
            case "GET", ["posts"]:
                if request.param("tournaments") not in (None, "cup", "bowl"):
                    return Response(["No such tournament"], 400)
                start, size = int(request.param("offset", 0)), min(int(request.param("limit", 20)), self.page)
                page = [post for post in self.posts.values() if _is_listed(post, request)][
                    start : start + size
                ]
                shown = [self._shown(post, request.param("with_cp") == "true") for post in page]
                return Response({"next": "http://example.invalid/next", "results": shown})
            case "GET", ["posts", number] if int(number) in self.posts:
                return Response(self._shown(self.posts[int(number)], True))
            case "GET", ["users", "me"]:
                return Response({"id": 7})
            case "GET", ["comments"]:
                if request.param("author") != "7":
                    return Response({"detail": "You do not have permission."}, 403)
                return Response(
                    {"results": [c for c in self.comments if str(c["on_post"]) == request.param("post")]}
                )
            case "POST", ["questions", "forecast"]:
                return self._save(request.json, [])
            case "POST", ["comments", "create"]:
                return self._save([], [request.json])
        return Response({"detail": "Not found."}, 404)

    def _shown(self, post, with_mine):
        post = copy.deepcopy(post)
        for asked in questions_in(post):
            mine = [item for item in self.forecasts if item["question"] == asked["id"]]
            asked |= {"my_forecasts": {"latest": mine[-1] if mine else None}} if with_mine else {}
            asked["resolution"] = asked["resolution"] if mine else None
            asked["status"] = status_of(asked)
        return post

    def _save(self, forecasts, comments):
        if not isinstance(forecasts, list):
            return Response({"non_field_errors": ["Expected a list"]}, 400)
        if forecasts and not self.may_forecast:
            return Response({"detail": "Not enabled.", "code": "api_forecasting_not_enabled"}, 403)
        for item in forecasts:
            asked = self.question(item["question"])
            if status_of(asked) != "open":
                return Response({"error": "Question is closed"}, 405)
            if why := asked.get("refuses") or why_refused(asked, item):
                return Response([{"non_field_errors": [why]}], 400)
        for comment in comments:
            if not comment.get("is_private"):
                return Response({"detail": "Bots cannot post public comments"}, 403)
            if comment["on_post"] not in self.posts or len(comment["text"]) > 150_000:
                return Response({"non_field_errors": ["bad comment"]}, 400)
        self.forecasts += [item | {"start_time": time.time()} for item in forecasts]
        self.comments += [comment | {"id": len(self.comments) + 1} for comment in comments]
        return Response({}, 201)
