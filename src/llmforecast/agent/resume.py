"""Which saved run a job goes on with: one of the same question, label and chosen settings."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from llmforecast.agent.members import AUTO_FIRST, AUTO_LATER
from llmforecast.agent.services import Services
from llmforecast.common.errors import InputError
from llmforecast.common.text import digest, slug
from llmforecast.core.question import Question, normalised
from llmforecast.core.records import RunHead
from llmforecast.net.services import without_secrets
from llmforecast.providers.prompts import prompts_hash
from llmforecast.settings.config import Config
from llmforecast.store.runs import RunStore

_LEARNED_LATER = {"outcome": True, "resolved_on": True, "market_price": True, "book": True}
_NO_PART_OF_KEY = {"trials", "prompts_dir", "token_price"}
_ONLY_IF_SET = (
    "prompts",
    "allow_private_queries",
    "ensemble",
    "escalate",
    "supervise",
    "tools",
    "small_model",
)
_GIVEN_AGAIN = ("base_url", "token_price", "prompts")
_AGAIN = "forecast and paid for again, since {}"
_KEPT = "kept as done, though {}. A new `label` forecasts afresh"
_MORE = "given more trials, since `trials` was {} and is now {}"

# Format 1 did not record what the user chose, so whatever differs from its release's defaults was chosen.
_PER_PROVIDER = ("model", "summarizer_model", "thinking", "max_output_tokens", "context_tokens", "max_steps")
_FORMAT_1_PROVIDERS: dict[str, tuple[Any, ...]] = {
    "gemini": ("gemini-helium", "gemini-3.5-flash-lite", "high", 32_768, 1_048_576, 14),
    "deepseek": ("deepseek-flash", "deepseek-flash", "high", 65_536, 1_000_000, 24),
    "openai": ("gpt-6.1-terra", "gpt-6-luna", None, 32_768, 1_050_000, 14),
    "openrouter": ("google/gemini-3.8-flash", "google/gemini-3.5-flash-lite", None, 16_384, 128_000, 14),
    "compatible": (None, None, None, 4096, 32_768, 14),
    "local": (None, None, None, 1024, 8192, 3),
}
_FORMAT_1_SHARED = {"base_url": None, "temperature": 1, "max_repairs": 2, "clamp": 0.05, "mode": "agentic"}
_FORMAT_1_SHARED |= {"leak_screen": True, "keep_evidence": False}


@dataclass(frozen=True, slots=True)
class Job:
    """A question of a batch. A different `label` makes a new run of it.

    `key` stands for the question where its wording or prior may change from one attempt to the next.
    """

    question: Question
    key: str | None = None
    label: str = ""

    @property
    def asked(self) -> list[object]:
        left_out: dict[str, Any] = {**_LEARNED_LATER, "targets": {"__all__": _LEARNED_LATER}}
        question = self.key or self.question.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
        return [question, self.label]

    @property
    def resume_key(self) -> str:
        """Stored runs are found by it, so what it gives for a job must never change."""
        return digest(self.asked)


@dataclass(frozen=True)
class Match:
    """A job's run, if it has one, and whether that is finished. `notice` is what the user should know first."""

    run_id: str
    run: RunHead | None = None
    finished: bool = False
    notice: str | None = None
    other_model: str | None = None  # how the model of a run that is kept differs from today's
    passed_over: frozenset[str] = frozenset()  # the ids of the runs that the notice speaks of


@cache
def _format_1_hash(*own: tuple[str, str]) -> str:
    """The `prompt_hash` that format 1 recorded for these files of the user's, among its release's prompts."""
    packaged = json.loads(Path(__file__).with_name("format_1_prompts.json").read_bytes())
    return prompts_hash(packaged | dict(own))


