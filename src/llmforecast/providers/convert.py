"""Converting a SmolLM model's original weights (safetensors) to the 4-bit GGUF file that llama.cpp runs."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from llmforecast.common.errors import ConfigError
from llmforecast.providers.progress import Task

# llama.cpp's names for an architecture and its tokenizer, by the `model_type` and `vocab_size` of config.json.
_FAMILIES = {
    ("smollm3", 128_256): (gguf.MODEL_ARCH.SMOLLM3, "llama-bpe"),
    ("llama", 49_152): (gguf.MODEL_ARCH.LLAMA, "smollm"),
}
_TYPES = gguf.GGMLQuantizationType
_ROWS_AT_ONCE = 512  # so that a tensor is never whole in memory as floats


def convert(folder: Path, target: Path, task: Task) -> None:
    """Write the model in `folder` to `target`, and keep `task` up to date."""
    config = json.loads((folder / "config.json").read_bytes())
    architecture, tokenizer = family_of(config)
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


def family_of(config: dict[str, Any]) -> tuple[gguf.MODEL_ARCH, str]:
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
