"""How each model family writes a tool call.

A description drives both the grammar that a call must follow and the reader that takes it
apart, so its patterns keep to the syntax that Rust's and Python's regular expressions share.
"""

from typing import Literal

import regex
from msgspec import Struct

from umox_lanes.request import Tool

# Bounded, so that a model cannot loop on blanks.
SPACE = r"[ \t\r\n]{0,16}"
THINK, END_THINK = "<think>", "</think>"


class Tags(Struct, frozen=True):
    """Arguments as one tagged value after another. Strings stand raw, other values as JSON."""

    before_key: str
    after_key: str
    after_value: str


class Family(Struct, frozen=True):
    opener: str
    before_name: str
    after_name: str
    closer: str
    tags: Tags | None = None
    """Without tags, the arguments are one JSON object."""
    gap: str = ""
    """What the template puts between text and a call. It is not part of the text."""
    thought_end: str = END_THINK
    call_ends_thought: bool = False
    whole_answer: bool = False
    """A call is all of an answer: nothing precedes it, and no second call follows."""
    markers: tuple[str, ...] = ("<tool_call>", "</tool_call>")
    """Tokens that belong to the syntax, even where a vocabulary files them as control tokens."""

    @property
    def head(self) -> regex.Pattern[str]:
        return regex.compile(f'{self.before_name}(?P<name>[^">\\n]+){self.after_name}')


def _spaced(*words: str) -> str:
    return SPACE.join(words)


QWEN_XML = Family(
    opener="<tool_call>",
    before_name=SPACE + "<function=",
    after_name=">",
    tags=Tags(before_key="<parameter=", after_key=">", after_value="</parameter>"),
    closer=_spaced("", "</function>", "</tool_call>"),
    gap=r"\n{0,2}",
    thought_end=r"\n?" + END_THINK,
    call_ends_thought=True,
)
HERMES = Family(
    opener="<tool_call>",
    before_name=_spaced("", r"\{", '"name"', ":", '"'),
    after_name=_spaced('"', ",", '"arguments"', ":"),
    closer=_spaced("", r"\}", "</tool_call>"),
)
LLAMA_3 = Family(
    opener=_spaced(
        r"(<\|python_tag\|>)?\{", "(" + _spaced('"type"', ":", '"function"', ",") + ")?", '"name"'
    ),
    before_name=_spaced("", ":", '"'),
    after_name=_spaced('"', ",", '"parameters"', ":"),
    closer=SPACE + r"\}",
    whole_answer=True,
    markers=("<|python_tag|>",),
)
FAMILIES = (QWEN_XML, HERMES, LLAMA_3)


def family_of(rendered_call: str, name: str) -> Family | None:
    """The family that wrote this call to the tool `name`."""
    for family in FAMILIES:
        lead = r"(^|\n)" if family.whole_answer else ""
        call = lead + family.opener + family.before_name + name + family.after_name
        if regex.search(call, rendered_call):
            return family
    return None


class Layout(Struct, frozen=True):
    """What one answer may hold, in order: a thought, then text or calls."""

    thought: Literal["open", "optional", "none"] = "none"
    """`open` where the prompt has begun one, and `optional` where the model may."""
    family: Family = HERMES
    tools: tuple[Tool, ...] = ()
    """Those that may be called."""

    @property
    def call_ends_thought(self) -> bool:
        return bool(self.tools) and self.family.call_ends_thought
