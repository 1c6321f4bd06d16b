"""The kinds that are answered with probabilities: yes or no, exclusive options, dates, and ladders."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import accumulate
from statistics import fmean
from typing import Any

from llmforecast.common import clock
from llmforecast.common.dates import parse_day
from llmforecast.common.errors import ReplyError
from llmforecast.common.fields import OutcomeValue
from llmforecast.common.grouping import grouped
from llmforecast.common.replies import PROBABILITY, Schema
from llmforecast.common.text import normalised, percent
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.claims import Claim, FinalAnswer, Target, label_of
from llmforecast.core.distribution import Distribution
from llmforecast.core.kinds.base import FLOOR, Answered, Asked, Kind, WithTrials, chance_words, columns
from llmforecast.core.probability import clip, without_veto
from llmforecast.core.quantity import NEVER

PRIOR_SLACK = 0.1  # prices seldom sum to exactly 1
_SMALL_SLIP = (0.8, 1.25)  # sums that scale each option by at most a quarter
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_SMALL_FALL, _SMALL_HALVING = 0.1, 0.02


class YesNo(Kind):
    """One probability, held to a range that widens to take in a more extreme prior."""

    name = base = "yes_no"
    instructions = briefing_note = ""
    evidence_subject = " YES"
    hints = {"probability": "<the probability of YES, from 0 to 1 and never a percentage>"}
    partial, title = "answer_yes_no.html", "Yes or no"
    evidence_names_targets = False

    def schema(self, question: Asked) -> dict[str, Schema]:
        return {"probability": PROBABILITY}

    def check_reply(self, belief: Belief, question: Asked) -> None:
        if belief.probability is None:
            raise ReplyError("probability is missing")

    def bounds(self, question: Asked, clamp: float) -> tuple[float, float]:
        prior = 0.5 if question.prior is None else question.prior
        return min(clamp, prior), max(1 - clamp, prior)

    def constrain(self, belief: Belief, question: Asked, clamp: float) -> list[str]:
        (stated,) = belief.numbers
        held = belief.probability = clip(stated, *self.bounds(question, clamp))
        return [] if held == stated else [f"The probability {stated:g} was held to {held:g}."]

    def aggregate(self, run: WithTrials) -> None:
        super().aggregate(run)
        run.stated_probability = self.stated([trial.said for trial in run.pooled], run.probability)

    def stated(self, said: Sequence[Answer], answer: float | None) -> float | None:
        """The pool of what the trials said, where the clamp has made the answer another."""
        (pooled,) = self.pool(said)
        return None if percent(pooled) == percent(answer or 0) else pooled

    def final(self, claims: Sequence[Claim]) -> FinalAnswer:
        return FinalAnswer(probability=claims[0].final_probability)

    def claim_words(self, run: WithTrials, claim: Claim, index: int, doubts: Collection[str]) -> str:
        said, suffix = [trial.said.numbers[0] for trial in run.pooled], run.or_beyond
        if suffix:
            who = "trials" if len(said) > 1 else "trial"
            suffix += f"; the {who} said {percent(run.stated_probability or 0)}"
        return chance_words(claim, said, doubts, suffix)


class Options(Kind):
    """Targets of which one comes true, so their probabilities sum to 1."""

    name = base = "options"
    instructions = (
        "Exactly one target will come true. Give one probability per target, summing to 1, and leave some\n"
        "weight for surprises. Your base rate is about the favourite; open each point of evidence with\n"
        'its target, as in "Spain: …".'
    )
    rule = "sum to 1"
    briefing_note = (
        "Both lists are about the likeliest option: name it in their headings, as in **Evidence for Spain**. "
        "A point for a rival belongs in the second."
    )
    evidence_subject = " the option that the point names, or else this forecaster's favourite"
    settling = "At most one option is yes. If one has won, give that one alone."
    caption, noun = "Exactly one option comes true.", "Option"
    title, target_noun, untagged = "Options", "option", "no option named"
    evidence_note = (
        "Each point is tagged with the options that it names. "
        "One that names none is most likely about its trial’s favourite."
    )

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        priors = [target.prior for target in targets]
        total = sum(filter(None, priors))
        if len(priors) < 2:
            raise ValueError("Give at least two options")
        if total - 1 > PRIOR_SLACK or (None not in priors and 1 - total > PRIOR_SLACK):
            raise ValueError(f"The priors of exclusive options should sum to 1, not {total:.3g}")

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        if sum(target.outcome == 1 for target in targets) > 1:
            raise ValueError("two of its exclusive options have the outcome 1")

    def check_reply(self, belief: Belief, question: Asked) -> None:
        super().check_reply(belief, question)
        if not any(belief.probabilities):
            raise ReplyError("probabilities should sum to 1")

    def inconsistency(self, numbers: Sequence[float]) -> str | None:
        total = round(math.fsum(numbers), 9)
        if _SMALL_SLIP[0] <= total <= _SMALL_SLIP[1]:
            return None
        return f"exactly one option comes true, so the probabilities should sum to 1, not {total:.3g}"

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        total = math.fsum(probabilities)
        return [p / total for p in probabilities]

    def pool(self, answers: Sequence[Answer]) -> list[float]:
        """The normalised geometric mean."""
        logs = [[math.log(clip(p)) for p in without_veto(column)] for column in columns(answers)]
        return self.coherent([math.exp(fmean(column)) for column in logs])

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        return {other: 0 for other in range(len(targets)) if other != index and targets[index].outcome == 1}

    def outcomes_named(self, asked: Asked, word: str) -> dict[int, OutcomeValue]:
        """The winner's name."""
        labels = [normalised(target.label) for target in asked.targets]
        return {n: int(label == word) for n, label in enumerate(labels)} if word in labels else {}

    def display_order(self, chances: Sequence[float]) -> list[int]:
        """The likeliest first."""
        return sorted(range(len(chances)), key=lambda n: -chances[n])

    def short_outcome(self, claims: Sequence[Claim]) -> str:
        return super().short_outcome([claim for claim in claims if claim.outcome == 1] or claims)

    def payload(
        self, run: Answered, claims: Sequence[Claim], cdf: Callable[[Distribution], list[float]]
    ) -> dict[str, Any]:
        floor = 1.002 * FLOOR
        spare = [max((claim.final_probability or 0) - floor, 0.0) for claim in claims]
        shares = (round(floor + (1 - floor * len(spare)) * each / sum(spare), 10) for each in spare)
        return {"probability_yes_per_category": dict(zip(map(label_of, claims), shares, strict=True))}


