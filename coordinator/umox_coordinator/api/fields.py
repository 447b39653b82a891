"""What the dialects have in common: their limits, their sampling fields and their tools."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from umox_coordinator.refusals import malformed
from umox_lanes.request import Json, Sampling, Tool, ToolChoice

# Each far above real use. Every stop string is tried after every token.
MAX_TOOLS, MAX_STOPS, MAX_STOP_LENGTH, MAX_CHOICES = 1024, 64, 1024, 64

Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
TokenLimit = Annotated[int, Meta(ge=-1, le=2**63 - 1, description="-1 means no limit.")]
Probability = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Factor = Annotated[float, Meta(ge=0, le=100)]
Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
Stop = Annotated[str, Meta(max_length=MAX_STOP_LENGTH)]
Stops = Annotated[list[Stop], Meta(max_length=MAX_STOPS)]
ToolName = Annotated[str, Meta(pattern=r'^[^\s"<>\\]+$', max_length=256)]

# Forwarded from another dialect's body, these would reach a server without routing seeing them.
_NEVER_FORWARDED = frozenset(
    {
        *("messages", "prompt", "suffix", "response_format", "n", "logprobs", "top_logprobs"),
        *("tools", "tool_choice", "functions", "function_call", "parallel_tool_calls"),
        *("max_tokens", "max_completion_tokens", "stop", "stream_options", "modalities"),
    }
)
_FORWARDED_TOO = frozenset({"chat_template_kwargs", "reasoning_effort", "repetition_penalty"})
_NO_PARAMETERS: Json = {"type": "object", "properties": {}}


class Common(Struct, kw_only=True):
    model: str = "umox"
    stream: bool = False
    temperature: Factor | None = None
    top_p: Probability | None = None
    top_k: Int64 | None = None
    min_p: Probability | None = None
    seed: Int64 | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repeat_penalty: Factor | None = None
    repetition_penalty: Factor | None = None
    logit_bias: dict[Int64, Annotated[float, Meta(ge=-100, le=100)]] = {}
    reasoning_effort: Any = None
    chat_template_kwargs: Json = {}

    def sampling(self) -> Sampling:
        given = {name: getattr(self, name) for name in Sampling.__struct_fields__}
        given["repeat_penalty"] = self.repeat_penalty or self.repetition_penalty
        return Sampling(**given)

    def thinking(self, effort: object = None) -> bool | None:
        if isinstance(asked := self.chat_template_kwargs.get("enable_thinking"), bool):
            return asked
        effort = effort or self.reasoning_effort
        return None if effort is None else effort not in ("none", "minimal")

    def extra(self, fields: Json, hints: Iterable[str] = ()) -> Json:
        """The fields to forward. `hints` are this dialect's own, which mean nothing to a lane."""
        read = {*self.__struct_encode_fields__, *hints, *_NEVER_FORWARDED} - _FORWARDED_TOO
        return {name: value for name, value in fields.items() if name not in read}


def token_limit(field: str, limit: int | None) -> int | None:
    if limit == 0:
        raise malformed(field, "must be at least 1")
    return None if limit == -1 else limit


def stop_strings(stop: str | list[str]) -> tuple[str, ...]:
    return tuple(filter(None, [stop] if isinstance(stop, str) else stop))


def tool(name: str, description: str | None, parameters: Json | None, strict: bool | None) -> Tool:
    return Tool(name, description or "", parameters or _NO_PARAMETERS, bool(strict))


def checked_choice(choice: ToolChoice, tools: tuple[Tool, ...], field: str) -> ToolChoice:
    if choice.name and all(offered.name != choice.name for offered in tools):
        raise malformed(field, "names a tool that the request does not offer")
    if choice.mode == "required" and not tools:
        raise malformed(field, "requires a call, but there is no tool that UMoX can offer")
    return choice


def arguments_text(arguments: str | Json | None) -> str:
    return (
        arguments if isinstance(arguments, str) else msgspec.json.encode(arguments or {}).decode()
    )


def header_word(text: str) -> str:
    """A caller's word for a kind of tool, made safe to repeat in a header."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text[:40]) or "_"


def object_schema(**properties: str) -> Json:
    """The JSON schema of an answer that always has these fields, of these types."""
    described = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": described, "required": list(properties)}
