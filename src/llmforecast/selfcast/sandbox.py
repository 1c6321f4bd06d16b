"""Running a model's program under the supervisor: in bubblewrap, or unprotected if the user allows it."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from llmforecast.common.errors import ConfigError, ServiceError
from llmforecast.common.text import one_line

MB = 2**20
NOBODY = 65534
MAX_CONCURRENT = 4
_GRACE_SECONDS = 30
ENVIRONMENT = {"LC_ALL": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "1"}
SYSTEM_PATH = "/usr/bin:/usr/local/bin:/bin"
# A thread, because before Linux 5.14 the process limit counts processes outside the sandbox too.
_SMOKE_TEST = "import threading; threading.Thread(target=lambda: print(input()[::-1])).start()"
_LIST_PATHS = """
import ctypes, os
print(os.path.dirname(os.__file__))
for line in open("/proc/self/maps"):
    if ".so" in line:
        print(os.path.dirname(line.split(None, 5)[5]))
"""


@dataclass(frozen=True)
class Limits:
    """Resource limits for a program and all that it starts. Threads count as processes."""

    cpu_seconds: float = 5
    wall_seconds: float = 60
    memory_bytes: int = 1024 * MB
    processes: int = 16
    output_bytes: int = 16 * MB  # also the size of any one file
    disk_bytes: int = 64 * MB


@dataclass(frozen=True)
class Execution:
    """How a program ran. `limit` is the one that ended the program: cpu, wall, memory, processes or output."""

    limit: str | None
    exit_code: int  # negative for a signal, and without meaning after a limit
    stdout: bytes
    stderr: str  # its end


class Sandbox:
    """Runs programs with a clean environment and limits. Only `bwrap` puts files and the network out of their reach."""

    def __init__(self, python: str, bwrap: str | None) -> None:
        self.python, self.contained = python, bool(bwrap)
        self.name = "bubblewrap" if bwrap else "no sandbox"
        self._isolation = _isolation(bwrap, python) if bwrap else []
        self._slots = asyncio.Semaphore(min(os.cpu_count() or 1, MAX_CONCURRENT))

    @contextmanager
    def _workspace(self, disk_bytes: int) -> Iterator[tuple[list[str], str]]:
        """What goes before Python on the command line, and the folder to start in."""
        if self.contained:
            scratch = ["--size", str(disk_bytes), "--tmpfs", "/tmp", "--chdir", "/tmp"]
            yield [*self._isolation, *scratch, "--remount-ro", "/", "--"], "/"
            return
        # Root's own temporary folder may be closed to the user that it becomes.
        parent = "/tmp" if _user_options() else None
        with TemporaryDirectory(prefix="llmforecast-", dir=parent, ignore_cleanup_errors=True) as folder:
            if _user_options():
                os.chown(folder, NOBODY, NOBODY)
            yield [], folder

    async def run(self, code: str, stdin: str, limits: Limits) -> Execution:
        """Run a program. Whatever the program does is an `Execution`. A fault of the sandbox is a `ServiceError`."""
        source, given = code.encode("utf-8", "replace"), stdin.encode("utf-8", "replace")
        numbers = (limits.cpu_seconds, limits.wall_seconds, limits.memory_bytes, limits.processes)
        arguments = map(str, (*numbers, limits.output_bytes, len(source), len(given), int(self.contained)))
        async with self._slots:
            try:
                supervisor = Path(__file__).with_name("supervisor.py").read_text("utf-8")
                with self._workspace(limits.disk_bytes + len(source) + len(given)) as (prefix, folder):
                    command = [*prefix, self.python, "-I", "-S", "-c", supervisor, *arguments]
                    return await _supervised(command, folder, source + given, limits)
            except OSError as error:
                raise ServiceError(f"The sandbox failed: {one_line(str(error)).rstrip('.')}.") from None


def _user_options() -> dict[str, Any]:
    """The subprocess options that drop root, for whom no limit on processes holds, even in a user namespace."""
    return {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def last_line(text: str) -> str:
    return one_line(text.strip().rpartition("\n")[2])


async def _supervised(command: list[str], folder: str, payload: bytes, limits: Limits) -> Execution:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd=folder,
        env=ENVIRONMENT,
        start_new_session=True,
        **_user_options(),
    )
    assert process.stdin and process.stdout and process.stderr
    try:
        async with asyncio.timeout(limits.wall_seconds + _GRACE_SECONDS):
            process.stdin.write(payload)
            if execution := await _read_report(process.stdout, limits):
                return execution
            complaint = (await process.stderr.read(10_000)).decode("utf-8", "replace")
            raise OSError(last_line(complaint) or "it ended without a report")
    except TimeoutError:
        raise OSError("it did not answer in time") from None
    finally:
        await _stop(process)


async def _read_report(stream: asyncio.StreamReader, limits: Limits) -> Execution | None:
    with suppress(ValueError, EOFError):
        limit, code, n_out, n_errors = (await stream.readline()).decode().split()
        if int(n_out) <= limits.output_bytes and int(n_errors) <= MB:
            out = await stream.readexactly(int(n_out))
            errors = (await stream.readexactly(int(n_errors))).decode("utf-8", "replace")
            return Execution(None if limit == "-" else limit, int(code), out, errors)
    return None


async def _stop(process: asyncio.subprocess.Process) -> None:
    """Stop the supervisor. It kills everything when its input closes, so this works even if it is interrupted."""
    assert process.stdin and process.stdout
    if not process.stdin.is_closing():
        process.stdin.transport.abort()
    try:
        async with asyncio.timeout(_GRACE_SECONDS):
            while await process.stdout.read(MB):  # it may be in the middle of its report
                pass
            await process.wait()
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()


def _isolation(bwrap: str, python: str) -> list[str]:
    """The start of bubblewrap's command line: no network, no privileges, and only Python's files, read-only."""
    command = [bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    command += ["--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"]
    command += ["--uid", str(NOBODY), "--gid", str(NOBODY)]
    for path in _required_paths(python):
        command += ["--ro-bind", path, path]
    return [*command, "--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]


def system_python() -> str | None:
    """The system's Python. The one that runs this may lie in a home folder, with every installed package."""
    found = shutil.which("python3", path=SYSTEM_PATH)
    return os.path.realpath(found) if found else None


