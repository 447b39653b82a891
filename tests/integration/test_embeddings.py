"""`/v1/embeddings` on the real MiniLM, in real processes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest

from tests.support.marks import emulated
from tests.support.processes import MINILM, Home, onnx_lane
from tests.support.scripted import serve_beside_scripted_primary
from umox.models import fetch_package
from umox_lanes.lane import Role

TEXTS = [
    "A dog is barking in the yard.",
    "Somewhere outside, a puppy barks.",
    "Interest rates rose again on Tuesday, and bond markets fell.",
    "Größe, 大小 and 🙂",
    "",
    "word " * 200,
]


def embed(home, texts, **options):
    answer = home.client.embeddings.create(**{"model": "umox", "input": texts} | options)
    return np.array([entry.embedding for entry in answer.data])


@pytest.fixture(scope="module")
def umox(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home")) as home:
        serve_beside_scripted_primary(home, embedding=onnx_lane(MINILM, threads=2))
        yield home


def test_vectors_have_unit_length_and_follow_meaning_in_both_encodings(umox):
    vectors = embed(umox, TEXTS)  # the SDK asks for base64
    assert np.allclose(vectors, embed(umox, TEXTS, encoding_format="float"), atol=1e-6)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.5 > 0.2 > vectors[0] @ vectors[2]
    answer = umox.client.embeddings.create(model="all-MiniLM-L6-v2", input="Hello there")
    assert (answer.model, answer.usage.prompt_tokens) == ("Xenova/all-MiniLM-L6-v2", 4)


def test_a_text_gets_the_same_vector_whatever_it_is_batched_with(umox):
    texts = [f"text {n} " + "and more " * (n * 7 % 40) for n in range(300)]
    together = embed(umox, texts)
    with ThreadPoolExecutor(8) as pool:
        apart = np.concatenate(
            list(pool.map(lambda n: embed(umox, texts[n : n + 3]), range(0, 300, 3)))
        )
    assert np.abs(together - apart).max() < 1e-4


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"input": ["fine", "word " * 511]}, 400, "513 tokens > 512 maximum"),
        ({"input": "word " * 4_000_000}, 400, "tokens > 512 maximum"),
        ({"input": [[1, 2]]}, 400, "check_embedding_ctx_length"),
        ({"dimensions": 64}, 400, "`dimensions` is not supported"),
        ({"model": "text-embedding-3-small"}, 404, "runs Xenova/all-MiniLM-L6-v2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_is_cut_and_no_other_model_is_pretended(umox, options, status, words):
    with pytest.raises(openai.APIStatusError, match=words) as refused:
        embed(umox, "fine", **options)
    assert refused.value.status_code == status


def test_a_dead_embedding_lane_never_falls_back(home):
    serve_beside_scripted_primary(home, embedding=onnx_lane(MINILM)).worker("embedding").kill()
    with pytest.raises(openai.InternalServerError) as down:
        embed(home, "a")
    assert down.value.response.headers["x-umox-lane"] == "embedding"
    assert home.ask().headers["x-umox-lane"] == "primary"
    home.wait_for_lane("embedding", state="ready")
    assert embed(home, "a").shape == (1, 384)


def test_a_models_own_pooling_and_limit_are_used(umox, home, tmp_path):
    folder = shutil.copytree(fetch_package(Role.EMBEDDING, MINILM, Path()), tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 256}')
    serve_beside_scripted_primary(home, embedding=onnx_lane(folder))
    assert 0.2 < (embed(home, TEXTS[0]) @ embed(umox, TEXTS[0]).T).item() < 0.9
    assert home.lane("embedding")["context"] == 256


@emulated
def test_on_qnn_with_fixed_shapes_the_vectors_match_the_cpus(umox, home):
    serve_beside_scripted_primary(
        home, embedding=onnx_lane(MINILM, device="qnn-emulator", context=16)
    )
    assert home.lane("embedding")["device"] == "qnn-emulator", home.lane("embedding")
    assert (embed(home, TEXTS[:2]) * embed(umox, TEXTS[:2])).sum(axis=1).min() > 0.999


@pytest.mark.torch
def test_vectors_match_sentence_transformers(umox):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    assert (embed(umox, TEXTS) * reference.encode(TEXTS)).sum(axis=1).min() > 0.999
