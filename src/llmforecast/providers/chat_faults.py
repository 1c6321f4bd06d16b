"""What the errors of Chat Completions servers mean."""

import json
import re

from llmforecast.core.errors import ConfigError, ForecastError, LostReplyError, QuotaError, ServiceError
from llmforecast.core.usage import Usage
from llmforecast.providers.hosted import bad_key, bad_thinking, quoted

_UNKNOWN_MODEL = re.compile(
    r"model_not_found|not a valid model|supported api model names|model\b.{0,80}\bnot (exist|found)"
)
_TOO_LONG = ("context length", "context_length", "context size", "context window", "request too large")


class ChatFailure(Exception):
    """A server's `error` value. One that came under HTTP 200 has no `status`, and may name its own."""

    def __init__(
        self, error: object, status: int | None = None, wait: float | None = None, usage: Usage | None = None
    ) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        code = str(fields.get("code"))
        self.status = status or (int(code) if re.fullmatch(r"[45]\d\d", code) else 502)
        self.detail = quoted(fields.get("message") or error)
        self.wait = wait
        self._had_begun = status is None and self.status >= 500
        self.usage = usage
        self._text = json.dumps(error, default=str).lower()  # a router puts the real cause in `metadata`
        super().__init__(self.detail)

    def mentions(self, *phrases: str) -> bool:
        return any(phrase in self._text for phrase in phrases)

    def to_error(self, service: str, key_env: str, model: str | None) -> ForecastError:
        if self.status == 401:
            return bad_key(service, key_env)
        if self.status == 402 or self.mentions("insufficient_quota", "key limit exceeded"):
            return QuotaError(f"{service} has no credit left for this key ({self.detail}): add credit.")
        if self.status == 429 and self.mentions("per-day", "per day"):
            return QuotaError(f"{service}'s daily quota is spent: wait a day, or use another model.")
        if self.status == 403 and not self.mentions("moderation", "flagged"):
            return ConfigError(f"{service} denied access ({self.detail}): check {key_env} and its account.")
        if model and self.status < 500 and (error := self._request_error(service, model)):
            return error
        if self.status in (404, 405):
            return ConfigError(
                f"{service} answered HTTP {self.status} ({self.detail}): "
                "check the model and the address, which for most servers ends in /v1."
            )
        return self._status_error(service)

    def _request_error(self, service: str, model: str) -> ForecastError | None:
        if _UNKNOWN_MODEL.search(self._text):
            return ConfigError(f"{service} has no model {model!r} ({self.detail}): name one that it serves.")
        if self.mentions(*_TOO_LONG):
            return ServiceError(
                f"The call is too large for {model} ({self.detail}): "
                "lower `context_tokens` or `max_output_tokens`."
            )
        if self.status not in (400, 422):
            return None
        if self.mentions(
            "reasoning_effort", "reasoning.effort", "reasoning is mandatory", "support thinking"
        ):
            return bad_thinking(service, model, self.detail)
        if self.mentions("max_tokens", "max_completion_tokens"):
            return ConfigError(f"{service} refused the output cap ({self.detail}): set `max_output_tokens`.")
        return None

    def _status_error(self, service: str) -> ServiceError:
        from llmforecast.net.http import status_fault

        error = status_fault(service, self.status, self.detail, self.wait)
        error.usage = self.usage
        return LostReplyError(str(error), usage=self.usage) if self._had_begun else error
