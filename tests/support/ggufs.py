"""Models written with numpy: scripted ones that always say one thing, and random ones."""

import random
import re
from dataclasses import dataclass
from itertools import pairwise

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
CONTROL = (
    *("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|begin_of_text|>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|python_tag|>"),
)
ADDED = ("<think>", "</think>", "<tool_call>", "</tool_call>")
_MARKER = re.compile(rb"(</?think>|</?tool_call>|<\|python_tag\|>)")
Q8, Q4 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0


@dataclass(frozen=True)
class Shape:
    width: int = 64
    layers: int = 4
    heads: int = 2
    kv_heads: int = 1
    head_size: int = 64
    hidden: int = 128
    experts: int = 0
    """With experts, the model is a `qwen35moe` hybrid: three of four layers are recurrent."""
    active_experts: int = 2
    state_size: int = 32
    state_key_heads: int = 1
    state_value_heads: int = 2
    quantized: bool = False
    tokens: int = 0
    """A real vocabulary is padded to this size."""


def split_at_random(reply, seed, whole_markers):
    """Pieces of the reply's bytes, all distinct but for whole markers and line breaks."""
    chance = random.Random(seed)
    runs = _MARKER.split(reply.encode()) if whole_markers else [reply.encode()]
    while True:
        pieces = []
        for run in runs:
            while run:
                size = len(run) if _MARKER.fullmatch(run) else chance.randint(2, 9)
                pieces.append(run[:size])
                run = run[size:]
        plain = [piece for piece in pieces if piece != b"\n" and not _MARKER.fullmatch(piece)]
        if len(set(plain)) == len(plain) and pieces.count(b"\n") == runs.count(b"\n"):
            return pieces


