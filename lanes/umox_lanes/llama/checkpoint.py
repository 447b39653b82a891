"""Imports a plain Llama checkpoint in safetensors to a Q8_0 GGUF, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray

from umox_lanes.errors import UserError
from umox_lanes.request import Json

_STORED_TYPES = {
    "F32": gguf.GGMLQuantizationType.F32,
    "F16": gguf.GGMLQuantizationType.F16,
    "BF16": gguf.GGMLQuantizationType.BF16,
}
# llama.cpp knows pre-tokenizers by name. These are the steps that tokenizer.json lists for each.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}


def check(folder: Path) -> None:
    """Needs only the JSON files, so that a refusal comes before the weights are downloaded."""
    config, tokenizer = _read(folder, "config.json"), _read(folder, "tokenizer.json")
    extras = ("rope_scaling", "attention_bias", "mlp_bias")
    if not (
        config.get("architectures") == ["LlamaForCausalLM"]
        and not any(config.get(extra) for extra in extras)
        and "rope_theta" in config
        and _pre_tokenizer(tokenizer)
    ):
        raise UserError("UMoX imports only plain Llama checkpoints. Name a GGUF file instead.")


def import_checkpoint(folder: Path, target: Path) -> None:
    config = _read(folder, "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _describe_shape(writer, config)
    _describe_tokenizer(writer, folder, config)
    for name, weights in _tensors(folder, config):
        if weights.ndim == 2 and weights.shape[1] % 32 == 0:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    tokens = [f"[PAD{token}]" for token in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, token in tokenizer["model"]["vocab"].items():
        tokens[token], kinds[token] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)  # chat templates write their own
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors(folder: Path, config: Json) -> Iterator[tuple[str, NDArray[np.float32]]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config.get("num_key_value_heads", config["num_attention_heads"]),
    }
    for shard in sorted(folder.glob("model*.safetensors")):
        for source, tensor in SafetensorsLocal(shard).tensors.items():
            name = names.get_name(source, try_suffixes=(".weight",))
            if name is None or tensor.dtype not in _STORED_TYPES:
                raise UserError(f"UMoX cannot import the tensor {source}. Name a GGUF instead.")
            stored = np.asarray(tensor.mmap_bytes())
            weights = gguf.dequantize(stored, _STORED_TYPES[tensor.dtype]).reshape(tensor.shape)
            if count := heads.get(source.split(".")[-2]):
                # transformers rotates the two halves of a head, and llama.cpp neighbouring pairs.
                halves = weights.reshape(count, 2, -1, weights.shape[1])
                weights = halves.swapaxes(1, 2).reshape(weights.shape)
            yield name, weights


def _pre_tokenizer(tokenizer: Json) -> str:
    first = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in first.get("pretokenizers", [first]))
    return _PRE_TOKENIZERS.get(steps, "")


def _read(folder: Path, name: str) -> Json:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except (OSError, ValueError):
        raise UserError(f"It has no readable {name}. Name a GGUF file instead.") from None
