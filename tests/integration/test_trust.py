"""Pairing, grants and unpairing, between real processes in two homes."""

import asyncio
import os
import pty
import re
import socket
import ssl
import subprocess

import grpc
import openai
import pytest
from msgspec.structs import replace

from tests.support.processes import UMOX, Home, wait_for
from tests.support.scripted import ScriptedServer
from umox_node.identity import TLS_NAME, new_identity
from umox_node.invite import Invite
from umox_node.trust import LaptopTrust, NodeTrust, host_name
from umox_proto import lane_pb2 as pb
from umox_proto import lane_pb2_grpc as rpc

TOOLS = [{"type": "function", "function": {"name": "read"}}]
SLOW = {"stream": True, "extra_body": {"script": {"big": [["say", "a"], ["sleep", 600]]}}}


@pytest.fixture
def workstation(tmp_path):
    server = ScriptedServer("big")
    with Home(tmp_path / "workstation") as home:
        home.server = server
        yield home.configure(deep=server.lane(command=server.command))


@pytest.fixture
def laptop(home, workstation):
    server = ScriptedServer("small")
    home.configure(primary=server.lane(command=server.command)).serve()
    workstation.running = workstation.node()
    return home


def watch(workstation, identity):
    """The status of a direct call to the node, from a client that trusts it."""
    pin = NodeTrust(workstation.folder).identity().certificate.encode()
    own = (identity.key.encode(), identity.certificate.encode()) if identity else ()
    options = [("grpc.ssl_target_name_override", TLS_NAME), ("grpc.enable_http_proxy", 0)]

    async def call():
        target, credentials = (
            f"127.0.0.1:{workstation.node_port}",
            grpc.ssl_channel_credentials(pin, *own),
        )
        async with grpc.aio.secure_channel(target, credentials, options) as channel:
            try:
                await rpc.NodeStub(channel).Watch(pb.WatchRequest(), timeout=10).read()
            except grpc.aio.AioRpcError as error:
                return error.code().name
            return "OK"

    return asyncio.run(call())


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_only_a_paired_client_is_served(laptop, workstation):
    own = LaptopTrust(laptop.folder).identity()
    assert watch(workstation, own) == "UNAVAILABLE"
    assert laptop.ask("umox-deep").headers["x-umox-fallback"] == "deep; cause=absent"
    laptop.run("pair", workstation.invite())
    assert laptop.ask("umox-deep").parse().model == "big"
    assert watch(workstation, own) == "OK"
    assert watch(workstation, None) == watch(workstation, new_identity()) == "UNAVAILABLE"
    assert watch(workstation, NodeTrust(workstation.folder).identity()) == "UNAUTHENTICATED"


def test_an_invite_works_once_and_only_as_it_was_printed(laptop, workstation):
    assert not is_open(workstation.node_port + 1)
    invite = Invite.parse(workstation.invite())
    for wrong, words in [
        (replace(invite, secret=bytes(16)), "used or expired"),
        (replace(invite, fingerprint=bytes(32)), "not the invite's node"),
        (str(invite)[:-3], "not a whole invite"),
    ]:
        assert words in laptop.run("pair", str(wrong), check=False).stderr
    assert "umox-deep-bench" in laptop.run("pair", f"'{invite}'").stdout
    assert "used or expired" in laptop.run("pair", str(invite), check=False).stderr
    wait_for(lambda: not is_open(workstation.node_port + 1))
    assert str(invite).rpartition("/")[2].encode() not in workstation.everything_written()


def test_a_node_with_another_key_at_the_same_address_gets_nothing(laptop, workstation):
    laptop.run("pair", workstation.invite())
    workstation.running.__exit__()
    (workstation.folder / "node" / "identity.json").unlink()
    workstation.node()
    for _ in range(3):
        assert laptop.ask("umox-deep").headers["x-umox-fallback"] == "deep; cause=unreachable"
        assert ssl.get_server_certificate(("127.0.0.1", workstation.node_port))
    assert workstation.server.seen()["bodies"] == []


def test_a_grant_is_given_and_taken_without_a_restart(laptop, workstation):
    def lane():
        return laptop.ask("umox-deep", tools=TOOLS).headers["x-umox-lane"]

    laptop.run("pair", workstation.invite(), "--allow-tools", "--name", "Big Box")
    assert lane() == "deep"
    laptop.run("grant", "big-box", "--revoke")
    assert lane() == "primary"
    laptop.run("grant", "big-box")
    assert lane() == "deep"
    assert "Paired: big-box" in laptop.run("grant", "bog-box", check=False).stderr


@pytest.mark.parametrize("side", ["laptop", "workstation"])
def test_unpairing_on_either_side_cuts_off_open_streams(laptop, workstation, side):
    laptop.run("pair", workstation.invite())
    stream = laptop.ask("umox-deep", **SLOW).parse()
    if side == "laptop":
        laptop.run("unpair", "bench")
    else:
        workstation.run("unpair", host_name())
    with pytest.raises(openai.APIError, match="deep lane failed"):
        list(stream)
    assert laptop.ask("umox-deep").headers["x-umox-lane"] == "primary"
    wait_for(lambda: workstation.server.seen()["running"] == 0, 10)


def test_keys_and_trust_are_readable_by_their_owner_alone(laptop, workstation):
    laptop.run("pair", workstation.invite())
    paths = [*laptop.folder.glob("laptop/*.json"), *workstation.folder.glob("node/*.json")]
    assert {path.name for path in paths} >= {"identity.json", "nodes.json", "laptops.json"}
    assert {(p.stat().st_mode & 0o777, p.parent.stat().st_mode & 0o777) for p in paths} == {
        (0o600, 0o700)
    }


def test_at_a_terminal_an_unpaired_node_shows_an_invite(home, workstation):
    terminal, its_end = pty.openpty()
    command = [*UMOX, "node", "--listen", f"127.0.0.1:{workstation.node_port}"]
    with subprocess.Popen(command, env=workstation.env, stdout=its_end, stderr=its_end) as node:
        try:
            shown = b""
            while not (found := re.search(rb"umox pair (\S+)\r\n", shown)):
                shown += os.read(terminal, 4096)
            assert "Paired with bench" in home.run("pair", found[1].decode()).stdout
        finally:
            node.terminate()
    assert b"umox://" not in workstation.everything_written()


def test_invite_needs_a_running_node_and_a_home_runs_only_one(workstation):
    assert "No node is running" in workstation.run("invite", check=False).stderr
    workstation.node()
    workstation.configure(deep=workstation.server.lane())
    second = workstation.run("node", "--listen", f"127.0.0.1:{workstation.port}", check=False)
    assert "already running" in second.stderr
