"""A job, whether it is done, which saved run it goes on with, and under which settings."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from llmforecast.agent.services import AUTO_FIRST, AUTO_LATER, Members, Services
from llmforecast.common.errors import ConfigError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import digest, normalised, slug
from llmforecast.core.question import Question
from llmforecast.core.run import Run, RunHead
from llmforecast.net.services import without_secrets
from llmforecast.settings.config import Config, ModelConfig
from llmforecast.settings.defaults import displaced, refuse_saved_runs, refuse_server
from llmforecast.settings.env import ENVIRONMENT, Origin, key_variable, look_up
from llmforecast.spending import JobStatus
from llmforecast.store.runs import RunStore, has_journal, load_run

NO_PART_OF_KEY = {"trials", "markets", "prompts_dir", "lessons_file", "token_price"}
_ONLY_IF_SET = (
    "prompts",
    "allow_private_queries",
    "ensemble",
    "escalate",
    "supervise",
    "tools",
    "small_model",
    "prior",
    "lessons",
)
_GIVEN_AGAIN = ("base_url", "token_price", "prompts")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")  # nobody who only supplies files can listen there
_MORE_MODELS = {"ensemble", "escalate"}
_OF_THE_MODEL = {each.name for each in fields(ModelConfig)} - {"timeout"} | _MORE_MODELS
_OF_THE_SOURCES = {"search", "tools", "library", "series", "markets", "allow_private_queries"}
_LEARNED_LATER = {"outcome": True, "resolved_on": True, "market_price": True, "book": True}
_AGAIN = "forecast and paid for again, since {}"
_KEPT = "kept as done, though {}. A new `label` forecasts afresh"
_MORE = "given more trials, since `trials` was {} and is now {}"


def changes(run: RunHead, services: Services) -> dict[str, str]:
    """Each setting but `trials` that differs from a run's, with the difference in words."""
    then, now = dict(run.settings), services.describe()
    # A server that has yet to say which model it runs has the name "".
    names = [name for name in (*now, *_ONLY_IF_SET) if now.get(name) not in (then.get(name), "")]
    words = {name: f"`{name}` was {_shown(then, name)} and is now {_shown(now, name)}" for name in names}
    words |= {"prompts": "the prompts differ", "lessons": "the lessons differ"}
    return {name: words[name] for name in names if name not in NO_PART_OF_KEY}


def _shown(settings: dict[str, Any], name: str) -> object:
    return "not set" if settings.get(name) is None else settings[name]


def chosen_changes(run: RunHead, services: Services) -> dict[str, str]:
    """The changes in what the user chose, then or now. The others are defaults that have moved."""
    chosen = set(run.chosen) | services.config.chosen
    return {name: words for name, words in changes(run, services).items() if name in chosen}


def config_to_resume(run: RunHead, present: Config, *, is_trusted: bool) -> Config:
    """The settings that go on with an unfinished run: all that it has used so far.

    A run that `is_trusted` lies in the user's own home, so a key may go to the server that it names.
    """
    values = _saved(run, present) | {name: run.settings.get(name) for name in ("trials", "series")}
    values |= {name: value for name, value in present.typed.items() if name in _GIVEN_AGAIN}
    values |= {"timeout": present.timeout, "trials": present.typed.get("trials") or values["trials"]}
    if not run.settings.get("library"):
        values["library"] = False
    return _checked(values, run, present, is_trusted)


def config_to_update(last: RunHead, present: Config, *, is_trusted: bool) -> Config:
    """The settings of a question's next run. Whatever this call names comes first.

    Then the model and the sources are those of its `last` run, whatever today's defaults are. Any other setting
    is today's default if the user has set one, and else the last run's.
    """
    saved, today, named = _saved(last, present), present.values(), present.explicit
    if not saved.get("provider") and not saved.get("ensemble"):  # the run was written by hand
        return present
    has_list_price = "token_price" not in saved and last.usage.cost_usd is not None
    if has_list_price and not named.keys() & {"provider", "model", "base_url", *_MORE_MODELS}:
        named = _without(named, {"token_price"})  # which is meant for the questions whose model has none
    kept = _OF_THE_MODEL | _OF_THE_SOURCES
    layers = (
        _without(saved, kept),
        _without(today, kept),
        _only(saved, _OF_THE_SOURCES) | _model_to_update(last, saved, present),
        named,
    )
    values: dict[str, Any] = {}
    for layer in layers:
        values = _without(values, displaced(layer, values)) | layer
    return _checked(values, last, present, is_trusted)


