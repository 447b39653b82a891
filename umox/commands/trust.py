"""`umox pair`, `unpair` and `grant`. A running server notices each change by itself."""

import asyncio
from argparse import Namespace
from collections.abc import Iterable

from msgspec.structs import replace

from umox_lanes.errors import UserError
from umox_node import platform
from umox_node.invite import Invite
from umox_node.trust import LaptopTrust, NodeTrust


def pair(arguments: Namespace) -> None:
    from umox_node.transport import pairing

    invite, trust = Invite.parse(arguments.invite), LaptopTrust(platform.state_folder())
    name = asyncio.run(pairing.pair(trust, invite, arguments.name, arguments.allow_tools))
    print(f"Paired with {name} at {invite.address}.")
    print(f"Reach it as the model umox-deep or umox-deep-{name}.")
    print(_grant_summary(name, arguments.allow_tools))


def unpair(arguments: Namespace) -> None:
    name, state = arguments.name, platform.state_folder()
    nodes, laptops = LaptopTrust(state).nodes, NodeTrust(state).laptops
    if name in nodes.read():
        nodes.update(lambda known: {key: node for key, node in known.items() if key != name})
        print(f"Unpaired the node {name}. Nothing more will be sent to it.")
    elif name in laptops.read():
        laptops.update(lambda known: {key: peer for key, peer in known.items() if key != name})
        print(f"Unpaired the laptop {name}. This node no longer answers it.")
    else:
        raise _unknown(name, [*nodes.read(), *laptops.read()])


def grant(arguments: Namespace) -> None:
    name, allowed = arguments.name, not arguments.revoke
    nodes = LaptopTrust(platform.state_folder()).nodes
    if name not in nodes.read():
        raise _unknown(name, nodes.read())
    nodes.update(lambda known: known | {name: replace(known[name], allow_tools=allowed)})
    print(_grant_summary(name, allowed))


def _grant_summary(name: str, allowed: bool) -> str:
    if allowed:
        return f"{name} may get tools and their results. `umox grant {name} --revoke` ends that."
    return f"Requests with tools stay on this laptop. `umox grant {name}` lets {name} have them."


def _unknown(name: str, known: Iterable[str]) -> UserError:
    return UserError(f"Nothing is paired as {name}. Paired: {', '.join(known) or 'nothing'}.")
