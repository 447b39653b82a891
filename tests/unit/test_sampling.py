import ctypes
from collections import Counter

import llama_cpp as llama
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from umox_lanes.request import Sampling
from umox_lanes.text.sampling import Defaults, Sampler, top_k


@given(
    st.integers(0, 2**32),
    st.sampled_from([50, 4096, 49152, 151_669]),
    st.integers(1, 300),
    st.booleans(),
)
def test_the_fast_top_k_is_exact(seed, size, k, ties):
    logits = np.random.default_rng(seed).standard_normal(size, np.float32)
    logits[-1] += 4  # beyond the last whole group
    logits = logits.round() if ties else logits
    assert np.array_equal(logits[top_k(logits, k)], np.sort(logits)[::-1][:k])


def llama_cpp_distribution(logits, asked, history):
    bias = [llama.llama_logit_bias(*pair) for pair in asked.logit_bias.items()]
    penalties = asked.repeat_penalty, asked.frequency_penalty, asked.presence_penalty
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    for step in (
        llama.llama_sampler_init_logit_bias(
            len(logits), len(bias), (llama.llama_logit_bias * 2)(*bias)
        ),
        llama.llama_sampler_init_penalties(len(logits), 64, *penalties),
        llama.llama_sampler_init_top_k(asked.top_k),
        llama.llama_sampler_init_top_p(asked.top_p, 0),
        llama.llama_sampler_init_min_p(asked.min_p, 0),
        llama.llama_sampler_init_temp(asked.temperature),
        llama.llama_sampler_init_dist(0),
    ):
        llama.llama_sampler_chain_add(chain, step)
    for token in history:
        llama.llama_sampler_accept(chain, token)
    data = (llama.llama_token_data * len(logits))(*((i, x, 0) for i, x in enumerate(logits)))
    candidates = llama.llama_token_data_array(data, len(logits), -1, False)
    llama.llama_sampler_apply(chain, ctypes.byref(candidates))
    return {entry.id: entry.p for entry in candidates.data[: candidates.size]}


@pytest.mark.parametrize(
    ("top", "top_p", "min_p", "temperature"), [(40, 0.95, 0.05, 0.8), (8, 1, 0, 2), (0, 0.3, 0, 1)]
)
def test_tokens_are_drawn_from_llama_cpps_own_distribution(top, top_p, min_p, temperature):
    logits = np.random.default_rng(0).standard_normal(5000, np.float32) * 3
    best, second, third = map(int, top_k(logits, 3))
    bias = {7: float(logits[best] - logits[7]), third: -100.0}
    asked = Sampling(temperature, top_p, top, min_p, 1, 0.3, 0.2, 1.05, bias)
    sampler, history, draws = Sampler(asked, Defaults(), None), [best, best, second], 4000
    for token in history:
        assert sampler.pick(np.where(np.arange(5000) == token, 1000, logits)) == token
    sampler._penalizes = False  # the history stays as it is from here
    seen = Counter(sampler.pick(logits.copy()) for _ in range(draws))
    expected = llama_cpp_distribution(logits, asked, history)
    assert set(seen) == set(expected)
    assert max(abs(seen[token] / draws - p) for token, p in expected.items()) < 0.025
