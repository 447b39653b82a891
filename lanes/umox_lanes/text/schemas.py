"""A tool's parameters, for syntaxes that write strings raw and so must know what is a string."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from umox_lanes.events import Fault, LaneError
from umox_lanes.request import Json

_KINDS: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
# References and unions multiply. Real tools have a handful of alternatives.
_MAX_BRANCH_STEPS = 2000


class Parameter(Struct, frozen=True):
    strings: list[Json]
    """The alternatives that are strings."""
    others: list[Json]

    @classmethod
    def of(cls, schema: Any, root: Json) -> "Parameter":
        found = list(branches(schema, root))
        strings = [branch for branch in found if branch["type"] == "string"]
        return cls(strings, [branch for branch in found if branch["type"] != "string"])

    def admits_as_json(self, value: object) -> bool:
        kinds = {branch["type"] for branch in self.others}
        return _KINDS[type(value)] in kinds or (type(value) is int and "number" in kinds)


def objects(root: Json) -> list[Json]:
    """The shapes that a tool's arguments may take. Nearly always there is one."""
    return [branch for branch in branches(root, root) if branch["type"] == "object"]


def parameter(root: Json, key: str) -> Parameter:
    shapes = objects(root)
    schemas = [s["properties"][key] for s in shapes if key in s.get("properties", ())]
    schemas = schemas or [s.get("additionalProperties", True) for s in shapes]
    return Parameter.of({"anyOf": schemas}, root)


def standing_alone(part: Json, root: Json) -> Json:
    """A part of a schema, with whatever its references point at."""
    if '"$ref"' not in json.dumps(part):
        return part
    whole = json.dumps(part | {"$defs": {"root": root}})
    return dict(json.loads(whole.replace('"$ref": "#', '"$ref": "#/$defs/root')))


def without_patterns(schema: Any) -> Any:
    if isinstance(schema, list):
        return [without_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    # A property may be called "pattern" too, but its value is a schema.
    kept = {k: v for k, v in schema.items() if not (k == "pattern" and isinstance(v, str))}
    return {key: without_patterns(value) for key, value in kept.items()}


def branches(schema: Any, root: Json) -> Iterator[Json]:
    """Unfold references and unions into alternatives that each have exactly one `type`."""
    pending = [_as_object(schema)]
    for _ in range(_MAX_BRANCH_STEPS):
        if not pending:
            return
        node = dict(pending.pop())
        if "$ref" in node:
            target = _resolve(node.pop("$ref"), root)
            pending.append(_both(target, node))
        elif parts := node.pop("allOf", None):
            pending.append(_both(node, _both(parts[0], {"allOf": parts[1:]})))
        elif choices := node.pop("anyOf", None) or node.pop("oneOf", None):
            pending += [_both(node, choice) for choice in reversed(choices)]
        elif values := [node.pop("const")] if "const" in node else node.pop("enum", None):
            yield from ({"type": _KINDS[type(value)], "const": value} for value in values)
        else:
            kinds = node.get("type", _KINDS.values())
            yield from (node | {"type": k} for k in ([kinds] if isinstance(kinds, str) else kinds))
    raise LaneError(Fault.REFUSED, "tools")


def _as_object(schema: Any) -> Json:
    if isinstance(schema, bool):
        return {} if schema else {"type": []}
    return dict(schema)


def _both(first: Any, second: Any) -> Json:
    first, second = _as_object(first), _as_object(second)
    both: Json = first | second
    for key in first.keys() & second.keys():
        if key == "properties":
            both[key] = first[key] | second[key]
        elif key in ("required", "allOf"):
            both[key] = first[key] + second[key]
    return both


def _resolve(reference: str, root: Json) -> Any:
    """Only within the schema itself: nothing is ever fetched."""
    origin, *path = reference.split("/")
    if origin != "#":
        raise LaneError(Fault.REFUSED, "tools")
    target: Any = root
    for step in path:
        key = step.replace("~1", "/").replace("~0", "~")
        target = target[int(key) if isinstance(target, list) else key]
    return target
