"""`umox status`: what runs where, and how the last requests went."""

import http.client
from argparse import Namespace
from contextlib import closing

import msgspec

from umox.config import Server, load_config
from umox.display import UNSAFE_WARNING, lane_table, table
from umox_coordinator.status import Status
from umox_lanes.errors import UserError

REQUESTS_SHOWN = 10
TIMEOUT_SECONDS = 5


class NotRunning(UserError):
    pass


def status(arguments: Namespace) -> None:
    state = fetch_status(load_config(arguments.config).settings.server)
    if arguments.json:
        return print(msgspec.json.format(msgspec.json.encode(state).decode()))
    if state.unsafe_overrides:
        print(UNSAFE_WARNING, end="\n\n")
    print(lane_table(state.lanes))
    if state.recent:
        header = ("REQUEST", "LANE", "REASON", "FALLBACK", "FIRST TOKEN MS", "OUTCOME")
        rows = [
            (r.id, r.lane, r.reason, r.fallback, r.first_token_ms, r.outcome)
            for r in state.recent[-REQUESTS_SHOWN:]
        ]
        print(f"\n{table(header, rows)}")
    return None


def fetch_status(server: Server) -> Status:
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT_SECONDS)
    try:
        with closing(connection):
            headers = {"Authorization": f"Bearer {server.api_key}"}
            connection.request("GET", "/umox/status", headers=headers)
            reply = connection.getresponse()
            if reply.status == 401:
                raise UserError("The API key is wrong. Pass the --config that `umox serve` uses.")
            return msgspec.json.decode(reply.read(), type=Status)
    except (OSError, ValueError, http.client.HTTPException):
        fix = "Start `umox serve`, or pass the --config that it uses."
        raise NotRunning(f"UMoX is not answering on port {server.port}. {fix}") from None
