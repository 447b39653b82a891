"""Scripted models with each family's real template, read by UMoX and by llama-server."""

import json
from dataclasses import dataclass, field

import openai
import pytest

from tests.support import ggufs, upstream
from tests.support.in_process import endpoint, llama_engine
from tests.support.processes import client_for, free_port, start_server

QWEN_35, QWEN_3 = "Qwen3.5-4B", "Qwen-Qwen3-0.6B"
HERMES, LLAMA = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "meta-llama-Llama-3.1-8B-Instruct"


def tool(name, required, **kinds):
    properties = {key: {"type": kind, "description": key} for key, kind in kinds.items()}
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": f"The {name} tool.", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("weather", ["city"], city="string", days="integer", metric="boolean"),
    tool("write", ["path", "text"], path="string", text="string", modes="object"),
    tool("clock", []),
]
NO_THINKING = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Oslo?"}]
PAST_CALL = {"name": "weather", "arguments": '{"city": "Oslo", "days": 2}'}
HISTORY = [
    *QUESTION,
    {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": PAST_CALL}]},
    {"role": "tool", "tool_call_id": "c1", "content": "Snow."},
]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}


def xml(name, **values):
    inside = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


def hermes(name, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


@dataclass
class Case:
    template: str
    reply: str
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    options: dict = field(default_factory=lambda: {"tools": TOOLS})


CODE = 'if a < b:\n    print("\\n", "</p>")\n'
CASES = {
    "xml_text": Case(QWEN_35, "Hm, cold.\n</think>\n\nIt snøws ☃.", "It snøws ☃.", "Hm, cold."),
    "xml_no_thinking": Case(
        QWEN_35, "It is <b>cold</b>.", "It is <b>cold</b>.", options=NO_THINKING
    ),
    "xml_typed_call": Case(
        QWEN_35,
        "Look it up.\n</think>\n\n" + xml("weather", city="123", days=3, metric="true"),
        reasoning="Look it up.",
        calls=[("weather", {"city": "123", "days": 3, "metric": True})],
    ),
    "xml_text_then_parallel_calls": Case(
        QWEN_35,
        f"Both.\n</think>\n\nOn it.\n\n{xml('clock')}\n"
        + xml("write", path="a.py", text=CODE, modes='{"x": [1, 2]}'),
        "On it.",
        "Both.",
        [("clock", {}), ("write", {"path": "a.py", "text": CODE, "modes": {"x": [1, 2]}})],
        {"tools": TOOLS, "parallel_tool_calls": True},
    ),
    "xml_call_within_reasoning": Case(
        QWEN_35, "Try it. " + xml("clock"), reasoning="Try it. ", calls=[("clock", {})]
    ),
    "qwen3_text_then_call": Case(
        QWEN_3, "One moment.\n" + hermes("clock"), "One moment.\n", calls=[("clock", {})]
    ),
    "xml_after_a_result": Case(
        QWEN_35, "Ok.\n</think>\n\nSnow.", "Snow.", "Ok.", [], {"tools": TOOLS, "messages": HISTORY}
    ),
    "xml_schema_after_reasoning": Case(
        QWEN_35,
        'Not {this}.\n</think>\n\n{"city": "Oslo"}',
        '{"city": "Oslo"}',
        "Not {this}.",
        options={"response_format": SCHEMA},
    ),
    "qwen3_call": Case(
        QWEN_3,
        "<think>\nWhich?\n</think>\n\n" + hermes("weather", city='O"s}lø', days=3),
        reasoning="Which?\n",
        calls=[("weather", {"city": 'O"s}lø', "days": 3})],
    ),
    "qwen3_skips_thinking": Case(QWEN_3, "Just <this>.", "Just <this>."),
    "qwen3_required_call": Case(
        QWEN_3,
        hermes("clock"),
        calls=[("clock", {})],
        options={"tools": TOOLS, "tool_choice": "required", **NO_THINKING},
    ),
    "hermes_parallel_calls": Case(
        HERMES,
        hermes("weather", city="Oslo") + "\n" + hermes("write", path="b", text=CODE),
        calls=[("weather", {"city": "Oslo"}), ("write", {"path": "b", "text": CODE})],
        options={"tools": TOOLS, "parallel_tool_calls": True},
    ),
    "hermes_stop_string": Case(
        HERMES, "One, two. END three", "One, two. ", options={"tools": TOOLS, "stop": ["END"]}
    ),
    "llama_call": Case(
        LLAMA,
        '{"name": "weather", "parameters": {"city": "Oslo", "metric": false}}',
        calls=[("weather", {"city": "Oslo", "metric": False})],
    ),
    "llama_text": Case(
        LLAMA, "Snow, I hear.", "Snow, I hear.", options={"messages": HISTORY, "tools": TOOLS}
    ),
}


async def ask(client, case, stream, **more):
    options = {"model": "umox", "messages": QUESTION, "temperature": 0, **case.options, **more}
    if not stream:
        answer = await client.chat.completions.create(**options)
        [choice] = answer.choices
        message = choice.message.model_dump()
        calls = [call["function"] for call in message["tool_calls"] or ()]
        texts = message["content"] or "", message.get("reasoning_content") or ""
        return _summary(*texts, calls, choice.finish_reason)
    content, reasoning, calls, finish = "", "", {}, None
    async for chunk in await client.chat.completions.create(**options, stream=True):
        for choice in chunk.choices:
            content += choice.delta.content or ""
            reasoning += getattr(choice.delta, "reasoning_content", None) or ""
            finish = choice.finish_reason or finish
            for piece in choice.delta.tool_calls or ():
                call = calls.setdefault(piece.index, {"name": "", "arguments": ""})
                call["name"] += piece.function.name or ""
                call["arguments"] += piece.function.arguments or ""
    return _summary(content, reasoning, calls.values(), finish)


def _summary(content, reasoning, calls, finish):
    return content, reasoning, [(c["name"], json.loads(c["arguments"])) for c in calls], finish


def scripted_model(case, pieces, folder):
    end = "<|eot_id|>" if case.template == LLAMA else "<|im_end|>"
    return ggufs.write_scripted(folder / "m.gguf", upstream.template(case.template), pieces, end)


def expected(case):
    return case.content, case.reasoning, case.calls, "tool_calls" if case.calls else "stop"


@pytest.mark.parametrize("split", range(3))
@pytest.mark.parametrize("name", CASES)
async def test_a_reply_is_read_the_same_however_it_is_split(name, split, tmp_path):
    case = CASES[name]
    model = scripted_model(case, ggufs.split_at_random(case.reply, split, split == 0), tmp_path)
    async with llama_engine(model) as lane, endpoint(lane) as umox:
        assert await ask(umox.client, case, stream=False) == expected(case)
        assert await ask(umox.client, case, stream=True) == expected(case)


@pytest.mark.parametrize("split", range(2))
@pytest.mark.parametrize("name", CASES)
async def test_llama_server_reads_each_reply_as_umox_does(name, split, tmp_path, llama_server):
    case, port = CASES[name], free_port()
    # llama-server knows some markers only as whole tokens.
    model = scripted_model(case, ggufs.split_at_random(case.reply, split, True), tmp_path)
    command = [llama_server, "--offline", "-m", model, "--port", port, "-c", 4096, "-t", 1]
    with start_server(command, port, tmp_path / "out", "/health") as server:
        async with client_for(server.url, openai.AsyncOpenAI) as client:
            assert await ask(client, case, stream=False) == expected(case)
            assert await ask(client, case, stream=True) == expected(case)
            if not case.calls:
                cut = await ask(client, case, stream=False, max_tokens=2)
                async with llama_engine(model) as lane, endpoint(lane) as umox:
                    assert await ask(umox.client, case, stream=True, max_tokens=2) == cut
