"""Both ends of pairing. The invite pins the node, and its secret vouches for the laptop."""

import asyncio
import logging
import ssl
from contextlib import AbstractAsyncContextManager

import grpc

from umox_lanes.errors import UserError
from umox_node.address import Address
from umox_node.identity import canonical, fingerprint
from umox_node.invite import Invite
from umox_node.transport.client import mismatch
from umox_node.transport.options import channel_options
from umox_node.transport.server import Context, key_pair, running
from umox_node.trust import LaptopTrust, NodeTrust, PairedLaptop, PairedNode, host_name, remember
from umox_proto import lane_pb2 as pb
from umox_proto import lane_pb2_grpc as rpc

log = logging.getLogger(__name__)

PAIRING_SECONDS = 5.0
# Anyone who can reach the port may send this much: a certificate is under 1 KB.
MAX_PAIR_REQUEST_BYTES = 8192
_NEW_INVITE = "Run `umox invite` on the node for a new one."


def serve_pairing(trust: NodeTrust, listen: Address, name: str) -> AbstractAsyncContextManager[int]:
    options = [
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", MAX_PAIR_REQUEST_BYTES),
    ]
    server = grpc.aio.server(options=options)
    rpc.add_PairingServicer_to_server(_Pairing(trust, name), server)
    credentials = grpc.ssl_server_credentials([key_pair(trust.identity())])
    return running(server, listen.pairing, credentials, grace=1.0)


class _Pairing(rpc.PairingServicer):
    def __init__(self, trust: NodeTrust, name: str) -> None:
        self._trust = trust
        self._name = name

    async def Pair(self, request: pb.PairRequest, context: Context) -> pb.PairReply:
        if request.protocol != pb.PROTOCOL_VERSION:
            return pb.PairReply(protocol=pb.PROTOCOL_VERSION)
        try:
            laptop = PairedLaptop(canonical(request.certificate))
        except ValueError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no certificate")
        if not self._trust.redeem(request.secret):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "no such invite")
        name = remember(self._trust.laptops, request.name, laptop)
        log.info("paired", extra={"fields": {"laptop": name}})
        return pb.PairReply(protocol=pb.PROTOCOL_VERSION, name=self._name)


async def pinned_certificate(invite: Invite) -> str:
    """The certificate at the invite's address, if it is the one that the invite names."""
    address = invite.address.pairing
    try:
        certificate = await asyncio.to_thread(
            ssl.get_server_certificate, (address.host, address.port), timeout=PAIRING_SECONDS
        )
    except OSError:
        raise UserError(
            f"Nothing is pairing at {address}: the invite is used or expired, or this host "
            f"cannot reach that address. {_NEW_INVITE}"
        ) from None
    if fingerprint(certificate) != invite.fingerprint:
        raise UserError(f"The host at {address} is not the invite's node. Nothing was sent.")
    return certificate


async def pair(trust: LaptopTrust, invite: Invite, name: str | None, allow_tools: bool) -> str:
    """Returns the name under which the node is stored."""
    # Any trouble with this side's state must show before the invite is spent.
    trust.nodes.read()
    own = trust.identity().certificate
    certificate = await pinned_certificate(invite)
    request = pb.PairRequest(
        protocol=pb.PROTOCOL_VERSION, secret=invite.secret, name=host_name(), certificate=own
    )
    credentials = grpc.ssl_channel_credentials(certificate.encode())
    target = f"dns:///{invite.address.pairing}"
    async with grpc.aio.secure_channel(target, credentials, channel_options(True)) as channel:
        try:
            reply = await rpc.PairingStub(channel).Pair(request, timeout=PAIRING_SECONDS)
        except grpc.aio.AioRpcError as error:
            denied = error.code() is grpc.StatusCode.PERMISSION_DENIED
            cause = "The invite is used or expired." if denied else "The node did not pair."
            raise UserError(f"{cause} {_NEW_INVITE}") from None
    if reply.protocol != pb.PROTOCOL_VERSION:
        raise UserError(mismatch(reply.protocol))
    node = PairedNode(certificate, invite.address, allow_tools)
    return remember(trust.nodes, name or reply.name, node)
