"""How a forecast is made. None means the provider's own default."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

MAX_TRIALS = 100


def _trial_count(value: object) -> object:
    text = str(value).strip().lower()
    if text == "auto":
        return text
    if text.isdecimal() and 1 <= int(text) <= MAX_TRIALS:
        return int(text)
    raise ValueError(f"should be 'auto' or a whole number from 1 to {MAX_TRIALS}, not {value!r}")


TrialCount = Annotated[int | Literal["auto"], BeforeValidator(_trial_count)]


class ModelSettings(BaseModel):
    """Which model is called, and how."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str | None = None
    summarizer_model: str | None = None
    base_url: str | None = None
    thinking: str | None = None
    temperature: float = Field(1.0, ge=0, le=2)
    max_output_tokens: PositiveInt | None = None
    context_tokens: int | None = Field(None, ge=1024)
    timeout: PositiveFloat | None = None


class Settings(ModelSettings):
    """The model's settings, and those of the research."""

    trials: TrialCount | None = None
    max_steps: int | None = Field(None, ge=1, le=200)
    max_results: int | None = Field(None, ge=1, le=20)
    max_repairs: int = Field(2, ge=0, le=10)
    clamp: float = Field(0.05, ge=0, lt=0.5)
    prompts: Path | None = None
    mode: Literal["agentic", "single"] = "agentic"
    leak_screen: bool = True
    keep_evidence: bool = False
    library: bool | None = None
    series: bool | None = None