class ByDate(Kind):
    """Targets in the order of their dates, whose probabilities never fall."""

    name = base = "by_date"
    instructions = (
        "Give one probability per target: that the event has happened by the end of that day. They cannot\n"
        "fall from one date to the next. Your base rate and evidence are about the last date."
    )
    rule = "never fall with time"
    briefing_note = "Both lists are about the last date. Say in the bottom line what decides the timing."
    evidence_subject = " its happening by the last date"
    settling = "Each date asks whether it had happened by the end of that day."
    caption, noun, title = "The chance that it has happened by each date.", "Date", "By date"
    evidence_note = "The evidence and the base rates are about the last date, {}."
    evidence_names_targets = False

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        deadlines = list(filter(None, map(_deadline, targets)))
        priors = [target.prior for target in targets if target.prior is not None]
        if deadlines != sorted(deadlines):
            raise ValueError("The dates are out of order: list the targets from the earliest to the latest")
        if priors != sorted(priors):
            raise ValueError(
                "The priors fall from one date to a later one: give them in the order of the dates"
            )

    def inconsistency(self, numbers: Sequence[float]) -> str | None:
        if fall := first_fall(numbers):
            return f"each probability includes the earlier dates, so none can fall, as from {fall[0]:g} to {fall[1]:g}"
        return None

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        return never_falling(probabilities)

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        order, outcome = list(range(len(targets))), targets[index].outcome
        if all(deadlines := list(map(_deadline, targets))):  # a stored run may list them in any order
            order.sort(key=lambda n: str(deadlines[n]))
        place = order.index(index)
        if outcome == 1:
            return dict.fromkeys(order[place + 1 :], 1)
        return dict.fromkeys(order[:place], 0) if outcome == 0 else {}

    def outcomes_named(self, asked: Asked, word: str) -> dict[int, OutcomeValue]:
        """The day on which it happened, or "never"."""
        day, deadlines = self.day_of(word), list(filter(None, map(_deadline, asked.targets)))
        if len(deadlines) < len(asked.targets) or not (day or word == NEVER):
            return {}
        return {n: int(bool(day and day <= deadline.date())) for n, deadline in enumerate(deadlines)}

    def day_of(self, outcome: OutcomeValue) -> date | None:
        with suppress(ValueError):
            return parse_day(outcome) if isinstance(outcome, str) else None
        return None

    def leaders(self, parts: Sequence[str], limit: int) -> Sequence[str]:
        """Dates at even steps, the last among them."""
        return [parts[round((len(parts) - 1) * (1 - n / max(limit - 1, 1)))] for n in reversed(range(limit))]

    def outcome_warning(self, target: Target) -> str | None:
        early = target.outcome == 0 and target.closes_at and target.closes_at.date() > clock.today()
        return "is recorded as no, though that date is still ahead" if early else None


