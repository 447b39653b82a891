"""A server's Chat Completions stream, as events. Real streams are untidy; these events are not."""

import codecs
import re

import msgspec
from msgspec import Struct

from umox_lanes.events import (
    CallFragment,
    Ending,
    Event,
    Fault,
    Finished,
    LaneError,
    Reasoning,
    Text,
    Usage,
    new_call_id,
)

# A whole file in one tool call's chunk is far smaller.
MAX_EVENT_BYTES = 16 * 2**20

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum context|(prompt|input) (is )?too long"
    r"|max_(completion_)?tokens.? is too large|max(imum)?[ _]model[ _]len",
    re.IGNORECASE,
)
_PROMPT_TOKENS = re.compile(
    r'(?:n_prompt_tokens"\s*:|you requested|request has|resulted in|contains at least|too long:)'
    r"\s*(\d{1,9})|\((\d{1,9}) tokens\)"
)


class _Function(Struct):
    name: str | None = None
    arguments: str | dict[str, object] | None = None


class _Call(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: object = None
    kind: str | None = msgspec.field(name="object", default=None)


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


def error_for(status: int, body: bytes, context: int) -> LaneError:
    """Reduce a server's error to a code and numbers: its words may quote the prompt."""
    text = body.decode(errors="replace")
    if status == 429:
        return LaneError(Fault.FULL)
    if _OVERFLOW.search(text):
        count = _PROMPT_TOKENS.search(text)
        return LaneError(Fault.TOO_LONG, "", int(count[1] or count[2]) if count else 0, context)
    return LaneError(Fault.REFUSED if status in (400, 413, 422) else Fault.FAILED)


class EventData:
    """Splits server-sent events, wherever the reads fall, and gives each one's data."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, read: bytes) -> list[bytes]:
        fresh = read.removeprefix(b"\n") if self._after_cr else read
        self._after_cr = read.endswith(b"\r")
        complete = []
        # Unlike str's, bytes' splitlines knows exactly the three line breaks of SSE.
        for piece in fresh.splitlines(keepends=True):
            self._line += piece
            self._size += len(piece)
            if self._size > MAX_EVENT_BYTES:
                raise LaneError(Fault.FAILED)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = bytes(self._line).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                complete.append(b"\n".join(self._data))
                self._data, self._size = [], 0
        return [data for data in complete if data]


class ChatStream:
    def __init__(self, context: int) -> None:
        self._context = context
        self._events = EventData()
        self._usage = Usage()
        self._reason: str | None = None
        self._call_ids: list[str] = []
        self._indexes: dict[int | None, int] = {}
        self.done = False

    def feed(self, read: bytes, events: list[Event]) -> None:
        """Append to `events`, so that what came before an error in the same read is kept."""
        for data in self._events.feed(read):
            self.done = self.done or data == b"[DONE]"
            if not self.done:
                self._read_chunk(data, events)

    def finish(self) -> Finished:
        if self._reason in (None, "abort", "error"):
            raise LaneError(Fault.FAILED)
        if self._reason in (Ending.LENGTH, Ending.CONTENT_FILTER):
            return Finished(Ending(self._reason), self._usage)
        return Finished(Ending.TOOL_CALLS if self._call_ids else Ending.STOP, self._usage)

    def _read_chunk(self, data: bytes, events: list[Event]) -> None:
        try:
            chunk = _decode_chunk(data)
        except (ValueError, RecursionError):
            raise LaneError(Fault.FAILED) from None
        if chunk.error or chunk.kind == "error":
            raise error_for(500, data, self._context)
        if usage := chunk.usage:
            cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
            self._usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0, cached or 0)
        for choice in chunk.choices or ():
            self._reason = choice.finish_reason or self._reason
            if delta := choice.delta:
                if reasoning := delta.reasoning_content or delta.reasoning:
                    events.append(Reasoning(reasoning))
                if text := delta.content or delta.refusal:
                    events.append(Text(text))
                events += map(self._fragment, delta.tool_calls or ())

    def _fragment(self, call: _Call) -> CallFragment:
        function = call.function or _Function()
        arguments = function.arguments
        if isinstance(arguments, dict):
            arguments = msgspec.json.encode(arguments).decode()
        index = self._indexes.get(call.index)
        # Some servers give every call index 0, or none. A new id with a name is a new call.
        if index is not None and not (function.name and call.id not in self._same_as(index)):
            return CallFragment(index, arguments or "")
        if not function.name:
            raise LaneError(Fault.FAILED)
        index = self._indexes[call.index] = len(self._call_ids)
        self._call_ids.append(call.id or new_call_id())
        return CallFragment(index, arguments or "", self._call_ids[index], function.name)

    def _same_as(self, index: int) -> tuple[str | None, ...]:
        return (None, "", self._call_ids[index])
