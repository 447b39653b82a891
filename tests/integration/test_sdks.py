"""The official SDKs, LangChain and openai-agents, against a scripted lane behind the endpoint."""

import asyncio
import json

import agents
import anthropic
import openai
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.in_process import endpoint
from tests.support.scripted import FINISHED, ScriptedLane
from umox_coordinator.api import exchange
from umox_lanes.events import (
    CallFragment,
    Ending,
    Failed,
    Fault,
    Finished,
    Logprob,
    Reasoning,
    Text,
    Usage,
)
from umox_lanes.lane import Role

CALLS = [
    [Reasoning("Both."), Text("On it.")],
    [CallFragment(0, '{"city"', "call_a", "weather")],
    [CallFragment(0, ': "Oslo"}'), CallFragment(1, '{"city": "Rome"}', "call_b", "clock")],
    [Finished(Ending.TOOL_CALLS, Usage(9, 4, 5, 1))],
]
QUESTION = [{"role": "user", "content": "Weather in Oslo, time in Rome?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def weather(city: str) -> str:
    """The weather in a city."""
    return f"snow in {city}"


def clock(city: str) -> str:
    """The time in a city."""
    return f"noon in {city}"


TOOLS = {"weather": weather, "clock": clock}


class Assistant(ScriptedLane):
    """Calls both tools, then repeats their results."""

    def generate(self, request):
        results = [f"{m.tool_call_id}: {m.text}" for m in request.messages if m.role == "tool"]
        self.script = [[Text(", ".join(results))], [FINISHED]] if results else CALLS
        return super().generate(request)


def origin(umox):
    return f"http://127.0.0.1:{umox.port}"


async def openai_chat(umox):
    messages = list(QUESTION)
    tools = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in TOOLS]
    while True:
        async with umox.client.chat.completions.stream(
            model="umox", messages=messages, tools=tools
        ) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def openai_responses(umox):
    items = list(QUESTION)
    tools = [{"type": "function", "name": name, "parameters": CITY} for name in TOOLS]
    while True:
        async with umox.client.responses.stream(model="umox", input=items, tools=tools) as stream:
            response = await stream.get_final_response()
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        items += response.output
        for call in calls:
            result = TOOLS[call.name](**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


async def anthropic_messages(umox):
    messages, tools = list(QUESTION), [{"name": name, "input_schema": CITY} for name in TOOLS]
    async with anthropic.AsyncAnthropic(
        base_url=origin(umox), api_key="any", max_retries=0
    ) as client:
        while True:
            options = {"model": "umox", "max_tokens": 99, "tools": tools}
            async with client.messages.stream(messages=messages, **options) as stream:
                message = await stream.get_final_message()
            if message.stop_reason == "end_turn":
                return message.content[0].text
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": use.id,
                    "content": TOOLS[use.name](**use.input),
                }
                for use in message.content
                if use.type == "tool_use"
            ]
            messages += [
                {"role": "assistant", "content": message.content},
                {"role": "user", "content": results},
            ]


async def langchain(model):
    tools, messages = (
        {name: tool(function) for name, function in TOOLS.items()},
        [HumanMessage("Go")],
    )
    while True:
        first, *rest = [
            chunk async for chunk in model.bind_tools(list(tools.values())).astream(messages)
        ]
        if not (message := first + rest).tool_calls:
            return message.text
        messages += [message, *(tools[call["name"]].invoke(call) for call in message.tool_calls)]


def langchain_chat(umox, **options):
    url = f"{origin(umox)}/v1"
    return langchain(
        ChatOpenAI(model="umox", base_url=url, api_key="any", max_retries=0, **options)
    )


def langchain_responses(umox):
    return langchain_chat(umox, use_responses_api=True)


def langchain_messages(umox):
    return langchain(
        ChatAnthropic(model="umox", base_url=origin(umox), api_key="any", max_retries=0)
    )


async def agents_responses(umox, kind=agents.OpenAIResponsesModel):
    agents.set_tracing_disabled(True)
    tools = [agents.function_tool(function) for function in TOOLS.values()]
    run = agents.Runner.run_streamed(
        agents.Agent("a", model=kind("umox", umox.client), tools=tools), "Go"
    )
    async for _ in run.stream_events():
        pass
    return run.final_output


def agents_chat(umox):
    return agents_responses(umox, agents.OpenAIChatCompletionsModel)


CLIENTS = [
    *(openai_chat, openai_responses, anthropic_messages),
    *(langchain_chat, langchain_responses, langchain_messages),
    *(agents_chat, agents_responses),
]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_client_completes_a_streamed_two_tool_round_trip(client):
    async with endpoint(lane := Assistant(Role.PRIMARY), api_key="any") as umox:
        assert await client(umox) == "call_a: snow in Oslo, call_b: noon in Rome"
    roles = [message.role for message in lane.requests[1].messages]
    assert roles == ["user", "assistant", "tool", "tool"]
    assert [call.name for call in lane.requests[1].messages[1].tool_calls] == list(TOOLS)


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_client_raises_on_a_stream_that_breaks(client):
    async with endpoint(ScriptedLane(Role.PRIMARY, [*CALLS[:2], [Failed(Fault.FAILED)]])) as umox:
        with pytest.raises((openai.APIError, anthropic.APIError), match="primary lane failed"):
            await client(umox)


