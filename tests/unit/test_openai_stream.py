import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from umox_lanes.events import Fault, LaneError, whole
from umox_lanes.openai.sse import MAX_EVENT_BYTES
from umox_lanes.openai.stream import ChatStream, error_for


def chunk(reason=None, **delta):
    choices = [{"delta": delta, "finish_reason": reason}]
    return "data: " + json.dumps({"choices": choices}, ensure_ascii=False)


def call(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


UNTIDY = [
    "\ufeff: a comment",
    chunk(role="assistant", content=None),
    chunk(reasoning="Hm"),
    "event: ping",
    chunk(content="é\u2028\x85😀").replace("data: ", "id: 4\ndata:"),
    'data: {"choices":\ndata: [{"delta": {"content": "!"}}]}',
    call('{"a"', "first", index=0, id="a"),
    call(":1}", "first", index=0, id="a"),
    call({"b": 2}, "second", index=0, id="b"),
    call("{}", "third", index=7),
    chunk("stop"),
    'data: {"choices": null, "usage": {"prompt_tokens": 5, "prompt_tokens_details": null}}',
    "data: [DONE]",
    chunk(content="after the end"),
]


def read(*reads):
    stream, events = ChatStream(4096), []
    for data in filter(None, reads):
        stream.feed(data, events)
    return whole([*events, stream.finish()])


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 1400)))
def test_an_untidy_stream_reads_the_same_wherever_the_reads_fall(newline, cuts):
    data = ("\n\n".join(UNTIDY) + "\n\n").replace("\n", newline).encode()
    cuts = sorted(cuts)
    answer = read(*(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))
    calls = [(call.name, call.arguments) for call in answer.calls]
    assert (answer.reasoning, answer.text) == ("Hm", "é\u2028\x85😀!")
    assert calls == [("first", '{"a":1}'), ("second", '{"b":2}'), ("third", "{}")]
    assert len({call.id for call in answer.calls}) == 3
    assert (answer.finished.ending, answer.finished.usage.prompt_tokens) == ("tool_calls", 5)


@pytest.mark.parametrize(
    "data", [chunk(content="a") + "\n\ndata: [DONE]\n\n", "data: " + "a" * MAX_EVENT_BYTES], ids=len
)
def test_a_stream_with_no_finish_reason_or_an_endless_event_has_failed(data):
    with pytest.raises(LaneError) as error:
        read(data.encode())
    assert error.value.event.fault is Fault.FAILED


def test_a_servers_own_trouble_is_not_mistaken_for_an_overflow():
    assert error_for(500, b"The request took too long", 4096).event.fault is Fault.FAILED
    assert error_for(400, b"Tool name is too long", 4096).event.fault is Fault.REFUSED
