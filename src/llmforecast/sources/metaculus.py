"""Metaculus's API: its posts, and sending forecasts and comments."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic import ValidationError

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError, ServiceError, TransientError
from llmforecast.common.text import one_line
from llmforecast.net.http import retry_after, send
from llmforecast.net.pacing import pacer_for
from llmforecast.net.retry import paced, with_retries
from llmforecast.net.services import Connected, require_key, service_origin
from llmforecast.net.values import Item, array, field, items, mapping, number, text
from llmforecast.sources.metaculus_rules import CDF, OPTIONS, YES, Scale

DOMAIN, TOKEN = "metaculus.com", "METACULUS_TOKEN"
MAX_COMMENT_CHARS = 150_000
_PAGE, _MAX_PAGES = 100, 100
_SCALED = ("numeric", "discrete", "date")


class RefusedError(ServiceError):
    """The site has not done what was asked, and will not."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class SiteQuestion:
    """One question that takes forecasts. `forecast_at` is when the account's latest began, in seconds since 1970."""

    id: int
    post: int
    type: str
    title: str
    label: str
    description: str
    criteria: str
    unit: str
    options: tuple[str, ...]
    scale: Scale | None
    status: str
    closes_at: datetime | None
    scored_at: datetime | None
    resolves_at: datetime | None
    resolution: str
    resolved_at: datetime | None
    forecast_at: float | None

    @property
    def is_open(self) -> bool:
        return self.status == "open" and (self.closes_at is None or self.closes_at > clock.now())

    @property
    def due_at(self) -> datetime | None:
        """The close, or the moment at which forecasts are scored if that comes first and is still ahead."""
        ahead = self.scored_at if self.scored_at and self.scored_at > clock.now() else None
        return min(filter(None, (self.closes_at, ahead)), default=None)

    def problem_with(self, forecast: dict[str, Any]) -> str | None:
        """Why the site would refuse this forecast."""
        name = CDF if self.type in _SCALED else OPTIONS if self.type == "multiple_choice" else YES
        if set(forecast) != {name}:
            return f"a {self.type} question takes {name}"
        if self.scale:
            return self.scale.problem_with(forecast[name])
        if name == OPTIONS and set(forecast[name]) != set(self.options):
            return "its options have changed"
        chances = list(forecast[name].values()) if name == OPTIONS else [forecast[name]]
        if name == OPTIONS and abs(sum(chances) - 1) > 1e-5:
            return "the options do not sum to 1"
        return None if all(0.001 <= p <= 0.999 for p in chances) else "a probability is beyond 0.001 to 0.999"


@dataclass(frozen=True)
class Post:
    """One question, a group of them, or under a `condition` the questions for its yes and its no."""

    id: int
    title: str
    questions: list[SiteQuestion]
    condition: SiteQuestion | None = None

    def question(self, question_id: int | str) -> SiteQuestion | None:
        return next((each for each in self.questions if str(each.id) == str(question_id)), None)


def read_post(item: Item) -> Post:
    post, conditional = int(number(item.get("id")) or 0), mapping(item.get("conditional"))
    shared = mapping(item.get("group_of_questions")) or mapping(conditional.get("condition_child"))
    raw = [
        item.get("question"),
        *array(shared.get("questions")),
        *map(conditional.get, ("question_yes", "question_no")),
    ]
    title = text(shared.get("title") if conditional else item.get("title"))
    questions = [_question(each, post, title, shared) for each in items(raw)]
    condition = mapping(conditional.get("condition"))
    return Post(post, title, questions, _question(condition, post, "", {}) if condition else None)


def _question(item: Item, post: int, title: str, shared: Item) -> SiteQuestion:
    def words(name: str) -> str:
        return text(shared.get(name)) or text(item.get(name))

    kind, latest = text(item.get("type")), field(item, "my_forecasts", "latest")
    return SiteQuestion(
        id=int(number(item.get("id")) or 0),
        post=post,
        type=kind,
        title=(title if shared else text(item.get("title"))) or title or text(item.get("title")),
        label=text(item.get("label")) if "questions" in shared else "",
        description=words("description"),
        criteria="\n\n".join(filter(None, (words("resolution_criteria"), words("fine_print")))),
        unit=text(item.get("unit")) or text(shared.get("unit")),
        options=tuple(option for option in array(item.get("options")) if isinstance(option, str)),
        scale=_scale(item, kind) if kind in _SCALED else None,
        status=text(item.get("status")),
        closes_at=clock.parse_time(item.get("scheduled_close_time")),
        scored_at=clock.parse_time(item.get("spot_scoring_time")),
        resolves_at=clock.parse_time(item.get("scheduled_resolve_time")),
        resolution=text(item.get("resolution"))
        or ("" if item.get("resolution") is None else str(item["resolution"])),
        resolved_at=clock.parse_time(item.get("actual_resolve_time")),
        forecast_at=(number(field(latest, "start_time")) or 0.0) if latest else None,
    )


