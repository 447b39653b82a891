"""The utility lane on genai and the QNN provider, with Qualcomm's emulator standing in."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from huggingface_hub import snapshot_download

from tests.support.marks import emulated
from tests.support.processes import STARTER, Home, onnx_lane, wait_for
from tests.support.scripted import serve_beside_scripted_primary
from umox_lanes.errors import UserError
from umox_lanes.onnx.runtime import QNN, check_placement


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "alphabet"
    command = [sys.executable, "-m", "tests.support.npu", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def umox(tmp_path_factory, package):
    with Home(tmp_path_factory.mktemp("home")) as home:
        home.serving = serve_beside_scripted_primary(
            home, utility=onnx_lane(package, device="qnn-emulator")
        )
        yield home


@emulated
def test_a_pipeline_package_answers_through_the_emulator_and_is_labelled_so(umox):
    options = {"text": "a prompt longer than one window, abc", "max_tokens": 100}
    response = umox.ask("umox-summarize", **options)
    answer = response.parse()
    chunks = umox.ask("umox-summarize", **options, stream=True).parse()
    assert (response.headers["x-umox-lane"], answer.model) == ("utility", "alphabet")
    assert umox.lane("utility")["device"] == "qnn-emulator"
    assert answer.choices[0].message.content == "defghijklmnopqrstuvwxyz"
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == "defghijklmnopqrstuvwxyz"
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (36, 24)


@emulated
@pytest.mark.parametrize(
    ("options", "text", "ending"),
    [
        ({"stop": "fg"}, "de", "stop"),
        ({"max_tokens": 3}, "def", "length"),
        ({"max_tokens": 3, "logit_bias": {"5": -100, "20": 10}, "temperature": 0}, "stu", "length"),
    ],
)
def test_stop_strings_limits_and_sampling_hold(umox, options, text, ending):
    [choice] = umox.ask("umox-title", "abc", **options).parse().choices
    assert (choice.message.content, choice.finish_reason) == (text, ending)


@emulated
def test_the_lanes_own_count_decides_what_overflows(umox):
    fits, over = (umox.ask("umox-title", "a" * length) for length in (247, 248))
    assert (fits.headers["x-umox-lane"], fits.parse().usage.total_tokens) == ("utility", 248)
    assert over.headers["x-umox-fallback"] == "utility; cause=unable"


ENDLESS = {"text": "a", "max_tokens": 300, "logit_bias": {"2": 100}}


@emulated
def test_a_client_that_leaves_frees_the_lane(umox):
    with umox.ask("umox-title", **ENDLESS, stream=True).parse() as stream:
        next(stream)
    assert umox.ask("umox-title", "abc").headers["x-umox-lane"] == "utility"
    umox.wait_for_lane("utility", load=0)


@emulated
def test_a_worker_that_holds_the_gil_for_seconds_is_waited_for(umox):
    worker = umox.serving.worker("utility")
    worker.suspend()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(umox.ask, "umox-title", "abc")
        time.sleep(4)  # twice what it takes to give up on a remote node
        state = umox.lane("utility")["state"]
        worker.resume()
    assert (state, pending.result().headers["x-umox-lane"]) == ("ready", "utility")


@emulated
def test_killing_the_utility_process_under_load_loses_no_request(home, package):
    serving = serve_beside_scripted_primary(home, utility=onnx_lane(package, device="qnn-emulator"))
    with ThreadPoolExecutor(8) as pool:
        pending = [pool.submit(home.ask, "umox-title", **ENDLESS) for _ in range(40)]
        wait_for(lambda: any(request.done() for request in pending))
        serving.worker("utility").kill()
    answers = {request.result().parse().choices[0].message.content for request in pending}
    assert answers == {"a" * 247, "big here"}
    wait_for(lambda: home.lane("utility")["state"] == "ready", 10)
    assert home.ask("umox-title", "abc").headers["x-umox-lane"] == "utility"


@emulated
@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ({"device": "npu"}, "finds no NPU"),
        ({}, "finds no NPU"),
        ({"device": "cpu"}, "is for the NPU"),
    ],
)
def test_a_device_that_is_not_there_fails_the_lane_and_primary_serves_on(
    home, package, device, cause
):
    serving = serve_beside_scripted_primary(home, utility=onnx_lane(package, **device))
    assert cause in serving.text()
    assert (home.lane("utility")["state"], home.lane("utility")["device"]) == ("down", "unknown")
    assert home.ask("umox-title").parse().choices[0].message.content == "big here"


@pytest.mark.parametrize(
    ("nodes", "proven"),
    [
        ([(QNN, "EPContext"), ("CPUExecutionProvider", "GroupQueryAttention")], True),
        ([(QNN, "Fused"), ("CPUExecutionProvider", "MatMulNBits")], False),
        ([("CPUExecutionProvider", "Gather")], False),
        ([], False),
    ],
)
def test_only_a_run_with_its_weights_on_qnn_is_proof(tmp_path, nodes, proven):
    events = [{"args": {"provider": provider, "op_name": name}} for provider, name in nodes]
    (profile := tmp_path / "profile.json").write_text(json.dumps([{"args": {}}, *events]))
    try:
        check_placement([profile])
    except UserError:
        assert not proven
    else:
        assert proven


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "smol"
    source = snapshot_download(
        STARTER.removeprefix("hf:"), allow_patterns=["*.json", "model.safetensors"]
    )
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source, "-o", folder]
    command += ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run(command, cwd=folder.parent, check=True)
    return folder


NEWS = (
    "The city council voted on Tuesday to build a new bridge over the river. The bridge will cost "
    "ten million dollars, and will open in two years.\n\nIn one sentence, what is this text about?"
)


@pytest.mark.torch
def test_a_real_model_gives_a_sensible_summary_and_reuses_its_prefix(home, smol):
    serve_beside_scripted_primary(home, utility=onnx_lane(smol, device="cpu", threads=2))
    first, again = (
        home.ask("umox-summarize", NEWS, max_tokens=60, temperature=0) for _ in range(2)
    )
    answer = first.parse()
    assert (first.headers["x-umox-lane"], home.lane("utility")["device"]) == ("utility", "cpu")
    assert "bridge" in answer.choices[0].message.content
    # Four-bit rounding differs with the batch, so the two may part later.
    assert again.parse().choices[0].message.content[:40] == answer.choices[0].message.content[:40]
    assert again.parse().usage.prompt_tokens_details.cached_tokens == answer.usage.prompt_tokens - 1
    with pytest.raises(openai.APITimeoutError):
        home.ask("umox-summarize", "word " * 1000, timeout=0.3)
    assert (
        "Paris" in home.ask("umox-summarize", "What is the capital of France?", temperature=0).text
    )


@emulated
@pytest.mark.torch
def test_a_package_for_the_cpu_is_never_labelled_as_qnns(home, smol):
    serve_beside_scripted_primary(home, utility=onnx_lane(smol, device="qnn-emulator"))
    assert home.lane("utility")["state"] == "down"
    assert "stayed on the CPU" in home.lane("utility")["note"]
