import asyncio
import subprocess
import sys
from types import SimpleNamespace

import pytest

from llmforecast.settings.config import Limits
from llmforecast.spending import Meter, WorkPool
from llmforecast.store.files import LOCKS
from llmforecast.store.runs import RunStore


def test_time_left_allows_for_jobs_that_run_side_by_side(monkeypatch):
    now, left = [0.0], []
    monkeypatch.setattr("llmforecast.spending.time", SimpleNamespace(monotonic=lambda: now[0]))
    runner = WorkPool(Limits(concurrency=10), on_progress=lambda progress: left.append(progress.seconds_left))

    async def work(rank, _):
        async with runner.scheduler.slot(rank, Meter(runner.budget)):
            await asyncio.sleep(0)
            now[0] = 60.0
        return "done"

    asyncio.run(runner.run(range(21), work))
    assert left[:2] == [None, 120]


def test_a_stretch_of_reused_jobs_can_be_interrupted():
    seen = []

    async def work(rank, _):
        seen.append(rank)
        return "reused"

    async def interrupt():
        task = asyncio.create_task(WorkPool(Limits()).run(range(1000), work))
        while not seen:
            await asyncio.sleep(0)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(interrupt())
    assert len(seen) < 100


def test_another_process_run_is_found_where_lock_files_vanish_on_release(tmp_path):
    mine, theirs, path = RunStore(tmp_path), RunStore(tmp_path), tmp_path / "20270101T000000Z-q-abc.json"
    assert mine.path_of("abc") is None
    with theirs.claim("abc"):
        path.write_text("{}")
    (tmp_path / LOCKS / "abc.lock").unlink(missing_ok=True)
    with mine.claim("abc") as found:
        assert found == path


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_a_batch_lifts_a_low_limit_on_open_files():
    script = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 500))
from llmforecast.cli.output import open_client, run_with_progress
assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 64
async def open_many():
    print(len([os.dup(1) for _ in range(400)]))
run_with_progress(open_client(), open_many())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"400"
