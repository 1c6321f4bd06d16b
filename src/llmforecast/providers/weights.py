"""Finding the GGUF file for a model's name or path. It is downloaded or converted once, and then cached."""

import json
import logging
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import RepoFile, hf_hub_download, list_repo_tree, try_to_load_from_cache
from huggingface_hub.utils.tqdm import tqdm
from platformdirs import user_cache_path

from llmforecast.common.errors import ConfigError
from llmforecast.common.text import digest, one_line
from llmforecast.providers.convert import convert, family_of
from llmforecast.providers.progress import reporting
from llmforecast.store.files import cannot_write

log = logging.getLogger(__name__)

# The llama.cpp project's own 4-bit files, which are a third of the download and need no conversion.
_READY_MADE = {"HuggingFaceTB/SmolLM3-3B": "ggml-org/SmolLM3-3B-GGUF"}
_PREFERRED = ("q4_k_m", "q4_0", "q4", "q5", "q6", "q8")
_FOR_CONVERSION = (".safetensors", ".json", ".jinja", ".txt")


def gguf_file(model: str) -> Path:
    """The file to run for a GGUF file's path, a folder, or a hub name. Only the first use needs the network."""
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        files = [(file.name, file.stat().st_mtime_ns) for file in sorted(path.glob("*.safetensors"))]
        kept = _cache(digest([str(path.resolve()), files]))
        return _gguf_in(path) or _gguf_in(kept) or _converted(path, kept)
    if path.suffix == ".gguf" or len(path.parts) != 2 or model.startswith((".", "/", "~")):
        raise ConfigError(f"There is no model at {model}: give `model` a path that exists, or a hub name.")
    kept = _cache("--".join(path.parts))
    if found := _gguf_in(kept):
        return found
    if model in _READY_MADE:
        with suppress(ConfigError):  # a mirror of the hub may have only the original
            return _from_hub(_READY_MADE[model], kept)
    return _from_hub(model, kept)


def _cache(name: str) -> Path:
    return user_cache_path("llmforecast", appauthor=False) / "models" / name


def _best_gguf(names: Iterable[str]) -> str | None:
    """The file nearest to 4 bits. Image encoders (mmproj) and the parts of a split file are no models."""
    whole = sorted(n for n in names if n.endswith(".gguf") and "mmproj" not in n and "-of-0" not in n)
    preferred = [name for bits in _PREFERRED for name in whole if bits in name.lower()]
    return next(iter(preferred or whole), None)


def _gguf_in(folder: Path) -> Path | None:
    name = _best_gguf(file.name for file in folder.glob("*.gguf"))
    return folder / name if name else None


def _from_hub(repository: str, kept: Path) -> Path:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        sizes = {file.path: file.size for file in list_repo_tree(repository) if isinstance(file, RepoFile)}
        if name := _best_gguf(sizes):
            return _download(repository, {name: sizes[name]}, kept) / name
        family_of(
            json.loads(Path(hf_hub_download(repository, "config.json", tqdm_class=_Silent)).read_bytes())
        )
        folder = _download(repository, {n: size for n, size in sizes.items() if n.endswith(_FOR_CONVERSION)})
    except ConfigError:
        raise
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the hub answered HTTP {status}" if status else one_line(str(error), 120)
        remedy = "check the name and the network, or give `model` the path of a .gguf file"
        raise ConfigError(f"{repository} cannot be downloaded ({cause}): {remedy}.") from error
    return _converted(folder, kept)


class _Silent(tqdm):  # type: ignore[misc]
    """A progress bar that draws nothing."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def _download(repository: str, sizes: dict[str, int], target: Path | None = None) -> Path:
    """The folder that holds these files: `target`, or else one in the hub's own cache."""
    total, finished = sum(sizes.values()), 0
    if not all(try_to_load_from_cache(repository, name) for name in sizes):
        log.warning("Downloading %s (%.1f GB). This happens once.", repository, total / 1e9)
    with reporting("Downloading") as task:

        class Counter(_Silent):
            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                task.done = min((finished + self.n) / total, 1.0)

        for name, size in sizes.items():
            file = hf_hub_download(repository, name, local_dir=target, tqdm_class=Counter)
            finished += size
    return Path(file).parent


def _converted(folder: Path, kept: Path) -> Path:
    log.warning("Converting the model to 4 bits, in %s. This happens once.", kept)
    target = kept / "q4_0.gguf"
    try:
        kept.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept) as scratch, reporting("Converting") as task:
            convert(folder, draft := Path(scratch, target.name), task)
            draft.replace(target)
    except (FileNotFoundError, LookupError, ValueError) as error:
        raise ConfigError(
            f"{folder} holds no whole model ({one_line(str(error))}): choose another `model`."
        ) from error
    except OSError as error:
        raise cannot_write(target, error) from None
    return target