def first_fall(numbers: Sequence[float]) -> tuple[float, float] | None:
    """The ends of the first fall that is too large for a slip."""
    for highest, p in zip(accumulate(numbers, max), numbers, strict=True):
        if round(highest - p, 9) > (_SMALL_FALL if 2 * p >= highest else _SMALL_HALVING):
            return highest, p
    return None


def never_falling(probabilities: Sequence[float]) -> list[float]:
    """The nearest sequence that never falls, by least squares (pool adjacent violators)."""
    blocks: list[list[float]] = []
    for p in probabilities:
        blocks.append([p])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    return [fmean(block) for block in blocks for _ in block]


def _deadline(target: Target) -> datetime | None:
    """A target's close, else the ISO date in its id or label."""
    with suppress(ValueError, IndexError):
        return target.closes_at or clock.end_of(parse_day(_ISO_DAY.findall(f"{target.id} {target.label}")[0]))
    return None


class Ladders(Kind):
    """Among the targets that share a `ladder`, probabilities never fall. Each is still settled by itself."""

    rule = "never fall from one rung of a ladder to the next"
    caption = "Each of these is settled by itself, and a harder date or threshold is never the likelier."

    def __init__(self, targets: Sequence[Target]) -> None:
        rungs = (n for n, target in enumerate(targets) if target.ladder)
        self._ladders = list(grouped(rungs, lambda n: targets[n].ladder).values())
        self.instructions = Kind.instructions + "".join(
            f"\nAmong targets {_numbered(ladder)}, YES for one means YES for the next, so they cannot fall."
            for ladder in self._ladders
        )

    def inconsistency(self, numbers: Sequence[float]) -> str | None:
        for ladder in self._ladders:
            if fall := first_fall([numbers[n] for n in ladder]):
                return (
                    f"each of targets {_numbered(ladder)} implies the next, "
                    f"so none can fall, as from {fall[0]:g} to {fall[1]:g}"
                )
        return None

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        mended = dict(enumerate(probabilities))
        for ladder in self._ladders:
            mended |= zip(ladder, never_falling([probabilities[n] for n in ladder]), strict=True)
        return list(mended.values())


def _numbered(ladder: Sequence[int]) -> str:
    return ", ".join(str(n + 1) for n in ladder)
