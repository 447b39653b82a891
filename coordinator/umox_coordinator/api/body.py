"""A request's body: read within its limits, and checked against a dialect's shape."""

import re
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request as HttpRequest

from umox_coordinator.refusals import Refusal, malformed
from umox_lanes.request import Json

MAX_BODY_BYTES = 64 * 2**20
# Real tool schemas stay under 30.
MAX_NESTING = 64

T = TypeVar("T")

# Matches an escaped backslash and a whole pair too, only to step over them.
_HALF_SURROGATE = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_ERROR = re.compile(r"(?P<problem>.*?)(?: - at `(?:key` in `)?\$\.?(?P<path>.*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(.*)`")


async def read_body(http: HttpRequest) -> bytearray:
    too_large = Refusal(413, "request_too_large", f"The body is over {MAX_BODY_BYTES >> 20} MiB.")
    if int(http.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return body


def parse_json(body: bytearray) -> Json:
    """The body's fields, less those that are `null` or `[]`, which mean absent."""
    too_deep = malformed("body", f"is nested more than {MAX_NESTING} levels deep")
    try:
        try:
            fields = msgspec.json.decode(body)
        except msgspec.DecodeError:
            fields = msgspec.json.decode(_tidied(body))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        cause = error.reason if isinstance(error, UnicodeDecodeError) else error
        raise malformed("body", f"is not JSON in UTF-8 ({cause})") from None
    if not isinstance(fields, dict):
        raise malformed("body", "must be a JSON object")
    if _nested_too_deep(fields):
        raise too_deep
    return {name: value for name, value in fields.items() if value is not None and value != []}


def shaped(value: object, shape: type[T]) -> T:
    """`value` as `shape`, or a refusal that names the field."""
    try:
        return msgspec.convert(value, shape, str_keys=True)
    except msgspec.ValidationError as error:
        found = _ERROR.fullmatch(str(error))
        problem, path = (found["problem"], found["path"]) if found else (str(error), "")
    missing = _MISSING.fullmatch(problem)
    field = ".".join(filter(None, [path, missing and missing[1]]))
    raise malformed(field, "is required" if missing else f"is invalid: {problem}")


def _tidied(body: bytearray) -> bytes:
    """Without a byte-order mark, or the half of an emoji that JavaScript leaves when it cuts."""
    mended = _HALF_SURROGATE.sub(lambda found: rb"\ufffd" if found[1] else found[0], body)
    return mended.removeprefix(b"\xef\xbb\xbf")


def _nested_too_deep(fields: Json) -> bool:
    level: list[Any] = [fields]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True
