"""Whatever the cache and the scheduler do, a request's logits are those of a cold run."""

import asyncio
import io
import os
import random
from collections import defaultdict

import llama_cpp
import numpy as np
import PIL.Image
import pytest
from msgspec.structs import replace

from tests.support import ggufs
from tests.support.in_process import chat, events_of, llama_engine, until
from umox_lanes.events import Failed, Fault, whole
from umox_lanes.llama import loop
from umox_lanes.request import Image, Message, Priority, Request, Sampling
from umox_lanes.text import drafter
from umox_lanes.text.sampling import Sampler

# Rounding differs with a batch's shape. The first test shows that a wrong state is far past this.
TOLERANCE = 0.01
WORDS = ("amber", "brook", "cedar", "delta", "ember", "fjord", "grove", "heron", "inlet", "larch")


class Trial:
    """Runs requests with their tokens dictated, and records the logits that each one saw."""

    def __init__(self, kind, model):
        self.kind, self.model = kind, model
        self.logits = defaultdict(list)
        self.requests = {}

    def prose(self, tokens, seed):
        chance = random.Random(seed)
        words = tokens // 6 if self.kind == "hybrid" else tokens * 2 // 3
        return " ".join(chance.choice(WORDS) for _ in range(words))

    def tagged(self, request):
        seed = len(self.requests)
        request = replace(request, sampling=Sampling(seed=seed), max_tokens=request.max_tokens or 3)
        self.requests[seed] = request
        return request

    async def ask(self, lane, request):
        return whole(await events_of(lane, self.tagged(request)))

    async def check_against_cold_runs(self, **settings):
        warm = {seed: np.array(rows) for seed, rows in self.logits.items()}
        assert warm
        for seed, seen in warm.items():
            self.logits.clear()
            async with llama_engine(self.model, threads=2, **settings) as lane:
                await events_of(lane, self.requests[seed])
            cold = np.array(self.logits[seed])[: len(seen)]
            assert distance(seen, cold) < TOLERANCE


def distance(first, second):
    first, second = (rows - rows.mean(axis=1, keepdims=True) for rows in (first, second))
    return (np.linalg.norm(first - second, axis=1) / np.linalg.norm(second, axis=1)).max()


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return ggufs.write_random(tmp_path_factory.mktemp("models") / "h.gguf", ggufs.Shape(experts=2))


@pytest.fixture(scope="module")
def real(real_model, tmp_path_factory):
    """In 32-bit floats: 8-bit arithmetic rounds so coarsely that it could hide a wrong state."""
    path = tmp_path_factory.mktemp("models") / "real.gguf"
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize = llama_cpp.LLAMA_FTYPE_ALL_F32, True
    assert llama_cpp.llama_model_quantize(os.fsencode(real_model), os.fsencode(path), params) == 0
    yield path
    path.unlink()


@pytest.fixture(params=["real", "hybrid"])
def trial(request, monkeypatch):
    trial = Trial(request.param, request.getfixturevalue(request.param))

    class Dictated(Sampler):
        def __init__(self, asked, *rest):
            super().__init__(asked, *rest)
            self.seed, self.can_use_shortlist = asked.seed, False

        def pick(self, logits):
            rows = trial.logits[self.seed]
            rows.append(logits.copy())
            return 97 + (self.seed + 7 * len(rows)) % 26

    monkeypatch.setattr(drafter, "Sampler", Dictated)
    return trial


async def test_the_comparison_would_notice_another_prompts_state(trial):
    async with llama_engine(trial.model) as lane:
        await trial.ask(lane, chat(trial.prose(200, 1), "Go on.", max_tokens=1))
        await trial.ask(lane, chat(trial.prose(200, 2), "Go on.", max_tokens=1))
    first, second = (np.array(rows) for rows in trial.logits.values())
    assert distance(first, second) > 5 * TOLERANCE


async def test_a_next_turn_and_a_new_conversation_reuse_their_prefixes(trial):
    system, question = trial.prose(300, 1), trial.prose(100, 2)
    async with llama_engine(trial.model, threads=2) as lane:
        first = await trial.ask(lane, chat(system, question))
        again = await trial.ask(lane, chat(system, question))
        second = await trial.ask(lane, chat(system, question, "Edited answer.", "And then?"))
        other = await trial.ask(lane, chat(system, trial.prose(100, 3)))
    size = first.finished.usage.prompt_tokens
    assert first.finished.usage.cached_tokens == 0
    assert again.finished.usage.cached_tokens > size - 16
    assert second.finished.usage.cached_tokens > size - 16
    assert 0.6 * size < other.finished.usage.cached_tokens < size - 50
    await trial.check_against_cold_runs()


async def test_a_cold_prefix_that_arrives_four_times_is_computed_once(trial):
    shared = trial.prose(600, 1)
    async with llama_engine(trial.model, threads=2, batch_tokens=128) as lane:
        requests = [chat(f"{shared} {trial.prose(20, seed)}") for seed in range(4)]
        answers = await asyncio.gather(*(trial.ask(lane, request) for request in requests))
    usages = [answer.finished.usage for answer in answers]
    computed = sum(usage.prompt_tokens - usage.cached_tokens for usage in usages)
    assert computed < 1.3 * usages[0].prompt_tokens
    await trial.check_against_cold_runs()


