"""What `serve` and `node` share: checking this host's lanes, starting them, and saying so."""

import asyncio
import ipaddress
import logging
import shutil
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace

from umox.config import Config
from umox.models import check_model, check_package, fetch_model, fetch_package
from umox_lanes.errors import UserError
from umox_lanes.lane import Lane, Role, State
from umox_lanes.settings import (
    LaneSettings,
    LlamaSettings,
    NativeSettings,
    OnnxSettings,
    OpenAISettings,
)
from umox_node import platform
from umox_node.logs import log_file, start_logging
from umox_node.supervisor import LocalLane, local_lane
from umox_node.tasks import alongside

STARTER_WARNING = "This tiny model is only for trying UMoX out. Expect poor answers."
_MODEL_KEYS = ("model", "mmproj")
_SETTLE_POLL_SECONDS = 0.02


def check_lanes(config: Config, essential: Role, *others: Role) -> dict[Role, LaneSettings]:
    """Find every mistake that can be found before anything is downloaded or loaded."""
    lanes = config.lanes(essential, *others)
    if essential not in lanes:
        missing = "is missing" if config.path.exists() else "is missing, as is this file"
        fix = f"Add a [lanes.{essential}] table, or try UMoX out with `--profile starter`."
        raise config.mistake(f"lanes.{essential}", f"{missing}. {fix}")
    for role, lane in lanes.items():
        if role is Role.EMBEDDING and not isinstance(lane, OnnxSettings):
            raise config.mistake("lanes.embedding.engine", 'embeddings need engine = "onnx".')
        if isinstance(lane, OpenAISettings):
            mistake = _openai_mistake(lane, config)
        else:
            mistake = _native_mistake(lane, config)
        if mistake:
            raise config.mistake(f"lanes.{role}.{mistake[0]}", mistake[1])
    return lanes


def _native_mistake(lane: NativeSettings, config: Config) -> tuple[str, str] | None:
    check = check_model if isinstance(lane, LlamaSettings) else check_package
    for key in _MODEL_KEYS:
        try:
            if name := getattr(lane, key, None):
                check(name, config.path.parent)
        except UserError as error:
            return key, str(error)
    if isinstance(lane, LlamaSettings) and 0 < (lane.cache_tokens or 0) < (lane.context or 0):
        return "cache_tokens", "must hold at least one whole `context`. Raise it, or remove it."
    return None


def _openai_mistake(lane: OpenAISettings, config: Config) -> tuple[str, str] | None:
    try:
        url = urlsplit(lane.url)
        host, port = url.hostname or "", url.port or 80
        is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback or url.scheme not in ("http", "https") or url.username:
        return (
            "url",
            "must be loopback, as in http://127.0.0.1:8000/v1. Reach other hosts by pairing.",
        )
    if port == config.settings.server.port and lane is not config.settings.lanes.deep:
        return "url", "is UMoX's own port. Point it at the model's server."
    if lane.model.lower().endswith((":cloud", "-cloud")):
        return "model", "is one of Ollama's cloud models, which are not local. Choose a local one."
    if lane.command and not shutil.which(lane.command[0]):
        return "command", f"there is no program {lane.command[0]!r}. Give its full path."
    if lane.command and _answers(host, port):
        return "url", f"port {port} is already in use. Stop what holds it, or remove `command`."
    return None


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


def fetch_lanes(config: Config, lanes: Mapping[Role, LaneSettings]) -> dict[Role, LaneSettings]:
    """The lanes with their models on disk, and with the cores split between them."""
    native = {role: lane for role, lane in lanes.items() if isinstance(lane, NativeSettings)}
    spare = platform.usable_cores() - sum(lane.threads or 0 for lane in native.values())
    sharing = [role for role, lane in native.items() if not lane.threads]
    fetched = dict(lanes)
    for role, lane in native.items():
        if role in sharing:  # primary comes first, and so gets any odd core
            threads = len(range(sharing.index(role), spare, len(sharing)))
            lane = replace(lane, threads=max(1, threads))
        fetch = fetch_model if isinstance(lane, LlamaSettings) else partial(fetch_package, role)
        for key in _MODEL_KEYS:
            try:
                if name := getattr(lane, key, None):
                    lane = replace(lane, **{key: str(fetch(name, config.path.parent))})
            except UserError as error:
                raise config.mistake(f"lanes.{role}.{key}", str(error)) from None
        fetched[role] = lane
    return fetched


def start_log(name: str) -> None:
    path = platform.state_folder() / "logs" / f"{name}.log"
    try:
        start_logging(logging.StreamHandler(), log_file(path))
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Check UMOX_HOME.") from None


@asynccontextmanager
async def run_lanes(settings: Mapping[Role, LaneSettings]) -> AsyncIterator[dict[Role, LocalLane]]:
    lanes = {role: local_lane(role, lane) for role, lane in settings.items()}
    async with alongside(*(lane.run() for lane in lanes.values())):
        yield lanes


async def settle(config: Config, lanes: Mapping[Role, Lane], essential: Role) -> None:
    """Wait until each lane has started or failed. Raises if the essential one can't start."""
    settings = config.lanes(essential)[essential]
    is_ours = isinstance(settings, NativeSettings) or bool(settings.command)
    started = False
    while True:
        loading = any(lane.describe().state is State.LOADING for lane in lanes.values())
        info = lanes[essential].describe()
        started = started or info.state is State.READY
        if is_ours and not started and info.state is State.DOWN:
            raise config.mistake(f"lanes.{essential}", info.note)
        if not loading:
            return
        await asyncio.sleep(_SETTLE_POLL_SECONDS)
