"""Namespace and custom tools, as the plain functions that every lane knows."""

from collections.abc import Iterable
from typing import NamedTuple

from umox_coordinator.api import fields as common
from umox_coordinator.api.responses.shapes import ResponsesTool
from umox_coordinator.refusals import malformed
from umox_lanes.request import Tool

# A custom tool takes free text, which a model passes as this one argument.
CUSTOM_INPUT = "input"
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string"}},
    "required": [CUSTOM_INPUT],
}


class Origin(NamedTuple):
    """What the caller calls a tool."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class Toolbox:
    def __init__(self, declared: Iterable[ResponsesTool]) -> None:
        self.tools: list[Tool] = []
        self.origins: dict[str, Origin] = {}
        self.ignored: list[str] = []
        for index, tool in enumerate(declared):
            self._add(tool, None, f"tools[{index}]")
        if len(self.tools) > common.MAX_TOOLS:
            raise malformed("tools", f"may hold at most {common.MAX_TOOLS} tools")

    def _add(self, tool: ResponsesTool, within: ResponsesTool | None, field: str) -> None:
        if tool.type not in ("function", "custom", "namespace"):
            return self.ignored.append(common.header_word(tool.type))
        if not tool.name:
            raise malformed(f"{field}.name", "is required")
        if tool.type == "namespace":
            if within:
                raise malformed(f"{field}.type", "cannot be a namespace within a namespace")
            for index, member in enumerate(tool.tools or ()):
                self._add(member, tool, f"{field}.tools[{index}]")
            return None
        origin = Origin(tool.name, within.name if within else None, tool.type == "custom")
        words = [within.description if within else None, tool.description]
        if tool.format and tool.format.definition:
            grammar = tool.format
            words.append(f"`{CUSTOM_INPUT}` must follow this {grammar.syntax} grammar:")
            words.append(grammar.definition)
        name, description = flat_name(origin.name, origin.namespace), "\n".join(filter(None, words))
        parameters = _CUSTOM_PARAMETERS if origin.is_custom else tool.parameters
        self.origins[name] = origin
        return self.tools.append(common.tool(name, description, parameters, tool.strict))
