"""Where a node listens."""

import ipaddress
import socket
from typing import Self
from urllib.parse import urlsplit

import psutil
from msgspec import Struct

DEFAULT_PORT = 8711

# Best first: a tailnet, then the private LAN ranges.
_PRIVATE_NETWORKS = ("100.64.0.0/10", "192.168.0.0/16", "10.0.0.0/8", "172.16.0.0/12")
# Bridges to containers and virtual machines, which no laptop can reach.
_INTERNAL_INTERFACES = ("docker", "br-", "virbr", "veth", "vEthernet", "cni", "podman", "lxc")


class Address(Struct, frozen=True):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError` unless the text is HOST or HOST:PORT."""
        parts = urlsplit(f"//{text}")
        port = DEFAULT_PORT if parts.port is None else parts.port
        if not parts.hostname or parts.netloc != text or "@" in text or not 0 < port < 65535:
            raise ValueError("not HOST:PORT")
        return cls(parts.hostname, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def pairing(self) -> "Address":
        """gRPC cannot make a client certificate optional, so strangers need a port of their own."""
        return Address(self.host, self.port + 1)


def private_host() -> str | None:
    """This host's tailnet or LAN address. Never a public one."""
    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    hosts = [
        ipaddress.IPv4Address(entry.address)
        for name, entries in sorted(psutil.net_if_addrs().items())
        if name in up and not name.startswith(_INTERNAL_INTERFACES)
        for entry in entries
        if entry.family == socket.AF_INET
    ]
    networks = map(ipaddress.IPv4Network, _PRIVATE_NETWORKS)
    return next((str(host) for network in networks for host in hosts if host in network), None)
