"""OpenAI's Chat Completions."""

from umox_coordinator.api.chat.answer import error_body
from umox_coordinator.api.chat.request import parse
from umox_coordinator.api.dialect import Dialect

CHAT = Dialect(parse, error_body)