def chosen_for(run: RunHead) -> set[str]:
    """The names of the settings that the user chose for a run."""
    if run.chosen is not None:
        return set(run.chosen)
    settings, provider = run.settings, str(run.settings.get("provider"))
    defaults = dict(zip(_PER_PROVIDER, _FORMAT_1_PROVIDERS.get(provider, [...] * 6), strict=True))
    defaults |= _FORMAT_1_SHARED | {"max_results": 4 if provider == "local" else 10}
    if defaults["model"] is None:  # the server, or a fallback, names it
        del defaults["model"]
        defaults["summarizer_model"] = settings.get("model")
    chosen = {name for name, default in defaults.items() if settings.get(name) != default}
    chosen |= {"search"} if settings.get("search") not in ("brave", "tavily") else set()
    chosen |= {"provider"} if provider not in _FORMAT_1_PROVIDERS else set()
    return chosen | ({"prompts"} if run.prompt_hash != _format_1_hash() else set())


def config_of(run: RunHead, present: Config, trials: object = None) -> Config:
    """The settings that go on with a run: its choices, and the model and tools that it has used so far.

    Of the `present` settings, objects and the server stand in for their namesakes, as no run can hold those.
    """
    names = chosen_for(run) | {"provider", "model", "search", "trials", "series"}
    names -= {"provider", "model"} if run.settings.get("ensemble") else set()
    values = {name: run.settings.get(name) for name in names} | {"prompts": run.settings.get("prompts_dir")}
    values |= {} if run.settings.get("library") else {"library": False}
    for name in present.chosen:
        value = getattr(present, name)
        parts = value if isinstance(value, list | tuple) else [value]
        is_object = values.get(name) and not all(isinstance(p, str | int | float | Path) for p in parts)
        is_same_server = name == "base_url" and without_secrets(value.rstrip("/")) == values.get(name)
        if (
            name == "timeout"
            or is_object
            or is_same_server
            or (name in _GIVEN_AGAIN and name in present.typed)
        ):
            values[name] = value
    return Config.of(**values | ({"trials": trials} if trials else {}))


def changes(run: RunHead, services: Services) -> dict[str, str]:
    """Each setting but `trials` that differs from a run's, with the difference in words."""
    then, now = dict(run.settings), services.describe()
    if run.chosen is None:
        same = run.prompt_hash == _format_1_hash(*services.prompts.own.items())
        then["prompts"] = now.get("prompts") if same else run.prompt_hash
    # A server that has yet to say which model it runs has the name "".
    names = [name for name in (*now, *_ONLY_IF_SET) if now.get(name) not in (then.get(name), "")]
    words = {name: f"`{name}` was {then.get(name)} and is now {now.get(name)}" for name in names}
    words |= {"prompts": "the prompts differ"}
    return {name: words[name] for name in names if name not in _NO_PART_OF_KEY}


def chosen_changes(run: RunHead, services: Services) -> dict[str, str]:
    """The changes in what the user chose, then or now. The others are defaults that have moved."""
    chosen = chosen_for(run) | services.config.chosen
    return {name: words for name, words in changes(run, services).items() if name in chosen}


def check_same_settings(run: RunHead, services: Services) -> None:
    """Refuse to go on with a run in another way than it began, and record its number of trials."""
    if changed := chosen_changes(run, services):
        raise InputError(
            f"Run {run.id} cannot go on, since {next(iter(changed.values()))}: give its `prompts` or `base_url` again."
        )
    if run.chosen is not None:  # the id of a batch's run in format 1 follows from its settings
        run.settings["trials"] = services.trials


def is_finished(run: RunHead, store: RunStore, trials: int | str | None, *, brief: bool) -> bool:
    """Whether a run needs no more work. `trials` is the number asked for now, if any."""
    wanted = AUTO_FIRST + AUTO_LATER if trials == "auto" else int(trials or 0)
    enough = trials == run.settings.get("trials") or run.info.n_answers >= wanted
    whole = run.status == "complete" and (run.info.briefed or not brief)
    return whole and enough and not store.journal_of(run.id).exists()


