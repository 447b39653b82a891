"""The fields of a Chat Completions body that UMoX reads."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from umox_lanes.request import Json

# Each far above real use. Every stop string is tried after every token.
MAX_TOOLS, MAX_STOPS, MAX_STOP_LENGTH = 1024, 64, 1024

Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
TokenLimit = Annotated[int, Meta(ge=-1, le=2**63 - 1)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Stop = Annotated[str, Meta(max_length=MAX_STOP_LENGTH)]
ToolName = Annotated[str, Meta(pattern=r'^[^\s"<>\\]+$', max_length=256)]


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
    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Tool(Struct):
    type: str = "function"
    function: Function | None = None


class Named(Struct):
    name: str


class ToolChoice(Struct):
    function: Named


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


class Body(Struct):
    messages: Annotated[list[Message], Meta(min_length=1)]
    model: str = "umox"
    stream: bool = False
    stream_options: StreamOptions | None = None
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=MAX_STOPS)] = []
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Probability | None = None
    top_k: Int64 | None = None
    min_p: Probability | None = None
    seed: Int64 | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repeat_penalty: Annotated[float, Meta(ge=0, le=100)] | None = None
    logit_bias: dict[Int64, Annotated[float, Meta(ge=-100, le=100)]] = {}
    tools: Annotated[list[Tool], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool | None = None
    functions: Annotated[list[Function], Meta(max_length=MAX_TOOLS)] = []
    function_call: Literal["auto", "none"] | Named = "auto"
    response_format: ResponseFormat | None = None
    n: Annotated[int, Meta(ge=1)] = 1
    logprobs: bool = False
    modalities: list[str] = []


class Hints(Struct):
    """Fields that UMoX reads, and also forwards as they came."""

    reasoning_effort: Any = None
    chat_template_kwargs: Json = {}
    repetition_penalty: Annotated[float, Meta(ge=0, le=100)] | None = None
