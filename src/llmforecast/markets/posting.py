"""Sending a run to Metaculus, so that each question gets one forecast and one comment whatever fails."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from llmforecast.agent.briefing import justification
from llmforecast.common.errors import InputError, ServiceError, TransientError
from llmforecast.common.text import normalised
from llmforecast.core.run import Run
from llmforecast.net.retry import with_retries
from llmforecast.sources.metaculus import MAX_COMMENT_CHARS, Metaculus, RefusedError, SiteQuestion
from llmforecast.sources.metaculus_rules import OPTIONS, forecast_of, site_claims
from llmforecast.store.files import BusyError, claim, read_versioned, to_json, write_atomically

log = logging.getLogger(__name__)

OWED_FORMAT = 1
_POLL_SECONDS = 0.25


class Owed(BaseModel):
    """A comment that is due once the account's forecast of a question is another than the one from `before`."""

    format: int = OWED_FORMAT
    post: int
    question: int
    before: float | None
    mark: str
    text: str

    @property
    def comment(self) -> dict[str, Any]:
        return {"on_post": self.post, "text": self.text, "is_private": True, "included_forecast": True}


def _comment(run: Run, question: SiteQuestion, mark: str) -> str:
    body = run.final_summary
    if not run.has_briefing and (trial := run.pooled[0]).belief:
        body += f"\n\n{justification(trial, trial.belief)}"
    head = f"**{question.label}**\n\n" if question.label else ""
    return f"{(head + body)[: MAX_COMMENT_CHARS - 200]}\n\n{mark}"


class Poster:
    """Posts both at once where the site allows. Otherwise a file holds the comment from before the forecast is sent."""

    def __init__(self, site: Metaculus, home: Path) -> None:
        self._site, self._folder, self._has_bulk = site, home / "metaculus", True
        self._turn = asyncio.Lock()  # one question at a time, so that the earliest close is not held up

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Keep other passes from this home out, or two could each find nothing posted and then both post."""
        async with self._turn:
            with ExitStack() as held:
                while True:
                    with suppress(BusyError):
                        held.enter_context(claim(self._folder, "posting"))
                        break
                    await asyncio.sleep(_POLL_SECONDS)
                yield

    async def post(self, run: Run, listed: SiteQuestion) -> bool:
        """Send one question's forecast. False if the account has made one since it was listed."""
        async with self._alone():
            question = (await self._site.post(listed.post)).question(listed.id)
            if question and question.forecast_at != listed.forecast_at:
                return False
            if not (question and question.is_open):
                raise RefusedError("It has closed.", 405)
            if question.scale != listed.scale:
                raise RefusedError("It was not sent, since its range has changed.", 400)
            forecast = forecast_of(run, site_claims(run)[str(question.id)])
            if OPTIONS in forecast:  # a run's labels are trimmed, and the site wants its own
                spelt = {normalised(option): option for option in question.options}
                forecast[OPTIONS] = {spelt.get(normalised(k), k): p for k, p in forecast[OPTIONS].items()}
            if problem := question.problem_with(forecast):
                raise RefusedError(f"It was not sent, since {problem}.", 400)
            mark = f"llmforecast run {run.id}, question {question.id}."
            text = _comment(run, question, mark)
            owed = Owed(
                post=question.post, question=question.id, before=question.forecast_at, mark=mark, text=text
            )
            await self._send([{"question": question.id, **forecast}], owed)
            return True

    async def _send(self, forecasts: list[dict[str, Any]], owed: Owed) -> None:
        if self._has_bulk:
            body = {"forecasts": forecasts, "comments": [owed.comment]}
            try:
                await self._once("/questions/bulk-forecast-comment/", body, lambda: self._has_landed(owed))
            except ServiceError as error:  # the plain calls may work, or will say why not
                self._has_bulk = not (isinstance(error, RefusedError) and error.status == 404)
                if await self._has_landed(owed):
                    return
            else:
                return
        path = self._folder / f"{owed.question}.json"
        write_atomically(path, to_json(owed.model_dump()))
        await self._once("/questions/forecast/", forecasts, lambda: self._has_landed(owed))
        try:
            await self._pay(owed, path)
        except ServiceError as error:
            raise ServiceError(
                f"The forecast is posted, and its comment will be by the next run. {error}"
            ) from None

    async def _has_landed(self, owed: Owed) -> bool:
        question = (await self._site.post(owed.post)).question(owed.question)
        return question is not None and question.forecast_at != owed.before

    async def _pay(self, owed: Owed, path: Path, *, in_doubt: bool = False) -> None:
        await self._once(
            "/comments/create/", owed.comment, lambda: self._site.has_comment(owed.post, owed.mark), in_doubt
        )
        path.unlink(missing_ok=True)

    async def _once(
        self, path: str, body: Any, landed: Callable[[], Awaitable[bool]], in_doubt: bool = False
    ) -> None:
        """Write with retries, asking first whether an attempt that failed has taken effect."""

        async def attempt() -> None:
            nonlocal in_doubt
            if in_doubt and await landed():
                return
            try:
                await self._site.write(path, body)
            except TransientError as error:
                in_doubt = not error.rate_limited
                raise

        await with_retries(attempt)

    async def post_missing_comments(self) -> int:
        """Post the comments that an earlier command left owing. Returns how many still are."""
        left = 0
        async with self._alone():
            for path in sorted(self._folder.glob("[0-9]*.json")):
                try:
                    owed = read_versioned(path, Owed, OWED_FORMAT)
                    if await self._has_landed(owed):
                        await self._pay(owed, path, in_doubt=True)
                    with suppress(OSError):
                        path.unlink()
                except (ServiceError, InputError) as error:
                    left += 1
                    log.warning("Warning: The comment in %s is still not posted. %s", path, error)
        return left
