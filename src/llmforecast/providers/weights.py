"""Finding the GGUF file for a model's name or path. It is downloaded or converted once, and then cached."""

import json
import logging
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub import RepoFile, hf_hub_download, list_repo_tree, try_to_load_from_cache
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray
from platformdirs import user_cache_path

from llmforecast.common.errors import ConfigError
from llmforecast.common.text import digest, one_line
from llmforecast.providers.progress import Task, reporting
from llmforecast.store.files import cannot_write

log = logging.getLogger(__name__)

# The llama.cpp project's own 4-bit files, which are a third of the download and need no conversion.
_READY_MADE = {"HuggingFaceTB/SmolLM3-3B": "ggml-org/SmolLM3-3B-GGUF"}
_PREFERRED = ("q4_k_m", "q4_0", "q4", "q5", "q6", "q8")
_FOR_CONVERSION = (".safetensors", ".json", ".jinja", ".txt")
# llama.cpp's names for an architecture and its tokenizer, by the `model_type` and `vocab_size` of config.json.
_FAMILIES = {
    ("smollm3", 128_256): (gguf.MODEL_ARCH.SMOLLM3, "llama-bpe"),
    ("llama", 49_152): (gguf.MODEL_ARCH.LLAMA, "smollm"),
}
_TYPES = gguf.GGMLQuantizationType
_ROWS_AT_ONCE = 512  # so that a tensor is never whole in memory as floats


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
        config = Path(hf_hub_download(repository, "config.json", tqdm_class=_Silent))
        _family_of(json.loads(config.read_bytes()))  # so that no weights are fetched in vain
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
            _convert(folder, draft := Path(scratch, target.name), task)
            draft.replace(target)
    except (FileNotFoundError, LookupError, ValueError) as error:
        raise ConfigError(
            f"{folder} holds no whole model ({one_line(str(error))}): choose another `model`."
        ) from error
    except OSError as error:
        raise cannot_write(target, error) from None
    return target


def _convert(folder: Path, target: Path, task: Task) -> None:
    """Write a SmolLM model's original weights (safetensors) as a 4-bit GGUF file, and keep `task` up to date."""
    config = json.loads((folder / "config.json").read_bytes())
    architecture, tokenizer = _family_of(config)
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_vocabulary(writer, folder, tokenizer)

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors: dict[str, LocalTensor] = {}
    for file in folder.glob("*.safetensors"):
        tensors |= SafetensorsLocal(file).tensors
    if not tensors:
        raise FileNotFoundError("no .safetensors or .gguf file")
    for done, (name, tensor) in enumerate(tensors.items(), 1):
        data, data_type = _quantised(name, tensor)
        if name.endswith("q_proj.weight"):
            data = _interleaved(data, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            data = _interleaved(data, config["num_key_value_heads"])
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", data, raw_dtype=data_type)
        task.done = done / len(tensors)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _family_of(config: dict[str, Any]) -> tuple[gguf.MODEL_ARCH, str]:
    """The architecture and tokenizer of a model that can be converted, or else a `ConfigError`."""
    if family := _FAMILIES.get((config.get("model_type", ""), config.get("vocab_size", 0))):
        return family
    raise ConfigError(
        "Only SmolLM models are converted here. For another, give `model` a .gguf file, "
        "or a hub name that holds one, such as ggml-org/Qwen3-1.7B-GGUF."
    )


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, tokenizer: str) -> None:
    source = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in source["model"]["vocab"].items()}
    for added in source["added_tokens"]:
        token_type = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], token_type
    texts, token_types = zip(*(tokens[number] for number in range(len(tokens))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(tokenizer)
    writer.add_token_list(texts)
    writer.add_token_types(token_types)
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.add_special_token["bos"] = False  # the chat templates of both families start without one
    special.add_to_gguf(writer, quiet=True)


def _quantised(name: str, tensor: LocalTensor) -> tuple[NDArray[Any], gguf.GGMLQuantizationType]:
    """A tensor as it is stored: vectors whole, the embeddings in 8 bits and other matrices in 4."""
    raw, source_type = tensor.mmap_bytes(), _TYPES[tensor.dtype]
    if len(tensor.shape) == 1:
        return np.array(gguf.dequantize(raw, source_type)), _TYPES.F32
    rows = raw.reshape(tensor.shape[0], -1)
    data_type = _TYPES.Q4_0 if ".layers." in name else _TYPES.Q8_0
    parts = [
        gguf.quantize(gguf.dequantize(rows[start : start + _ROWS_AT_ONCE], source_type), data_type)
        for start in range(0, len(rows), _ROWS_AT_ONCE)
    ]
    return np.concatenate(parts), data_type


def _interleaved(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """The rows of each attention head with its two halves interleaved, as llama.cpp's rotary embedding wants."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
