"""Metaculus: its posts, its bins, how it scores a forecast, and sending forecasts and comments."""

import logging
import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import date, datetime
from itertools import accumulate, pairwise
from typing import Annotated, Any, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import AliasPath, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError, ServiceError, TransientError
from llmforecast.core.claims import Claim
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import side_of, value_of
from llmforecast.core.run import RunHead
from llmforecast.net.http import send
from llmforecast.net.retry import pacer_for, with_retries
from llmforecast.net.services import Connected, require_key, service_origin
from llmforecast.net.values import Item, array, items, mapping, number, text

PLATFORM = "metaculus"
log = logging.getLogger(__name__)

DOMAIN, TOKEN = "metaculus.com", "METACULUS_TOKEN"
MAX_COMMENT_CHARS = 150_000
YES, OPTIONS, CDF = "probability_yes", "probability_yes_per_category", "continuous_cdf"
_LEAST, _MARGIN, _TAIL_SHARE = 0.001, 1.002, 0.05
_DAY, _EPOCH = 86_400, date(1970, 1, 1).toordinal()
_PAGE, _MAX_PAGES = 100, 100
_SHARED = ("description", "resolution_criteria", "fine_print")  # by a group's or a conditional's questions
_Text = Annotated[str, BeforeValidator(text)]
_Number = Annotated[float | None, BeforeValidator(number)]
_Time = Annotated[datetime | None, BeforeValidator(clock.parse_time)]


class Scale(BaseModel, frozen=True, allow_inf_nan=False):
    """The bins of a numeric, discrete or date question. A date's bounds are in seconds since 1970."""

    low: float
    high: float
    zero_point: float | None = None  # None is linear, and 0 is not
    open_low: bool = False
    open_high: bool = False
    bins: Annotated[int, Field(ge=1, le=10_000)] = 200
    is_date: bool = False

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        holds_zero = self.zero_point is not None and self.low <= self.zero_point <= self.high
        if self.low >= self.high or holds_zero:
            raise ValueError("its range is empty, or holds its zero point")
        return self

    def grid(self) -> list[float]:
        """The edges of the bins on a distribution's own axis, where a day is its ordinal at noon."""
        a, b, z = self.low, self.high, self.zero_point
        shares = (n / self.bins for n in range(1, self.bins))
        inner = (a + (b - a) * u if z is None else z + (a - z) * ((b - z) / (a - z)) ** u for u in shares)
        edges = [a, *(float(f"{x:.13g}") for x in inner), b]  # so that 0.3 is not just below itself
        return [_EPOCH - 0.5 + x / _DAY for x in edges] if self.is_date else edges

    def cdf(self, found: Distribution) -> list[float]:
        """The nearest CDF that the site accepts. Weight beyond a closed bound goes to the bin at that bound."""
        first, *rest = self.grid()
        below = found.smooth if found.is_date else found.below
        ends = [below(first - 1e-9 * (rest[0] - first)) * self.open_low, *map(below, rest)]
        ends[-1] = ends[-1] if self.open_high else 1.0
        masses = [max(b - a, 0.0) for a, b in pairwise([0.0, *ends, 1.0])]
        step = 0.01 / self.bins * _MARGIN + 2e-9
        floors = [_LEAST * _MARGIN * self.open_low, *[step] * self.bins, _LEAST * _MARGIN * self.open_high]
        rest_share = (1 - sum(floors)) / sum(masses)
        low, *inside, _ = (floor + rest_share * mass for floor, mass in zip(floors, masses, strict=True))
        cdf = [round(x, 10) for x in accumulate(_capped(inside, 40 / self.bins / _MARGIN), initial=low)]
        return [*cdf[:-1], cdf[-1] if self.open_high else 1.0]

    def baseline(self, cdf: Sequence[float], outcome: float, side: int = 0) -> float:
        """A value on an edge scores in the bin below it. `side` is 1 or -1 for an outcome beyond that bound."""
        grid = self.grid()
        if self.open_low and (side < 0 or (not side and outcome < grid[0])):
            return 50 * math.log(cdf[0] / _TAIL_SHARE)
        if self.open_high and (side > 0 or (not side and outcome > grid[-1])):
            return 50 * math.log((1 - cdf[-1]) / _TAIL_SHARE)
        n = min(max(bisect_left(grid, outcome), 1), self.bins)
        return 50 * math.log(
            (cdf[n] - cdf[n - 1]) * self.bins / (1 - _TAIL_SHARE * (self.open_low + self.open_high))
        )


