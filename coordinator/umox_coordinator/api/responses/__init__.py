"""OpenAI's Responses, without state: UMoX stores no conversation."""

from umox_coordinator.api.dialect import Dialect
from umox_coordinator.api.fields import object_schema
from umox_coordinator.api.openai_style import error_body
from umox_coordinator.api.responses.request import parse
from umox_coordinator.api.responses.shapes import ResponsesBody

_ANSWER = object_schema(
    id="string", model="string", status="string", output="array", usage="object"
)
RESPONSES = Dialect("OpenAI Responses, stateless", ResponsesBody, _ANSWER, parse, error_body)
