"""The packaged problems. Large inputs are made from seeds, and only digests of the outputs are stored."""

from pathlib import Path

from pydantic import BaseModel

from llmforecast.selfcast.problem_set import easy, hard, medium, very_hard
from llmforecast.store.files import read_versioned

SPECS = (*easy.SPECS, *medium.SPECS, *hard.SPECS, *very_hard.SPECS)
DIGESTS = Path(__file__).with_name("digests.json")


class Digests(BaseModel):
    format: int = 1
    digests: dict[str, list[str]]


def read_digests() -> dict[str, list[str]]:
    return read_versioned(DIGESTS, Digests, 1).digests