def _capped(masses: list[float], cap: float) -> list[float]:
    """The same total with no bin above the cap. A bin's excess goes to the nearest that have room, on both sides."""
    held = [min(mass, cap) for mass in masses]
    for n, mass in enumerate(masses):
        excess = mass - cap
        for distance in range(1, len(masses) if excess > 0 else 0):
            room = {k: cap - held[k] for k in (n - distance, n + distance) if 0 <= k < len(masses)}
            if total := sum(room.values()):
                moved = min(excess, total)
                for k, free in room.items():
                    held[k] += moved * free / total
                excess -= moved
    return held


def choice_baseline(chance: float, options: int) -> float:
    return 100 * math.log(chance * options) / math.log(options)


def site_claims(run: RunHead) -> dict[str, list[Claim]]:
    """The claims behind each of the site's questions, by its id. A condition is another post's question."""
    found: dict[str, list[Claim]] = {}
    for claim in run.rules.posted_claims(run):
        if claim.market and claim.market.platform == PLATFORM and claim.market.event_slug:
            found.setdefault(claim.market.id, []).append(claim)
    return found


def scale_of(claim: Claim) -> Scale:
    return Scale.model_validate(getattr(claim.market, "scale", None))


def option_of(run: RunHead, claim: Claim) -> str:
    return run.rules.question_at(run.targets, run.position_of(claim)) or ""


def forecast_of(run: RunHead, claims: Sequence[Claim]) -> dict[str, Any]:
    """The field that posts the final answer to one of the site's questions."""
    return run.rules.payload(run, claims, lambda found: scale_of(claims[0]).cdf(found))


def baseline_of(run: RunHead, claims: Sequence[Claim]) -> float | None:
    """The site's baseline score of one question, or None if it has no forecast or no scored outcome."""
    first = claims[0]
    if not first.answered or first.outcome is None or first.outcome == "void":
        return None
    ((name, posted),) = forecast_of(run, claims).items()
    if name == CDF:
        return scale_of(first).baseline(posted, value_of(first.outcome), side_of(first.outcome))
    if name == YES:
        return choice_baseline(posted if first.outcome else 1 - posted, 2)
    won = next((claim for claim in claims if claim.outcome == 1), None)
    return choice_baseline(posted[option_of(run, won)], len(claims)) if won else None


class RefusedError(ServiceError):
    """The site has not done what was asked, and will not."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class SiteQuestion(BaseModel, frozen=True):
    """One question that takes forecasts. A conditional's questions, for its yes and its no, have a `condition`.

    `forecast_at` is when the account's latest forecast began, in seconds since 1970.
    """

    id: int
    post: int
    condition: "SiteQuestion | None" = None
    type: _Text = ""
    title: _Text = ""
    label: _Text = ""
    description: _Text = ""
    criteria: str = ""
    unit: _Text = ""
    options: Annotated[tuple[str, ...], BeforeValidator(array)] = ()
    scale: Scale | None = None
    status: _Text = ""
    closes_at: _Time = Field(None, alias="scheduled_close_time")
    scored_at: _Time = Field(None, alias="spot_scoring_time")
    resolves_at: _Time = Field(None, alias="scheduled_resolve_time")
    resolution: _Text = ""
    resolved_at: _Time = Field(None, alias="actual_resolve_time")
    forecast_at: _Number = Field(None, validation_alias=AliasPath("my_forecasts", "latest", "start_time"))
    forecast_ends_at: _Number = Field(None, validation_alias=AliasPath("my_forecasts", "latest", "end_time"))

    @property
    def is_open(self) -> bool:
        return self.status == "open" and (self.closes_at is None or self.closes_at > clock.now())

    @property
    def has_forecast(self) -> bool:
        """Whether a forecast of the account's stands, or stood at the close. Adding an option ends them all."""
        moment = min(filter(None, (self.closes_at, clock.now()))).timestamp()
        return self.forecast_at is not None and (self.forecast_ends_at or math.inf) >= moment

    @property
    def due_at(self) -> datetime | None:
        """The close, or the moment at which forecasts are scored if that comes first and is still ahead."""
        ahead = self.scored_at if self.scored_at and self.scored_at > clock.now() else None
        return min(filter(None, (self.closes_at, ahead)), default=None)


