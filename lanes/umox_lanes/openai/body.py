"""A request, as a Chat Completions body."""

import base64

import msgspec

from umox_lanes.request import Format, Image, Json, Message, Request, ToolChoice


def chat_body(request: Request, model: str) -> Json:
    body: Json = {
        **msgspec.to_builtins(request.sampling, str_keys=True),
        **request.extra,
        "model": model,
        "messages": [_message(message) for message in request.messages],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.max_tokens is not None:
        body["max_tokens"] = request.max_tokens
    if request.stop:
        body["stop"] = request.stop
    if request.tools:
        body["tools"] = [tool.as_openai() for tool in request.tools]
        body |= _tool_choice(request.tool_choice)
    if request.format:
        body["response_format"] = _format(request.format)
    if request.thinking is not None:
        given = body.get("chat_template_kwargs", {})
        body["chat_template_kwargs"] = {"enable_thinking": request.thinking, **given}
    return body


def _message(message: Message) -> Json:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    content = [_part(part) for part in message.parts] if message.images else message.text
    return {"role": message.role, "content": content} | _present(
        name=message.name,
        reasoning_content=message.reasoning,
        tool_calls=calls,
        tool_call_id=message.tool_call_id,
    )


def _part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
    return {"type": "image_url", "image_url": _present(url=url, detail=part.detail)}


def _tool_choice(choice: ToolChoice) -> Json:
    fields: Json = {} if choice.parallel is None else {"parallel_tool_calls": choice.parallel}
    if choice.name:
        fields["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
    elif choice.mode != "auto":
        fields["tool_choice"] = choice.mode
    return fields


def _format(wanted: Format) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    details = _present(description=wanted.description, strict=wanted.strict)
    return {
        "type": "json_schema",
        "json_schema": {"name": wanted.name or "answer", "schema": wanted.schema, **details},
    }


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
