"""Writes a checkpoint of the SmolLM family as an f16 GGUF, without torch. Other models need llama.cpp's converter."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

from specconform._base.errors import SetupError


def _read(checkpoint: Path, name: str) -> Any:
    try:
        return json.loads((checkpoint / name).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise SetupError(f"{checkpoint} holds neither a GGUF file nor a readable {name}: {error}") from error


def check(checkpoint: Path) -> None:
    config = _read(checkpoint, "config.json")
    splitters = (_read(checkpoint, "tokenizer.json").get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or [splitter["type"] for splitter in splitters] != ["Digits", "ByteLevel"]
    ):
        raise SetupError(
            f"{checkpoint}: specconform converts only models of the SmolLM family to GGUF. Give a GGUF file or a "
            "repository of them, or convert this one with llama.cpp's convert_hf_to_gguf.py"
        )


def write_gguf(checkpoint: Path, target: Path) -> None:
    check(checkpoint)
    config = _read(checkpoint, "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, checkpoint, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in _tensors(checkpoint):
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor[_rotary_order(len(tensor), _head_size(config))]
        if (name := names.get_name(key, try_suffixes=(".weight", ".bias"))) is None:
            raise SetupError(f"{checkpoint}: GGUF has no name for the tensor {key}")
        writer.add_tensor(name, tensor.astype(np.float16 if tensor.ndim > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _head_size(config: dict[str, Any]) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    for key, add in {
        "vocab_size": writer.add_vocab_size,
        "max_position_embeddings": writer.add_context_length,
        "num_hidden_layers": writer.add_block_count,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
    }.items():
        add(config[key])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def _describe_tokenizer(writer: gguf.GGUFWriter, checkpoint: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(checkpoint, "tokenizer.json")
    entries = [(f"[unused{token}]", gguf.TokenType.UNUSED) for token in range(config["vocab_size"])]
    for text, token in tokenizer["model"]["vocab"].items():
        entries[token] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        entries[added["id"]] = added["content"], gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in entries])
    writer.add_token_types([kind for _, kind in entries])
    writer.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]]
    )
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    if (template := checkpoint / "chat_template.jinja").exists():
        writer.add_chat_template(template.read_text(encoding="utf-8"))
    elif embedded := _read(checkpoint, "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(embedded)


def _tensors(checkpoint: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    if not (files := sorted(checkpoint.glob("*.safetensors"))):
        raise SetupError(f"{checkpoint} holds no .safetensors file")
    for file in files:
        for key, raw in sorted(safetensors.deserialize(file.read_bytes())):  # type: ignore[no-untyped-call]
            values: NDArray[Any]
            if raw["dtype"] == "BF16":  # numpy lacks it: it is the upper half of a float32
                values = (np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = np.frombuffer(raw["data"], {"F16": "<f2", "F32": "<f4"}[raw["dtype"]])
            yield key, values.reshape(raw["shape"])


def _rotary_order(rows: int, head_size: int) -> NDArray[np.intp]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp wants each such pair side by side."""
    head, within = np.divmod(np.arange(rows), head_size)
    order: NDArray[np.intp] = head * head_size + within // 2 + within % 2 * (head_size // 2)
    return order
