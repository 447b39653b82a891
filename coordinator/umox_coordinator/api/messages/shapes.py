"""The fields of a Messages body that UMoX reads."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from umox_coordinator.api import fields as common
from umox_lanes.request import Json


class Source(Struct):
    type: str
    media_type: str = ""
    data: str = ""


class ContentBlock(Struct):
    """Any kind of block. Which fields it needs depends on its `type`."""

    type: str
    text: str | None = None
    thinking: str | None = None
    source: Source | str | None = None
    title: str | None = None
    id: str | None = None
    name: str | None = None
    input: Json | None = None
    tool_name: str | None = None
    tool_use_id: str | None = None
    content: "str | list[ContentBlock] | Json | None" = None
    is_error: bool | None = None


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock]


class MessagesTool(Struct):
    type: str | None = None
    name: common.ToolName | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None


class MessagesToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: str


class OutputFormat(Struct):
    schema: Json


class OutputConfig(Struct):
    format: OutputFormat | None = None
    effort: Any = None


class MessagesBody(common.Common, kw_only=True):
    messages: list[Turn]
    system: str | list[ContentBlock] = ""
    max_tokens: common.TokenLimit | None = None
    stop_sequences: common.Stops = []
    tools: Annotated[list[MessagesTool], Meta(max_length=common.MAX_TOOLS)] = []
    tool_choice: MessagesToolChoice | None = None
    thinking_options: Thinking | None = field(name="thinking", default=None)
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