class SavedRuns:
    """The runs of a folder as they are now, to look jobs up in."""

    def __init__(self, store: RunStore, services: Services, *, brief: bool = True) -> None:
        self._store, self._services, self._brief = store, services, brief
        found = store.query(quiet=True)
        self._now, self.runs = services.describe(), found.runs
        self._by_key: dict[str | None, list[RunHead]] = defaultdict(list)
        self._by_text: dict[str, set[str]] = defaultdict(set)
        self._closes: dict[str, set[datetime]] = defaultdict(set)
        for run in self.runs:
            self._closes[run.question] |= {run.closes_at} if run.closes_at else set()
            self._by_key[run.resume_key].append(run)
            self._by_text[normalised(run.question)] |= {run.id} if run.info.n_answers else set()
        # A file that cannot be read may be a job's run, if it is named after its question.
        names = filter(None, (re.fullmatch(r"\w+-(.+)-(\w+)\.json", name) for name in found.unreadable))
        self._damaged = {name[1]: name[2] for name in names}
        self._format_1 = {run.id: run for run in self._by_key[None] if run.chosen is None}
        recipes = ([run.settings, run.prompt_hash] for run in self._format_1.values())
        self._recipes = list({repr(recipe): recipe for recipe in recipes}.values())

    def _with_due_date(self, job: Job) -> list[RunHead]:
        """The runs of a row from when its date of resolution was ahead, and so stood for its close."""
        question = job.question
        if question.closes_at:  # format 1 kept that date as `resolved_on`
            then = self._of_format_1(replace(job, question=question.model_copy(update={"closes_at": None})))
            return [run for run in then if run.resolved_on == question.closes_at.date()]
        if (day := question.resolved_on) is None:
            return []
        for close in sorted(self._closes.get(question.text, ()), key=lambda close: abs(close.date() - day)):
            then_job = replace(job, question=question.model_copy(update={"closes_at": close}))
            if then := [run for run in self._by_key.get(then_job.resume_key, ()) if run.date <= day]:
                return then
        return []

    def _of_format_1(self, job: Job) -> list[RunHead]:
        ids = [digest([*job.asked, *recipe]) for recipe in self._recipes]  # how it made a batch's ids
        return list(filter(None, map(self._format_1.get, ids)))

    def find(self, job: Job) -> Match:
        asked, now, chosen = job.asked, self._now, self._services.config.chosen
        earlier = [*self._by_key.get(job.resume_key, ()), *self._of_format_1(job)] or self._with_due_date(job)
        reasons = []
        compared = [(run, changes(run, self._services)) for run in earlier]
        for run, moved in sorted(compared, key=lambda pair: (len(pair[1]), -pair[0].info.n_answers)):
            ever_chosen = chosen | chosen_for(run)
            trials = now["trials"] if "trials" in ever_chosen else None
            finished = is_finished(run, self._store, trials, brief=self._brief)
            by_choice = [words for name, words in moved.items() if name in ever_chosen]
            # Finished work outlasts a new default, unless it is a small model's. No run is made by two models.
            other_model = [moved[name] for name in ("models", "model", "provider") if name in moved]
            if why := by_choice or ([] if finished and not run.small_model else other_model):
                reasons.append(" and ".join(why[:3]))
            elif finished:
                other = other_model[0] if other_model else None
                return Match(run.id, run, True, other and _KEPT.format(other), other)
            else:
                more = run.status == "complete" and trials not in (None, before := run.settings.get("trials"))
                return Match(run.id, run, False, _MORE.format(before, trials) if more else None)
        same_text = self._by_text.get(normalised(job.question.text), set())
        reasons += (
            ["no batch has asked it with this label, prior, fine print and other details"]
            if same_text
            else []
        )
        mine = {name: now[name] for name in (chosen | {"provider", "model"}) & now.keys() - _NO_PART_OF_KEY}
        run_id = self._damaged.get(slug(job.question.text) or "question") or digest([asked, mine])
        passed_over = frozenset(same_text | {run.id for run in earlier})
        return Match(run_id, notice=_AGAIN.format(reasons[0]) if reasons else None, passed_over=passed_over)
