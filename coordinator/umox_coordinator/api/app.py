"""The endpoint's routes."""

import time

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from umox_coordinator.api.chat import CHAT
from umox_coordinator.api.exchange import Exchange
from umox_coordinator.api.guard import Guard
from umox_coordinator.api.intake import take_in
from umox_coordinator.api.replies import json_response, refusal_response
from umox_coordinator.journal import Journal
from umox_coordinator.mesh import Mesh
from umox_coordinator.refusals import RETRY_SECONDS, Refusal
from umox_coordinator.routing.policy import Policy
from umox_coordinator.routing.rules import explain
from umox_coordinator.routing.signals import model_names
from umox_coordinator.status import Status


def create_app(mesh: Mesh, policy: Policy, api_key: str = "") -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    journal = Journal(policy.unsafe_overrides)
    started = int(time.time())

    @app.post("/v1/chat/completions")
    async def chat_completions() -> Response:
        return Exchange(CHAT, mesh, policy, journal)

    @app.get("/v1/models")
    async def models() -> Response:
        names = model_names(policy, [peer.name for peer in mesh.peers()])
        listed = [
            {"id": n, "object": "model", "created": started, "owned_by": "umox"} for n in names
        ]
        return json_response({"object": "list", "data": listed})

    @app.get("/health")
    async def health() -> Response:
        if not mesh.healthy:
            message = "A lane is loading, or primary is down. See `umox status`."
            raise Refusal(503, "primary_unavailable", message, retry_after=RETRY_SECONDS)
        return json_response({"status": "ok"})

    @app.post("/umox/route")
    async def dry_run(http: Request) -> Response:
        _, facts, route = await take_in(http, CHAT, mesh, policy)
        return json_response(explain(route, facts))

    @app.get("/umox/status")
    async def status() -> Response:
        recent = list(journal.recent)
        return json_response(Status(mesh.healthy, policy.unsafe_overrides, mesh.describe(), recent))

    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal, CHAT.error_body)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        message = f"{error.detail}. An OpenAI client's base URL must end in /v1."
        refusal = Refusal(error.status_code, "no_such_route", message)
        return refusal_response(refusal, CHAT.error_body, dict(error.headers or {}))

    return Guard(app, api_key, policy.unsafe_overrides)
