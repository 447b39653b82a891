"""A Messages body, as a request."""

from collections.abc import Iterator
from dataclasses import replace as replace_call

from msgspec.structs import replace

from umox_coordinator.api import fields as common
from umox_coordinator.api.body import shaped
from umox_coordinator.api.dialect import Call
from umox_coordinator.api.images import image_from_url
from umox_coordinator.api.messages.answer import CountWriter, MessagesWriter
from umox_coordinator.api.messages.shapes import ContentBlock, MessagesBody, Source, Turn
from umox_coordinator.refusals import malformed, unsupported
from umox_lanes.request import Format, Image, Json, Message, Mode, Request, ToolCall, ToolChoice

_HINTS = ("cache_control", "context_management", "metadata", "service_tier", "speed")
_NOT_CONTENT = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def parse(fields: Json) -> Call:
    body = shaped(fields, MessagesBody)
    system = _parts(body.system, "system")
    messages = [Message("system", system)] if system else []
    for index, turn in enumerate(body.messages):
        messages += _messages(turn, f"messages[{index}].content")
    # Anthropic's own tools have a dated type, and schemas that only its models know.
    own = [tool for tool in body.tools if tool.type in (None, "custom")]
    ignored = [common.header_word(t.type) for t in body.tools if t.type and t.type != "custom"]
    if not all(tool.name for tool in own):
        raise malformed("tools", "holds a tool with no name")
    tools = tuple(common.tool(t.name or "", t.description, t.input_schema, t.strict) for t in own)
    wanted = (body.output_config.format if body.output_config else None) or body.output_format
    last = messages[-1]
    begun = last.role == "assistant" and last.text and not last.tool_calls
    if begun and wanted:
        raise unsupported("messages", "cannot end with the assistant's when a format is set")
    options = body.thinking_options
    request = Request(
        messages=tuple(messages),
        tools=tools,
        tool_choice=common.checked_choice(_choice(body), tools, "tool_choice"),
        format=Format(wanted.schema) if wanted else None,
        sampling=body.sampling(),
        max_tokens=common.token_limit("max_tokens", body.max_tokens),
        stop=common.stop_strings(body.stop_sequences),
        # Off unless asked for, as Anthropic has it: callers take the first block to be text.
        thinking=options.type != "disabled" if options else bool(body.thinking()),
        mode=Mode.CONTINUE if begun else Mode.CHAT,
        extra=body.extra(fields, _HINTS),
    )
    return Call(request, body.model, body.stream, MessagesWriter, ignored_tools=tuple(ignored))


def parse_count(fields: Json) -> Call:
    call = parse(fields)
    request = replace(call.request, count_only=True)
    return replace_call(call, request=request, streaming=False, writer=CountWriter)


def _messages(turn: Turn, field: str) -> Iterator[Message]:
    """Tool results, which share the user's turn here, and then the turn itself."""
    blocks = [] if isinstance(turn.content, str) else turn.content
    calls, has_results = [], False
    for index, block in enumerate(blocks):
        at = f"{field}[{index}]"
        if block.type == "tool_use":
            if not (block.id and block.name):
                raise malformed(at, "needs an `id` and a `name`")
            calls.append(ToolCall(block.id, block.name, common.arguments_text(block.input)))
        elif block.type == "tool_result":
            if not block.tool_use_id or isinstance(block.content, dict):
                raise malformed(at, "needs a `tool_use_id`, and text or blocks as `content`")
            flag = ("Error:",) if block.is_error else ()
            parts = flag + _parts(block.content or "", f"{at}.content")
            yield Message("tool", parts, tool_call_id=block.tool_use_id)
            has_results = True
    parts = _parts(turn.content, field)
    if parts or calls or not has_results:
        reasoning = "\n".join(block.thinking for block in blocks if block.thinking)
        yield Message(turn.role, parts, reasoning, tuple(calls))


def _parts(content: str | list[ContentBlock], field: str) -> tuple[str | Image, ...]:
    if isinstance(content, str):
        return (content,) if content else ()
    numbered = ((i, block) for i, block in enumerate(content) if block.type not in _NOT_CONTENT)
    return tuple(_part(block, f"{field}[{index}]") for index, block in numbered)


def _part(block: ContentBlock, field: str) -> str | Image:
    match block:
        case ContentBlock(type="text", text=str(text)):
            return text
        case ContentBlock(type="image", source=Source("base64", media_type, data)):
            return image_from_url(f"data:{media_type};base64,{data}", "", f"{field}.source")
        case ContentBlock(type="document", source=Source("text", _, data)):
            return "\n".join(filter(None, (block.title, data)))
        case ContentBlock(type="tool_reference", tool_name=str(name)):
            return f"The tool {name} can be called."  # as all can: UMoX defers none
        case ContentBlock(type="text"):
            raise malformed(f"{field}.text", "is required")
        case ContentBlock(type="image" | "document"):
            raise unsupported(f"{field}.source", "must be a base64 image, or a document in text")
    raise unsupported(f"{field}.type", f"cannot be `{block.type[:40]}`")


def _choice(body: MessagesBody) -> ToolChoice:
    if not (choice := body.tool_choice):
        return ToolChoice()
    disabled = choice.disable_parallel_tool_use
    parallel = None if disabled is None else not disabled
    if choice.type == "auto" or choice.type == "none":
        return ToolChoice(choice.type, "", parallel)
    if choice.type == "tool" and not choice.name:
        raise malformed("tool_choice.name", "is required")
    return ToolChoice("required", (choice.type == "tool" and choice.name) or "", parallel)
