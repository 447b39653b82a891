"""OpenAI's Chat Completions."""

from umox_coordinator.api.chat.request import parse
from umox_coordinator.api.chat.shapes import ChatBody
from umox_coordinator.api.dialect import Dialect
from umox_coordinator.api.fields import object_schema
from umox_coordinator.api.openai_style import error_body

_ANSWER = object_schema(id="string", model="string", choices="array", usage="object")
CHAT = Dialect("OpenAI Chat Completions", ChatBody, _ANSWER, parse, error_body)