def write_scripted(path, template, pieces, end="<|im_end|>"):
    """A model that answers any prompt ending in a line break with the pieces, when greedy.

    Each token's embedding is one-hot, and the output matrix maps it to the next piece. Where a
    token has several successors, uniform attention tells which pieces have been seen already.
    """
    alphabet = bytes_to_unicode()
    spelled = ["".join(alphabet[byte] for byte in piece) for piece in (b"\n", *pieces)]
    writer = gguf.GGUFWriter(path, "llama")
    tokens = _add_byte_vocabulary(writer, template, spelled, end)
    script = [tokens.index(token) for token in (*spelled, end)]
    half = 64 * (len(script) // 64 + 1)
    shape = Shape(2 * half, layers=1, heads=half // 64, kv_heads=half // 64, hidden=32)
    _add_shape(writer, shape)
    embedding, output = np.zeros((2, len(tokens), shape.width), np.float32)
    embedding[:, 0] = 1
    anchor = 0
    for step, (token, following) in enumerate(pairwise(script)):
        slot, repeats = script.index(token), script[:step].count(token)
        embedding[token] = np.eye(shape.width)[slot]
        output[following, slot] = 10 - 0.001 * repeats
        output[following, half + anchor] += repeats
        if token > tokens.index(ADDED[-1]):  # no prompt holds it
            anchor = slot
    weights = {name: np.zeros(size, np.float32) for name, size in _block(shape, 0).items()}
    weights["attn_norm.weight"][:] = 1
    weights["attn_v.weight"][1:, 1:half] = np.eye(half - 1)
    weights["attn_output.weight"][half:] = np.eye(half)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    writer.add_tensor("output_norm.weight", np.ones(shape.width, np.float32))
    for name, tensor in weights.items():
        writer.add_tensor(f"blk.0.{name}", tensor)
    return _finish(writer, path)


def write_random(path, shape, template=CHATML, vocabulary=None):
    """Random weights. `vocabulary` is a GGUF to take a real tokenizer from."""
    writer = gguf.GGUFWriter(path, "qwen35moe" if shape.experts else "llama")
    if vocabulary:
        tokens = _copy_vocabulary(writer, template, vocabulary, shape.tokens)
    else:
        tokens = _add_byte_vocabulary(writer, template, [], "<|im_end|>")
    _add_shape(writer, shape)
    chance, blocks = np.random.default_rng(0), {}
    sizes = {"output_norm.weight": (shape.width,)}
    sizes |= dict.fromkeys(("token_embd.weight", "output.weight"), (len(tokens), shape.width))
    for layer in range(shape.layers):
        sizes |= {f"blk.{layer}.{name}": size for name, size in _block(shape, layer).items()}
    for name, size in sizes.items():
        if "norm" in name:
            writer.add_tensor(name, np.ones(size, np.float32))
        elif name.endswith("ssm_a"):  # slow decay, so that the state remembers a long prompt
            writer.add_tensor(name, np.full(size, -0.01, np.float32))
        elif shape.quantized and np.prod(size) >= 2**20:
            kind = Q4 if "_exps" in name else Q8
            if (size, kind) not in blocks:  # layers repeat their weights, to be written quickly
                blocks[size, kind] = _random_blocks(chance, size, kind)
            writer.add_tensor(name, blocks[size, kind], raw_dtype=kind)
        else:
            weights = chance.standard_normal(size, np.float32) / np.float32(np.sqrt(size[-1]))
            if name == "output.weight" and not vocabulary:
                weights[:32] = weights[127:] = 0  # it prefers printable ASCII, and never ends
            writer.add_tensor(name, weights)
    return _finish(writer, path)


def write_projector(path, text_width=64, width=64, patch=16):
    """A random vision tower of Qwen3.5's kind, whose pictures take fewer positions than cells."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.QWEN3VL)
    writer.add_vision_projection_dim(text_width)
    writer.add_vision_image_size(8 * patch)
    writer.add_vision_patch_size(patch)
    writer.add_vision_embedding_length(width)
    writer.add_vision_feed_forward_length(width)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    writer.add_vision_spatial_merge_size(2)
    writer.add_vision_attention_layernorm_eps(1e-6)
    square, kernel = (width, width), (width, 3, patch, patch)
    layers = {
        "v.patch_embd": kernel,
        "v.blk.0.attn_qkv": (3 * width, width),
        **dict.fromkeys(("v.blk.0.attn_out", "v.blk.0.ffn_up", "v.blk.0.ffn_down"), square),
        **dict.fromkeys(("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"), (width,)),
        "mm.0": (4 * width, 4 * width),
        "mm.2": (text_width, 4 * width),
    }
    sizes = {"v.patch_embd.weight.1": kernel, "v.position_embd.weight": (64, width)}
    for name, size in layers.items():
        sizes |= {f"{name}.weight": size, f"{name}.bias": size[:1]}
    chance = np.random.default_rng(0)
    for name, size in sizes.items():
        writer.add_tensor(name, chance.standard_normal(size, np.float32) / 8)
    return _finish(writer, path)


def _random_blocks(chance, size, kind):
    per_block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = int(np.prod(size)) // per_block
    data = np.frombuffer(chance.bytes(count * block_bytes), np.uint8).reshape(count, -1).copy()
    scale = 1 / np.sqrt(size[-1]) / (74 if kind is Q8 else 4.6)  # each type's standard deviation
    signs = chance.choice(np.array([-scale, scale], np.float16), count)
    data[:, :2] = signs.view(np.uint8).reshape(count, 2)
    return data.reshape(*size[:-1], -1)


def _block(shape, layer):
    width, hidden = shape.width, shape.hidden
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    sizes = {"attn_norm": (width,)}
    if shape.experts and (layer + 1) % 4:
        heads, values = shape.state_value_heads, shape.state_value_heads * shape.state_size
        mixed = values + 2 * shape.state_key_heads * shape.state_size
        sizes |= {"attn_qkv": (mixed, width), "attn_gate": (values, width)}
        sizes |= {"ssm_conv1d": (mixed, 4), "ssm_dt.bias": (heads,), "ssm_a": (heads,)}
        sizes |= {"ssm_beta": (heads, width), "ssm_alpha": (heads, width)}
        sizes |= {"ssm_norm": (shape.state_size,), "ssm_out": (width, values)}
    else:
        gated = 2 if shape.experts else 1
        sizes |= {"attn_q": (gated * queries, width), "attn_output": (width, queries)}
        sizes |= {"attn_k": (keys, width), "attn_v": (keys, width)}
        if shape.experts:
            sizes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (shape.head_size,))
    feed = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    if shape.experts:
        sizes |= {f"ffn_{name}_exps": (shape.experts, *size) for name, size in feed.items()}
        sizes |= {f"ffn_{name}_shexp": size for name, size in feed.items()}
        sizes |= {"ffn_gate_inp": (shape.experts, width), "ffn_gate_inp_shexp": (width,)}
        sizes |= {"post_attention_norm": (width,)}
    else:
        sizes |= {f"ffn_{name}": size for name, size in feed.items()} | {"ffn_norm": (width,)}
    bare = ("ssm_a", "ssm_dt.bias")
    return {name if name in bare else f"{name}.weight": size for name, size in sizes.items()}


def _add_shape(writer, shape):
    writer.add_block_count(shape.layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_count(64 if shape.experts else shape.head_size)
    if shape.experts:
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.active_experts)
        writer.add_expert_feed_forward_length(shape.hidden)
        writer.add_expert_shared_feed_forward_length(shape.hidden)
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_state_size(shape.state_size)
        writer.add_ssm_group_count(shape.state_key_heads)
        writer.add_ssm_time_step_rank(shape.state_value_heads)
        writer.add_ssm_inner_size(shape.state_value_heads * shape.state_size)


def _add_byte_vocabulary(writer, template, more, end):
    """A prompt is tokenized a byte at a time. Only a script can bring out the `more` tokens."""
    alphabet = bytes_to_unicode()
    plain = [alphabet[byte] for byte in range(256)]
    tokens = list(dict.fromkeys([*plain, plain[0] * 2, *CONTROL, *ADDED, *more]))
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    _add_tokens(writer, template, tokens, kinds, [f"{plain[0]} {plain[0]}"], "gpt-2", end)
    return tokens


def _copy_vocabulary(writer, template, source, size):
    fields = gguf.GGUFReader(source).fields
    tokens, kinds, merges, pre = (
        fields[f"tokenizer.ggml.{key}"].contents()
        for key in ("tokens", "token_type", "merges", "pre")
    )
    spare = [index for index, token in enumerate(tokens) if token.startswith("[PAD")]
    for token in sorted({*CONTROL[:2], *ADDED} - set(tokens)):
        tokens[spare.pop()] = token
    tokens += [f"Ġword{index}" for index in range(len(tokens), size)]
    kinds += [gguf.TokenType.NORMAL] * (len(tokens) - len(kinds))
    _add_tokens(writer, template, tokens, kinds, merges, pre, "<|im_end|>")
    return tokens


def _add_tokens(writer, template, tokens, kinds, merges, pre, end):
    special = dict.fromkeys(CONTROL, gguf.TokenType.CONTROL)
    special |= dict.fromkeys(ADDED, gguf.TokenType.USER_DEFINED)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [int(special.get(t, kind)) for t, kind in zip(tokens, kinds, strict=True)]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(tokens.index("<|begin_of_text|>" if end == "<|eot_id|>" else end))
    writer.add_eos_token_id(tokens.index(end))
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
