"""Messages in the shape that chat templates read, and plainer shapes for strict templates."""

import json
from itertools import groupby, takewhile

from umox_lanes.request import Json, Message

_HERMES_OFFER = """\
You may call these tools:
<tools>
{}
</tools>

To call one, write a JSON object with its name and arguments between <tool_call> tags:
<tool_call>
{{"name": <tool name>, "arguments": <arguments as a JSON object>}}
</tool_call>"""


def from_message(message: Message, image_mark: str) -> Json:
    content = message.text
    if message.images:
        marked = [part if isinstance(part, str) else image_mark for part in message.parts]
        content = "\n".join(marked).replace(f"\n{image_mark}", image_mark)
        content = content.replace(f"{image_mark}\n", image_mark)
    optional = {
        "name": message.name,
        "reasoning_content": message.reasoning,
        "tool_call_id": message.tool_call_id,
        "tool_calls": [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.parsed_arguments},
            }
            for call in message.tool_calls
        ],
    }
    return {"role": message.role, "content": content} | {k: v for k, v in optional.items() if v}


def with_one_system(conversation: list[Json]) -> list[Json]:
    """Templates look for one leading system message. Agents send several."""
    leading = list(takewhile(lambda turn: turn["role"] == "system", conversation))
    return _merged(leading) + conversation[len(leading) :]


def with_hermes_tools(conversation: list[Json], tools: list[Json]) -> list[Json]:
    """Spell tools, calls and results out as plain text, for a template that has no tools."""
    plain: list[Json] = []
    for are_results, run in groupby(conversation, lambda turn: turn["role"] == "tool"):
        if are_results:
            results = [f"<tool_response>\n{turn['content']}\n</tool_response>" for turn in run]
            plain.append({"role": "user", "content": "\n".join(results)})
        else:
            plain += map(_with_calls_as_text, run)
    if tools:
        offer = _HERMES_OFFER.format("\n".join(map(_json, tools)))
        after_system = len(list(takewhile(lambda turn: turn["role"] == "system", plain)))
        plain.insert(after_system, {"role": "system", "content": offer})
    return plain


def _with_calls_as_text(turn: Json) -> Json:
    plain = dict(turn)
    calls = [
        f"<tool_call>\n{_json(c['function'])}\n</tool_call>" for c in plain.pop("tool_calls", ())
    ]
    return plain | {"content": "\n".join(filter(None, [turn["content"], *calls]))}


def _late_system_as_user(conversation: list[Json]) -> list[Json]:
    return conversation[:1] + [_as_user(turn) for turn in conversation[1:]]


def _one_call_a_turn(conversation: list[Json]) -> list[Json]:
    return [
        turn | {"tool_calls": [call]} if call else turn
        for turn in conversation
        for call in turn.get("tool_calls") or [None]
    ]


def _alternating(conversation: list[Json]) -> list[Json]:
    return _merged([_as_user(turn) for turn in conversation])


# Tried in order, each on top of the last, until the template stops raising.
SIMPLIFICATIONS = (_late_system_as_user, _one_call_a_turn, _alternating)


def _as_user(turn: Json) -> Json:
    return turn | {"role": "user"} if turn["role"] == "system" else turn


def _merged(conversation: list[Json]) -> list[Json]:
    merged: list[Json] = []
    for (role, plain), run in groupby(conversation, lambda t: (t["role"], _is_plain(t))):
        same = list(run)
        if plain and len(same) > 1:
            same = [{"role": role, "content": "\n\n".join(turn["content"] for turn in same)}]
        merged += same
    return merged


def _is_plain(turn: Json) -> bool:
    return turn["role"] != "tool" and "tool_calls" not in turn


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
