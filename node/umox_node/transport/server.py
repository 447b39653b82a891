"""Serves lanes to pinned callers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from umox_lanes.errors import UserError
from umox_lanes.events import Failed, Fault
from umox_lanes.lane import Answer, Lane, Role
from umox_node.address import Address
from umox_node.identity import Identity
from umox_node.tasks import alongside
from umox_node.transport import wire
from umox_node.transport.options import server_options
from umox_proto import lane_pb2 as pb
from umox_proto import lane_pb2_grpc as rpc

log = logging.getLogger(__name__)

# How soon a change of load or health is advertised, and an unpaired caller is cut off.
WATCH_SECONDS = 0.25

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def serve_lanes(
    lanes: Mapping[Role, Lane],
    address: Address,
    identity: Identity,
    callers: Callable[[], list[str]],
    remote: bool,
) -> AsyncIterator[int]:
    """Serve the certificates that `callers` lists at each moment. Yields the port."""

    def trusted() -> list[str]:
        try:
            return callers()
        except UserError:
            return []

    def configuration() -> grpc.ServerCertificateConfiguration:
        # gRPC wants at least one root. This one's key never calls, and `_Node` would refuse it.
        roots = "".join([identity.certificate, *trusted()]).encode()
        return grpc.ssl_server_certificate_configuration([key_pair(identity)], roots)

    credentials = grpc.dynamic_ssl_server_credentials(configuration(), configuration, True)
    server = grpc.aio.server(options=server_options(remote))
    rpc.add_NodeServicer_to_server(_Node(lanes, trusted), server)
    async with running(server, address, credentials, grace=None) as port:
        yield port


def key_pair(identity: Identity) -> tuple[bytes, bytes]:
    return identity.key.encode(), identity.certificate.encode()


@asynccontextmanager
async def running(
    server: grpc.aio.Server,
    address: Address,
    credentials: grpc.ServerCredentials,
    grace: float | None,
) -> AsyncIterator[int]:
    try:
        port = server.add_secure_port(str(address), credentials)
    except RuntimeError:
        raise OSError(f"cannot listen on {address}") from None
    await server.start()
    try:
        yield port
    finally:
        await server.stop(grace)


class _Node(rpc.NodeServicer):
    def __init__(self, lanes: Mapping[Role, Lane], trusted: Callable[[], list[str]]) -> None:
        self._lanes = {role.value: lane for role, lane in lanes.items()}
        self._trusted = trusted

    async def Watch(self, request: pb.WatchRequest, context: Context) -> None:  # type: ignore[override]
        sent = None
        async with self._while_paired(context):
            while True:
                lanes = [wire.encode_info(lane.describe()) for lane in self._lanes.values()]
                if (current := pb.Advertisement(protocol=pb.PROTOCOL_VERSION, lanes=lanes)) != sent:
                    await context.write(sent := current)
                await asyncio.sleep(WATCH_SECONDS)

    async def Generate(self, request: pb.GenerateRequest, context: Context) -> None:  # type: ignore[override]
        async with self._while_paired(context), aclosing(self._answer(request)) as answer:
            async for events in answer:
                await context.write(pb.Events(events=map(wire.encode_event, events)))

    async def _answer(self, request: pb.GenerateRequest) -> Answer:
        if (lane := self._lanes.get(request.role)) is None:
            yield [Failed(Fault.ABSENT)]
            return
        try:
            async with aclosing(lane.generate(wire.decode_request(request.request))) as answer:
                async for events in answer:
                    yield events
        except Exception:  # gRPC would send the exception's text, which may quote the prompt
            log.exception("node_error")
            yield [Failed(Fault.FAILED)]

    @asynccontextmanager
    async def _while_paired(self, context: Context) -> AsyncIterator[None]:
        """TLS checks a connection once. Unpairing must also end what is already open."""
        [certificate] = context.auth_context()["x509_pem_cert"]

        def check() -> None:
            if certificate.decode() not in self._trusted():
                raise PermissionError

        async def keep_checking() -> None:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                check()

        try:
            check()
            async with alongside(keep_checking()):
                yield
        except PermissionError:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "not paired")
