"""Spellings that OpenAI's dialects share."""

from collections.abc import Iterable

from umox_coordinator.refusals import Refusal
from umox_lanes.events import Logprob, Usage
from umox_lanes.request import Json

DONE = b"data: [DONE]\n\n"
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(refusal: Refusal) -> Json:
    usual = "server_error" if refusal.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(refusal.status, usual)
    details = {"message": refusal.message, "param": refusal.param, "code": refusal.code}
    return {"error": {"type": kind, **details}}


def usage_json(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def logprobs_json(logprobs: Iterable[Logprob]) -> list[Json]:
    def spell(entry: Logprob) -> Json:
        token = entry.token.decode(errors="replace")
        return {"token": token, "logprob": entry.logprob, "bytes": list(entry.token)}

    return [spell(entry) | {"top_logprobs": list(map(spell, entry.top))} for entry in logprobs]