def _required_paths(python: str) -> list[str]:
    """The paths that Python needs: loader, interpreter, standard library and the folders of its shared libraries."""
    asked = subprocess.run(
        [python, "-I", "-S", "-c", _LIST_PATHS], env=ENVIRONMENT, capture_output=True, text=True, timeout=60
    )
    if asked.returncode:
        raise OSError(f"{python} cannot be used: {last_line(asked.stderr)}")
    paths = {python, "/etc/ld.so.cache", *asked.stdout.splitlines()}
    paths.update(str(loader) for loader in Path("/").glob("lib*/ld-*.so*"))
    found = [Path(path) for path in paths if Path(path).exists()]
    return sorted(str(path) for path in found if not any(other in path.parents for other in found))


async def _smoke_tested(python: str, bwrap: str | None) -> Sandbox:
    sandbox = await asyncio.to_thread(Sandbox, python, bwrap)
    execution = await sandbox.run(_SMOKE_TEST, "ko\n", Limits())
    if execution.stdout != b"ok\n":
        reason = last_line(execution.stderr) or execution.limit or f"exit code {execution.exit_code}"
        raise ServiceError(f"The sandbox failed: a trial program did not run ({reason}).")
    return sandbox


async def choose_sandbox(unsafe: bool) -> Sandbox:
    """Bubblewrap wherever a trial program runs in it. `unsafe` allows doing without where none does."""
    if sys.platform == "win32":
        raise ConfigError("The model's code cannot be run on Windows itself: use WSL 2, with bubblewrap.")
    bwrap, python = shutil.which("bwrap"), system_python()
    failure = "There is no sandbox for the model's code."
    if bwrap and python:
        try:
            return await _smoke_tested(python, bwrap)
        except (ServiceError, OSError, subprocess.TimeoutExpired) as error:
            failure = str(error)
    if not unsafe:
        raise ConfigError(
            f"{failure}\nIt needs Linux 5.14 with unprivileged user namespaces, and bubblewrap 0.8 (apt install "
            "bubblewrap python3): provide those, or pass `unsafe_exec` to run the model's code unprotected."
        )
    for candidate in filter(None, (python, sys.executable)):
        try:
            return await _smoke_tested(candidate, bwrap=None)
        except ServiceError as error:
            failure = str(error)
    raise ConfigError(f"{failure} Install the system's python3 (apt install python3).")
