"""The door: who may ask at all. Any web page can reach loopback, so loopback is not enough."""

import hmac
import re
from secrets import token_hex

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from umox_coordinator.api.chat import CHAT
from umox_coordinator.api.replies import refusal_response
from umox_coordinator.refusals import Refusal

_LOOPBACK = rb"localhost|127\.\d{1,3}\.\d{1,3}\.\d{1,3}|\[::1\]"
_CONTAINER_HOST = rb"host\.(docker|containers)\.internal"
_OWN_HOST = re.compile(rb"(%s|%s)(:\d{1,5})?" % (_LOOPBACK, _CONTAINER_HOST), re.IGNORECASE)
_OPEN_PATHS = ("/health",)


class Guard:
    def __init__(self, app: ASGIApp, api_key: str, unsafe: bool) -> None:
        self._app = app
        self._api_key = api_key.encode()
        self._warning = [(b"x-umox-unsafe", b"UNSAFE")] if unsafe else []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["request_id"] = request_id = f"req_{token_hex(12)}"
        stamps = [(b"x-request-id", request_id.encode()), *self._warning]

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *stamps]
            await send(message)

        refusal = self._refusal(scope["path"], dict(scope["headers"]))
        app = refusal_response(refusal, CHAT.error_body) if refusal else self._app
        await app(scope, receive, stamped)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> Refusal | None:
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not _OWN_HOST.fullmatch(host):
            return Refusal(403, "foreign_host", "`Host` must be this machine's loopback.")
        if origin is not None and not _is_own(origin, host):
            return Refusal(403, "foreign_origin", "Pages from another `Origin` may not call UMoX.")
        if self._api_key and path not in _OPEN_PATHS and not self._has_key(headers):
            return Refusal(401, "invalid_api_key", "Send the key that `server.api_key` sets.")
        return None

    def _has_key(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._api_key)


def _is_own(origin: bytes, host: bytes) -> bool:
    """The endpoint itself, under any of its names. A page on another local port is foreign."""
    page = _OWN_HOST.fullmatch(origin.removeprefix(b"http://"))
    endpoint = _OWN_HOST.fullmatch(host)
    return bool(page and endpoint and page[3] == endpoint[3])
