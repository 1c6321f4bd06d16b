"""People, the tool and their pool, lined up on the same questions and days."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from llmforecast.common.grouping import grouped
from llmforecast.core.fit import ForecastRow
from llmforecast.core.probability import logit_mean
from llmforecast.store.people import PeoplesForecasts

TOOL, POOL = "llmforecast", "The pool of all"
Timeline = Mapping[date, float]


def lined_up(
    rows: Sequence[ForecastRow], people: Sequence[PeoplesForecasts]
) -> tuple[list[ForecastRow], list[str]]:
    """Rows whose `model` is the forecaster and whose `prior` is the tool's figure, and who is left out.

    Each has a row for every day on which anyone changed their mind, from the day when all had spoken.
    Someone who would cost the others over half of their questions is left out.
    """
    by_question = grouped(
        (row for row in rows if row.date and row.kind == "yes_no"), lambda row: row.question
    )
    said = {
        each.question_id: {
            name: in_time
            for name, days in each.people.items()
            if (in_time := {day: p for day, p in days.items() if day <= _end(by_question[each.question_id])})
        }
        for each in people
        if each.question_id in by_question
    }
    counts = Counter(name for own in said.values() for name in own).most_common()
    names: list[str] = []
    for name, _ in counts:
        if 2 * sum(own.keys() >= {*names, name} for own in said.values()) >= counts[0][1]:
            names.append(name)
    found = [
        row
        for question, own in said.items()
        if names and own.keys() >= set(names)
        for row in _rows(by_question[question], {name: own[name] for name in sorted(names)})
    ]
    return found, [name for name, _ in counts if name not in names]


def _end(rows: Sequence[ForecastRow]) -> date:
    return min(filter(None, (rows[-1].resolved_on, rows[-1].closes_on)), default=date.max)


def _rows(tool: Sequence[ForecastRow], people: Mapping[str, Timeline]) -> Iterator[ForecastRow]:
    ours = {
        row.date or date.min: row.probability if row.calibrated is None else row.calibrated for row in tool
    }
    timelines = {TOOL: ours, **people}
    start = max(map(min, timelines.values()))
    for day in sorted({day for days in timelines.values() for day in days if day >= start}):
        standing = {name: days[max(d for d in days if d <= day)] for name, days in timelines.items()}
        standing[POOL] = logit_mean(list(standing.values()))
        for name, probability in standing.items():
            yield replace(tool[-1], model=name, date=day, probability=probability, prior=standing[TOOL])
