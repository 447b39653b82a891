"""Anthropic's Messages."""

from umox_coordinator.api.dialect import Dialect
from umox_coordinator.api.fields import object_schema
from umox_coordinator.api.messages.answer import error_body
from umox_coordinator.api.messages.request import parse, parse_count
from umox_coordinator.api.messages.shapes import MessagesBody

_ANSWER = object_schema(id="string", model="string", content="array", usage="object")
MESSAGES = Dialect("Anthropic Messages", MessagesBody, _ANSWER, parse, error_body)
COUNT_TOKENS = Dialect(
    "Count a prompt's tokens, on the lane that it would go to",
    MessagesBody,
    object_schema(input_tokens="integer"),
    parse_count,
    error_body,
)
