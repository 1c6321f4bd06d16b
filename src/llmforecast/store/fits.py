"""The saved calibration fit."""

import logging
from pathlib import Path

from llmforecast.common.errors import InputError
from llmforecast.core.events import Listener, Notice
from llmforecast.core.fit import FIT_FORMAT, Fit
from llmforecast.store.files import read_versioned, to_json, write_atomically

log = logging.getLogger(__name__)

# Embedded models whose runs, which only repeated the prior, a saved fit may have been made from.
_WEIGHTLESS = {"Qwen/Qwen3-1.7B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"}


def fit_path(home: Path) -> Path:
    return home / "calibration_fit.json"


def require_fit(home: Path) -> Fit:
    path = fit_path(home)
    if not path.exists():
        raise InputError(f"There is no fit at {path}: run `llmforecast calibrate` first.")
    try:
        fit = read_versioned(path, Fit, FIT_FORMAT)
        if _WEIGHTLESS & fit.models.keys():
            raise InputError(
                f"{path} was fitted on a small model's forecasts, and would distort any other's."
            )
    except InputError as error:
        raise InputError(f"{error}\n`llmforecast calibrate` writes a new fit.") from None
    return fit


def load_fit(home: Path, *, quiet: bool = False) -> Fit | None:
    """The fit, if there is one. One that cannot be used is named in a warning, and stops no forecast."""
    try:
        return require_fit(home) if fit_path(home).exists() else None
    except InputError as error:
        if not quiet:
            log.warning("Skipped the calibration. %s", error)
        return None


def save_fit(home: Path, fit: Fit) -> Path:
    path = fit_path(home)
    write_atomically(path, to_json(fit.model_dump(mode="json")))
    return path


def add_fit(home: Path, fit: Fit, emit: Listener) -> Fit:
    """Save a new fit for new forecasts, and return it. What its rows say nothing of stays as it was fitted."""
    if old := load_fit(home, quiet=True):
        renewed = {"id": fit.id, "created_at": fit.created_at, "widths": old.widths | fit.widths}
        corrects = not old.parameters.is_identity
        is_untested = corrects and fit.counts.rows and not fit.validation
        fit = (old if is_untested or not fit.counts.rows else fit).model_copy(update=renewed)
        if is_untested:
            emit(Notice(f"Warning: Too few outcomes, or all alike: the fit from {old.source} stays."))
        elif corrects and fit.parameters.is_identity:
            emit(Notice(f"Warning: This replaces the fit from {old.source}, and corrects nothing."))
    save_fit(home, fit)
    return fit
