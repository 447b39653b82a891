"""A Chat Completions body, as a request."""

from functools import partial

from umox_coordinator.api import fields as common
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
    Speaker,
    Tool,
    ToolCall,
    ToolChoice,
)

_SPEAKERS: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


def parse(fields: Json) -> Call:
    body = shaped(fields, shapes.ChatBody)
    if set(body.modalities) - {"text"}:
        raise unsupported("modalities", "can only be text")
    legacy = bool(body.functions) and not body.tools
    tools, choice = _choose(body, _tools(body), legacy)
    limit = "max_tokens" if body.max_completion_tokens is None else "max_completion_tokens"
    request = Request(
        messages=tuple(_message(message, index) for index, message in enumerate(body.messages)),
        tools=tools,
        tool_choice=common.checked_choice(
            choice, tools, "function_call" if legacy else "tool_choice"
        ),
        format=_format(body.response_format),
        sampling=body.sampling(),
        max_tokens=common.token_limit(limit, getattr(body, limit)),
        stop=common.stop_strings(body.stop),
        thinking=body.thinking(),
        logprobs=body.top_logprobs if body.logprobs else None,
        extra=body.extra(fields),
    )
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    writer = partial(ChatWriter, with_usage=with_usage, with_logprobs=body.logprobs, legacy=legacy)
    return Call(request, body.model, body.stream, writer, body.n)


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
            ToolCall(
                call_id or f"call_{index}_{i}", call.name, common.arguments_text(call.arguments)
            )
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


def _tools(body: shapes.ChatBody) -> tuple[Tool, ...]:
    functions = list(body.functions)
    for index, tool in enumerate(body.tools):
        if tool.type != "function":
            raise unsupported(f"tools[{index}].type", "must be `function`")
        if not tool.function:
            raise malformed(f"tools[{index}].function", "is required")
        functions.append(tool.function)
    return tuple(common.tool(f.name, f.description, f.parameters, f.strict) for f in functions)


def _choose(
    body: shapes.ChatBody, tools: tuple[Tool, ...], legacy: bool
) -> tuple[tuple[Tool, ...], ToolChoice]:
    parallel = False if legacy else body.parallel_tool_calls
    match body.function_call if legacy else body.tool_choice:
        case "auto" | "none" | "required" as mode:
            return tools, ToolChoice(mode, "", parallel)
        case shapes.Named(name) | shapes.ToolChoice(function=shapes.Named(name)) if name:
            return tools, ToolChoice("required", name, parallel)
        case shapes.ToolChoice(allowed_tools=shapes.AllowedTools(listed, mode)):
            allowed = {one.function.name for one in listed if one.function}
            return tuple(t for t in tools if t.name in allowed), ToolChoice(mode, "", parallel)
    raise malformed("tool_choice", "must name a function")


def _format(wanted: shapes.ResponseFormat | None) -> Format | None:
    if not wanted or wanted.type == "text":
        return None
    if wanted.type == "json_object" or wanted.schema:
        return Format(wanted.schema)
    if not (given := wanted.json_schema):
        raise malformed("response_format.json_schema", "is required")
    return Format(given.schema, given.name or "", given.description or "", bool(given.strict))