def _scale(item: Item, kind: str) -> Scale | None:
    def given(name: str) -> Any:
        return field(item, "scaling", name) if item.get(name) is None else item[name]

    try:
        return Scale(
            low=given("range_min"),
            high=given("range_max"),
            zero_point=given("zero_point"),
            open_low=bool(given("open_lower_bound")),
            open_high=bool(given("open_upper_bound")),
            bins=given("inbound_outcome_count") or 200,
            is_date=kind == "date",
        )
    except ValidationError:
        return None


def ids_in_link(link: str) -> tuple[int, str | None]:
    """The post that a page shows, and the question of a group that it picks."""
    parts = urlsplit(link)
    if not (found := re.match(r"/(?:questions|c/[^/]+)/(\d{1,12})(?:/|$)", parts.path)):
        raise InputError(
            f"That Metaculus page is no question: paste a link like https://www.{DOMAIN}/questions/12345/"
        )
    return int(found[1]), parse_qs(parts.query).get("sub-question", [None])[0]


class Metaculus(Connected):
    """Use it with `async with`. A write is one attempt, since it may have landed though it failed."""

    seconds_between_calls = 1.4  # the site allows 8 in 10 s
    pause_after_refusal = 10.0

    def __init__(self) -> None:
        self._token = require_key("Metaculus", TOKEN)
        self._pacer = pacer_for("metaculus", self.seconds_between_calls)

    async def _attempt(self, method: str, path: str, **request: Any) -> Any:
        url = f"{service_origin('metaculus', f'https://www.{DOMAIN}')}/api{path}"
        headers = {"Authorization": f"Token {self._token}"}
        answer = await send(self.http, "Metaculus", method, url, headers=headers, seconds=60, **request)
        if answer.status in (200, 201):
            return answer.json() if method == "GET" else None
        detail = one_line(str(answer.json_or_none() or ""), 300)
        if "api_forecasting_not_enabled" in detail:
            raise ConfigError(
                f"This Metaculus account may not forecast by API: put a bot's token in {TOKEN}."
            )
        if answer.status == 401 or (answer.status == 403 and path == "/posts/"):
            raise ConfigError(f"Metaculus refused the token: copy {TOKEN} again from the bot's settings.")
        wait = (
            max(retry_after(answer.headers) or 0, self.pause_after_refusal) if answer.status == 429 else None
        )
        fault = answer.fault(detail, wait)
        raise fault if isinstance(fault, TransientError) else RefusedError(str(fault), answer.status)

    async def _get(self, path: str, **params: Any) -> Item:
        found = await with_retries(lambda: self._attempt("GET", path, params=params), self._pacer)
        if not isinstance(found, dict):
            raise TransientError("Metaculus answered with something other than posts: try again later.")
        return found

    async def write(self, path: str, body: Any) -> None:
        await paced(lambda: self._attempt("POST", path, json=body), self._pacer)

    async def check(self) -> str:
        await self._get("/posts/", limit=1)
        return "token accepted"

    async def post(self, post_id: int | str) -> Post:
        return read_post(await self._get(f"/posts/{int(post_id)}/"))

    async def open_posts(self, tournament: str) -> AsyncIterator[Post]:
        """Its `next` never ends and is not secure, so pages are counted here. Only `with_cp` gives `my_forecasts`."""
        offset, seen = 0, set[str]()
        for _ in range(_MAX_PAGES):
            try:
                filters = {"tournaments": tournament, "statuses": "open", "with_cp": "true"}
                page = await self._get(
                    "/posts/", **filters, include_descriptions="true", limit=_PAGE, offset=offset
                )
            except RefusedError as error:
                raise InputError(
                    f"Metaculus knows no tournament {tournament!r}: give its slug or id. {error}"
                ) from None
            if not (results := items(page.get("results"))):
                return
            offset += len(results)
            for item in results:
                if text(item["id"]) not in seen:
                    seen.add(text(item["id"]))
                    yield read_post(item)

    async def has_comment(self, post_id: int, mark: str) -> bool:
        """Whether the account's private comments on a post hold these words. A list that is refused shows none."""
        try:
            page = await self._get("/comments/", post=post_id, is_private="true", limit=_PAGE)
        except RefusedError:
            return False
        return any(mark in text(comment.get("text")) for comment in items(page.get("results")))
