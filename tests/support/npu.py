"""A toy package in the layout of real Hexagon ones, compiled for Qualcomm's emulator.

Its stages map each letter to the next, so "abc" goes on as "defg…z". Run it as a program, since
ONNX Runtime registers a plugin once for a whole process: `python -m tests.support.npu FOLDER`.
"""

import json
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
from gguf.vocab import bytes_to_unicode
from onnx import TensorProto, helper, numpy_helper, save

from umox_lanes.onnx import runtime

SIZE, WINDOW, CONTEXT = 64, 8, 256
PAD, END, FIRST_LETTER = 0, 1, 2
EMULATED = {"backend_type": "htp", "soc_model": "60"}


def _write(path, operator, source, target, weights, length):
    gathers = operator == "Gather"
    kind, shape = (
        (TensorProto.INT32, [1, length]) if gathers else (TensorProto.FLOAT, [1, length, SIZE])
    )
    graph = helper.make_graph(
        [helper.make_node(operator, ["w", source] if gathers else [source, "w"], [target])],
        path.stem,
        [helper.make_tensor_value_info(source, kind, shape)],
        [helper.make_tensor_value_info(target, TensorProto.FLOAT, [1, length, SIZE])],
        [numpy_helper.from_array(weights.astype(np.float32), "w")],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def _compile(source, target):
    options = runtime.ort.SessionOptions()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(target))
    options.add_provider_for_devices(runtime.qnn_devices("qnn-emulator"), EMULATED)
    runtime.ort.InferenceSession(source, options)


def write_package(folder):
    folder.mkdir(parents=True, exist_ok=True)
    successor = np.zeros((SIZE, SIZE))
    for token in range(SIZE):
        successor[token, token + 1 if FIRST_LETTER <= token < FIRST_LETTER + 25 else END] = 50
    _write(folder / "embeddings.onnx", "Gather", "input_ids", "embedded", np.eye(SIZE), "n")
    _write(folder / "head.onnx", "MatMul", "hidden", "logits", np.eye(SIZE), "n")
    with tempfile.TemporaryDirectory() as scratch:
        for name, length in [("context", WINDOW), ("iterator", 1)]:
            _write(
                plain := Path(scratch, "plain.onnx"),
                "MatMul",
                "embedded",
                "hidden",
                successor,
                length,
            )
            _compile(plain, folder / f"{name}.onnx")

    def stage(name, source, target, **more):
        return {name: {"filename": f"{name}.onnx", "inputs": [source], "outputs": [target], **more}}

    on_npu = {"session_options": {"provider_options": [{"qnn": EMULATED}]}}
    decoder = {
        "session_options": {"provider_options": []},
        "head_size": 8,
        "hidden_size": SIZE,
        "num_hidden_layers": 0,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "inputs": {"input_ids": "input_ids"},
        "outputs": {"logits": "logits"},
        "sliding_window": {"window_size": WINDOW, "pad_value": 0, "alignment": "left"}
        | {"slide_key_value_cache": False},
        "pipeline": [
            stage("embeddings", "input_ids", "embedded")
            | stage("context", "embedded", "hidden", run_on_token_gen=False, **on_npu)
            | stage("iterator", "embedded", "hidden", run_on_prompt=False, **on_npu)
            | stage("head", "hidden", "logits", is_lm_head=True)
        ],
    }
    model = {"type": "decoder-pipeline", "vocab_size": SIZE, "context_length": CONTEXT}
    model |= {"bos_token_id": PAD, "pad_token_id": PAD, "eos_token_id": END, "decoder": decoder}
    search = {"max_length": CONTEXT, "past_present_share_buffer": True}
    plain = [bytes_to_unicode()[ord(c)] for c in string.ascii_lowercase + string.digits + " .,\n"]
    special = ["<|pad|>", "<|end|>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": True,
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": t, "special": True, **flags} for i, t in enumerate(special)
        ],
        **dict.fromkeys(("pre_tokenizer", "decoder"), byte_level),
        "model": {
            "type": "BPE",
            "vocab": {t: i for i, t in enumerate(special + plain)},
            "merges": [],
        },
    }
    for name, content in {
        "genai_config.json": {"model": model, "search": search},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": "{{ messages[-1].content }}"},
    }.items():
        (folder / name).write_text(json.dumps(content))


if __name__ == "__main__":
    write_package(Path(sys.argv[1]))
