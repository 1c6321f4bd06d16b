"""Runs one program under limits, and reports on it. It is the first process in the sandbox.

The system's Python is given this file as text, so it imports only the standard library, as of 3.8.
Standard input carries the program and its input, and then stays open: its end means that the caller
has gone, however that happened. Standard output carries one line, the output and the end of the errors.
"""

# ruff: noqa: PTH123, PTH208 (pathlib would double the time that this takes to start)

from __future__ import annotations

import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress

POLL_SECONDS = 0.1
ERROR_BYTES = 2000
OPEN_FILES = 64
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
# Without `site` there are no installed packages, on any machine, but `exit()` has to be put back.
_BOOT = (
    "import sys; __builtins__.exit = __builtins__.quit = sys.exit; __file__ = sys.argv[0] = 'main.py'; "
    "exec(compile(open(__file__, 'rb').read(), __file__, 'exec'))"
)


def shield() -> None:
    """Adopt orphans, and keep the program from signalling this process or opening its memory and pipes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals that it handles
    if sys.platform == "linux":
        import ctypes

        for option, value in ((_PR_SET_CHILD_SUBREAPER, 1), (_PR_SET_DUMPABLE, 0)):
            if ctypes.CDLL(None).prctl(option, value, 0, 0, 0):
                raise OSError(f"prctl {option} was refused")


def receive(name: str, size: int) -> None:
    data = sys.stdin.buffer.read(size)
    if len(data) < size:
        sys.exit("the caller has gone")
    with open(name, "wb") as file:
        file.write(data)


def set_limits(limits: dict[int, int], contained: bool) -> None:
    for kind, value in limits.items():
        hard = resource.getrlimit(kind)[1]
        value = value if hard == resource.RLIM_INFINITY else min(value, hard)
        try:
            resource.setrlimit(kind, (value, value))
        except (OSError, ValueError):
            if contained:  # else it may be macOS, which refuses limits on memory
                raise
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def start(streams: list[int], limits: dict[int, int], contained: bool) -> int:
    """Start the program. A failure to start comes back by a pipe that `exec` closes, so is not taken for a crash."""
    failure, report = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            os.setsid()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            set_limits(limits, contained)
            os.execv(sys.executable, [sys.executable, "-S", "-B", "-c", _BOOT])
        except BaseException as error:
            os.write(report, repr(error).encode())
        finally:
            os._exit(1)
    os.close(report)
    if reason := os.read(failure, 500):
        sys.exit(f"the program could not be started: {reason.decode()}")
    return pid


def descendants() -> dict[int, list[bytes]]:
    """The fields after the name in /proc/PID/stat, by process. Empty where there is no /proc."""
    children: dict[int, dict[int, list[bytes]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), {})[int(name)] = fields
    found, parents = {}, [os.getpid()]
    while parents:
        brood = children.pop(parents.pop(), {})
        found.update(brood)
        parents += brood
    return found


def reaped_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def excess(cpu: float, memory: int, processes: int) -> str:
    """The limit that all the processes together exceed, if any. The kernel's limits hold only for each."""
    rows = descendants().values()
    if reaped_seconds() + sum(int(n) for row in rows for n in row[11:15]) / os.sysconf("SC_CLK_TCK") > cpu:
        return "cpu"
    if sum(int(row[21]) for row in rows) * resource.getpagesize() > memory:
        return "memory"
    return "processes" if sum(int(row[17]) for row in rows) > processes else ""


def kill_all(pid: int) -> None:
    """Kill and reap all that the program started."""
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            for other in descendants():
                with suppress(OSError):
                    os.kill(other, signal.SIGKILL)
            os.wait()


def main() -> None:
    cpu, wall = map(float, sys.argv[1:3])
    memory, processes, output, code_size, input_size, contained = map(int, sys.argv[3:])
    shield()
    receive("main.py", code_size)
    receive(".input", input_size)
    streams = [os.open(".input", os.O_RDONLY)]
    streams += [os.open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600) for name in (".output", ".errors")]
    limits = {
        resource.RLIMIT_CPU: int(cpu) + 2,
        resource.RLIMIT_AS: 2 * memory,  # room for the large stacks that recursive solutions reserve
        resource.RLIMIT_STACK: memory // 4,
        resource.RLIMIT_FSIZE: output + 1,
        resource.RLIMIT_NOFILE: OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    if contained:  # outside a user namespace this would count all of the user's processes
        limits[resource.RLIMIT_NPROC] = processes + 1

    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    def flooded() -> bool:
        return any(os.fstat(stream).st_size > output for stream in streams[1:])

    deadline = time.monotonic() + wall
    pid = start(streams, limits, bool(contained))
    limit, ended, status = "", 0, 0
    try:
        while not (limit or ended):
            ready = select.select([0, woken], [], [], POLL_SECONDS)[0]
            if 0 in ready:
                return
            if ready:
                os.read(woken, 4096)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                late = time.monotonic() > deadline
                limit = "output" if flooded() else excess(cpu, memory, processes) or ("wall" if late else "")
    finally:
        kill_all(pid)

    limit = "output" if flooded() else limit or ("cpu" if reaped_seconds() > cpu else "")
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    out = os.pread(streams[1], output, 0)
    errors = os.pread(streams[2], ERROR_BYTES, max(0, os.fstat(streams[2]).st_size - ERROR_BYTES))
    sys.stdout.buffer.write(f"{limit or '-'} {code} {len(out)} {len(errors)}\n".encode() + out + errors)


if __name__ == "__main__":
    main()
