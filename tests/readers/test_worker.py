"""A parser that hangs, crashes or swells costs one page, and nothing else."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmforecast.common.errors import ServiceError
from llmforecast.readers.worker import MAX_MEMORY_BYTES, in_worker

ONLY_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")


@pytest.mark.parametrize(
    ("seconds", "call", "cause"),
    [
        (0.2, (time.sleep, 600), "within 0.2 s"),
        (60, (os._exit, 3), "damaged"),
        (60, (int, "x"), r"damaged or encrypted \(ValueError\)"),
        pytest.param(60, (bytearray, 2 * MAX_MEMORY_BYTES), "1 GB of memory", marks=ONLY_LINUX),
    ],
)
def test_a_failure_is_named_and_the_next_page_is_read(seconds, call, cause):
    with pytest.raises(ServiceError, match=cause):
        in_worker(seconds, *call)
    assert in_worker(60, abs, -3) == 3


def test_each_thread_gets_its_own_answer():
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(lambda n: in_worker(60, abs, -n), range(200))) == list(range(200))


def test_a_script_is_not_run_again_and_nothing_is_imported_from_the_current_folder(home):
    (home / "trafilatura.py").write_text("raise SystemExit")
    script = """
import sys
from llmforecast.readers.read import read_document
print(read_document(b"<p>Held.</p>", "text/html", 60).text, "trafilatura" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=home)
    assert (done.stdout, done.stderr) == ("Held. False\n", "")
