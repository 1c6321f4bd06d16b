"""Every error the package raises on purpose. A message gives the cause and the remedy.

It names a setting in backticks, as `max_cost` or `search=none`, which the command line shows as a flag.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from llmforecast.common.text import one_line, redact

if TYPE_CHECKING:
    from llmforecast.common.usage import Usage

# Every module loads this one. With no handler at all, Python would print the package's warnings on stderr.
logging.getLogger("llmforecast").addHandler(logging.NullHandler())


class ForecastError(Exception):
    """The base class. Keys are removed from the message."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))
        self.cause: str | None = None  # the message, less its advice on going on with a saved run
        self.run_id: str | None = None  # the run that holds what was paid for


class InputError(ForecastError, ValueError):
    """An argument or a file cannot be used as given."""

    exit_code = 2


class StopError(ForecastError):
    """No further paid call can succeed, so all work that shares the budget stops."""

    lets_work_finish = False  # trials that are under way may still make calls


class ConfigError(StopError):
    """A key, a model name or a setting is missing or wrong."""

    exit_code = 2


class QuotaError(StopError):
    """Credit or a daily quota is spent."""


class SearchQuotaError(QuotaError):
    """The quota of every search engine is spent."""

    lets_work_finish = True


class LimitError(StopError):
    """The user's own limit on money or time is reached."""

    lets_work_finish = True


class OutageError(StopError):
    """No search engine works, so new forecasts would be made blind."""

    lets_work_finish = True


class StoreError(StopError):
    """A file cannot be written."""


class ServiceError(ForecastError):
    """One call failed. `usage` is what it was billed nevertheless."""

    def __init__(self, message: str, *, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.usage = usage


class TransientError(ServiceError):
    """One call failed in a way that waiting may cure."""

    def __init__(
        self,
        message: str,
        *,
        usage: Usage | None = None,
        retry_after: float | None = None,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(message, usage=usage)
        self.retry_after = retry_after
        self.rate_limited = rate_limited


class CrowdedError(TransientError):
    """The server has no room for this call beside the others, so they should go one at a time."""


class RefusalError(ServiceError):
    """A model declined to answer. It would again, but another model may not."""


class UnreachableError(TransientError):
    """No connection could be made at all."""


class LostReplyError(TransientError):
    """A request was sent and no usable reply came. With no `usage`, it may have been billed in full."""


class CrashError(ServiceError):
    """One call raised an exception that its tool, engine or provider did not expect."""


class ReplyError(ForecastError):
    """A model's reply is not what was asked for. The message is fit to send back to it."""


def describe_exception(error: BaseException) -> str:
    """An unexpected exception on one line. Keys go first, since one that is cut short would not be found."""
    return one_line(redact(f"{type(error).__name__}: {error}"))


@contextmanager
def contained(name: str) -> Iterator[None]:
    """Surround a call to a tool, engine or provider, so that a bug in it fails that call alone."""
    try:
        yield
    except ForecastError:
        raise
    except (Exception, SystemExit) as error:
        logging.getLogger(__name__).debug("%s crashed", name, exc_info=True)
        raise CrashError(f"{name} crashed ({describe_exception(error)}).") from error
