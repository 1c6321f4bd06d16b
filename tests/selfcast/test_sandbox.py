"""Every program here bounds itself, so it is harmless if a limit fails. Each has a control that gets through."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from llmforecast.common.errors import ConfigError, ServiceError
from llmforecast.selfcast.sandbox import MB, Limits, Sandbox, choose_sandbox, system_python
from tests.selfcast.sandboxes import real_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.fixture
def box():
    return real_sandbox()


@pytest.fixture
def bare():
    return Sandbox(system_python() or sys.executable, bwrap=None)


@pytest.fixture(params=["box", "bare"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def public():
    """A folder open to every user, so that file modes are not what stops a program."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def run(sandbox, code, stdin="", **limits):
    return asyncio.run(sandbox.run(code, stdin, Limits(**limits)))


def said(sandbox, code, stdin="", **limits):
    execution = run(sandbox, code, stdin, **limits)
    assert (execution.limit, execution.exit_code) == (None, 0), execution.stderr
    return execution.stdout.decode().strip()


def test_the_habits_of_contest_programs_work(either):
    code = """
import sys, threading, bisect, collections, decimal, fractions, heapq, random, re
def main():
    depth = lambda n: n and 1 + depth(n - 1)
    print(open("/dev/stdin").read().strip(), depth(50_000), __name__)
sys.setrecursionlimit(10**6)
threading.stack_size(1 << 29)
thread = threading.Thread(target=main); thread.start(); thread.join()
exit()
"""
    assert said(either, code, "é\n") == "é 50000 __main__"


def test_a_crash_is_the_programs_own(either):
    execution = run(either, "import sys; print('1'); sys.exit('bwrap: no')")
    assert (execution.exit_code, execution.stdout, execution.stderr) == (1, b"1\n", "bwrap: no\n")
    assert run(either, "import os; os.abort()").exit_code == -signal.SIGABRT


SPIN = "import time\nwhile time.process_time() < {}: pass\n"


def test_a_loop_is_stopped(either):
    execution = run(either, SPIN.format(10) + "print('done')", cpu_seconds=0.05)
    assert (execution.limit, execution.stdout) == ("cpu", b"")
    assert said(either, SPIN.format(0.1) + "print('done')") == "done"


def test_the_time_of_children_counts(box):
    code = "import os\nfor _ in range(4):\n    if os.fork(): os.wait(); break\n" + SPIN.format(0.04)
    assert run(box, code, cpu_seconds=0.15).limit == "cpu"
    assert run(box, code).limit is None


def test_waiting_costs_no_time_until_the_wall_limit(box):
    assert said(box, "import time; time.sleep(0.4); print('up')", cpu_seconds=0.3) == "up"
    assert run(box, "import time; time.sleep(10)", wall_seconds=0.05).limit == "wall"


FORK = """
import os, time
made = 0
try:
    while made < 40:
        if not os.fork():
            time.sleep(10)
            os._exit(0)
        made += 1
except BlockingIOError:
    pass
print(made, flush=True)
"""


def test_forking_is_limited(box):
    assert said(box, FORK, processes=8) == "7"
    assert said(box, FORK, processes=50) == "40"


def test_forking_is_noticed_without_the_sandbox(bare):
    assert run(bare, FORK + "time.sleep(10)", processes=8).limit == "processes"
    assert said(bare, FORK, processes=50) == "40"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_flood_is_cut_off(either, stream):
    code = f"import sys\nfor _ in range(2000): sys.{stream}.write('x' * 1000)"
    execution = run(either, code, output_bytes=10_000)
    assert execution.limit == "output"
    assert len(execution.stdout) + len(execution.stderr) <= 12_000
    assert len(said(either, code)) == (2_000_000 if stream == "stdout" else 0)


def test_memory_is_limited(either):
    code = "print(len(b'x' * (100 << 20)) >> 20)"
    assert "MemoryError" in run(either, code, memory_bytes=40 * MB).stderr
    assert said(either, code) == "100"


def test_the_memory_of_children_counts(box):
    code = "import os, time\nos.fork(); os.fork()\nheld = b'x' * (20 << 20)\ntime.sleep({})"
    assert run(box, code.format(10), memory_bytes=64 * MB).limit == "memory"
    assert run(box, code.format(0.2)).limit is None


