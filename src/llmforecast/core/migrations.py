"""Bringing a stored run to today's format as it is read. No other code knows of an older one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llmforecast.core.belief import Answer
from llmforecast.core.kinds.base import without_headline
from llmforecast.core.kinds.chances import YesNo

RUN_FORMAT = 3
RETIRED_PROMPTS = ("small.md", "stance.md", "stance_system.md", "system_small_quantity.md")
"""A stored run's `prompts` hash covers the user's copies of these, so today's hash must, or it would not match."""
_NEW_IN_FORMAT_2 = (
    *("question_id", "kind", "resume_key", "chosen", "leak_guard", "stated_probability", "outcome_known"),
    *("quantity", "distribution", "calibrated_distribution", "overall", "unsupervised", "unshrunk"),
    *("watched", "follows", "user_notes", "update_number", "carried", "labelled", "book"),
)
_NEW_IN_TARGETS = ("labelled", "book", "ladder")
_NEW_IN_TRIALS = ("number", "provider", "model", "role", "stated", "blind", "left_out", "percentiles")
_NEW_IN_FORMAT_3 = ("final", "small_model", "has_briefing")
_OLD_DEFAULT_CLAMP = 0.05
_CLAMP_NOTE = re.compile(r"The probability (0|1|0\.\d+|\d(?:\.\d+)?e-\d+) was held to")

Json = dict[str, Any]


def migrate(data: Json) -> Json:
    """A run's JSON in today's format. The argument is not changed."""
    for number, step in enumerate((_from_format_1, _from_format_2), 1):
        if data.get("format") in (number, str(number)):
            data = step(data) | {"format": number + 1}
    return data


def _from_format_1(data: Json) -> Json:
    data, settings = _own_fields_aside(data, _NEW_IN_FORMAT_2), _settings(data)
    data["chosen"] = sorted(settings)  # it did not record which of them were defaults
    if settings.get("clamp") == _OLD_DEFAULT_CLAMP:  # or its question's updates would keep that for ever
        data["chosen"].remove("clamp")
    if data.get("dropped"):
        data["leak_guard"] = {"earlier": data["dropped"]}
    made_by = {name: str(settings[name]) for name in ("provider", "model") if settings.get(name)}
    for name, new, added in (("targets", _NEW_IN_TARGETS, {}), ("trials", _NEW_IN_TRIALS, made_by)):
        if isinstance(parts := data.get(name), list):
            data[name] = [_own_fields_aside(p, new) | added if isinstance(p, dict) else p for p in parts]
    with suppress(LookupError, TypeError, ValueError):  # an edited file is judged by its record type
        _add_what_was_stated(data)
    return data


def _add_what_was_stated(data: Json) -> None:
    """Format 1 kept what a clamped trial said only in a note."""
    answering = [trial for trial in data["trials"] if trial["probability"] is not None]
    for trial in answering:
        if trial["steps"] and (note := _CLAMP_NOTE.search(" ".join(trial["steps"][-1]["notes"]))):
            trial["stated"] = {"probability": float(note[1])}
    if any("stated" in trial for trial in answering):
        said = [Answer(probability=trial.get("stated", trial)["probability"]) for trial in answering]
        data["stated_probability"] = YesNo().stated(said, data["probability"])


def _from_format_2(data: Json) -> Json:
    has_briefing = bool(without_headline(str(data.get("summary") or "")))
    new = {"has_briefing": has_briefing, "small_model": _is_by_small_model(data)}
    data = _own_fields_aside(data, _NEW_IN_FORMAT_3) | new
    with suppress(LookupError, TypeError, AttributeError):  # an edited file is judged by its record type
        data["trials"] = [
            trial | {"steps": list(map(_with_invented, trial["steps"]))} for trial in data["trials"]
        ]
    return data


def _with_invented(step: Json) -> Json:
    """Format 2 named a step's invented ids only in a note."""
    notes = [note for note in step["notes"] if note.startswith("These sources were never retrieved: ")]
    return _own_fields_aside(step, ["n_invented"]) | {
        "n_invented": sum(note.count(",") + 1 for note in notes)
    }


def _is_by_small_model(data: Json) -> bool:
    settings, small = _settings(data), {"local"}
    lead = str(settings.get("provider"))
    if settings.get("small_model"):
        small.add("compatible" if "ensemble" in settings else lead)
    trials = data["trials"] if isinstance(data.get("trials"), list) else []
    pooled = [trial for trial in trials if isinstance(trial, dict) and not trial.get("left_out")]
    providers = {str(trial.get("provider") or lead) for trial in pooled} or {lead}
    return bool(data.get("unshrunk") or providers & small)


def _settings(data: Json) -> Json:
    return data["settings"] if isinstance(data.get("settings"), dict) else {}


def _own_fields_aside(data: Json, names: Sequence[str]) -> Json:
    """The data with these fields renamed to `user_<name>`. In its format they can only be the user's own."""
    return {f"user_{name}" if name in names else name: value for name, value in data.items()}
