"""Events, as a Chat Completions answer."""

import time

from umox_coordinator.api.replies import sse
from umox_coordinator.refusals import Refusal
from umox_lanes.events import CallFragment, Ending, Event, Finished, Reasoning, Text, Usage, whole
from umox_lanes.request import Json

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(refusal: Refusal) -> Json:
    usual = "server_error" if refusal.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(refusal.status, usual)
    details = {"message": refusal.message, "param": refusal.param, "code": refusal.code}
    return {"error": {"type": kind, **details}}


class ChatWriter:
    def __init__(self, with_usage: bool, legacy: bool, request_id: str, model: str) -> None:
        self._with_usage = with_usage
        self._legacy = legacy
        """The caller offered `functions`, and reads only `function_call`."""
        identifier = request_id.replace("req_", "chatcmpl-")
        self._head = {"id": identifier, "created": int(time.time()), "model": model}

    def whole(self, events: list[Event]) -> Json:
        answer = whole(events)
        message: Json = {
            "role": "assistant",
            "content": answer.text or (None if answer.calls else ""),
        }
        if answer.reasoning:
            message["reasoning_content"] = answer.reasoning
        calls = [{"name": call.name, "arguments": call.arguments} for call in answer.calls]
        if calls and self._legacy:
            message["function_call"] = calls[0]
        elif calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": function}
                for call, function in zip(answer.calls, calls, strict=True)
            ]
        choice = {"index": 0, "message": message, "finish_reason": self._reason(answer.finished)}
        rest = {"choices": [choice | {"logprobs": None}], "usage": _usage(answer.finished.usage)}
        return {**self._head, "object": "chat.completion", **rest}

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def stream(self, events: list[Event]) -> bytes:
        return b"".join(map(self._event, events))

    def keep_alive(self) -> bytes:
        return self._chunk({})

    def error(self, refusal: Refusal) -> bytes:
        return sse(error_body(refusal))

    def _event(self, event: Event) -> bytes:
        match event:
            case Text(text):
                return self._chunk({"content": text})
            case Reasoning(text):
                return self._chunk({"reasoning_content": text})
            case CallFragment(index, arguments, call_id, name):
                function = (
                    {"name": name, "arguments": arguments} if name else {"arguments": arguments}
                )
                if self._legacy:
                    return self._chunk({"function_call": function})
                first = {"id": call_id, "type": "function"} if name else {}
                return self._chunk(
                    {"tool_calls": [{"index": index, **first, "function": function}]}
                )
            case Finished():
                usage = self._frame([], usage=_usage(event.usage)) if self._with_usage else b""
                return self._chunk({}, self._reason(event)) + usage + b"data: [DONE]\n\n"
        return b""

    def _chunk(self, delta: Json, reason: str | None = None) -> bytes:
        return self._frame([{"index": 0, "delta": delta, "finish_reason": reason}])

    def _frame(self, choices: list[Json], **more: Json) -> bytes:
        return sse({**self._head, "object": "chat.completion.chunk", "choices": choices, **more})

    def _reason(self, finished: Finished) -> str:
        called = finished.ending is Ending.TOOL_CALLS
        return "function_call" if called and self._legacy else finished.ending


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
