"""`umox node` and `umox invite`: the workstation's side."""

import asyncio
import errno
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Mapping

import filelock
from msgspec.structs import replace

from umox import hosting
from umox.config import Config, load_config
from umox.display import lane_table
from umox_coordinator.status import LaneStatus
from umox_lanes.errors import UserError
from umox_lanes.lane import Role
from umox_lanes.settings import LaneSettings
from umox_node import platform
from umox_node.address import DEFAULT_PORT, Address, private_host
from umox_node.invite import Invite
from umox_node.tasks import alongside
from umox_node.transport.pairing import pinned_certificate, serve_pairing
from umox_node.transport.server import serve_lanes
from umox_node.trust import INVITE_SECONDS, NodeTrust, as_name, host_name

INVITE_POLL_SECONDS = 0.1
OPENING_SECONDS = 10.0
_EVERY_ADDRESS = ("0.0.0.0", "::")


def node(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.profile)
    lanes = hosting.check_lanes(config, Role.DEEP)
    listen = _listen_address(config, arguments.listen)
    trust = NodeTrust(platform.state_folder())
    trust.certificates()  # a damaged file should stop a start, not lock every laptop out
    try:
        lock = trust.running_lock().acquire()
    except filelock.Timeout:
        raise UserError("A node is already running. Stop it, or set another UMOX_HOME.") from None
    with lock:
        trust.withdraw_invites()
        reachable = private_host() or host_name() if listen.host in _EVERY_ADDRESS else listen.host
        trust.address.update(lambda _: Address(reachable, listen.port))
        lanes = hosting.fetch_lanes(config, lanes)
        hosting.start_log("node")
        platform.run_until_stopped(_run(config, lanes, trust, listen))


def _listen_address(config: Config, flag: str | None) -> Address:
    def mistake(message: str) -> UserError:
        return UserError(f"--listen: {message}") if flag else config.mistake("node.listen", message)

    if not (text := flag or config.settings.node.listen or private_host()):
        raise mistake("this host has no private address. Give one, as in --listen 127.0.0.1:8711.")
    try:
        address = Address.parse(text)
    except ValueError:
        raise mistake(f"{text!r} is not an address. Write HOST:{DEFAULT_PORT}.") from None
    for needed in (address, address.pairing):
        try:
            platform.listen(needed.host, needed.port).close()
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else "is not this host's"
            fix = "Choose another. A node needs its port, and the next one for pairing."
            raise mistake(f"{needed} {cause}. {fix}") from None
    return address


async def _run(
    config: Config, settings: Mapping[Role, LaneSettings], trust: NodeTrust, listen: Address
) -> None:
    name = as_name(config.settings.node.name or host_name())
    async with (
        hosting.run_lanes(settings) as lanes,
        serve_lanes(lanes, listen, trust.identity(), trust.certificates, remote=True),
        alongside(_pair_while_invited(trust, listen, name)),
    ):
        await hosting.settle(config, lanes, Role.DEEP)
        described = lane_table([LaneStatus.of(lane.describe()) for lane in lanes.values()])
        warning = f"\n{hosting.STARTER_WARNING}\n" if config.profile == "starter" else ""
        print(f"\nUMoX node {name} is listening at {listen}\n\n{described}\n{warning}", flush=True)
        if not (trust.certificates() or sys.stdout.isatty()):
            print("No laptop is paired yet. Run `umox invite` on this host.", flush=True)
        # Only at a terminal: anywhere else, the secret would end up in a log.
        while sys.stdout.isatty() and not trust.certificates():
            _show(await _open_invite(trust, None))
            while trust.is_inviting():
                await asyncio.sleep(INVITE_POLL_SECONDS)
        await asyncio.Future()


async def _pair_while_invited(trust: NodeTrust, listen: Address, name: str) -> None:
    while True:
        if trust.is_inviting():
            try:
                async with serve_pairing(trust, listen, name):
                    while trust.is_inviting():
                        await asyncio.sleep(INVITE_POLL_SECONDS)
            except OSError:  # something took the port, and `umox invite` will say so
                pass
        await asyncio.sleep(INVITE_POLL_SECONDS)


def invite(arguments: Namespace) -> None:
    load_config(arguments.config)
    trust = NodeTrust(platform.state_folder())
    try:
        trust.running_lock().acquire().lock.release()
    except filelock.Timeout:
        return _show(asyncio.run(_open_invite(trust, arguments.host)))
    raise UserError("No node is running here. Start `umox node` first, with the same UMOX_HOME.")


async def _open_invite(trust: NodeTrust, host: str | None) -> Invite:
    """Returns once the node has opened its pairing port."""
    opened = trust.invite(trust.address.read())
    deadline = time.monotonic() + OPENING_SECONDS
    while True:
        try:
            await pinned_certificate(opened)
            return replace(
                opened, address=Address(host or opened.address.host, opened.address.port)
            )
        except UserError:
            if time.monotonic() > deadline:
                trust.withdraw_invites()
                raise UserError(
                    f"The node did not open {opened.address.pairing} for pairing. It may still "
                    "be downloading its model, or another program holds that port."
                ) from None
            await asyncio.sleep(INVITE_POLL_SECONDS / 2)


def _show(opened: Invite) -> None:
    minutes = INVITE_SECONDS // 60
    print(f"Run this on the laptop. It works once, within {minutes} minutes:", file=sys.stderr)
    print(f"umox pair {shlex.quote(str(opened))}", flush=True)
