"""Getting a model's weights from the Hugging Face hub, or from a folder, and where quantised ones are kept."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llmforecast.core.errors import ConfigError
from llmforecast.core.text import digest, one_line

log = logging.getLogger(__name__)

_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"],
    "ignore_patterns": ["*/*"],
}


class HubError(ConfigError):
    """The hub did not hand over a model."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def weight_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def quantised_folder(folder: Path) -> Path:
    """Where the quantised copy of these weights is kept. Other weights, or another mistralrs, have another."""
    from platformdirs import user_cache_path

    files = [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in sorted(folder.glob("*.safetensors"))]
    name = digest([str(folder.resolve()), files, version("mistralrs")])
    return user_cache_path("llmforecast", appauthor=False) / "quantised" / name


def fetch_weights(model: str) -> Path:
    """The folder of a model's files. A download is announced with its size; a cached model needs no network."""
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        try:
            files = snapshot_download(model, dry_run=True, **_FILES)
        except OSError as error:
            return _cached(model, error)
        if size := sum(file.file_size or 0 for file in files if file.will_download):
            log.warning(
                "Downloading %s (%.2f GB) to the Hugging Face cache; this happens once.", model, size / 1e9
            )
        return Path(snapshot_download(model, **_FILES))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's
        cause = _cause(error)
        remedy = "check the name and the network, or give `model` a folder of weights"
        raise HubError(f"{model} cannot be downloaded ({cause}): {remedy}.", cause) from error


def _cached(model: str, refusal: OSError) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(model, local_files_only=True, **_FILES))
    except OSError:
        raise refusal from refusal.__cause__
    if not weight_bytes(folder):
        raise refusal
    return folder


def _cause(error: BaseException) -> str:
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"the hub answered HTTP {status}"
    return one_line(str(error.__cause__ or error), 120)