def read_post(post: Item) -> list[SiteQuestion]:
    """A post's questions: just one, a group's, or a conditional's two."""
    group, conditional = mapping(post.get("group_of_questions")), mapping(post.get("conditional"))
    shared = group or mapping(conditional.get("condition_child"))
    title = text(shared.get("title") if conditional else post.get("title"))
    post_id, condition = int(number(post.get("id")) or 0), mapping(conditional.get("condition"))
    branches = map(conditional.get, ("question_yes", "question_no"))
    return [
        _question(
            item | {name: shared[name] for name in _SHARED if text(shared.get(name))},
            post=post_id,
            condition=_question(condition, post=post_id) if condition else None,
            title=title if shared and title else text(item.get("title")) or title,
            label=item.get("label") if group else "",
            unit=text(item.get("unit")) or shared.get("unit"),
        )
        for item in items([post.get("question"), *array(group.get("questions")), *branches])
    ]


def _question(item: Item, **fields: Any) -> SiteQuestion:
    criteria = "\n\n".join(filter(None, map(text, (item.get("resolution_criteria"), item.get("fine_print")))))
    return SiteQuestion.model_validate(item | fields | {"criteria": criteria, "scale": _scale(item)})


def _scale(item: Item) -> Scale | None:
    """The bins of a question that has a usable range."""
    given = mapping(item.get("scaling")) | {name: value for name, value in item.items() if value is not None}
    if item.get("type") not in ("numeric", "discrete", "date"):
        return None
    try:
        return Scale(
            low=given.get("range_min", math.nan),
            high=given.get("range_max", math.nan),
            zero_point=given.get("zero_point"),
            open_low=bool(given.get("open_lower_bound")),
            open_high=bool(given.get("open_upper_bound")),
            bins=given.get("inbound_outcome_count") or 200,
            is_date=item["type"] == "date",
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
        if answer.says("api_forecasting_not_enabled"):
            raise ConfigError(
                f"This Metaculus account may not forecast by API: put a bot's token in {TOKEN}."
            )
        if answer.status == 403 and answer.body.lstrip().startswith(b"<"):  # a firewall's page
            raise TransientError("Metaculus turned this machine away for now (HTTP 403): try again later.")
        if answer.status == 401 or (answer.status == 403 and path == "/posts/"):
            raise ConfigError(f"Metaculus refused the token: copy {TOKEN} again from the bot's settings.")
        wait = max(answer.retry_after or 0, self.pause_after_refusal) if answer.status == 429 else None
        fault = answer.fault(wait=wait)
        raise fault if isinstance(fault, TransientError) else RefusedError(str(fault), answer.status)

    async def _get(self, path: str, **params: Any) -> Item:
        return mapping(await with_retries(lambda: self._attempt("GET", path, params=params), self._pacer))

    async def write(self, path: str, body: Any) -> None:
        await with_retries(lambda: self._attempt("POST", path, json=body), self._pacer, at_most=1)

    async def check(self) -> str:
        await self._get("/posts/", limit=1)
        return "token accepted"

    async def post(self, post_id: int | str) -> list[SiteQuestion]:
        try:
            return read_post(await self._get(f"/posts/{int(post_id)}/"))
        except RefusedError as error:
            if error.status == 403:  # which is the answer to a bad token and to a private post alike
                await self.check()
            raise

    async def question(self, post_id: int, question_id: int) -> SiteQuestion | None:
        return next((each for each in await self.post(post_id) if each.id == question_id), None)

    async def questions(self, tournaments: Sequence[str], status: str) -> list[SiteQuestion]:
        """List each question once. The site's `next` link never ends and is not secure, so pages are counted."""
        # Only `with_cp` gives `my_forecasts`.
        filters = {"statuses": status, "with_cp": "true", "include_descriptions": "true", "limit": _PAGE}
        found, unknown = dict[int, SiteQuestion](), list[str]()
        for name in tournaments:
            offset = 0
            for _ in range(_MAX_PAGES):
                try:
                    page = await self._get("/posts/", **filters, tournaments=name, offset=offset)
                except RefusedError as error:
                    if error.status != 400:
                        raise
                    unknown.append(f"Metaculus knows no tournament {name!r}: give its slug or id. {error}")
                    break
                if not (results := items(page.get("results"))):
                    break
                offset += len(results)
                found |= {each.id: each for post in results for each in read_post(post)}
        if len(unknown) == len(tournaments):
            raise InputError(unknown[0])
        for message in unknown if status == "open" else ():
            log.warning("Warning: %s", message)
        return list(found.values())

    async def has_comment(self, post_id: int, mark: str) -> bool:
        """Whether the account's private comments on a post hold these words. A list that is refused shows none."""
        try:
            author = (await self._get("/users/me/")).get("id")
            page = await self._get("/comments/", post=post_id, author=author, is_private="true", limit=_PAGE)
        except RefusedError:
            return False
        return any(mark in text(comment.get("text")) for comment in items(page.get("results")))