def _model_to_update(last: RunHead, saved: dict[str, Any], present: Config) -> dict[str, Any]:
    """The model's settings, before those that the call names are laid over them."""
    named, today = present.explicit, _only(present.values(), _OF_THE_MODEL)
    if _outgrows_embedded_model(last, present):
        return today
    if "ensemble" in saved and "model" in named and not named.keys() & {"provider", "base_url"}:
        provider = last.settings.get("provider")  # the first member's
        return {"provider": provider} | (_only(saved, {"base_url"}) if provider == "compatible" else {})
    if "provider" in displaced(named, saved) or not isinstance(named.get("provider", ""), str):
        return _without(today, _MORE_MODELS)  # only the vendor that is named may see its notes
    return _only(saved, _OF_THE_MODEL)


def _only(values: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _without(values: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return _only(values, values.keys() - names)


def _outgrows_embedded_model(last: RunHead, present: Config) -> bool:
    """Whether the embedded model made a run from nothing private, and a larger model is now the default."""
    if last.settings.get("provider") == "local" and last.small_model:
        with suppress(ConfigError):  # there is no key
            return not Members(present).has_small and not is_private(last)
    return False


def is_private(run: RunHead) -> bool:
    """Whether a run could search the user's documents, or drew on any other private source."""
    return "folder:" in str(run.settings.get("search")) or load_run(run).drew_on_private_sources


def _saved(run: RunHead, present: Config) -> dict[str, Any]:
    """What the user chose for a run, with its model and its sources.

    No run can hold an object or a server's password, so those of the `present` settings stand in for their names.
    """
    names = {*run.chosen, "provider", "model", "search"}
    if run.settings.get("ensemble"):
        names -= {"provider", "model"}
    values = {name: run.settings.get(name) for name in names}
    values |= {"prompts": run.settings.get("prompts_dir"), "lessons": run.settings.get("lessons_file")}
    for name, value in present.values().items():
        parts = value if isinstance(value, list | tuple) else [value]
        is_object = values.get(name) and not all(isinstance(p, str | int | float | Path) for p in parts)
        if is_object or (name == "base_url" and without_secrets(value.rstrip("/")) == values.get(name)):
            values[name] = value
    return {name: value for name, value in values.items() if value is not None}


def _checked(values: dict[str, Any], run: RunHead, present: Config, is_trusted: bool) -> Config:
    """The settings, with the origin of each that a local file gave. A run that is not trusted counts as such a file."""
    config, today, own = Config.of(**values), present.values(), Origin(str(run.path), local=True)
    local = {
        name: each
        for name, each in present.inherited.items()
        if each.local and values.get(name) == today[name]
    }
    if config.base_url not in (None, present.base_url) and not is_trusted:
        key = look_up(key_variable(str(config.provider or "compatible")))
        is_saved_key = key and key[1] is not ENVIRONMENT and not key[1].local
        if is_saved_key or urlsplit(config.base_url).hostname not in _LOOPBACK:
            local["base_url"] = own
    if "base_url" in local:
        refuse_server(values, local["base_url"])
    config = replace(config, inherited=local)
    refuse_saved_runs(config, [run.path])
    return config


@dataclass(frozen=True, slots=True)
class Job:
    """A question to forecast. Unless it names its run, that is found by the question, the label and the settings."""

    question: Question
    key: str | None = None  # stands for the question, where its wording or prior may change between attempts
    label: str = ""  # another label makes another run
    config: Config | None = None  # its own settings, in place of the command's
    unfinished: RunHead | None = None  # the run to go on with, if its settings are the same
    run_id: str | None = None  # the id of the run to make
    prepare: Callable[[Run], None] | None = None  # fills in a new run
    least_trials: int | None = None  # for an estimate, where it may need fewer than usual
    status: JobStatus | None = None  # what it counts as, where there is nothing to do
    skipped: str = ""  # why it cannot be forecast, if its status is `failed`
    not_before: datetime | None = None  # a run from before this is too old to serve
    recurs: bool = False  # its question is asked again on purpose
    last_call: datetime | None = None  # when it is cut short, if it has an answer by then
    deadline: datetime | None = None  # when it is given up

    @property
    def names_its_run(self) -> bool:
        return bool(self.run_id or self.unfinished)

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


def is_finished(run: RunHead, trials: int | str | None = None, *, brief: bool = True) -> bool:
    """Whether a run needs no more work. `trials` is the number that is asked for now, if any."""
    wanted = AUTO_FIRST + AUTO_LATER if trials == "auto" else int(trials or 0)
    enough = trials == run.settings.get("trials") or run.info.n_answers >= wanted
    return enough and run.status == "complete" and (run.has_briefing or not brief) and not has_journal(run)


class SavedRuns:
    """The runs of a folder as they are now, to look jobs up in."""

    def __init__(self, store: RunStore, services: Services, *, brief: bool = True) -> None:
        self._services, self._brief = services, brief
        found = store.query(quiet=True)
        self._now, self.runs = services.describe(), found.runs
        self._by_key = grouped(self.runs, lambda run: run.resume_key)
        self._by_text = grouped(self.runs, lambda run: normalised(run.question))
        # A file that cannot be read may be a job's run, if it is named after its question.
        names = filter(None, (re.fullmatch(r"\w+-(.+)-(\w+)\.json", name) for name in found.unreadable))
        self._damaged = {name[1]: name[2] for name in names}

    def _with_due_date(self, job: Job) -> list[RunHead]:
        """The runs of a row from when its date of resolution was ahead, and so stood for its close."""
        question = job.question
        if question.closes_at or (day := question.resolved_on) is None:
            return []
        closes = {run.closes_at for run in self._by_text.get(normalised(question.text), ()) if run.closes_at}
        for close in sorted(closes, key=lambda close: abs(close.date() - day)):
            then_job = replace(job, question=question.model_copy(update={"closes_at": close}))
            if then := [run for run in self._by_key.get(then_job.resume_key, ()) if run.date <= day]:
                return then
        return []

    def find(self, job: Job) -> Match:
        asked, now, chosen = job.asked, self._now, self._services.config.chosen
        earlier = self._by_key.get(job.resume_key) or self._with_due_date(job)
        stale = sorted(run.id for run in earlier if job.not_before and run.created_at < job.not_before)
        earlier, reasons = [run for run in reversed(earlier) if run.id not in stale], []
        compared = [(run, changes(run, self._services)) for run in earlier]
        for run, moved in sorted(compared, key=lambda pair: (len(pair[1]), -pair[0].info.n_answers)):
            ever_chosen = chosen | set(run.chosen)
            trials = now["trials"] if "trials" in ever_chosen else None
            finished = is_finished(run, trials, brief=self._brief)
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
        same_text = {r.id for r in self._by_text.get(normalised(job.question.text), ()) if r.info.n_answers}
        if same_text and not job.recurs:
            reasons.append("the label, prior or fine print differs from every saved batch run")
        mine = {name: now[name] for name in (chosen | {"provider", "model"}) & now.keys() - NO_PART_OF_KEY}
        run_id = self._damaged.get(slug(job.question.text) or "question") or digest([asked, mine, *stale])
        passed_over = frozenset(same_text | {run.id for run in earlier})
        return Match(run_id, notice=_AGAIN.format(reasons[0]) if reasons else None, passed_over=passed_over)
