"""After a change to the packaged problems: `python -m tests.selfcast.write_digests`."""

import runpy
from pathlib import Path

from llmforecast.selfcast.problem_set import BY_DIFFICULTY, DIGESTS
from llmforecast.selfcast.programming import output_digest
from llmforecast.store.files import to_json, write_atomically

SPECS = [spec for specs in BY_DIFFICULTY.values() for spec in specs]


def solution_of(spec):
    return Path(__file__).with_name("solutions") / f"{spec.id.replace('-', '_')}.py"


def reference(spec):
    return runpy.run_path(str(solution_of(spec)))["solve"]


if __name__ == "__main__":
    digests = {
        spec.id: [output_digest(reference(spec)(make()).encode()) for make in spec.inputs()] for spec in SPECS
    }
    write_atomically(DIGESTS, to_json({"digests": digests}))
