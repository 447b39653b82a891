"""Which dialect is spoken where."""

from umox_coordinator.api.chat import CHAT
from umox_coordinator.api.completions import COMPLETIONS
from umox_coordinator.api.dialect import ErrorBody
from umox_coordinator.api.embeddings import EMBEDDINGS
from umox_coordinator.api.messages import COUNT_TOKENS, MESSAGES
from umox_coordinator.api.responses import RESPONSES

DIALECTS = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": COMPLETIONS,
    "/v1/responses": RESPONSES,
    "/v1/embeddings": EMBEDDINGS,
    "/v1/messages": MESSAGES,
    "/v1/messages/count_tokens": COUNT_TOKENS,
}


def error_body_at(path: str) -> ErrorBody:
    return DIALECTS.get(path, CHAT).error_body
