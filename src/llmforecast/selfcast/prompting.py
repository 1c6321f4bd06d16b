"""Rendering the prompts, which are Jinja templates in `prompts/`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmforecast.core.prompts import Prompts
from llmforecast.core.text import untrusted
from llmforecast.selfcast.records import Utterance

FOLDER = Path(__file__).parent / "prompts"


def render(name: str, /, **values: Any) -> str:
    return Prompts.beside(__file__).render(name, **values)


def transcript(messages: Sequence[Utterance]) -> str:
    """Each message has tags of its own, so none can pass for the start of another."""
    return "\n\n".join(f"{message.role.title()}:\n{untrusted(message.text)}" for message in messages)


def plain_transcript(messages: Sequence[Utterance]) -> str:
    """The form in which a forecaster is asked to write."""
    return "\n\n".join(f"{message.role.title()}: {message.text}" for message in messages)
