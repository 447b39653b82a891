"""Engine settings, on whichever device this build of llama.cpp has."""

import asyncio

import llama_cpp
import pytest

from tests.support import ggufs, upstream
from tests.support.in_process import chat, events_of, llama_engine
from umox_lanes.errors import UserError
from umox_lanes.events import Failed, Fault, whole
from umox_lanes.lane import Device, Feature
from umox_lanes.llama import engine as engine_module
from umox_lanes.llama.context import Context
from umox_lanes.llama.model import Model
from umox_lanes.request import Sampling, Tool

HAS_GPU = llama_cpp.llama_supports_gpu_offload()
GREEDY = chat("Hello there.", max_tokens=12, sampling=Sampling(temperature=0))


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return ggufs.write_random(tmp_path_factory.mktemp("models") / "h.gguf", ggufs.Shape(experts=4))


@pytest.mark.parametrize(
    "settings",
    [
        {"gpu_layers": 2},
        {"cpu_moe_layers": "all"},
        {"cpu_moe_layers": 2},
        {"cache_type": "q8_0", "flash_attention": True},
        {"flash_attention": False},
        {"split_mode": "layer", "tensor_split": (1.0,), "main_gpu": 0},
        {"device": "cpu"},
    ],
    ids=str,
)
async def test_placement_and_cache_settings_leave_the_first_token_as_it_was(hybrid, settings):
    async with llama_engine(hybrid) as usual, llama_engine(hybrid, **settings) as changed:
        before, after = [whole(await events_of(lane, GREEDY)) for lane in (usual, changed)]
        on_gpu = HAS_GPU and "device" not in settings
        assert changed.describe().device is (Device.GPU if on_gpu else Device.CPU)
    assert before.text[0] == after.text[0]
    assert after.finished.usage.completion_tokens == 12


def test_a_demanded_gpu_that_gets_no_weights_fails_the_lane(hybrid):
    settings = engine_module.LlamaSettings(model=str(hybrid), device="gpu", gpu_layers=0)
    with pytest.raises(UserError, match="no weights went to a GPU"):
        Model(str(hybrid), settings)


async def test_sampling_from_the_devices_shortlist_gives_the_same_tokens(hybrid, monkeypatch):
    class OnGpu(Model):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.device = Device.GPU

    shortlists, shortlist = [], Context.shortlist
    monkeypatch.setattr(engine_module, "Model", OnGpu)
    monkeypatch.setattr(Context, "shortlist", lambda *a: shortlists.append(1) or shortlist(*a))
    # A bias of nothing changes no logit, but needs them all. Both kinds share each batch.
    samplings = [Sampling(seed=seed, logit_bias=bias) for seed in (1, 2) for bias in ({}, {0: 0.0})]
    async with llama_engine(hybrid) as lane:
        asking = [events_of(lane, chat("Hello.", max_tokens=20, sampling=s)) for s in samplings]
        first, same, second, same_too = [whole(e).text for e in await asyncio.gather(*asking)]
    assert first == same != second == same_too
    assert len(shortlists) == 2 * 20


async def test_max_tokens_is_clamped_to_the_room_that_is_left(hybrid):
    async with llama_engine(hybrid, context=256) as lane:
        finished = whole(await events_of(lane, chat("Hello.", max_tokens=32000))).finished
    assert finished.usage.prompt_tokens + finished.usage.completion_tokens == 256
    assert finished.ending == "length"


async def test_an_unknown_tool_syntax_is_announced_at_load_and_refused_by_name(tmp_path):
    template = upstream.template("mistralai-Mistral-Nemo-Instruct-2407")
    async with llama_engine(
        ggufs.write_random(tmp_path / "m.gguf", ggufs.Shape(), template)
    ) as lane:
        assert Feature.TOOLS not in lane.describe().features
        assert 'command = ["llama-server"' in lane.describe().note
        with_tools = chat("Hello.", tools=(Tool("f", "", {}),))
        assert await events_of(lane, with_tools) == [Failed(Fault.UNSUPPORTED, "tools")]
        assert whole(await events_of(lane, GREEDY)).text
