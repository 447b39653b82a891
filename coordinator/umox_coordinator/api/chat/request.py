"""A Chat Completions body, as a request."""

from functools import partial

import msgspec

from umox_coordinator.api.body import shaped
from umox_coordinator.api.chat import shapes
from umox_coordinator.api.chat.answer import ChatWriter
from umox_coordinator.api.dialect import Call
from umox_coordinator.api.images import image_from_url
from umox_coordinator.refusals import malformed, unsupported
from umox_lanes.request import (
    Format,
    Image,
    Json,
    Message,
    Request,
    Sampling,
    Speaker,
    Tool,
    ToolCall,
    ToolChoice,
)

_KNOWN = frozenset(shapes.Body.__struct_fields__)
_SPEAKERS: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_NO_PARAMETERS: Json = {"type": "object", "properties": {}}


def parse(fields: Json) -> Call:
    fields = {name: value for name, value in fields.items() if value != [] or name == "messages"}
    body, hints = shaped(fields, shapes.Body), shaped(fields, shapes.Hints)
    _refuse_other_shapes(body)
    tools = _tools(body)
    legacy = bool(body.functions) and not body.tools
    sampling = {name: getattr(body, name) for name in Sampling.__struct_fields__}
    sampling["repeat_penalty"] = body.repeat_penalty or hints.repetition_penalty
    request = Request(
        messages=tuple(_message(message, index) for index, message in enumerate(body.messages)),
        tools=tools,
        tool_choice=_tool_choice(body, tools, legacy),
        format=_format(body.response_format),
        sampling=Sampling(**sampling),
        max_tokens=_max_tokens(body),
        stop=tuple(filter(None, [body.stop] if isinstance(body.stop, str) else body.stop)),
        thinking=_thinking(hints),
        extra={name: value for name, value in fields.items() if name not in _KNOWN},
    )
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    return Call(request, body.model, body.stream, partial(ChatWriter, with_usage, legacy))


def _refuse_other_shapes(body: shapes.Body) -> None:
    if body.n > 1:
        raise unsupported("n", "must be 1")
    if body.logprobs:
        raise unsupported("logprobs", "is not supported")
    if set(body.modalities) - {"text"}:
        raise unsupported("modalities", "can only be text")


def _message(message: shapes.Message, index: int) -> Message:
    content = message.content or message.refusal or []
    if isinstance(content, str):
        parts: tuple[str | Image, ...] = (content,)
    else:
        parts = tuple(_part(p, f"messages[{index}].content[{i}]") for i, p in enumerate(content))
    calls = [(call.id, call.function) for call in message.tool_calls or ()]
    if message.function_call:
        calls.append((None, message.function_call))
    # Legacy calls have no ids. A result follows its call, so a position serves for both.
    legacy_id = f"call_{index - 1}_0" if message.role == "function" else ""
    return Message(
        role=_SPEAKERS[message.role],
        parts=parts,
        reasoning=message.reasoning_content or message.reasoning or "",
        tool_calls=tuple(
            ToolCall(call_id or f"call_{index}_{i}", call.name, _arguments(call.arguments))
            for i, (call_id, call) in enumerate(calls)
        ),
        tool_call_id=message.tool_call_id or legacy_id,
        name=message.name or "",
    )


def _part(part: shapes.Part | str, field: str) -> str | Image:
    match part:
        case str():
            return part
        case shapes.Part(type="text", text=str(text)) | shapes.Part(refusal=str(text)):
            return text
        case shapes.Part(type="image_url", image_url=str(url)):
            return image_from_url(url, "", f"{field}.image_url")
        case shapes.Part(type="image_url", image_url=shapes.ImageUrl(url, detail)):
            return image_from_url(url, detail or "", f"{field}.image_url.url")
        case shapes.Part(type="text" | "image_url" as kind):
            raise malformed(f"{field}.{kind}", "is required")
    raise unsupported(f"{field}.type", f"must be `text` or `image_url`, not `{part.type[:40]}`")


def _arguments(arguments: str | Json | None) -> str:
    return (
        arguments if isinstance(arguments, str) else msgspec.json.encode(arguments or {}).decode()
    )


def _tools(body: shapes.Body) -> tuple[Tool, ...]:
    functions = list(body.functions)
    for index, tool in enumerate(body.tools):
        if tool.type != "function":
            raise unsupported(f"tools[{index}].type", "must be `function`")
        if not tool.function:
            raise malformed(f"tools[{index}].function", "is required")
        functions.append(tool.function)
    return tuple(
        Tool(f.name, f.description or "", f.parameters or _NO_PARAMETERS, bool(f.strict))
        for f in functions
    )


def _tool_choice(body: shapes.Body, tools: tuple[Tool, ...], legacy: bool) -> ToolChoice:
    field = "function_call" if legacy else "tool_choice"
    choice = body.function_call if legacy else body.tool_choice
    parallel = False if legacy else body.parallel_tool_calls
    if isinstance(choice, str):
        if choice == "required" and not tools:
            raise malformed(field, "requires a call, but there are no `tools`")
        return ToolChoice(choice, "", parallel)
    name = choice.name if isinstance(choice, shapes.Named) else choice.function.name
    if all(tool.name != name for tool in tools):
        raise malformed(field, "names a tool that the request does not offer")
    return ToolChoice("required", name, parallel)


def _format(wanted: shapes.ResponseFormat | None) -> Format | None:
    if not wanted or wanted.type == "text":
        return None
    if wanted.type == "json_object" or wanted.schema:
        return Format(wanted.schema)
    if not (given := wanted.json_schema):
        raise malformed("response_format.json_schema", "is required")
    return Format(given.schema, given.name or "", given.description or "", bool(given.strict))


def _max_tokens(body: shapes.Body) -> int | None:
    field = "max_tokens" if body.max_completion_tokens is None else "max_completion_tokens"
    limit: int | None = getattr(body, field)
    if limit == 0:
        raise malformed(field, "must be at least 1")
    return None if limit == -1 else limit  # llama.cpp's clients say -1 for no limit


def _thinking(hints: shapes.Hints) -> bool | None:
    if isinstance(asked := hints.chat_template_kwargs.get("enable_thinking"), bool):
        return asked
    return (
        None
        if hints.reasoning_effort is None
        else hints.reasoning_effort not in ("none", "minimal")
    )
