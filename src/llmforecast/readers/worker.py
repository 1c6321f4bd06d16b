"""Processes that read documents under limits on time and memory.

A parser cannot be stopped within a thread, and a small file can make it use any amount of memory or crash it.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from llmforecast.common.errors import ServiceError

T = TypeVar("T")

MAX_MEMORY_BYTES = 1_000_000_000
_TOO_LARGE = f"The page is damaged, or needs more than {MAX_MEMORY_BYTES / 1e9:g} GB of memory to be read."

_slots = threading.Semaphore(min(os.cpu_count() or 1, 4))
_idle: list[subprocess.Popen[bytes]] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)  # a fork must not share its parent's pipes


def in_worker(seconds: float, function: Callable[..., T], *args: object) -> T:
    """Call a module's function in a worker, and wait. Raises `ServiceError` if it fails or passes a limit."""
    with _slots:
        worker, started = _take_worker(), time.monotonic()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((seconds, function, args), worker.stdin)
            worker.stdin.flush()
            result: T | ServiceError = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _stop(worker)
            is_late = time.monotonic() - started >= seconds
            raise ServiceError(
                f"The page could not be read within {seconds:g} s." if is_late else _TOO_LARGE
            ) from None
        _idle.append(worker)
    if isinstance(result, ServiceError):
        raise result
    return result


def _take_worker() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    # -P keeps the current folder, which is not trusted, off the import path. numpy's threads would count as memory.
    command = [sys.executable, "-P", "-m", __name__]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


def _serve() -> None:
    """Answer calls until the parent closes the pipe."""
    if sys.platform == "linux":  # other systems do not enforce it
        import resource

        limits = [MAX_MEMORY_BYTES, *resource.getrlimit(resource.RLIMIT_DATA)]
        resource.setrlimit(resource.RLIMIT_DATA, (min(limit for limit in limits if limit > 0),) * 2)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        seconds, function, args = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(seconds, exit=True)  # which works even while native code runs
        try:
            result: Any = function(*args)
        except ServiceError as error:
            result = error
        except MemoryError:
            return
        except Exception as error:  # parsers of damaged files raise errors of every class
            result = ServiceError(f"The page is damaged or encrypted ({type(error).__name__}).")
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
