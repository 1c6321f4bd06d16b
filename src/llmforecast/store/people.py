"""People's own forecasts of a watch-list's questions. They are kept apart from the runs, so no model sees them."""

import logging
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Probability
from llmforecast.common.text import slug
from llmforecast.store.files import read_versioned, run_lock, to_json, write_atomically

log = logging.getLogger(__name__)

PEOPLE_FORMAT = 1


class PeoplesForecasts(BaseModel):
    """For each person's name, the probability that they gave on each day when it changed."""

    format: int = PEOPLE_FORMAT
    question_id: str
    people: dict[str, dict[Day, Probability]] = {}
    inherited: dict[str, Probability] = {}  # what stood in its row for the question that the row asked before


def people_on(home: Path, question_id: str) -> PeoplesForecasts:
    path = _path(home, question_id)
    new = PeoplesForecasts(question_id=question_id)
    return read_versioned(path, PeoplesForecasts, PEOPLE_FORMAT) if path.exists() else new


def _path(home: Path, question_id: str) -> Path:
    return home / "people" / f"{slug(question_id)}.json"


def record_people(home: Path, question_id: str, said: Mapping[str, float | None], replaces: str = "") -> None:
    """Record these names, and as of today each figure that is not the person's last here or on what this `replaces`."""
    with run_lock(_path(home, question_id)):
        found = people_on(home, question_id)
        before = found.model_copy(deep=True)
        found.inherited |= _last(people_on(home, replaces)) if replaces else {}
        last = _last(found)
        for name, probability in said.items():
            days = found.people.setdefault(name, {})
            if probability is not None and probability != last.get(name):
                days[clock.today()] = probability
        if found != before:
            write_atomically(_path(home, question_id), to_json(found.model_dump(mode="json")))


def _last(found: PeoplesForecasts) -> dict[str, float]:
    return found.inherited | {name: days[max(days)] for name, days in found.people.items() if days}


def load_people(home: Path) -> list[PeoplesForecasts]:
    found = []
    for path in sorted((home / "people").glob("[!.]*.json")):
        try:
            found.append(read_versioned(path, PeoplesForecasts, PEOPLE_FORMAT))
        except InputError as error:
            log.warning("Skipped some people's forecasts. %s", error)
    return found
