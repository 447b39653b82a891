"""Whom each side trusts. The two roles keep separate folders, so one home can hold both."""

import hashlib
import hmac
import re
import secrets
import socket
import time
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from msgspec import Struct

from umox_node import platform
from umox_node.address import Address
from umox_node.identity import Identity, fingerprint, new_identity
from umox_node.invite import SECRET_BYTES, Invite
from umox_node.state import StateFile

INVITE_SECONDS = 600
_LONGEST_NAME = 40


class PairedNode(Struct, frozen=True):
    certificate: str
    address: Address
    allow_tools: bool = False


class PairedLaptop(Struct, frozen=True):
    certificate: str


Paired = TypeVar("Paired", PairedNode, PairedLaptop)


class _Side:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._identity = StateFile(folder / "identity.json", Identity, Identity("", ""))

    def identity(self) -> Identity:
        return self._identity.update(lambda stored: stored if stored.key else new_identity())


class LaptopTrust(_Side):
    def __init__(self, state: Path) -> None:
        super().__init__(state / "laptop")
        self.nodes = StateFile(self._folder / "nodes.json", dict[str, PairedNode], {})


class NodeTrust(_Side):
    def __init__(self, state: Path) -> None:
        super().__init__(state / "node")
        self.laptops = StateFile(self._folder / "laptops.json", dict[str, PairedLaptop], {})
        self.address = StateFile(self._folder / "address.json", Address, Address("", 0))
        """Where laptops reach the running node."""
        # When each open invite expires, by the hash of its secret.
        self._invites = StateFile(self._folder / "invites.json", dict[str, float], {})

    def running_lock(self) -> FileLock:
        """Held for as long as a node runs."""
        platform.make_private_folder(self._folder)
        return FileLock(self._folder / "running.lock", mode=0o600, blocking=False)

    def certificates(self) -> list[str]:
        return [laptop.certificate for laptop in self.laptops.read().values()]

    def invite(self, address: Address) -> Invite:
        secret = secrets.token_bytes(SECRET_BYTES)
        opened = {_digest(secret): time.time() + INVITE_SECONDS}
        self._invites.update(lambda invites: _unexpired(invites) | opened)
        return Invite(address, fingerprint(self.identity().certificate), secret)

    def is_inviting(self) -> bool:
        return bool(_unexpired(self._invites.read()))

    def withdraw_invites(self) -> None:
        self._invites.update(lambda _: {})

    def redeem(self, secret: bytes) -> bool:
        """A pairing closes every open invite, so that none lingers in a terminal's history."""
        known = _unexpired(self._invites.read())
        if valid := any(hmac.compare_digest(_digest(secret), digest) for digest in known):
            self.withdraw_invites()
        return valid


def remember(file: StateFile[dict[str, Paired]], wish: str, peer: Paired) -> str:
    """Store a peer under a free name like `wish`, which is returned. A known peer is replaced."""

    def with_peer(known: dict[str, Paired]) -> dict[str, Paired]:
        others = {name: old for name, old in known.items() if old.certificate != peer.certificate}
        return others | {_free_name(as_name(wish), others): peer}

    return next(name for name, stored in file.update(with_peer).items() if stored == peer)


def as_name(text: str) -> str:
    """A name that is safe in a model name, a header, a log and a shell."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_LONGEST_NAME].rstrip("-") or "node"


def host_name() -> str:
    return as_name(socket.gethostname().partition(".")[0])


def _free_name(wish: str, taken: Mapping[str, object]) -> str:
    candidates = (wish if number == 1 else f"{wish}-{number}" for number in count(1))
    return next(name for name in candidates if name not in taken)


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _unexpired(invites: dict[str, float]) -> dict[str, float]:
    return {digest: expiry for digest, expiry in invites.items() if expiry > time.time()}
