"""Several answers to one request, from one lane: computed together, and given one after another."""

import asyncio
from contextlib import aclosing

from msgspec.structs import astuple, replace

from umox_lanes.events import Event, Failed, Fault, Finished, Usage
from umox_lanes.lane import Answer, Lane
from umox_lanes.request import Mode, Request


def generate_choices(lane: Lane, request: Request, n: int) -> Answer:
    """`n` answers to each prompt. A raw request holds one message for each of its prompts."""
    prompts = [request]
    if request.mode is Mode.RAW:
        prompts = [replace(request, messages=(message,)) for message in request.messages]
    requests = [_reseeded(prompt, choice) for prompt in prompts for choice in range(n)]
    return lane.generate(request) if len(requests) == 1 else _in_turn(lane, requests, n)


def _reseeded(request: Request, choice: int) -> Request:
    seed = request.sampling.seed
    if not choice or seed is None or seed == -1:
        return request
    return replace(request, sampling=replace(request.sampling, seed=(seed + choice) % 2**63))


async def _in_turn(lane: Lane, requests: list[Request], n: int) -> Answer:
    async def collect(request: Request, queue: asyncio.Queue[list[Event]]) -> None:
        try:
            async with aclosing(lane.generate(request)) as answer:
                async for events in answer:
                    queue.put_nowait(events)
        finally:
            queue.put_nowait([Failed(Fault.FAILED)])  # reached only if no ending came before it

    queues = [asyncio.Queue[list[Event]]() for _ in requests]
    tasks = [asyncio.create_task(collect(*pair)) for pair in zip(requests, queues, strict=True)]
    total = Usage()
    try:
        for index, queue in enumerate(queues):
            while not isinstance(finished := (events := await queue.get())[-1], Finished):
                yield events
            usage = finished.usage
            if index % n:  # a prompt counts once, however many answers it gets
                usage = replace(usage, prompt_tokens=0, cached_tokens=0)
            total = Usage(*map(sum, zip(astuple(total), astuple(usage), strict=True)))
            yield [*events[:-1], replace(finished, usage=total, more=queue is not queues[-1])]
    finally:
        for task in tasks:
            task.cancel()
