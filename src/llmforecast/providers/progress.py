"""Lines of progress for the embedded model's slow work: the download, the conversion and each call."""

import contextvars
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 15.0


@dataclass
class Task:
    """Work under way. `done` is the share that is finished, where that is known."""

    done: float | None = None


@contextmanager
def reporting(name: str) -> Iterator[Task]:
    """Log a line at intervals until the block ends, with the time taken and the share that is done."""
    task, ended, started = Task(), threading.Event(), time.monotonic()

    def report() -> None:
        while not ended.wait(_INTERVAL_SECONDS):
            share = "" if task.done is None else f"{task.done:.0%} after "
            log.warning("%s: %s%.0f s", name, share, time.monotonic() - started)

    threading.Thread(target=contextvars.copy_context().run, args=[report], daemon=True).start()
    try:
        yield task
    finally:
        ended.set()