def test_the_temporary_folder_is_sized_and_fresh(box):
    code = """
try:
    for i in range(8):
        with open(f"/tmp/{i}", "xb") as file: file.write(bytes(1 << 20))
except OSError as error:
    open("/tmp/0", "w")  # room for the output
    print(i, error.strerror)
"""
    assert said(box, code, disk_bytes=9 * MB // 2) == "4 No space left on device"
    assert said(box, code) == said(box, code) == ""


def test_a_planted_file_cannot_be_read(box, bare, public):
    secret = public / "secret"
    secret.write_text("planted")
    secret.chmod(0o644)
    code = f"print(open({str(secret)!r}).read())"
    assert "FileNotFoundError" in run(box, code).stderr
    assert said(bare, code) == "planted"


def test_a_planted_variable_cannot_be_read(either, monkeypatch):
    monkeypatch.setenv("PLANTED_API_KEY", "planted")
    code = "import os; print(os.environ.get('PLANTED_API_KEY'), b'planted' in open('/proc/self/environ', 'rb').read())"
    assert said(either, code) == "None False"
    assert subprocess.check_output([sys.executable, "-Sc", code], text=True) == "planted True\n"


def test_no_home_folder_package_or_process_of_the_host_is_there(box, bare):
    paths = [str(Path.home()), "/etc/passwd", "/usr/bin/env", f"/proc/{os.getpid()}"]
    code = f"import os, sys; print([os.path.exists(path) for path in {paths}], 'site' in sys.modules)"
    assert said(box, code) == f"{[False] * 4} False"
    assert said(bare, code) == f"{[True] * 4} False"


def test_only_the_temporary_folder_can_be_written(box):
    folders = "'/', '/dev', '/dev/shm', os.path.dirname(os.__file__), '/tmp'"
    code = f"import os; print(*(os.statvfs(path).f_flag & os.ST_RDONLY for path in ({folders})))"
    assert said(box, code) == "1 1 1 1 0"


def test_a_write_does_not_reach_the_host(box, bare, public):
    code = f"import os; os.makedirs({str(public)!r}, exist_ok=True); open({str(public / 'mark')!r}, 'w')"
    said(box, code)
    assert not (public / "mark").exists()
    said(bare, code)
    assert (public / "mark").exists()


def test_a_loopback_server_cannot_be_reached(box, bare):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        code = f"import socket; socket.create_connection({server.getsockname()}, 5).close()"
        assert "ConnectionRefusedError" in run(box, code).stderr
        with pytest.raises(BlockingIOError):
            server.accept()
        said(bare, code)
        server.accept()[0].close()


def test_the_program_is_never_root(either):
    assert said(either, "import os; print(0 in (os.getuid(), os.getgid()))") == "False"


def test_the_program_cannot_end_or_speak_for_its_supervisor(box):
    code = """
import os
assert os.getppid() == 1 and os.getpid() == 2 and os.uname().nodename == "sandbox"
os.kill(1, 2); os.kill(1, 9)
print(os.access("/proc/1/fd/1", os.W_OK), os.access("/proc/2/fd/1", os.W_OK))
"""
    assert said(box, code) == "False True"


def lingering(mark):
    """A program whose child leaves its session and shows `mark` on its command line."""
    return f"""
import os, sys, time
if not os.fork():
    os.setsid()
    os.execv(sys.executable, [sys.executable, "-Sc", "import time; time.sleep(20)", "{mark}" * 2])
time.sleep(20)
"""


def marked(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if 2 * mark.encode() in path.read_bytes():
                found.append(Path("/proc", path.parent.name))
    return found


def eventually(condition):
    deadline = time.monotonic() + 15
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_nothing_survives_the_end_of_a_run(either, ending):
    mark = secrets.token_hex(8)

    async def scenario():
        limits = Limits(wall_seconds=1 if ending == "timeout" else 60)
        task = asyncio.create_task(either.run(lingering(mark), "", limits))
        assert await asyncio.to_thread(eventually, lambda: marked(mark))
        if ending == "cancel":
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() if ending == "cancel" else task.result().limit == "wall"

    asyncio.run(scenario())
    assert not marked(mark)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_nothing_survives_the_caller(box, number):
    mark = secrets.token_hex(8)
    caller = f"""
import asyncio, signal
from llmforecast.selfcast.sandbox import Limits, choose_sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(asyncio.run(choose_sandbox(False)).run({lingering(mark)!r}, "", Limits()))
"""
    with subprocess.Popen([sys.executable, "-c", caller], stderr=subprocess.DEVNULL) as process:
        (child,) = eventually(lambda: marked(mark))
        assert "\nUid:\t0\t" not in (child / "status").read_text()  # as the host sees it
        process.send_signal(number)
    assert eventually(lambda: not marked(mark))


def test_only_so_many_programs_run_at_once(bare, monkeypatch):
    async def overlap(concurrency, pause):
        monkeypatch.setattr(os, "cpu_count", lambda: concurrency)
        sandbox = Sandbox(bare.python, bwrap=None)
        code = f"import time; print(time.monotonic()); time.sleep({pause}); print(time.monotonic())"
        runs = await asyncio.gather(sandbox.run(code, "", Limits()), sandbox.run(code, "", Limits()))
        first, second = sorted([float(word) for word in each.stdout.split()] for each in runs)
        return second[0] < first[1]

    assert not asyncio.run(overlap(1, 0.1))
    assert asyncio.run(overlap(2, 0.5))


def test_without_bubblewrap_it_refuses_unless_told(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"apt install bubblewrap.*`unsafe_exec`"):
        asyncio.run(choose_sandbox(False))
    assert asyncio.run(choose_sandbox(True)).name == "no sandbox"


def test_a_working_sandbox_is_used_even_if_not_required(box):
    assert asyncio.run(choose_sandbox(True)).name == box.name == "bubblewrap"


def test_a_bubblewrap_that_refuses_is_quoted(box, monkeypatch, public):
    (public / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1"
    )
    (public / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(public))
    with pytest.raises(ConfigError, match=r"(?s)No permissions to create.*`unsafe_exec`"):
        asyncio.run(choose_sandbox(False))


@pytest.mark.parametrize("bwrap", ["/bin/true", "/bin/echo", "/nowhere/bwrap"])
def test_a_broken_sandbox_is_not_the_programs_fault(box, bwrap):
    with pytest.raises(ServiceError, match="The sandbox failed"):
        run(Sandbox(box.python, bwrap), "print(1)", "x" * MB)
