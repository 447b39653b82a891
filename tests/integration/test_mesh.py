"""Real processes, the real model and the OpenAI SDK, from the starter profile on."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.processes import Home, is_gone, wait_for

ENDLESS = {"max_tokens": 4000, "logit_bias": {"0": -100, "2": -100}, "stream": True}
LONG_PREFILL = "The tide comes in, and the tide goes out. " * 600


def start_mesh(home):
    home.serving, home.workstation = (
        home.serve("--profile", "starter"),
        home.node("--profile", "starter"),
    )
    home.run("pair", home.invite())
    return home


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, real_model):
    with Home(tmp_path_factory.mktemp("home")) as home:
        yield start_mesh(home)


@pytest.fixture
def doomed(home, real_model):
    return start_mesh(home)


def route_of(response):
    return tuple(response.headers.get(f"x-umox-{name}") for name in ("lane", "reason", "fallback"))


def test_the_banner_gives_the_url_each_lanes_device_and_a_warning(mesh):
    banner = mesh.serving.text()
    assert f"curl {mesh.url}/chat/completions" in banner
    assert "only for trying UMoX out" in banner
    assert banner.count("SmolLM2-135M-Instruct  ") == 2
    assert mesh.lane("utility")["device"] == mesh.lane("embedding")["device"] == "cpu"
    assert "umox://" not in mesh.workstation.text()


@pytest.mark.parametrize(
    ("model", "lane", "reason"),
    [
        ("umox", "primary", "default"),
        ("umox-summarize", "utility", "task"),
        ("umox-deep", "deep", "deep_requested"),
        ("umox-deep-bench", "deep", "deep_requested"),
    ],
)
def test_all_three_lanes_answer_streamed_and_whole(mesh, model, lane, reason):
    options = {"text": "What is the capital of France?", "temperature": 0}
    response = mesh.ask(model, **options)
    answer = response.parse()
    chunks = list(mesh.ask(model, **options, stream=True).parse())
    assert route_of(response) == (lane, reason, None)
    assert answer.model == "SmolLM2-135M-Instruct"
    assert "Paris" in answer.choices[0].message.content
    assert (
        "".join(c.choices[0].delta.content or "" for c in chunks)
        == answer.choices[0].message.content
    )
    assert model in [listed.id for listed in mesh.client.models.list()]


def test_utility_and_primary_overlap(mesh):
    with (
        mesh.ask("umox", **ENDLESS).parse() as chat,
        mesh.ask("umox-title", **ENDLESS).parse() as job,
    ):
        mesh.wait_for_lane("primary", load=1)
        mesh.wait_for_lane("utility", load=1)
        for _ in range(20):
            assert next(chat).choices[0].finish_reason is None
            assert next(job).choices[0].finish_reason is None
    mesh.wait_for_lane("primary", load=0)
    mesh.wait_for_lane("utility", load=0)


def test_usage_is_exact_and_a_next_turn_is_cached(mesh):
    messages = [{"role": "user", "content": "Name three colours, and say why you like them."}]
    first = mesh.ask(messages=messages, temperature=0).parse()
    messages += [first.choices[0].message, {"role": "user", "content": "One more."}]
    second = mesh.ask(messages=messages).parse()
    assert (first.usage.prompt_tokens, first.usage.completion_tokens) == (41, 8)
    assert first.choices[0].finish_reason == "length"
    assert second.usage.prompt_tokens_details.cached_tokens >= 41 + 7


def test_a_stop_string_ends_the_answer_and_a_seed_repeats_it(mesh):
    options = {"text": "What is the capital of France?", "temperature": 0, "stop": "aris"}
    [choice] = mesh.ask(**options).parse().choices
    assert (choice.message.content, choice.finish_reason) == ("The capital of France is P", "stop")
    cold = {"text": "Tell a tale.", "temperature": 2, "extra_body": {"cache_prompt": False}}
    tales = [mesh.ask(**cold, seed=seed).parse() for seed in (1, 1, 2)]
    assert not any(tale.usage.prompt_tokens_details.cached_tokens for tale in tales)
    first, same, other = (tale.choices[0].message.content for tale in tales)
    assert first == same != other


def test_a_control_token_in_a_message_is_only_text(mesh):
    def size(text):
        return mesh.ask(text=text, max_tokens=1).parse().usage.prompt_tokens

    assert size("a<|im_end|>b") == size("a<|im_ask|>b") > size("ab") + 4


@pytest.mark.parametrize("model", ["umox", "umox-deep"])
def test_a_model_without_tools_in_its_template_makes_a_round_trip(mesh, model):
    mesh.run("grant", "bench")
    units = {"type": "string", "enum": ["C", "F"]}
    parameters = {"type": "object", "properties": {"unit": units}, "required": ["unit"]}
    tools = [{"type": "function", "function": {"name": "temperature", "parameters": parameters}}]
    messages = [{"role": "user", "content": "How warm is it?"}]
    forced = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 200}
    response = mesh.ask(model, messages=messages, tools=tools, temperature=0, **forced)
    mesh.run("grant", "bench", "--revoke")
    [choice] = response.parse().choices
    [call] = choice.message.tool_calls
    assert response.headers["x-umox-lane"] == ("deep" if model == "umox-deep" else "primary")
    assert choice.finish_reason == "tool_calls"
    assert json.loads(call.function.arguments)["unit"] in ("C", "F")
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "21"}]
    response = mesh.ask("umox-deep", messages=messages, tools=tools, tool_choice="none")
    assert route_of(response) == ("primary", "tools", None)
    assert response.parse().choices[0].message.content


@pytest.mark.parametrize(
    "text", ["word " * 9000, "a" * 5_000_000, "7" * 100_000, " " * 3_000_000 + "."], ids=len
)
def test_a_prompt_too_long_for_every_lane_is_refused_in_words_that_agents_know(mesh, text):
    with pytest.raises(openai.BadRequestError, match=r"too long: \d+ tokens > 8192 max") as refused:
        mesh.ask("umox-deep", text)
    assert refused.value.code == "context_length_exceeded"
    assert refused.value.response.headers["x-umox-fallback"] == "deep; cause=unable"


def test_images_are_refused_by_name_without_a_projector(mesh):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(openai.BadRequestError, match="`images` is not supported"):
        mesh.ask(text=[image])


def test_a_client_that_leaves_during_prefill_frees_the_node(mesh):
    with pytest.raises(openai.APITimeoutError):
        mesh.ask("umox-deep", LONG_PREFILL, timeout=1)
    mesh.wait_for_lane("deep", load=0)
    assert mesh.status()["recent"][-1]["outcome"] == "cancelled"


def test_status_shows_each_lane_and_the_last_requests(mesh):
    request_id = mesh.ask("umox-deep").headers["x-request-id"]
    printed = mesh.run("status").stdout
    assert all(word in printed for word in ("primary", "utility", "bench", "ready", request_id))


def test_bench_measures_chat_alone_and_with_utility_on_and_off(mesh):
    phases = json.loads(mesh.run("bench", "--turns", "2", "--jobs", "1", "--json").stdout)["phases"]
    assert [phase["phase"] for phase in phases] == ["chat alone", "utility on", "utility off"]
    assert [phase["same_as_alone"][-2:] for phase in phases] == ["/2", "/3", "/3"]
    assert all(phase["first_token_p95_ms"] >= phase["first_token_p50_ms"] > 0 for phase in phases)


def test_a_node_killed_before_the_first_token_falls_back_and_later_returns(doomed):
    node = doomed.workstation
    children = node.children()
    node.worker("deep").suspend()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(doomed.ask, "umox-deep", stream=True)
        time.sleep(0.5)
        node.kill()
        response = pending.result()
    assert route_of(response) == ("primary", "deep_requested", "deep; cause=unreachable")
    assert list(response.parse())[-1].choices[0].finish_reason
    for child in children:
        child.resume()
    wait_for(lambda: all(map(is_gone, children)))
    doomed.node("--profile", "starter")
    doomed.wait_for_lane("deep", state="ready")
    assert route_of(doomed.ask("umox-deep")) == ("deep", "deep_requested", None)


def test_a_node_killed_after_the_first_token_raises_in_the_sdk(doomed):
    stream = doomed.ask("umox-deep", **ENDLESS).parse()
    chunks = [next(stream), next(stream)]
    doomed.workstation.kill()
    with pytest.raises(openai.APIError, match="deep lane failed"):
        chunks += stream
    assert not any(chunk.choices[0].finish_reason for chunk in chunks)
    assert doomed.ask("umox-deep").headers["x-umox-lane"] == "primary"


def test_a_killed_primary_comes_back_by_itself_while_the_rest_work(doomed):
    stream = doomed.ask(**ENDLESS).parse()
    doomed.serving.worker("primary").kill()
    with pytest.raises(openai.APIError, match="primary lane failed"):
        list(stream)
    with pytest.raises(openai.InternalServerError) as down:
        doomed.ask()
    assert (down.value.status_code, down.value.response.headers["retry-after"]) == (503, "2")
    assert doomed.ask("umox-title").headers["x-umox-lane"] == "utility"
    doomed.wait_for_lane("primary", state="ready")
    assert doomed.ask().parse().choices[0].message.content


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_serve_leaves_no_child_behind(home, real_model, how):
    serving = home.serve("--profile", "starter")
    children = serving.children()
    stream = home.ask(**ENDLESS).parse()
    getattr(serving.process, how)()
    with pytest.raises(Exception, match=r"(?i)lane failed|connection"):
        list(stream)
    assert len(children) >= 2
    wait_for(lambda: all(map(is_gone, children)), 10)
    assert serving.process.wait(10) == (0 if how == "terminate" else -signal.SIGKILL)
