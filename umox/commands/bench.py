"""`umox bench`: whether the utility lane pays on this machine, and whether overlap is harmless."""

import asyncio
import random
import statistics
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass

import aiohttp
import msgspec

from umox.commands.status import fetch_status
from umox.config import Server, load_config
from umox.display import lane_table, table
from umox_lanes.errors import UserError
from umox_lanes.events import Event, LaneError, whole
from umox_lanes.lane import Role, State
from umox_lanes.openai.stream import ChatStream

# Words in, and tokens out.
CHAT_SIZE, JOB_SIZE = (60, 96), (150, 24)
# A person reads before they answer. This is far less, so that the lane is kept busy.
PAUSE_SECONDS = 0.2

# One token each, in every vocabulary that the benchmarks use.
WORDS = """the river and old stone bridge near town was built long before any road came through
this valley where farmers still bring their goods to market each week in summer"""


@dataclass(frozen=True)
class _Ask:
    model: str
    prompt: str
    max_tokens: int
    priority: str


@dataclass(frozen=True)
class _Reply:
    ask: _Ask
    text: str
    tokens: int
    sent: float
    first_token: float
    ended: float
    fell_back: bool


class Figures(msgspec.Struct):
    phase: str
    first_token_p50_ms: float
    first_token_p95_ms: float
    chat_tokens_a_second: float
    jobs_seconds: float | None
    total_seconds: float
    same_as_alone: str
    jobs_fallen_back: int


def bench(arguments: Namespace) -> None:
    server = load_config(arguments.config).settings.server
    lanes = [
        lane for lane in fetch_status(server).lanes if lane.role in (Role.PRIMARY, Role.UTILITY)
    ]
    if [lane.state for lane in lanes] != [State.READY] * 2:
        raise UserError(
            "This needs both a primary and a utility lane to be ready. See `umox status`."
        )
    if not arguments.json:
        print(f"{lane_table(lanes)}\n\nMeasuring. Leave the machine idle.\n", flush=True)
    results = asyncio.run(_measure(server, max(2, arguments.turns), max(1, arguments.jobs)))
    if arguments.json:
        return print(msgspec.json.encode({"lanes": lanes, "phases": results}).decode())
    header = (
        "",
        "FIRST TOKEN P50 MS",
        "P95 MS",
        "CHAT TOK/S",
        "JOBS S",
        "TOTAL S",
        "SAME AS ALONE",
        "FELL BACK",
    )
    print(table(header, map(msgspec.structs.astuple, results)))
    return print(
        "\nSAME AS ALONE counts the greedy answers that were the same when asked again alone.\n"
        "With utility off, shared batches round differently. With it on, far fewer than\n"
        "in the first row would mean that one device corrupts the other."
    )


async def _measure(server: Server, turns: int, jobs: int) -> list[Figures]:
    headers = {"Authorization": f"Bearer {server.api_key}"}
    origin, patience = f"http://127.0.0.1:{server.port}", aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(origin, headers=headers, timeout=patience) as http:
        await _in_turn(http, [*_chats(1), *_jobs("umox-utility", 1)])  # warms both lanes up
        return [
            await _phase(http, "chat alone", _chats(turns), []),
            await _phase(http, "utility on", _chats(turns), _jobs("umox-utility", jobs)),
            # As tagged jobs are served where there is no utility lane: on primary, in background.
            await _phase(http, "utility off", _chats(turns), _jobs("umox", jobs)),
        ]


def _prose(words: int) -> str:
    """New each time, so that no phase gains from the cache that another left."""
    return " ".join(random.choices(WORDS.split(), k=words))


def _chats(count: int) -> list[_Ask]:
    words, tokens = CHAT_SIZE
    prompts = (f"{_prose(words)}\n\nWrite a long story about that." for _ in range(count))
    return [_Ask("umox", prompt, tokens, "interactive") for prompt in prompts]


def _jobs(model: str, count: int) -> list[_Ask]:
    words, tokens = JOB_SIZE
    prompts = (f"{_prose(words)}\n\nSummarize that." for _ in range(count))
    return [_Ask(model, prompt, tokens, "background") for prompt in prompts]


async def _phase(
    http: aiohttp.ClientSession, name: str, chats: list[_Ask], jobs: list[_Ask]
) -> Figures:
    started = time.perf_counter()
    # One job at a time, as an NPU takes them. Jobs that shared a batch would round differently.
    turns, done = await asyncio.gather(_in_turn(http, chats, PAUSE_SECONDS), _in_turn(http, jobs))
    total = time.perf_counter() - started
    alone = await _in_turn(http, [reply.ask for reply in turns + done])
    same = sum(first.text == again.text for first, again in zip(turns + done, alone, strict=True))
    waits = [1000 * (reply.first_token - reply.sent) for reply in turns]
    decoding = sum(reply.ended - reply.first_token for reply in turns)
    return Figures(
        phase=name,
        first_token_p50_ms=round(statistics.median(waits), 1),
        first_token_p95_ms=round(statistics.quantiles(waits, n=20, method="inclusive")[-1], 1),
        chat_tokens_a_second=round(sum(reply.tokens - 1 for reply in turns) / (decoding or 1), 1),
        jobs_seconds=round(max(reply.ended for reply in done) - started, 2) if done else None,
        total_seconds=round(total, 2),
        same_as_alone=f"{same}/{len(alone)}",
        jobs_fallen_back=sum(reply.fell_back for reply in done),
    )


async def _in_turn(
    http: aiohttp.ClientSession, asks: Iterable[_Ask], pause: float = 0
) -> list[_Reply]:
    replies = []
    for ask in asks:
        try:
            replies.append(await _send(http, ask))
        except (aiohttp.ClientError, LaneError):
            raise UserError(
                "A request failed, so there are no figures. See `umox status`."
            ) from None
        await asyncio.sleep(pause)
    return replies


async def _send(http: aiohttp.ClientSession, ask: _Ask) -> _Reply:
    body = {
        "model": ask.model,
        "messages": [{"role": "user", "content": ask.prompt}],
        "max_tokens": ask.max_tokens,
        "temperature": 0,
        "chat_template_kwargs": {"enable_thinking": False},
        "cache_prompt": False,  # so that asking again repeats the same arithmetic
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    sent, stream, headers = time.perf_counter(), ChatStream(0), {"x-umox-priority": ask.priority}
    events: list[Event] = []
    async with http.post("/v1/chat/completions", json=body, headers=headers) as response:
        response.raise_for_status()
        first_token = time.perf_counter()
        async for read in response.content.iter_any():
            first_token = first_token if events else time.perf_counter()
            stream.feed(read, events)
    answer, fell_back = whole([*events, stream.finish()]), "x-umox-fallback" in response.headers
    tokens = answer.finished.usage.completion_tokens
    return _Reply(ask, answer.text, tokens, sent, first_token, time.perf_counter(), fell_back)
