"""The one line that pairs a laptop with a node: where it is, who it is, and a one-time secret."""

import base64
import re
from typing import Self

from msgspec import Struct

from umox_lanes.errors import UserError
from umox_node.address import Address

SECRET_BYTES = 16
_FINGERPRINT_BYTES = 32
_INVITE = re.compile(r"umox://([^/\s]+)/([A-Za-z0-9_-]{64})")


class Invite(Struct, frozen=True):
    address: Address
    fingerprint: bytes
    secret: bytes

    def __str__(self) -> str:
        token = base64.urlsafe_b64encode(self.fingerprint + self.secret).decode()
        return f"umox://{self.address}/{token}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Accepts what pasting does to a line: quotes around it, and breaks within it."""
        found = _INVITE.fullmatch("".join(text.split()).strip("'\"").removeprefix("umoxpair"))
        try:
            address = Address.parse(found[1] if found else "")
        except ValueError:
            found = None
        if not found:
            raise UserError("That is not a whole invite. Copy all of what `umox invite` prints.")
        token = base64.urlsafe_b64decode(found[2])
        return cls(address, token[:_FINGERPRINT_BYTES], token[_FINGERPRINT_BYTES:])