SCORED = Text("é", (Logprob("é".encode(), -0.5, (Logprob(b"\xc3", -1.0),)),))
RESPONSES_TOOLS = [
    {
        "type": "custom",
        "name": "weather",
        "format": {"type": "grammar", "syntax": "lark", "definition": "x"},
    },
    {
        "type": "namespace",
        "name": "time",
        "description": "",
        "tools": [{"type": "function", "name": "clock"}],
    },
    {"type": "web_search"},
]
DIALECTS = {
    "/v1/chat/completions": (ChatCompletion, ChatCompletionChunk, {"logprobs": True, "n": 2}),
    "/v1/completions": (Completion, None, {"prompt": "a", "logprobs": 1}),
    "/v1/responses": (Response, ResponseStreamEvent, {"input": "a", "tools": RESPONSES_TOOLS}),
    "/v1/messages": (Message, RawMessageStreamEvent, {}),
}
ENDINGS = [Finished(ending, Usage(9, 4, 5)) for ending in Ending] + [Failed(Fault.FAILED)]


@pytest.mark.parametrize("ending", ENDINGS, ids=str)
@pytest.mark.parametrize("path", DIALECTS)
async def test_every_event_validates_against_the_sdks_own_types(path, ending, monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.005)
    whole_type, event_type, fields = DIALECTS[path]
    calls = [
        CallFragment(0, '{"input": "x"}', "a", "weather"),
        CallFragment(1, "{}", "b", "time__clock"),
    ]
    if path == "/v1/completions" and getattr(ending, "ending", None) is Ending.TOOL_CALLS:
        ending = FINISHED  # it has no tools
    script = [[Reasoning("Hm"), SCORED], pause := asyncio.Event(), [*calls, ending]]
    async with endpoint(ScriptedLane(Role.PRIMARY, script)) as umox:
        reply = await umox.post(path, stream=True, stream_options={"include_usage": True}, **fields)
        asyncio.get_running_loop().call_later(0.05, pause.set)
        lines = (await reply.text()).splitlines()
        whole = await (await umox.post(path, **fields)).text()
    assert not any(line.startswith(":") for line in lines)
    events = [line[6:] for line in lines if line.startswith("data: {")]
    for event in events:
        data = json.loads(event)
        # These have no types: the SDKs act on them before parsing.
        untyped = data.get("type") == "ping" or ("error" in data and path != "/v1/responses")
        if event_type and not untyped:
            TypeAdapter(event_type).validate_json(event, strict=True)
    assert ("lane_failed" in "".join(events)) == isinstance(ending, Failed)
    if isinstance(ending, Finished):
        whole_type.model_validate_json(whole, strict=True)


async def test_custom_and_namespace_tools_come_back_as_offered_and_hosted_ones_are_named():
    calls = [
        CallFragment(0, '{"input": "a\\nb"}', "a", "weather"),
        CallFragment(1, "{}", "b", "time__clock"),
    ]
    lane = ScriptedLane(Role.PRIMARY, [[*calls, Finished(Ending.TOOL_CALLS, Usage())]])
    tools = [*RESPONSES_TOOLS, {"type": "x\r\nset-cookie: a"}]
    async with endpoint(lane) as umox:
        create = umox.client.responses.with_raw_response.create
        reply = await create(model="umox", input="Go", tools=tools)
        custom, function = reply.parse().output
        await create(model="umox", input=[custom, function], tools=tools)
    assert reply.headers["x-umox-ignored-tools"] == "web_search, x__set-cookie__a"
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "weather", "a\nb")
    assert (function.namespace, function.name) == ("time", "clock")
    assert [offered.name for offered in lane.requests[0].tools] == ["weather", "time__clock"]
    [turn] = lane.requests[1].messages
    assert [(c.name, c.parsed_arguments) for c in turn.tool_calls] == [
        ("weather", {"input": "a\nb"}),
        ("time__clock", {}),
    ]


@pytest.mark.parametrize(
    ("key", "failed", "error", "kind"),
    [
        ("wrong", Fault.FAILED, anthropic.AuthenticationError, "authentication_error"),
        ("k", Fault.TOO_LONG, anthropic.BadRequestError, "invalid_request_error"),
        ("k", Fault.FULL, anthropic.RateLimitError, "rate_limit_error"),
        ("k", Fault.FAILED, anthropic.InternalServerError, "api_error"),
    ],
)
async def test_anthropic_clients_get_anthropics_error_shapes(key, failed, error, kind):
    async with (
        endpoint(ScriptedLane(Role.PRIMARY, [[Failed(failed)]]), api_key="k") as umox,
        anthropic.AsyncAnthropic(base_url=origin(umox), api_key=key, max_retries=0) as client,
    ):
        with pytest.raises(error) as raised:
            await client.beta.messages.create(model="umox", max_tokens=9, messages=QUESTION)
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", kind)
