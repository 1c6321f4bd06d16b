"""What Gemini's HTTP errors mean."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from llmforecast.core.errors import ConfigError, ForecastError, QuotaError, ServiceError
from llmforecast.net.http import retry_after, status_fault
from llmforecast.providers.hosted import bad_key, bad_thinking, quoted

if TYPE_CHECKING:
    from google.genai.errors import APIError


def fault(error: APIError, model: str) -> ForecastError:
    # Searched as text, since any part of the body may be missing and a proxy's has another shape.
    body = json.dumps(error.details, default=str)
    detail = quoted(error.message)
    if error.code == 401 or "API_KEY_INVALID" in body:
        return bad_key("Gemini", "GEMINI_API_KEY")
    if error.code == 402:
        return QuotaError("Gemini's prepaid credit is spent: add credit, or use another `provider`.")
    if error.code == 403 or error.status == "FAILED_PRECONDITION":
        return ConfigError(f"Gemini denied access ({detail}): check GEMINI_API_KEY and its project.")
    if error.code == 404:
        other = "gemini-4-carbon" if model.removeprefix("models/") == "gemini-helium" else "gemini-helium"
        return ConfigError(
            f"Gemini has no model {model!r}: name a current one, such as {other}. "
            "If you set `base_url` or LLMFORECAST_GEMINI_URL, check that too."
        )
    if error.code == 400 and re.search(r"thinking.?(level|config)|thinking is not", detail, re.IGNORECASE):
        return bad_thinking("Gemini", model, detail)
    if error.code == 400 and "input token count" in detail:
        return ServiceError(f"The prompt is too long for {model} ({detail}): lower `context_tokens`.")
    if error.code == 429 and (spent := _spent_quota(body, model)):
        return spent
    delay = re.search(r'"retryDelay": "(\d+(?:\.\d+)?)s"', body)
    wait = float(delay[1]) if delay else retry_after(getattr(error.response, "headers", {}))
    return status_fault("Gemini", error.code, detail, wait)


def _spent_quota(body: str, model: str) -> QuotaError | None:
    """The error for a zero or daily quota. These too name a delay of under a minute, but no such wait will help."""
    if re.search(r"limit: 0(?!\.?\d)", body):
        return QuotaError(f"This Gemini key has no quota for {model}: turn on billing, or use another model.")
    if re.search(r'"quotaId": "[^"]*PerDay', body):
        return QuotaError(
            f"Gemini's daily quota for {model} is spent: wait a day, turn on billing, or use another model."
        )
    return None