async def test_in_a_full_pool_every_request_still_finishes_whole(trial):
    async with llama_engine(trial.model, threads=2, context=512, cache_entries=2) as lane:
        requests = [chat(trial.prose(130, seed), max_tokens=120) for seed in range(4)]
        answers = await asyncio.gather(*(trial.ask(lane, request) for request in requests))
        await trial.ask(lane, chat(trial.prose(130, 0), max_tokens=2))
    assert sum(answer.finished.usage.prompt_tokens + 120 for answer in answers) > 2 * 512
    assert [answer.finished.usage.completion_tokens for answer in answers] == [120] * 4
    await trial.check_against_cold_runs()


async def test_an_interactive_request_pauses_background_work_which_then_resumes(trial):
    length = 100 if trial.kind == "real" else 1000
    async with llama_engine(trial.model, slots=2) as lane:
        jobs = [
            chat(trial.prose(40, seed), max_tokens=length, priority=Priority.BACKGROUND)
            for seed in range(2)
        ]
        background = asyncio.gather(*(trial.ask(lane, job) for job in jobs))
        await until(lambda: min(len(trial.logits[0]), len(trial.logits[1])) >= 3)
        await trial.ask(lane, chat(trial.prose(40, 9)))
        assert max(len(trial.logits[0]), len(trial.logits[1])) < length
        answers = await background
    assert [answer.finished.usage.completion_tokens for answer in answers] == [length] * 2
    await trial.check_against_cold_runs()


async def test_a_cancelled_prefill_keeps_its_finished_chunks(trial, monkeypatch):
    request = trial.tagged(chat(trial.prose(1500, 1)))
    advance, chunks = loop.DecodeLoop._advance, []

    def cancel_after_two_chunks(self, work, cells):
        advance(self, work, cells)
        chunks.append(cells)
        work.job.cancelled = len(chunks) == 2

    monkeypatch.setattr(loop.DecodeLoop, "_advance", cancel_after_two_chunks)
    async with llama_engine(trial.model, threads=2, batch_tokens=256) as lane:
        abandoned = asyncio.create_task(events_of(lane, request))
        await until(lambda: len(chunks) == 2)
        abandoned.cancel()
        retry = whole(await events_of(lane, request))
    assert retry.finished.usage.cached_tokens == sum(chunks[:2])
    await trial.check_against_cold_runs()


@pytest.mark.parametrize("trial", ["real"], indirect=True)
async def test_a_chunk_interrupted_midway_leaves_nothing_behind(trial):
    async with llama_engine(trial.model, batch_tokens=1024) as lane:
        job = chat(trial.prose(900, 1), priority=Priority.BACKGROUND)
        background = asyncio.create_task(trial.ask(lane, job))
        await asyncio.sleep(0.2)
        await trial.ask(lane, chat("Quick!"))
        assert not trial.logits[0]
        await background
    await trial.check_against_cold_runs()


@pytest.mark.parametrize("trial", ["hybrid"], indirect=True)
@pytest.mark.parametrize("seed", range(4))
async def test_no_request_sees_anothers_text_in_a_random_crowd(trial, seed):
    chance = random.Random(seed)

    async def visit(lane):
        texts = [trial.prose(chance.choice([30, 90]), chance.randrange(3)) for _ in range(4)]
        priority, length = chance.choice(list(Priority)), chance.randint(1, 60)
        request = chat(*texts[: chance.randint(1, 4)], max_tokens=length, priority=priority)
        await asyncio.sleep(chance.random() / 5)
        asking = asyncio.create_task(trial.ask(lane, request))
        await asyncio.wait([asking], timeout=chance.choice([0.003, 0.02, 60, 60]))
        if not asking.cancel():
            assert asking.result().finished.usage.completion_tokens == length

    async with llama_engine(trial.model, context=768, slots=3, cache_entries=4) as lane:
        await asyncio.gather(*(visit(lane) for _ in range(30)))
    await trial.check_against_cold_runs()


def picture(seed, kind="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (160, 224, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(data := io.BytesIO(), kind)
    return Image(f"image/{kind.lower()}", data.getvalue())


def about(*parts):
    return Request((Message("user", ("Look closely at this one, please:", *parts)),))


@pytest.mark.parametrize("trial", ["hybrid"], indirect=True)
async def test_pictures_are_cached_like_text_and_cost_nobody_their_cache(trial, tmp_path):
    mmproj = str(ggufs.write_projector(tmp_path / "mmproj.gguf"))
    text, same = chat(trial.prose(200, 1)), about(picture(1), "What is it?")
    async with llama_engine(trial.model, mmproj=mmproj) as lane:
        await trial.ask(lane, text)
        first = await trial.ask(lane, same)
        other = await trial.ask(lane, about(picture(2, "WEBP"), "What is it?"))
        again, text_again, _ = await asyncio.gather(
            trial.ask(lane, same),
            trial.ask(lane, text),
            trial.ask(lane, about(*map(picture, (1, 3)))),
        )
        broken = await events_of(lane, about(Image("image/png", b"not a picture")))
    size = first.finished.usage.prompt_tokens
    assert other.finished.usage.cached_tokens < size - 35  # 7 x 5 cells
    assert again.finished.usage.cached_tokens > size - 16
    assert text_again.finished.usage.cached_tokens > 150
    assert distance(np.array(trial.logits[1][:1]), np.array(trial.logits[2][:1])) > 0.05
    assert broken == [Failed(Fault.REFUSED, "images")]
    await trial.check_against_cold_runs(mmproj=mmproj)
