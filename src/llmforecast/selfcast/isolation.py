"""Where a model's program runs: in bubblewrap, or unprotected if there is none and the user allows it."""

from __future__ import annotations

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmforecast.core.errors import ConfigError, ServiceError
from llmforecast.selfcast.sandbox import ENVIRONMENT, NOBODY, Sandbox, identity, last_line

SYSTEM_PATH = "/usr/bin:/usr/local/bin:/bin"
_UNSAFE = "pass `unsafe_exec` to run the model's code unprotected"
# A thread, because before Linux 5.14 the process limit counts processes outside the sandbox too.
_TRIAL = "import threading; threading.Thread(target=lambda: print(input()[::-1])).start()"
_LIST_NEEDS = """
import ctypes, os
print(os.path.dirname(os.__file__))
for line in open("/proc/self/maps"):
    if ".so" in line:
        print(os.path.dirname(line.split(None, 5)[5]))
"""


class Bubblewrap(Sandbox):
    name = "bubblewrap"
    contained = True

    def __init__(self, bwrap: str, python: str, at_once: int | None = None) -> None:
        super().__init__(python, at_once)
        self._command = [bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
        self._command += ["--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"]
        self._command += ["--uid", str(NOBODY), "--gid", str(NOBODY)]
        for path in _needs(python):
            self._command += ["--ro-bind", path, path]
        self._command += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]

    @contextmanager
    def _place(self, disk_bytes: int) -> Iterator[tuple[list[str], str]]:
        scratch = ["--size", str(disk_bytes), "--tmpfs", "/tmp", "--chdir", "/tmp"]
        yield [*self._command, *scratch, "--remount-ro", "/", "--"], "/"


class Unprotected(Sandbox):
    """A clean environment and limits, but the user's files and the network are in reach."""

    name = "no sandbox"
    contained = False

    @contextmanager
    def _place(self, disk_bytes: int) -> Iterator[tuple[list[str], str]]:
        # Root's own temporary folder may be closed to the user that it becomes.
        parent = "/tmp" if identity() else None
        with tempfile.TemporaryDirectory(
            prefix="llmforecast-", dir=parent, ignore_cleanup_errors=True
        ) as folder:
            if identity():
                os.chown(folder, NOBODY, NOBODY)
            yield [], folder


def system_python() -> str | None:
    """Not the Python that runs this: it may lie in a home folder, with every installed package."""
    found = shutil.which("python3", path=SYSTEM_PATH)
    return os.path.realpath(found) if found else None


def _needs(python: str) -> list[str]:
    """The loader, the interpreter, the standard library and the folders of its shared libraries."""
    asked = subprocess.run(
        [python, "-I", "-S", "-c", _LIST_NEEDS], env=ENVIRONMENT, capture_output=True, text=True, timeout=60
    )
    if asked.returncode:
        raise OSError(f"{python} cannot be used: {last_line(asked.stderr)}")
    paths = {python, "/etc/ld.so.cache", *asked.stdout.splitlines()}
    paths.update(str(loader) for loader in Path("/").glob("lib*/ld-*.so*"))
    found = [Path(path) for path in paths if Path(path).exists()]
    return sorted(str(path) for path in found if not any(other in path.parents for other in found))


async def _tried(sandbox: Sandbox) -> Sandbox:
    execution = await sandbox.run(_TRIAL, "ko\n")
    if execution.stdout != b"ok\n":
        reason = last_line(execution.stderr) or execution.limit or f"exit code {execution.exit_code}"
        raise ServiceError(f"The sandbox failed: a trial program did not run ({reason}).")
    return sandbox


async def _bubblewrap() -> Sandbox:
    if sys.platform != "linux":
        raise ConfigError(f"The sandbox for the model's code needs Linux: use a Linux machine, or {_UNSAFE}.")
    bwrap, python = shutil.which("bwrap"), system_python()
    if not bwrap or not python:
        package = "python3" if bwrap else "bubblewrap"
        raise ConfigError(
            f"The sandbox for the model's code needs the system's {package}: "
            f"install it (apt install {package}), or {_UNSAFE}."
        )
    try:
        return await _tried(await asyncio.to_thread(Bubblewrap, bwrap, python))
    except (ServiceError, OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(
            f"{error}\nIt needs bubblewrap 0.8, Linux 5.14 and unprivileged user namespaces: "
            f"provide those, or {_UNSAFE}."
        ) from None


async def choose_sandbox(unsafe: bool) -> Sandbox:
    """Bubblewrap wherever a trial program runs in it. `unsafe` allows doing without where none does."""
    if sys.platform == "win32":
        raise ConfigError("The model's code cannot be run on Windows itself: use WSL 2, with bubblewrap.")
    try:
        return await _bubblewrap()
    except ConfigError:
        if not unsafe:
            raise
    for python in filter(None, (system_python(), sys.executable)):
        try:
            return await _tried(Unprotected(python))
        except ServiceError as error:
            failure = error
    raise ConfigError(f"{failure} Install the system's python3 (apt install python3).")
