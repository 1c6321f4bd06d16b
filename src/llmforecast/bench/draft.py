"""A submission in the making. It is complete from the start, and its numbers are replaced as better ones come."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import NamedTuple

from llmforecast.bench.submission import Submission, SubmissionRow, joint, parts_of, rows_of
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, one_line, percent
from llmforecast.core.probability import with_price
from llmforecast.core.run import Run
from llmforecast.library.outside_view import Estimate, Origin
from llmforecast.sources.forecastbench import Item, Key, QuestionSet
from llmforecast.store.files import to_json
from llmforecast.store.outputs import write_output

Estimates = Mapping[date | None, Estimate]
"""By resolution date, which is None for a market."""
# A submission has no field of ours, so a row that is read back tells its origin by how its reasoning opens.
OPENINGS: dict[Origin, str] = {
    "agent": "Agent (",
    "price": "The market's price at ",
    "result": "The market's final result at ",
    "series": "The series' ",
}
_PRODUCT = "The product of two parts, taken as independent. First: "


class Entrant(NamedTuple):
    organization: str
    model: str
    model_organization: str


def single_questions(questions: QuestionSet) -> dict[Key, Item]:
    """Every question that is no pair, and the parts of those that are, each with all the dates asked of it."""
    singles: dict[Key, Item] = {}
    for item in questions.questions:
        for part in parts_of(item):
            known = singles.get(part.key, part)
            dates = tuple(sorted({*known.resolution_dates, *item.resolution_dates}))
            if not (dates or part.is_market):
                raise InputError(f"Question {part.id} of {part.source} has no resolution dates.")
            singles[part.key] = known.model_copy(update={"resolution_dates": dates})
    if not singles:
        raise InputError("The question set holds no question.")
    return singles


class SubmissionDraft:
    """A submission's numbers. `outside` must hold every single question. `fetched_before` outranks it, `agent` both."""

    def __init__(
        self, questions: QuestionSet, entrant: Entrant, path: Path, *, overwrite: bool = False
    ) -> None:
        self.questions, self.entrant, self.path, self._overwrite = questions, entrant, path, overwrite
        self.singles = single_questions(questions)
        self._set_name = questions.question_set or f"{questions.forecast_due_date}-llm.json"
        self.outside: dict[Key, Estimates] = {}
        self.fetched_before: dict[Key, Estimates] = {}
        self.agent: dict[Key, Estimates] = {}

    def add_run(self, key: Key, run: Run, price: float | None = None) -> None:
        """Use a run's numbers, if it has any. A market's is averaged with `price`, unless a fit moved it."""
        found: dict[date | None, Estimate] = {}
        days: list[date | None] = [date.fromisoformat(target.id) for target in run.targets] or [None]
        for day, claim in zip(days, run.claims, strict=True):
            if claim.probability is None:
                return
            calibrated = claim.calibrated_probability
            how = [count(len(run.pooled), "trial"), f"run {run.id}"]
            how += [] if calibrated is None else [f"calibrated from {percent(claim.probability)}"]
            how += [] if claim.prior is None else [f"prior {percent(claim.prior)}"]
            probability = with_price(claim.probability, calibrated, price)
            if price is not None and calibrated in (None, claim.probability):
                how += [
                    f"mean in log-odds of its {percent(claim.probability)} and the price {percent(price)}"
                ]
            thought = one_line(run.pooled[0].steps[-1].belief.update_reasoning, 300)
            reason = f"{OPENINGS['agent']}{run.model}; {', '.join(how)}). {thought}".strip()
            found[day] = Estimate(probability, reason, "agent")
        self.agent[key] = found

    def price(self, key: Key, seen: float | None = None) -> float | None:
        """A market's freshest price: a fetched one, else the one that a run has `seen`, else the frozen one."""
        if not self.singles[key].is_market:
            return None
        estimate = self._without_agent(key, None)
        if estimate.origin in ("price", "result"):
            return estimate.probability
        frozen = self.singles[key].price
        return frozen if frozen is None or seen is None else seen

    def is_settled(self, key: Key) -> bool:
        """Whether it is a market whose final result has been fetched."""
        return self.singles[key].is_market and self._without_agent(key, None).origin == "result"

    def in_file(self, *origins: Origin) -> dict[Key, Estimates]:
        """The numbers that an earlier attempt at this round left in the file, from these origins."""
        try:
            earlier = Submission.model_validate_json(self.path.read_bytes())
        except (OSError, ValueError):
            return {}
        found: dict[Key, dict[date | None, Estimate]] = {}
        for row in earlier.forecasts if earlier.question_set == self._set_name else ():
            key, reason = (row.source, row.id), row.reasoning or ""
            for origin in origins if key in self.singles else ():
                if reason.startswith(OPENINGS[origin]):
                    found.setdefault(key, {})[row.resolution_date] = Estimate(row.forecast, reason, origin)
        return dict(found.items())

    def forecasts(self) -> list[SubmissionRow]:
        """A row for each question, date and direction. A question that the set repeats is answered once."""
        rows = (row for item in self.questions.questions for row in self._rows(item))
        return list({(row.source, row.id, row.resolution_date, row.direction): row for row in rows}.values())

    def write(self) -> None:
        """Save the submission. `direction` is written only for a round that has pairs."""
        rows = self.forecasts()
        submission = Submission(**self.entrant._asdict(), question_set=self._set_name, forecasts=rows)
        exclude = None if any(row.direction for row in rows) else {"forecasts": {"__all__": {"direction"}}}
        write_output(self.path, to_json(submission.model_dump(mode="json", exclude=exclude)), self._overwrite)

    def _estimate(self, key: Key, day: date | None) -> Estimate:
        by_agent = None if self.is_settled(key) else self.agent.get(key, {}).get(day)
        return by_agent or self._without_agent(key, day)

    def _without_agent(self, key: Key, day: date | None) -> Estimate:
        return self.fetched_before.get(key, {}).get(day) or self.outside[key][day]

    def _rows(self, item: Item) -> Iterator[SubmissionRow]:
        for _, _, day, direction in rows_of(item, self.singles[parts_of(item)[0].key].resolution_dates):
            parts = [self._estimate(part.key, day) for part in parts_of(item)]
            reason = " Second: ".join(part.reason for part in parts)
            yield SubmissionRow(
                id=item.id,
                source=item.source,
                forecast=round(joint((part.probability for part in parts), direction), 6),
                resolution_date=day,
                reasoning=_PRODUCT + reason if direction else reason,
                direction=direction,
            )
