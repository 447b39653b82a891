"""The fields of a Chat Completions body that UMoX reads."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from umox_coordinator.api import fields as common
from umox_lanes.request import Json


class ImageUrl(Struct):
    url: str
    detail: str | None = None


class Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None


class Invocation(Struct):
    name: str
    arguments: str | Json | None = None


class ToolCall(Struct):
    function: Invocation
    id: str | None = None


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part | str] | None = None
    refusal: str | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: Invocation | None = None


class Function(Struct):
    name: common.ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Tool(Struct):
    type: str = "function"
    function: Function | None = None


class Named(Struct):
    name: str


class AllowedTools(Struct):
    tools: list["ToolChoice"]
    mode: Literal["auto", "required"] = "auto"


class ToolChoice(Struct):
    function: Named | None = None
    allowed_tools: AllowedTools | None = None


class Schema(Struct):
    schema: Json | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None
    schema: Json | None = None
    """Where llama.cpp's clients put it."""


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatBody(common.Common, kw_only=True):
    messages: list[Message]
    stream_options: StreamOptions | None = None
    max_tokens: common.TokenLimit | None = None
    max_completion_tokens: common.TokenLimit | None = None
    stop: common.Stop | common.Stops = []
    tools: Annotated[list[Tool], Meta(max_length=common.MAX_TOOLS)] = []
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool | None = None
    functions: Annotated[list[Function], Meta(max_length=common.MAX_TOOLS)] = []
    function_call: Literal["auto", "none"] | Named = "auto"
    response_format: ResponseFormat | None = None
    n: common.Choices = 1
    logprobs: bool = False
    top_logprobs: common.Alternatives = 0
    modalities: list[str] = []
