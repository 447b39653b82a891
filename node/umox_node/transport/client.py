"""A lane in another process or on another host, behind the same `Lane` protocol."""

import asyncio
from contextlib import suppress

import grpc
from msgspec.structs import replace

from umox_lanes.events import Failed, Fault, Finished
from umox_lanes.lane import Answer, LaneInfo, Role, State
from umox_lanes.request import Request
from umox_node.address import Address
from umox_node.identity import Identity
from umox_node.transport import wire
from umox_node.transport.options import channel_options
from umox_node.transport.server import key_pair
from umox_proto import lane_pb2 as pb
from umox_proto import lane_pb2_grpc as rpc

REWATCH_SECONDS = 0.2
# How long a request waits on a link's very first attempt to connect.
FIRST_CONTACT_SECONDS = 3.0


def mismatch(theirs: int) -> str:
    older = "the node" if theirs < pb.PROTOCOL_VERSION else "this laptop"
    return f"The node speaks protocol {theirs}, not {pb.PROTOCOL_VERSION}. Upgrade UMoX on {older}."


class RemoteLane:
    """Takes only `role` from what the node advertises, so no node can widen what it gets."""

    def __init__(
        self, role: Role, address: Address, identity: Identity, pin: str, remote: bool
    ) -> None:
        self._info = LaneInfo(role, State.LOADING)
        self._address = address
        self._contacted = asyncio.Event()
        credentials = grpc.ssl_channel_credentials(pin.encode(), *key_pair(identity))
        self._channel = grpc.aio.secure_channel(
            f"dns:///{address}", credentials, channel_options(remote)
        )
        self._stub = rpc.NodeStub(self._channel)

    def describe(self) -> LaneInfo:
        return self._info

    async def run(self) -> None:
        """Follow the node's advertisements until cancelled, which ends its requests too."""
        try:
            while True:
                note = await self._watch()
                self._update(replace(self._info, state=State.DOWN, load=0, note=note))
                await asyncio.sleep(REWATCH_SECONDS)
        finally:
            self._update(replace(self._info, state=State.DOWN))
            await self._channel.close()

    async def generate(self, request: Request) -> Answer:
        if not self._contacted.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._contacted.wait(), FIRST_CONTACT_SECONDS)
        if obstacle := self._info.obstacle(request):
            yield [obstacle]
            return
        sent = pb.GenerateRequest(role=self._info.role, request=wire.encode_request(request))
        call = self._stub.Generate(sent)
        try:
            async for reply in call:
                events = [wire.decode_event(event) for event in reply.events]
                if events:
                    yield events
                if events and isinstance(events[-1], Finished | Failed):
                    return
            yield [Failed(Fault.FAILED)]
        except ValueError:
            yield [Failed(Fault.FAILED)]
        except grpc.aio.AioRpcError as error:
            lost = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED)
            yield [Failed(Fault.UNREACHABLE if lost else Fault.FAILED)]
        except asyncio.CancelledError:
            # This is also how gRPC reports that the channel was closed under the call.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            yield [Failed(Fault.UNREACHABLE)]
        finally:
            call.cancel()

    async def _watch(self) -> str:
        """Returns, once the node is lost, what the owner should know."""
        call = self._stub.Watch(pb.WatchRequest(protocol=pb.PROTOCOL_VERSION))
        try:
            async for advertised in call:
                if advertised.protocol != pb.PROTOCOL_VERSION:
                    return mismatch(advertised.protocol)
                lanes = [lane for lane in advertised.lanes if lane.role == self._info.role]
                if not lanes:
                    return f"The node has no {self._info.role} lane."
                self._update(wire.decode_info(lanes[0]))
        except ValueError:
            return "The node's advertisement makes no sense. Upgrade UMoX on both sides."
        except grpc.aio.AioRpcError:
            pass
        finally:
            call.cancel()
        return f"No node at {self._address} answers this laptop. It is off, or has unpaired it."

    def _update(self, info: LaneInfo) -> None:
        self._info = info
        self._contacted.set()
