"""How `update --dry-run` scales when every row has a new id, and as many other questions are known."""

import json
import os

from benchmarks.batch_command import batch_of, compiled, load, verdict
from benchmarks.loopback import Script
from benchmarks.run_index import fill, seconds

SIZES, MAX_RATIO = (300, 3000), 15


def main() -> None:
    os.environ["DEEPSEEK_API_KEY"] = "loopback-key"  # a dry run makes no call
    with compiled(["deepseek"]), batch_of(1, Script(0, 1), provider="deepseek", search="none") as batch:
        batch.run()
        (path,) = batch.home.glob("runs/*.json")
        template, took = json.loads(path.read_bytes()), []
        path.unlink()
        for size in SIZES:
            fill(batch, template | {"watched": {"asked_as": "old", "id": "old", "file": "old"}}, 0, size)
            rows = "".join(f"new-{n},Will harbour {n} open?\n" for n in range(size))
            (batch.home / "watch.csv").write_text(f"id,question\n{rows}")
            command = "update", "watch.csv", "--dry-run", "--search", "none"
            took.append(min(seconds(batch.home, *command) for _ in range(3)))
            print(f"{size:,} new ids against {size:,} questions: {took[-1]:.2f} s ({load()})")
        ratio = took[1] / took[0]
        print(f"{ratio:.1f} times as long, target at most {MAX_RATIO}: {verdict(ratio <= MAX_RATIO)}")


if __name__ == "__main__":
    main()
